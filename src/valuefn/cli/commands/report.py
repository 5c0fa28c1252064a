from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import Flag
from valuefn.cli.output import Output


@takes(
    "run out overwrite",
    out=Flag("FILE", "The page to write. [default: DIR/report.html]", Path),
    example="report runs/tickets",
)
def command(given: Given) -> Output:
    """Write a run's report: one self-contained HTML page."""
    path = valuefn.write_report(**given)
    return {"path": path}, f"Wrote {path}"
