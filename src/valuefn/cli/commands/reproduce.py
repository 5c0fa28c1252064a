from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from valuefn.cli import flags
from valuefn.cli.output import finish, working
from valuefn.cli.progress import meter

_NAMES = "Which experiments. [default: all but the slow dqn-ablation]"


def command(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help=_NAMES)] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the figures.")] = Path("runs/reproduced"),
    show: Annotated[bool, Option("--list", help="Only list the experiments.")] = False,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Run published experiments, draw their figures and check their claims."""
    from valuefn.study.reproduce import experiments, reproduce

    if show:
        titles = experiments()
        finish(
            {"experiments": titles},
            "\n".join(f"{name:<22}{title}" for name, title in titles.items()),
            as_json,
        )
    with working(), meter("Experiments") as progress:
        checks = reproduce(*names or (), out=out, overwrite=overwrite, progress=progress)
    text = "\n".join([*map(str, checks), f"The figures and report.html are in {out}"])
    status = "finished" if all(check.passed for check in checks) else "refuted"
    finish({"status": status, "checks": [vars(check) for check in checks]}, text, as_json)
