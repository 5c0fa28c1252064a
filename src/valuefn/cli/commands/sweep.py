from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from valuefn.cli import flags, log_flags
from valuefn.cli.progress import run_study
from valuefn.errors import InputError

_VARY = "A setting and its values: n=1,2,4, alpha=0.1..1:10 or alpha=0.001..1:4:log. Repeat it for a grid."
_MEASURE = "curve (its mean; the default), final, or true-error."


def command(
    problem: Annotated[str, Argument(metavar="ENV|LOG", help="What train or fit would be given.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder. If it holds this study, that is resumed.")],
    vary: Annotated[list[str] | None, Option(metavar="NAME=A,B", help=_VARY)] = None,
    runs: Annotated[int | None, Option(metavar="N", help="Seeds for each setting. [default: 10]")] = None,
    measure: Annotated[str | None, Option(metavar="KIND", help=_MEASURE)] = None,
    workers: flags.Workers = None,
    ray: flags.Ray = None,
    method: flags.Method = None,
    features: flags.Features = None,
    steps: flags.Steps = None,
    episodes: flags.Episodes = None,
    alpha: flags.Alpha = None,
    gamma: flags.Gamma = None,
    lam: flags.Lam = None,
    n: flags.N = None,
    epsilon: flags.Epsilon = None,
    trace: flags.Trace = None,
    form: flags.Form = None,
    memory: flags.Memory = None,
    policy: flags.Policy = None,
    behaviour: flags.Behaviour = None,
    seed: flags.Seed = None,
    env_arg: flags.EnvArg = None,
    preset: flags.Preset = None,
    episode: log_flags.Episode = None,
    time: log_flags.Time = None,
    state: log_flags.State = None,
    reward: log_flags.Reward = None,
    time_to_go: log_flags.TimeToGo = None,
    terminal: log_flags.Terminal = None,
    action: log_flags.Action = None,
    propensity: log_flags.Propensity = None,
    pairs: flags.Set = None,
    config: flags.Config = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Run a parameter study, on every core or on a Ray cluster."""
    given = flags.given(locals(), "vary")
    varied = dict(each.partition("=")[::2] for each in vary or [])
    if len(varied) < len(vary or []):
        raise InputError("Give each name to --vary once, with all its values: --vary NAME=A,B")
    given["vary"] = given.get("vary", {}) | varied
    from valuefn.study.sweep import sweep

    run_study(lambda progress: sweep(progress=progress, **given), out, as_json)
