"""The flags that commands share, and how they combine with a settings file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from valuefn.errors import InputError

_SCHEDULE = "or a schedule START..END@STEPS"

Env = Annotated[str, Argument(metavar="ENV", help="A Gymnasium id, module:Id, or an MDP file.")]
Run = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
EnvArg = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="An option for the environment.")]
Method = Annotated[
    str | None, Option(metavar="NAME[:KEY=VALUE,...]", help="How to learn, such as sarsa or td.")
]
Features = Annotated[
    str | None,
    Option(metavar="KIND[:KEY=VALUE,...]", help="Such as tiles:tilings=8,tiles=8. Join kinds with +."),
]
Alpha = Annotated[str | None, Option(metavar="X", help=f"The step size: a number, 1/N, {_SCHEDULE}.")]
Gamma = Annotated[float | None, Option(metavar="X", help="The discount, from 0 to 1.")]
Lam = Annotated[str | None, Option(metavar="X", help="λ: 0 bootstraps after one step, and 1 is Monte Carlo.")]
N = Annotated[str | None, Option("--n", metavar="N", help="Use n-step returns.")]
Epsilon = Annotated[str | None, Option(metavar="X", help=f"The chance of a random action, {_SCHEDULE}.")]
Steps = Annotated[str | None, Option(metavar="N", help="How many steps to learn from in all.")]
Episodes = Annotated[int | None, Option(metavar="N", help="Stop after so many episodes in all.")]
Trace = Annotated[str | None, Option(metavar="KIND", help="true-online, accumulating or replacing.")]
Form = Annotated[str | None, Option(metavar="KIND", help="Of the action values: action-out or action-in.")]
Memory = Annotated[
    str | None, Option(metavar="KEY=VALUE,...", help="Of the past, such as stack=4,actions=1.")
]
_POLICY = "uniform, a run folder, a .json table, or module:function"
Policy = Annotated[str | None, Option(metavar="WHICH", help=f"The policy: {_POLICY}.")]
Behaviour = Annotated[str | None, Option(metavar="WHICH", help="The policy to follow, if it is another.")]
OnPolicy = Annotated[bool | None, Option("--on-policy", help="Drop the problem's behaviour and weighting.")]
CheckpointEvery = Annotated[str | None, Option(metavar="STEPS", help="How often to save. [default: 10 s]")]
Workers = Annotated[int | None, Option(metavar="N", help="How many processes. [default: one a core]")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Use this Ray cluster, or start a `local` one.")]
Seed = Annotated[int | None, Option(metavar="N", help="The seed that decides everything random.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="A published set of settings, such as nature.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting, by name.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="Settings by name. Flags win over them.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out already holds.")]
Trust = Annotated[bool | None, Option("--trust", help="Import the modules that someone else's folder names.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def given(arguments: dict[str, Any], *but: str) -> dict[str, Any]:
    """What `gather` makes of a command's own `locals()`, but for the names that it handles itself."""
    flags = {name: value for name, value in arguments.items() if name not in ("as_json", *but)}
    flags |= {name: ",".join(flags[name]) for name in ("episode", "state") if flags.get(name)}  # they repeat
    return gather(flags.pop("config", None), flags.pop("pairs", None), **flags)


def gather(config: Path | None, pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Keyword arguments for the Python API: the file's, then those of --set, then the flags given."""
    from valuefn.core.settings import parse_pairs, parse_value

    try:
        stored = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {config} as TOML in UTF-8: {error}.") from error
    named = {key.lower().replace("-", "_"): v for key, v in (stored | parse_pairs(pairs or [])).items()}
    for name in flags.keys() & {"steps", "n", "checkpoint_every"}:  # so that 1e6 is a number
        flags[name] = flags[name] and parse_value(flags[name])
    if env_args := parse_pairs(flags.pop("env_arg", None) or []):
        flags["env_args"] = named.get("env_args", {}) | env_args
    return named | {name: value for name, value in flags.items() if value is not None}
