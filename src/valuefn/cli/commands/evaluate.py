from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import COLUMNS, FILE_FORMAT, Flag, Positional
from valuefn.cli.output import Output
from valuefn.errors import InputError

_FOR_LOGS = f"{COLUMNS} cluster goal gamma as_of {FILE_FORMAT}"


@takes(
    f"run baseline episodes seed env env_arg video overwrite log {_FOR_LOGS} trust",
    run=Positional("DIR", "A run folder, uniform or module:function. With --log, also a .json table.", Path),
    episodes=Flag("N", "How many to play. [default: 100, or in a simulator enough to settle 1%]", int),
    env=Flag("ENV", "Play in this environment."),
    video=Flag("FILE", "Also save an episode: .gif or .mp4.", Path),
    overwrite=Flag(None, "Replace the video's file.", bool),
    log=Flag("LOG", "Evaluate it on a log, and play nothing."),
    example="evaluate runs/MountainCar-v0 --episodes 20",
)
def command(given: Given) -> Output:
    """Score a policy on fresh seeds, or off-policy on a log."""
    log, for_logs = given.get("log"), _FOR_LOGS.split()
    if strays := (given.keys() - {"run", "log", *for_logs} if log else given.keys() & for_logs):
        flag = min(strays).replace("_args", "-arg").replace("_", "-")
        raise InputError(f"--{flag} {'does not go with' if log else 'needs'} --log.")
    result = valuefn.evaluate_log(**given) if log else valuefn.evaluate(**given)
    return result.to_json(), str(result)
