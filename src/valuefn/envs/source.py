"""Turning whatever the user names as an environment into one that can be opened, again and again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from valuefn.core.settings import Natural, convert
from valuefn.envs import textbook, twins
from valuefn.envs.atari import open_game
from valuefn.envs.batched import FirstCopy, as_single
from valuefn.envs.drawn import drawn_attribute
from valuefn.envs.finite import FiniteEnv, finite_twin
from valuefn.envs.gymnasium_internals import time_limit
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.mdp_files import is_data_file, read_mdp
from valuefn.envs.protocol import with_masks
from valuefn.envs.registry import ATARI, is_atari, make, named_object, registered
from valuefn.envs.replaying import Replayer
from valuefn.envs.simulator import Simulator, as_limit
from valuefn.envs.world import Twin
from valuefn.envs.wrappers import WRAPPER, Calls, Counted, wrapped
from valuefn.errors import InputError, NotCompiled
from valuefn.features.actions import Actions

if TYPE_CHECKING:
    from valuefn.envs.simulated import CompiledSimulator

LONGEST_EPISODE = 10_000
"""Where an episode is cut when it is played for a score or a log, and has no time limit of its own."""
_STEADY = ("gymnasium.envs.", ATARI)
"""Entry points that make the same problem each time, but for FrozenLake with no map."""


class Source:
    """An environment id, an MDP or its file, a simulator, an environment, or a function that makes one."""

    def __init__(self, env: Any, args: dict[str, Any] | None = None, seed: int | None = None) -> None:
        """`seed` draws FrozenLake's map, if that is left to chance."""
        self.args = dict(args or {})
        self.id: str | None = None
        """What opens it again in another process, if anything does."""
        name = env.name if isinstance(env, Path) else env if isinstance(env, str) else None
        if isinstance(env, str | Path) and is_data_file(env):
            self.id, env = str(Path(env).resolve()), read_mdp(env)
        elif isinstance(env, str):
            self.id, env = env, named_object(env)
        env = as_single(env)
        self.single = isinstance(env, gym.Env) and not isinstance(env, Simulator)
        """Whether `open` gives one and the same instance each time."""
        if not (isinstance(env, gym.Env | FiniteMDP | str) or callable(env)):
            raise InputError(f"{env!r} is not a Gymnasium id, an environment, a maker of one, or an MDP.")
        if self.single and self.args.keys() - {WRAPPER}:
            raise InputError("env_args cannot change an environment that is already made.")
        self._given, self.calls = env, Calls()
        self._compiled: CompiledSimulator | None = None
        self.endless = False
        """Whether the run's plan takes it for a task that never ends."""
        self.probes: dict[Any, Any] = {}
        """Random play so far, which `online.probe` keeps here."""
        self.drawn = self._settle_draw(convert("seed", seed or 0, Natural))
        """An attribute that is drawn anew each time the environment is made. One instance is then kept."""
        self._probe = probe = self.open()
        self.observation_space, self.action_space = probe.observation_space, probe.action_space
        self.limit = time_limit(probe)
        spec = probe.unwrapped.spec
        self.name: str = name or (spec.id if spec else type(probe.unwrapped).__name__)
        self.left_out: list[str] = probe.left_out  # type: ignore[attr-defined]
        """The parts of the observation that cannot be learned from."""
        self.simulated = isinstance(probe.unwrapped, Simulator)
        self.names: tuple[str, ...] | None = None
        """Of the observation's numbers, if a simulator gives them."""
        if (
            isinstance(inner := probe.unwrapped, Simulator)
            and inner.observation_space == self.observation_space
        ):
            self.names = inner.names
        self.copies = probe.unwrapped.count if isinstance(probe.unwrapped, FirstCopy) else 0
        """The number of copies in a vector environment, and otherwise 0."""
        self.release(probe)

    def _settle_draw(self, seed: int) -> str | None:
        """Fix a randomly drawn problem by an option, or else keep one instance and return what differs."""
        if isinstance(self._given, gym.Env | FiniteMDP):
            return None
        spec = registered(self._given) if isinstance(self._given, str) else None
        if spec and str(spec.entry_point).endswith("toy_text.frozen_lake:FrozenLakeEnv"):
            options = spec.kwargs | self.args
            if options.get("desc") is None and options.get("map_name", "4x4") is None:
                self.args["desc"] = generate_random_map(seed=seed)
        if spec and (str(spec.entry_point).startswith(_STEADY) or spec.namespace == "valuefn"):
            return None
        if drawn := drawn_attribute(self.open):
            self._given, self.single = self.open(), True
        return drawn

    def check_repeatable(self, remedy: str) -> None:
        """Refuse an environment that will be another problem when it is next made."""
        if self.drawn:
            raise InputError(
                f"{self.name} draws itself anew each time it is made: its {self.drawn} differs. {remedy}"
            )

    def open(self, **more: Any) -> gym.Env[Any, Any]:
        """The environment, made with its options and these."""
        args = self.args | more
        wrappers = args.pop(WRAPPER, None)
        if self.single:
            env = self._given
        elif isinstance(self._given, Simulator):
            env = self._given.replace(**args)
        elif isinstance(self._given, str):
            env = open_game(self._given, **args) if is_atari(self._given) else make(self._given, args)
        elif isinstance(self._given, FiniteMDP):
            limit = as_limit(args.pop("max_episode_steps", None))
            if args:
                raise InputError(f"An MDP takes only the option max_episode_steps, not {', '.join(args)}.")
            env = FiniteEnv(self._given)
            env = gym.wrappers.TimeLimit(env, limit) if limit else env
        else:
            env = self._given(**args)
        if not isinstance(env := as_single(env), gym.Env):
            raise InputError(f"Expected a Gymnasium environment, not a {type(env).__name__}.")
        return Counted(with_masks(wrapped(env, wrappers)), self.calls)

    def with_args(self, more: dict[str, Any]) -> "Source":
        other = Source(self._given, self.args | more)
        other.calls, other.endless = self.calls, self.endless
        return other

    def release(self, env: gym.Env[Any, Any]) -> None:
        """Close what `open` gave, unless it is the one instance."""
        if not self.single:
            env.close()

    @contextmanager
    def opened(self) -> Iterator[gym.Env[Any, Any]]:
        """The environment, which is released afterwards."""
        env = self.open()
        try:
            yield env
        finally:
            self.release(env)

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

    @property
    def is_own_twin(self) -> bool:
        """Whether a twin runs the user's own functions or tables, and is no copy of a library's code."""
        return self.simulated or isinstance(self._probe.unwrapped, FiniteEnv)

    @cached_property
    def simulator(self) -> Simulator | None:
        return twins.known_simulator(self._probe)

    @cached_property
    def named(self) -> tuple[str, ...]:
        """The names of the numbers that a simulator's step returns."""
        inner = self._probe.unwrapped
        return Replayer(inner, Actions(inner.action_space)).names if isinstance(inner, Simulator) else ()

    def twins(self, actions: Actions, needed: bool = False) -> Callable[[int], Twin] | None:
        """What makes a compiled copy from a seed, if there is an exact one.

        A simulator that cannot be compiled gives a warning or, if a twin is `needed`, an error.
        """
        if self.mdp or not self.simulator:
            return partial(finite_twin, self.mdp, self.calls.count) if self.mdp else None
        from valuefn.envs import simulated  # most runs do not need its samplers

        try:
            self._compiled = simulated.compile_simulator(self.simulator, actions)
        except NotCompiled as reason:
            if needed:
                raise InputError(f"The simulator cannot be compiled: {reason}") from None
            simulated.warn_of_python(f"it cannot be compiled: {reason}")
            return None
        return partial(self._compiled.twin, self.calls.count)

    def follow_changes(self) -> None:
        """Call this after the user's own code has run, since it may have changed what a simulator reads."""
        if self._compiled and self.simulated:
            self._compiled.follow_changes()
