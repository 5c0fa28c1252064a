from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import Flag
from valuefn.cli.output import Output


@takes(
    "env out episodes steps policy epsilon seed env_arg overwrite",
    out=Flag("LOG", "The file to write: .csv, .tsv or .parquet.", Path, ...),
    episodes=Flag("N", "How many to play. [default: 100]", int),
    steps=Flag("N", "Stop after so many rows."),
    epsilon=Flag("X", "The chance of a random action instead.", float),
    example="record CartPole-v1 --episodes 20 --out random.csv",
)
def command(given: Given) -> Output:
    """Write a log of a policy's episodes."""
    log = valuefn.record(**given)
    text = f"Wrote {log.rows:,} rows of {log.episodes:,} episodes to {log.path}. State: {','.join(log.state)}"
    return vars(log), text
