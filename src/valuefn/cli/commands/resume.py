from valuefn.cli import flags
from valuefn.cli.progress import run_training


def command(
    run: flags.Run,
    steps: flags.Steps = None,
    episodes: flags.Episodes = None,
    checkpoint_every: flags.CheckpointEvery = None,
    as_json: flags.Json = False,
) -> None:
    """Finish an interrupted run, or extend one.

    It ends exactly as if it had never stopped.
    """
    given = flags.given(locals(), "run")
    from valuefn.api.train import resume

    run_training(lambda watch: resume(run, watch=watch, **given), as_json)
