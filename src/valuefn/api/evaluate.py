"""`evaluate`: play a policy on fresh seeds."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from valuefn.api.video import save_video
from valuefn.core.seeds import derive
from valuefn.core.settings import Count, Natural, convert
from valuefn.envs.simulator import Simulator
from valuefn.envs.source import Source
from valuefn.envs.wrappers import WRAPPER
from valuefn.errors import InputError, Mismatch
from valuefn.features.actions import Actions
from valuefn.methods.plan import OWN
from valuefn.models.env_model import EnvModel
from valuefn.models.load import load
from valuefn.scoring.budget import Budget, settled
from valuefn.scoring.score import Score
from valuefn.scoring.scorer import Scorer, Scoring
from valuefn.store.files import claim_file
from valuefn.store.folder import Folder
from valuefn.training.given import code_named, playable

_EPISODES = 100
_RUNS, _RUN, _ENDLESS_STEPS = 10, 2000, 200_000
"""In Python, for a task that never ends: the runs, the least steps in each, and the usual steps in all."""


def evaluate(
    run: Any,
    episodes: int | None = None,
    *,
    seed: int = 0,
    baseline: Any = None,
    env: Any = None,
    env_args: dict[str, Any] | None = None,
    features: Any = None,
    video: str | Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
) -> Score:
    """Play episodes on seeds that training never used: 100, or in a compiled simulator enough to settle 1%.

    `run` is a run folder, what `train` returned, a model, a function of the observation or its
    `module:name`, or `"uniform"`. A `baseline` is any of those too, and plays on the same draws. `env` is the
    run's own unless given. `trust` lets someone else's folder import the module that it names.
    """
    episodes, seed = convert("episodes", episodes, Count | None), convert("seed", seed, Natural)
    stored = isinstance(run, str | Path) and str(run) != "uniform"
    stored = stored and (Path(run).is_dir() or not code_named(policies=[str(run)]))
    settings = Folder.open(run).settings if stored else run.plan.values() if hasattr(run, "source") else {}
    policy = load(run, features=features, trust=trust) if stored else run
    if env is not None:
        source = Source(env, env_args, seed)
    elif stored:
        source = stored_source(Folder.open(run), None, env_args, trust)
    elif hasattr(run, "source"):
        source = run.source.with_args(env_args) if env_args else run.source
    else:
        raise InputError("Name the environment to play in, with --env, or env= in Python.")
    policies = [playable(each, source) for each in ([policy] if baseline is None else [policy, baseline])]
    if video:
        save_video(policies[0], source, claim_file(video, overwrite), derive(seed, "fresh", 0))
    twin = source.is_own_twin and (settings.get("twin") is not False or env is not None)
    arguments = (
        policies,
        source,
        twin,
        derive(seed, "fresh"),
        episodes,
        None if env is not None else source.endless,
    )
    try:
        return _score(*arguments)
    except Mismatch:  # compiled code is now refused, so the next attempt runs it in Python
        return _score(*arguments)


def _score(
    given: list[Any], source: Source, twin: bool, seed: int, episodes: int | None, endless: bool | None
) -> Score:
    """Unless it is known to be `endless` or not, a task is if the first policy's episodes do not end."""
    actions = given[0].actions if isinstance(given[0], EnvModel) else Actions(source.action_space)
    with closing(Scorer(source, actions, twin, width=1)) as scorer:
        policies, scoring = [*map(scorer.policy, given)], Scoring.of(source)
        if endless is None and not (source.limit or source.gamma is not None or scorer.is_game):
            endless = scorer.score(policies[0], scoring, seed, Budget(0)).cut > 0
        scoring = replace(scoring, rate=bool(endless))
        if scorer.arena(*policies) is scorer.twin:
            budget = settled(all(each.quick for each in policies), episodes)
        else:
            count = episodes or _EPISODES
            steps = _RUN * episodes if episodes else _ENDLESS_STEPS
            budget = Budget(steps, least=count, most=count, runs=episodes or _RUNS, ceiling=_ENDLESS_STEPS)
        return scorer.settle(policies, scoring, seed, budget)


def stored_source(folder: Folder, env: Any, env_args: dict[str, Any] | None, trust: bool) -> Source:
    """The environment of a stored run, with whatever the user gives again."""
    settings = folder.settings
    if env is None:
        folder.check_trusted(code_named(envs=[settings.get("env")]), trust)
    folder.check_trusted(code_named(env_args=settings.get("env_args")), trust)
    args = settings.get("env_args", {}) | (env_args or {})
    if env is None and not settings.get("env"):
        raise InputError("This run does not name its environment. Give it with --env, or env= in Python.")
    if lost := [name for name, value in args.items() if isinstance(value, str) and value == OWN]:
        raise InputError(f"The option {lost[0]} could not be stored. Give it again, in env_args.")
    source = Source(settings["env"] if env is None else env, _options_for(env, args))
    source.endless = bool(settings.get("endless"))
    if not isinstance(env, str):
        source.check_repeatable("Give the run's own instance as env=, or name it with --env for a new draw.")
    return source


def _options_for(env: Any, args: dict[str, Any]) -> dict[str, Any]:
    """An environment that is already made takes no options, but for wrappers."""
    made = isinstance(env, gym.Env) and not isinstance(env, Simulator)
    return {name: value for name, value in args.items() if name == WRAPPER or not made}
