from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import COLUMNS, LEARNING, SETTINGS, Flag, Positional
from valuefn.cli.output import Output
from valuefn.cli.progress import run_study
from valuefn.errors import InputError

_VARY = "A setting and its values: n=1,2,4, alpha=0.1..1:10 or alpha=0.001..1:4:log. Repeat it for a grid."


@takes(
    f"problem out varied runs measure workers ray {LEARNING}",
    f"seed env_arg wrapper preset {COLUMNS} {SETTINGS}",
    problem=Positional("ENV|LOG", "What train or fit would be given."),
    out=Flag("DIR", "The folder. If it holds this study, that is resumed.", Path, ...),
    varied=Flag("NAME=A,B", _VARY, list[str], spelling="--vary"),
    runs=Flag("N", "Seeds for each setting. [default: 10]", int),
    measure=Flag("KIND", "curve (its mean; the default), final, or true-error."),
    example="sweep FrozenLake-v1 --vary method=q,sarsa --steps 20000 --runs 5 --out lake",
)
def command(given: Given) -> Output:
    """Run a parameter study, on every core or on a Ray cluster."""
    varied = [each.partition("=")[::2] for each in given.pop("varied", [])]
    if len(dict(varied)) < len(varied):
        raise InputError("Give each name to --vary once, with all its values: --vary NAME=A,B")
    given["vary"] = given.get("vary", {}) | dict(varied)
    return run_study(lambda progress: valuefn.sweep(progress=progress, **given), given["out"])
