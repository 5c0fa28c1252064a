import itertools
import re
from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import LEARNING, SETTINGS, Flag
from valuefn.cli.output import Output
from valuefn.cli.progress import run_training


@takes(
    f"env out baseline require {LEARNING} init on_policy seed env_arg wrapper",
    f"preset checkpoint_every score tensorboard {SETTINGS}",
    out=Flag("DIR", "The run folder. [default: runs/ENV]", Path),
    tensorboard=Flag(None, "Log the curve for TensorBoard.", bool),
    example="train MountainCar-v0",
)
def command(given: Given) -> Output:
    """Learn from an environment.

    Whatever is left out is chosen to suit it, printed, and stored with the run.
    """
    given.setdefault("out", _free_folder(given["env"]))
    return run_training(lambda **shown: valuefn.train(**shown, **given))


def _free_folder(env: str) -> Path:
    """A new folder in `runs`, with a name that every system allows."""
    name = re.sub(r"[^\w-]+", "-", re.sub(r"(?i).*[:/\\]|\.(json|npz)$", "", env))[:60]
    if re.fullmatch(r"(?i)|con|prn|aux|nul|(com|lpt)[\d¹²³]", name):  # devices, on Windows
        name = f"run-{name}"
    paths = (Path("runs", name if k == 1 else f"{name}-{k}") for k in itertools.count(1))
    return next(path for path in paths if not path.exists())
