from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import FILE_FORMAT, Flag
from valuefn.cli.output import Output


@takes(
    f"run log out as_of {FILE_FORMAT} overwrite",
    out=Flag("FILE", "A .csv, .tsv, .parquet or .jsonl file to write.", Path, ...),
)
def command(given: Given) -> Output:
    """Write a log's rows with their values."""
    result = valuefn.predict(**given)
    lines = [f"Wrote {result['rows']:,} rows with their values to {given['out']}.", *result["notes"]]
    return result, "\n".join(lines)
