import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.output import Output


@takes("run")
def command(given: Given) -> Output:
    """Write a run's report: one self-contained HTML page."""
    path = valuefn.write_report(**given)
    return {"path": path}, f"Wrote {path}"
