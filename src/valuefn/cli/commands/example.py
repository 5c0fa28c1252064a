from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import Flag
from valuefn.cli.output import Output


@takes(
    "out overwrite",
    out=Flag("LOG", "A .csv, .tsv, .parquet or .jsonl file to write.", Path, ...),
    example="example --out tickets.csv",
)
def command(given: Given) -> Output:
    """Write a made-up log of support tickets, to try fit on."""
    from valuefn.logs.settings import Spelling
    from valuefn.logs.sources import open_source
    from valuefn.logs.write import check_format, write_rows
    from valuefn.store.files import claim_file

    check_format(given["out"])
    path, log = claim_file(given["out"], given["overwrite"]), valuefn.example_log()
    with open_source(log, Spelling(), ()) as source:
        write_rows(source, {}, path, [len(log)])
    return {"rows": len(log)}, f"Wrote {len(log):,} events of made-up tickets to {path}."
