from valuefn.cli import flags
from valuefn.cli.output import finish


def command(run: flags.Run, as_json: flags.Json = False) -> None:
    """Write a run's report: one self-contained HTML page."""
    from valuefn.report.build import write_report

    path = write_report(run)
    finish({"path": path}, f"Wrote {path}", as_json)
