from pathlib import Path
from typing import Annotated

from typer import Option

from valuefn.cli import flags
from valuefn.cli.output import finish


def command(
    out: Annotated[Path, Option(metavar="LOG", help="A .csv, .tsv, .parquet or .jsonl file to write.")],
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Write a made-up log of support tickets, to try fit on."""
    from valuefn.logs.example import example_log
    from valuefn.logs.settings import Spelling
    from valuefn.logs.sources import open_source
    from valuefn.logs.write import check_format, write_rows
    from valuefn.store.files import claim_file

    check_format(out)
    path, log = claim_file(out, overwrite), example_log()
    with open_source(log, Spelling(), ()) as source:
        write_rows(source, {}, path, [len(log)])
    finish({"rows": len(log)}, f"Wrote {len(log):,} events of made-up tickets to {out}.", as_json)
