from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import Flag, Positional
from valuefn.cli.output import Output
from valuefn.cli.progress import add_report

_PROBLEM = (
    "An MDP file, module:simulator, a toy-text or textbook id, or the folder of a certainty-equivalence fit."
)


@takes(
    "problem features gamma lam policy behaviour on_policy env_arg out overwrite",
    problem=Positional("ENV", _PROBLEM),
    lam=Flag("X", "The λ of TD(λ). [default: 0]", float),
    out=Flag("DIR", "Also write the result and its report.", Path),
    example="analyze valuefn/BairdStar-v0",
)
def command(given: Given) -> Output:
    """Find exact values, fixed points and stability."""
    analysis = valuefn.analyze(**given)
    return analysis.to_json(), str(analysis) + (f"\n\n{add_report(given['out'])}" if "out" in given else "")
