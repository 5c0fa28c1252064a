from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from valuefn.cli import flags
from valuefn.cli.output import finish, working
from valuefn.cli.progress import add_report

_PROBLEM = "An MDP file, a toy-text or textbook id, or the folder of a certainty-equivalence fit."


def command(
    problem: Annotated[str, Argument(metavar="ENV", help=_PROBLEM)],
    features: flags.Features = None,
    gamma: flags.Gamma = None,
    lam: Annotated[float | None, Option(metavar="X", help="The λ of TD(λ). [default: 0]")] = None,
    policy: flags.Policy = None,
    behaviour: flags.Behaviour = None,
    on_policy: flags.OnPolicy = None,
    env_arg: flags.EnvArg = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write the result and its report.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Find exact values, fixed points and stability."""
    given = flags.given(locals())
    from valuefn.api.analyze import analyze

    with working():
        analysis = analyze(**given)
    text = f"{analysis}\n\n{add_report(out)}" if out else str(analysis)
    finish(analysis.to_json(), text, as_json)
