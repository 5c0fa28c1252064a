import itertools
import re
from pathlib import Path
from typing import Annotated

from typer import Option

from valuefn.cli import flags
from valuefn.cli.progress import run_training


def command(
    env: flags.Env,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. [default: runs/ENV]")] = None,
    method: flags.Method = None,
    features: flags.Features = None,
    steps: flags.Steps = None,
    episodes: flags.Episodes = None,
    alpha: flags.Alpha = None,
    gamma: flags.Gamma = None,
    lam: flags.Lam = None,
    n: flags.N = None,
    epsilon: flags.Epsilon = None,
    trace: flags.Trace = None,
    form: flags.Form = None,
    memory: flags.Memory = None,
    policy: flags.Policy = None,
    behaviour: flags.Behaviour = None,
    on_policy: flags.OnPolicy = None,
    seed: flags.Seed = None,
    env_arg: flags.EnvArg = None,
    preset: flags.Preset = None,
    checkpoint_every: flags.CheckpointEvery = None,
    tensorboard: Annotated[
        bool | None, Option("--tensorboard", help="Log the curve for TensorBoard.")
    ] = None,
    pairs: flags.Set = None,
    config: flags.Config = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Learn from an environment.

    Whatever is left out is chosen to suit it, printed, and stored with the run.
    """
    given = flags.given(locals(), "env")
    from valuefn.api.train import train

    given.setdefault("out", _free_folder(env))
    run_training(lambda watch: train(env, watch=watch, **given), as_json)


def _free_folder(env: str) -> Path:
    """A new folder in `runs`, with a name that every system allows."""
    name = re.sub(r"[^\w-]+", "-", re.sub(r"(?i).*[:/\\]|\.(json|npz)$", "", env))[:60]
    if re.fullmatch(r"(?i)|con|prn|aux|nul|(com|lpt)[\d¹²³]", name):  # devices, on Windows
        name = f"run-{name}"
    paths = (Path("runs", name if k == 1 else f"{name}-{k}") for k in itertools.count(1))
    return next(path for path in paths if not path.exists())
