"""`train` and `resume`: learn from an environment."""

import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

from valuefn.api.evaluate import stored_source
from valuefn.api.run import Run
from valuefn.api.train_job import Job, Watcher
from valuefn.envs.source import Source
from valuefn.envs.wrappers import WRAPPER, Progress
from valuefn.errors import InputError, Mismatch
from valuefn.features.base import with_own
from valuefn.methods.parts.base import unimported
from valuefn.methods.plan import GIVEN, OWN, Plan
from valuefn.store import files
from valuefn.store.folder import CHECKPOINT, CURVE, MODEL, Folder
from valuefn.store.inputs import files_named, files_of_runs
from valuefn.store.writer import resuming, writing
from valuefn.training.build import contenders, make_plans
from valuefn.training.callback import Callback
from valuefn.training.driver import Driver
from valuefn.training.given import code_named
from valuefn.training.resuming import Changes, resumed


def train(
    env: Any,
    method: Any = None,
    features: Any = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    env_args: dict[str, Any] | None = None,
    wrapper: Any = None,
    callback: Callback | None = None,
    watch: Watcher | None = None,
    progress: Progress | None = None,
    score: bool = True,
    **settings: Any,
) -> Run:
    """Learn from a Gymnasium id, a simulator, an environment or its maker, or an MDP or its file.

    `settings` are the fields of `Plan`, such as `steps`, `seed` and `baseline`, and those of the method,
    such as `alpha`. What is left out is chosen to suit the problem. `out` is the run folder to write. With
    `score` false, the final policy is not played on fresh seeds. `wrapper` is put around the
    environment. `callback` is given a `Moment` at each row of the curve. `progress` is told how many
    steps a Python environment has taken.
    """
    env_args = (env_args or {}) | ({} if wrapper is None else {WRAPPER: wrapper})
    given = {"method": method, "features": features, **settings}
    with writing(out) as writer:
        if writer:
            runs = files_of_runs(*map(settings.get, GIVEN))
            writer.claim("train", overwrite, [CURVE], inputs=runs + files_named(env, env_args))

        def attempt() -> Run:
            source = Source(env, env_args, settings.get("seed"))
            source.calls.progress = progress
            driver, source = _begin(source, given, stored=bool(writer))
            with closing(driver):
                job = Job(driver, source, writer)
                job.start()
                return job.run(callback, watch, score)

        try:
            return attempt()
        except Mismatch:  # the simulator is now refused, so the next attempt runs it in Python
            if writer:
                writer.abandon()
        return attempt()


def _begin(source: Source, settings: dict[str, Any], stored: bool) -> tuple[Driver, Source]:
    """The driver of a new run, and its source with any options that a preset has added."""
    if source.left_out:
        warnings.warn(
            f"Left out of the observation, as it is not numbers: {', '.join(source.left_out)}.", stacklevel=4
        )
    plans, rest = make_plans(source, settings)
    if plans[0].tensorboard and not stored:
        raise InputError("TensorBoard output goes into the run folder, so it needs `out`.")
    entered = contenders(plans, source, rest)
    if (options := entered[0].plan.env_args).keys() - source.args.keys():
        source = source.with_args(options)
    return Driver(entered, source), source


def resume(
    run: str | Path,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    checkpoint_every: int | None = None,
    alpha: Any = None,
    env: Any = None,
    env_args: dict[str, Any] | None = None,
    features: Any = None,
    policy: Any = None,
    behaviour: Any = None,
    baseline: Any = None,
    callback: Callback | None = None,
    watch: Watcher | None = None,
    progress: Progress | None = None,
    score: bool = True,
    trust: bool = False,
    **fixed: Any,
) -> Run:
    """Finish an interrupted run, or extend one to a total of `steps` or `episodes`.

    Default schedules stretch to the new total. `alpha` is a new step size, whose schedule still counts from
    the run's first step. An environment, features or a policy that were Python objects of your own must be
    given again. `trust` lets someone else's folder import the modules that it names. Other settings are
    `fixed`, and refused.
    """
    for name in fixed:
        raise InputError(f"A run goes on with its stored settings. To change {name}, train a new one.")
    changes = Changes(steps=steps, episodes=episodes, checkpoint_every=checkpoint_every, alpha=alpha)
    policies = {"policy": policy, "behaviour": behaviour, "baseline": baseline}
    with resuming(run, "train") as (writer, folder):
        folder.check_trusted(code_named(policies=map(folder.settings.get, policies)), trust)
        source = stored_source(folder, env, env_args, trust)
        source.calls.progress = progress
        plan = _stored_plan(folder, features, **policies)
        folder.check_trusted(unimported(plan.method), trust)
        with closing(resumed(plan, changes, source, _read_checkpoint(folder))) as driver:
            changed = changes.applied(plan).to_json()
            names = (name for name, value in plan.to_json().items() if changed[name] != value)
            writer.reopen(folder, folder.settings | {name: changed[name] for name in names})
            return Job(driver, source, writer).run(callback, watch, score)


def _stored_plan(folder: Folder, features: Any, **policies: Any) -> Plan:
    """The run's plan, with the user's own objects put back."""
    plan = Plan(**folder.settings)
    for name, given in policies.items():
        if folder.settings.get(name) == OWN and given is None:
            raise InputError(f"This run's {name} was a Python object. Give it again, as {name}= in Python.")
    own = {name: given for name, given in policies.items() if folder.settings.get(name) == OWN}
    return plan.replace(features=plan.features and with_own(plan.features, features), **own)


def _read_checkpoint(folder: Folder) -> files.Bundle | None:
    if (path := folder / CHECKPOINT).exists():
        try:
            return files.read_bundle(path)
        except InputError as error:
            raise InputError(f"{error} The model and the curve are untouched.") from error
    if (folder / MODEL).exists():
        raise InputError(f"{path} is missing, so the run cannot go on. Its model is untouched.")
    return None  # it was stopped before its first checkpoint, and starts again
