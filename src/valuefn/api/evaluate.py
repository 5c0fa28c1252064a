"""`evaluate`: play a model's greedy policy in the real environment."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from valuefn.api.build import check_fits, code_named
from valuefn.api.load import model_of
from valuefn.api.video import save_video
from valuefn.api.words import with_interval
from valuefn.core.arrays import NEVER, Floats
from valuefn.core.intervals import of_mean
from valuefn.core.seeds import derive
from valuefn.core.settings import Count, Natural, convert
from valuefn.envs.acting import Actor, episode
from valuefn.envs.atari import is_sticky
from valuefn.envs.registry import is_atari
from valuefn.envs.simulator import Simulator
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.envs.wrappers import WRAPPER
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.methods.plan import OWN
from valuefn.store.files import claim_file
from valuefn.store.folder import Folder

_MOST_SEEN = 20_000


@dataclass(frozen=True)
class Score:
    returns: Floats = field(repr=False)
    """Undiscounted, one an episode."""
    cut: int = 0
    """How many episodes had no time limit, and were stopped."""
    sticky_actions: bool | None = None
    longest: int = LONGEST_EPISODE
    """After how many steps."""
    endless: bool = False
    """Whether the task never ends, as far as was known beforehand."""

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        return of_mean(self.returns)

    @property
    def reward_rate(self) -> float | None:
        """The reward a step, for a task that never ends."""
        return self.mean_return / self.longest if self.endless and self.cut == len(self.returns) else None

    @property
    def headline(self) -> float:
        """The reward a step if there is one, and otherwise the mean return."""
        return self.mean_return if self.reward_rate is None else self.reward_rate

    def to_json(self) -> dict[str, Any]:
        data = {"mean_return": self.mean_return, "interval": self.interval}
        if self.reward_rate is not None:
            data |= {
                "reward_rate": self.reward_rate,
                "reward_rate_interval": of_mean(self.returns / self.longest),
            }
        sticky = {} if self.sticky_actions is None else {"sticky_actions": self.sticky_actions}
        return data | {"episodes": len(self.returns), "cut": self.cut, **sticky}

    def __str__(self) -> str:
        rated, count = self.reward_rate is not None, len(self.returns)
        interval = of_mean(self.returns / (self.longest if rated else 1))
        name = "Reward a step" if rated else "Mean return"
        text = f"{name} {with_interval(self.headline, interval, '95% interval ')}"
        if rated:
            return f"{text} over {count:,} fresh runs of {self.longest:,} steps."
        text += f" over {count:,} fresh episodes"
        if self.sticky_actions is not None:
            text += f", {'with' if self.sticky_actions else 'without'} sticky actions"
        return text + (f"; {self.cut:,} were stopped after {self.longest:,} steps." if self.cut else ".")


def evaluate(
    run: Any,
    episodes: int = 100,
    *,
    seed: int = 0,
    env: Any = None,
    env_args: dict[str, Any] | None = None,
    features: Any = None,
    video: str | Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
) -> Score:
    """Play episodes on seeds that training never used.

    `run` is a run folder, what `train` returned, a model, a function of the observation, or `"uniform"`.
    `env` is the run's own unless given. `trust` lets someone else's folder import the module that it names.
    """
    episodes, seed = convert("episodes", episodes, Count), convert("seed", seed, Natural)
    model = None if run == "uniform" else model_of(run, features, trust)
    if env is not None:
        source = Source(env, env_args, seed)
        source.endless = True  # if no episode ends
    elif isinstance(run, str | Path) and run != "uniform":
        source = stored_source(Folder.open(run), None, env_args, trust)
    elif hasattr(run, "source"):
        source = run.source.with_args(env_args) if env_args else run.source
    else:
        raise InputError("Name the environment to play in, with env=.")
    check_fits(model, source)
    if video:
        save_video(model, source, claim_file(video, overwrite), derive(seed, "fresh", 0))
    return play(model, source, derive(seed, "fresh"), episodes)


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


def play(
    model: Any,
    source: Source,
    seed: int,
    episodes: int,
    steps: float = np.inf,
    spare: float = 0,
    longest: int = LONGEST_EPISODE,
    seen: list[Any] | None = None,
) -> Score:
    """The returns of so many episodes, or of fewer if they use up the steps.

    There are at least 3, and 20 if they fit in the `spare` steps. `longest` stands for a missing time limit.
    The first observations are added to `seen`.
    """
    epsilon, atari = getattr(model, "eval_epsilon", 0.0), is_atari(source.id)
    actor = Actor(model, source.observation_space, Actions(source.action_space), epsilon)
    limit, returns, cut, taken = source.limit or (NEVER if atari else longest), list[float](), 0, 0
    with source.opened() as env:
        while len(returns) < episodes and (
            len(returns) < 3 or taken < max(steps, spare * (len(returns) < 20))
        ):
            rewards = []
            for step in episode(env, actor, derive(seed, len(returns)), limit):
                rewards.append(step.reward)
                if seen is not None and len(seen) < _MOST_SEEN:
                    seen.append(step.observation)
            returns.append(sum(rewards))
            taken, cut = taken + len(rewards), cut + (not source.limit and len(rewards) == limit)
    actor.reset()
    sticky = is_sticky(str(source.id), source.args) if atari else None
    return Score(np.array(returns), cut, sticky, limit, source.endless)
