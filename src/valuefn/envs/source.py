"""Turning whatever the user names as an environment into one that can be opened, again and again."""

import importlib
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym

from valuefn.envs import textbook, twins
from valuefn.envs.finite import FiniteEnv, finite_twin
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.mdp_files import SUFFIXES, read_mdp
from valuefn.envs.protocol import with_masks
from valuefn.envs.world import World
from valuefn.errors import InputError, require
from valuefn.settings import convert

LONGEST_EPISODE = 10_000
"""Where an episode is cut when it is played for a score or a log, and has no time limit of its own."""


class Source:
    """An environment id, an MDP or its file, an environment, or a function that makes one."""

    def __init__(self, env: Any, args: dict[str, Any] | None = None) -> None:
        self.args = dict(args or {})
        self.single = isinstance(env, gym.Env)
        """Whether `open` gives the user's one instance each time."""
        self.id: str | None = None
        """What opens it again in another process, if anything does."""
        name = env.name if isinstance(env, Path) else env if isinstance(env, str) else None
        if isinstance(env, str | Path) and Path(env).suffix.lower() in SUFFIXES:
            self.id, env = str(Path(env).resolve()), read_mdp(env)
        elif isinstance(env, str):
            self.id = env
        elif not (self.single or isinstance(env, FiniteMDP) or callable(env)):
            raise InputError(f"{env!r} is not a Gymnasium id, an environment, a maker of one, or an MDP.")
        if self.single and self.args:
            raise InputError("env_args cannot change an environment that is already made.")
        self._given = env
        self._probe = probe = self.open()
        self.observation_space, self.action_space = probe.observation_space, probe.action_space
        timers = [layer for layer in twins.layers(probe) if isinstance(layer, gym.wrappers.TimeLimit)]
        self.limit: int | None = min((timer._max_episode_steps for timer in timers), default=None)
        spec = probe.unwrapped.spec
        self.name: str = name or (spec.id if spec else type(probe.unwrapped).__name__)
        self.release(probe)

    def open(self, **more: Any) -> gym.Env[Any, Any]:
        """The environment, made with its options and these."""
        args = self.args | more
        if self.single:
            env = self._given
        elif isinstance(self._given, str):
            env = _make(self._given, args)
        elif isinstance(self._given, FiniteMDP):
            limit = convert("max_episode_steps", args.pop("max_episode_steps", -1), int)
            if args:
                raise InputError(f"An MDP takes only the option max_episode_steps, not {', '.join(args)}.")
            env = FiniteEnv(self._given)
            env = gym.wrappers.TimeLimit(env, limit) if limit > 0 else env
        else:
            env = self._given(**args)
        if not isinstance(env, gym.Env):
            raise InputError(f"Expected a single Gymnasium environment, not a {type(env).__name__}.")
        return with_masks(env)

    def with_args(self, more: dict[str, Any]) -> "Source":
        return Source(self._given, self.args | more)

    def release(self, env: gym.Env[Any, Any]) -> None:
        """Close what `open` gave, unless it is the user's own."""
        if not self.single:
            env.close()

    @cached_property
    def mdp(self) -> FiniteMDP | None:
        return twins.known_mdp(self._probe)

    @property
    def gamma(self) -> float | None:
        """The discount that the problem states."""
        inner = self._probe.unwrapped
        if isinstance(inner, FiniteEnv):
            return inner.mdp.gamma
        return inner.gamma if isinstance(inner, textbook.Pendulum) else None

    def twin(self, seed: int) -> World | None:
        """A compiled copy, if there is an exact one."""
        return finite_twin(self.mdp, seed) if self.mdp else twins.classic_twin(self._probe, seed)


def begin(env: gym.Env[Any, Any], seed: int) -> tuple[Any, dict[str, Any]]:
    """Reset an environment. One that seeds NumPy's old generator, as MinAtar does, takes only 32 bits."""
    try:
        return env.reset(seed=seed)
    except (ValueError, OverflowError):
        return env.reset(seed=seed % 2**32)


def is_atari(name: str | None) -> bool:
    return name is not None and ("ALE/" in name or "NoFrameskip-" in name)


def search_working_folder() -> None:
    """Let a module that the user names be found in the working folder, where a script does not look."""
    if "" not in sys.path:
        sys.path.append("")


def _make(name: str, args: dict[str, Any]) -> Any:
    if is_atari(name):
        require("ale_py", "atari")
        return importlib.import_module("valuefn.envs.atari").open_game(name, **args)
    try:
        if name.startswith("MinAtar/") and not any(known.startswith("MinAtar/") for known in gym.registry):
            importlib.import_module("minatar.gym").register_envs()
        if ":" in name:
            search_working_folder()
        return gym.make(name, **{"disable_env_checker": True, **args})
    except (gym.error.Error, ImportError, TypeError, ValueError, KeyError, AssertionError) as error:
        options = f" with the options {args}" if args else ""
        raise InputError(f"Cannot make the environment {name!r}{options}: {error}") from error
