from pathlib import Path
from typing import Annotated

from typer import Option

from valuefn.cli import flags
from valuefn.cli.output import finish, working


def command(
    env: flags.Env,
    out: Annotated[Path, Option(metavar="LOG", help="The file to write: .csv, .tsv or .parquet.")],
    episodes: Annotated[int | None, Option(metavar="N", help="How many to play. [default: 100]")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="Stop after so many rows.")] = None,
    policy: flags.Policy = None,
    epsilon: Annotated[
        float | None, Option(metavar="X", help="The chance of a random action instead.")
    ] = None,
    seed: flags.Seed = None,
    env_arg: flags.EnvArg = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Write a log of a policy's episodes."""
    given = flags.given(locals())
    from valuefn.api.record import record

    with working():
        log = record(**given)
    text = f"Wrote {log.rows:,} rows of {log.episodes:,} episodes to {log.path}. State: {','.join(log.state)}"
    finish(vars(log), text, as_json)
