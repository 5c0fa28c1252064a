from typing import Annotated

from typer import Option

from valuefn.cli import flags
from valuefn.cli.progress import run_study, run_training
from valuefn.errors import InputError


def command(
    run: flags.Run,
    steps: flags.Steps = None,
    episodes: flags.Episodes = None,
    checkpoint_every: flags.CheckpointEvery = None,
    env: Annotated[str | None, Option("--env", metavar="ENV", help="Its MDP file, if it has moved.")] = None,
    workers: flags.Workers = None,
    ray: flags.Ray = None,
    trust: flags.Trust = None,
    as_json: flags.Json = False,
) -> None:
    """Finish an interrupted run or study, or extend a run.

    It ends exactly as if it had never stopped.
    """
    given = flags.given(locals(), "run")
    import valuefn
    from valuefn.store.folder import Folder

    study = Folder.latest(run).job == "sweep"
    if strays := [name for name in given if name != "trust" and (name in ("workers", "ray")) != study]:
        raise InputError(
            f"--{strays[0].replace('_', '-')} does not apply to a {'study' if study else 'run'}."
        )
    if study:
        run_study(lambda progress: valuefn.resume_sweep(run, progress=progress, **given), run, as_json)
    else:
        run_training(lambda watch: valuefn.resume(run, watch=watch, **given), as_json)
