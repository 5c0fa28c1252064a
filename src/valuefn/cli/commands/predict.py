from pathlib import Path
from typing import Annotated

from typer import Option

from valuefn.cli import flags, log_flags
from valuefn.cli.output import finish, working


def command(
    run: flags.Run,
    log: log_flags.Log,
    out: Annotated[Path, Option(metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file to write.")],
    sep: log_flags.Sep = None,
    decimal: log_flags.Decimal = None,
    dates: log_flags.Dates = None,
    encoding: log_flags.Encoding = None,
    header: log_flags.Header = None,
    sheet: log_flags.Sheet = None,
    repeats: log_flags.Repeats = None,
    case: log_flags.Case = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Write a log's rows with their values."""
    given = flags.given(locals())
    with working():
        from valuefn.api.predict import predict

        result = predict(**given)
    lines = [f"Wrote {result['rows']:,} rows with their values to {out}.", *result["notes"]]
    finish(result, "\n".join(lines), as_json)
