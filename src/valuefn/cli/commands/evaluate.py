from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from valuefn.cli import flags, log_flags
from valuefn.cli.output import finish, working
from valuefn.errors import InputError

_FOR_LOGS = {"sep", "decimal", "dates", "encoding", "header", "sheet", "repeats", "case", "gamma", "goal"}
_FOR_LOGS |= {"episode", "time", "state", "reward", "time_to_go", "terminal", "action", "propensity"}


def command(
    run: Annotated[
        Path,
        Argument(
            metavar="DIR", help="A run folder. With --log, also uniform, a .json table or module:function."
        ),
    ],
    episodes: Annotated[int | None, Option(metavar="N", help="How many to play. [default: 100]")] = None,
    seed: flags.Seed = None,
    env: Annotated[str | None, Option("--env", metavar="ENV", help="Play in this environment.")] = None,
    env_arg: flags.EnvArg = None,
    video: Annotated[Path | None, Option(metavar="FILE", help="Also save an episode: .gif or .mp4.")] = None,
    overwrite: Annotated[bool | None, Option("--overwrite", help="Replace the video's file.")] = None,
    log: Annotated[
        str | None, Option("--log", metavar="LOG", help="Judge it on a log, and play nothing.")
    ] = None,
    episode: log_flags.Episode = None,
    time: log_flags.Time = None,
    state: log_flags.State = None,
    reward: log_flags.Reward = None,
    time_to_go: log_flags.TimeToGo = None,
    terminal: log_flags.Terminal = None,
    action: log_flags.Action = None,
    propensity: log_flags.Propensity = None,
    goal: log_flags.Goal = None,
    gamma: flags.Gamma = None,
    sep: log_flags.Sep = None,
    decimal: log_flags.Decimal = None,
    dates: log_flags.Dates = None,
    encoding: log_flags.Encoding = None,
    header: log_flags.Header = None,
    sheet: log_flags.Sheet = None,
    repeats: log_flags.Repeats = None,
    case: log_flags.Case = None,
    trust: flags.Trust = None,
    as_json: flags.Json = False,
) -> None:
    """Play a model's policy on fresh seeds, or judge it on a log."""
    given = flags.given(locals())
    if strays := (given.keys() - _FOR_LOGS - {"run", "log"} if log else given.keys() & _FOR_LOGS):
        flag = min(strays).replace("_args", "-arg").replace("_", "-")
        raise InputError(f"--{flag} {'does not go with' if log else 'needs'} --log.")
    import valuefn

    with working():
        result: Any = valuefn.evaluate_log(**given) if log else valuefn.evaluate(**given)
    finish(result.to_json(), str(result), as_json)
