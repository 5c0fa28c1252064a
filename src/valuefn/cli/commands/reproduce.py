from pathlib import Path

from valuefn.cli.command import Given, takes
from valuefn.cli.flags import Flag, Positional
from valuefn.cli.output import Output
from valuefn.cli.progress import meter

_NAMES = "Which experiments. [default: all but the slow dqn-ablation]"


@takes(
    "names out list overwrite",
    names=Positional("[NAME]...", _NAMES, list[str], None),
    out=Flag("DIR", "The folder for the figures.", Path, Path("runs/reproduced")),
    list=Flag(None, "Only list the experiments.", bool),
    example="reproduce driving-home",
)
def command(given: Given) -> Output:
    """Run published experiments, draw their figures and check their claims."""
    from valuefn.study.reproduce import experiments, reproduce

    if "list" in given:
        titles = experiments()
        return {"experiments": titles}, "\n".join(f"{name:<22}{title}" for name, title in titles.items())
    with meter("Experiments") as progress:
        checks = reproduce(*given.pop("names", ()), progress=progress, **given)
    text = "\n".join([*map(str, checks), f"The figures and report.html are in {given['out']}"])
    status = "finished" if all(check.passed for check in checks) else "refuted"
    return {"status": status, "checks": [vars(check) for check in checks]}, text
