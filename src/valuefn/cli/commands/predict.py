from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import FILE_FORMAT, Flag
from valuefn.cli.output import Output


@takes(
    f"run log out as_of quantiles within explain budget {FILE_FORMAT} overwrite",
    out=Flag("FILE", "A .csv, .tsv, .parquet or .jsonl file to write.", Path, ...),
    quantiles=Flag("X[,X]", "The levels of the outcome's quantiles. [default: 0.1,0.5,0.9]"),
    within=Flag("AMOUNT", "Add p_within: the chance of finishing within this time, such as 7days."),
    explain=Flag(None, "Add reason_1 to reason_3: what moves each value most.", bool, False),
    example="predict runs/tickets tickets.csv --as-of 2025-04-01 --out open.csv",
)
def command(given: Given) -> Output:
    """Write a log's rows with their values."""
    result = valuefn.predict(**given)
    lines = [f"Wrote {result['rows']:,} rows with their values to {given['out']}.", *result["notes"]]
    return result, "\n".join(lines)
