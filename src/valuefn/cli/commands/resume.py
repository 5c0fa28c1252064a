import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import Flag
from valuefn.cli.output import Output
from valuefn.cli.progress import run_study, run_training
from valuefn.errors import InputError


@takes(
    "run steps episodes alpha checkpoint_every score env workers ray trust",
    env=Flag("ENV", "Its MDP file, if it has moved."),
    example="resume runs/MountainCar-v0 --steps 1200000",
)
def command(given: Given) -> Output:
    """Finish an interrupted run or study, or extend a run.

    An interrupted one ends exactly as if it had never stopped.
    """
    from valuefn.store.folder import Folder

    run = given.pop("run")
    study = Folder.latest(run).job == "sweep"
    if strays := [name for name in given if name != "trust" and (name in ("workers", "ray")) != study]:
        flag = strays[0].replace("_", "-")
        raise InputError(f"--{flag} does not apply to a {'study' if study else 'run'}.")
    if study:
        return run_study(lambda progress: valuefn.resume_sweep(run, progress=progress, **given), run)
    return run_training(lambda **shown: valuefn.resume(run, **shown, **given))
