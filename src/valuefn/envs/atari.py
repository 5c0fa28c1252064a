"""Atari games through ale-py's vector environment, which also does the usual preprocessing.

Episodes are whole games and rewards are unclipped. A learner may clip them, or take a lost life for an end.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Array, Bools, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.settings import Count, Natural, Settings, Share
from valuefn.envs.registry import registered
from valuefn.envs.vector import Observations, Outcome, first_of, plain_steps
from valuefn.errors import InputError, require

_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}
_INHERITED = {
    "repeat_action_probability": 0.25,
    "full_action_space": False,
    "max_num_frames_per_episode": 108_000,
}
"""The options that an id decides, and their values where it does not."""


class _AtariOptions(Settings):
    """What `--env-arg` may change, under ale-py's names."""

    name: ClassVar[str] = "Atari"
    repeat_action_probability: Share
    full_action_space: bool
    max_num_frames_per_episode: Count
    frameskip: Count = 4
    noop_max: Natural = 30
    use_fire_reset: bool = False
    maxpool: bool = True
    grayscale: bool = True
    stack_num: Count = 4
    img_height: Count = 84
    img_width: Count = 84


def is_sticky(id: str, args: Mapping[str, Any]) -> bool:
    """Whether the game sometimes repeats the previous action in place of the one chosen."""
    return float(args.get("repeat_action_probability", _registered(id)["repeat_action_probability"])) > 0


def _registered(id: str) -> dict[str, Any]:
    """The options that an id stands for."""
    if not (spec := registered(id)):
        raise InputError(f"{id} is not an Atari game.")
    return _INHERITED | spec.kwargs


class GameVectorEnv:
    """A `VectorEnv` of games. An emulator cannot be stored, so `restore` begins new games."""

    def __init__(
        self,
        id: str,
        args: Mapping[str, Any],
        count: int,
        note: Callable[[int], None] | None = None,
        **overrides: Any,
    ) -> None:
        """`note` is told how many steps are taken."""
        self._note = note or (lambda _: None)
        stated = _registered(id)
        options = _AtariOptions(**{name: stated[name] for name in _INHERITED} | dict(args)).values()
        options |= {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP, "reward_clipping": False}
        ale = require("ale_py.vector_env", "atari")
        self.emulators = ale.AtariVectorEnv(stated["game"], count, **options | overrides)
        self._allowed = np.ones((count, self.emulators.single_action_space.n), dtype=bool)
        self._rounds = 0
        self.current = Observations([], self._allowed)

    def start(self, seed: int) -> None:
        each = [seeds.derive(seed, "game", k) % 2**31 for k in range(len(self._allowed))]
        screens, info = self.emulators.reset(seed=np.array(each))
        self.current, self._lives = Observations([screens], self._allowed), info["lives"]

    def step(self, actions: Ints) -> Outcome:
        self._note(len(actions))
        screens, reward, terminated, truncated, info = self.emulators.step(actions)
        ended = terminated | truncated
        reached = self.current = Observations([screens], self._allowed)
        if ended.any():
            reached = Observations([screens.copy()], self._allowed)
            reached.leaves[0][ended] = info["final_obs"][ended]
        lost_life = ~ended & (info["lives"] < self._lives)
        self._lives = info["lives"]
        self._rounds += 1
        return Outcome(reached, plain_steps(reward.astype(float), terminated, truncated), lost_life)

    def save(self) -> Bundle:
        return Bundle({}, {"rounds": np.array(self._rounds)})

    def restore(self, saved: Bundle, seed: int, most: int) -> Bools:
        self._rounds = int(saved.arrays["rounds"])
        self.start(seeds.derive(seed, "resumed", self._rounds) if self._rounds else seed)
        return np.full(len(self._allowed), self._rounds > 0)

    def close(self) -> None:
        self.emulators.close()


class Game(gymnasium.Env[Array, Any]):
    """One game, preprocessed as for learning. To render, a second emulator follows it in full colour."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, id: str, render_mode: str | None = None, **args: Any) -> None:
        self.render_mode = render_mode
        overrides = [{}, _SCREEN] if render_mode else [{}]
        self._views = [GameVectorEnv(id, args, 1, None, **each) for each in overrides]
        self.observation_space = self._views[0].emulators.single_observation_space
        self.action_space = self._views[0].emulators.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = int(self.np_random.integers(2**63))
        for view in self._views:
            view.start(drawn)
        self._shown = self._views[-1].current
        return self._views[0].current.leaves[0][0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        steps = [view.step(np.array([action], dtype=np.int64)) for view in self._views]
        step, self._shown = steps[0], steps[-1].reached
        return step.reached.leaves[0][0], *first_of(step.result), {}

    def render(self) -> Any:
        return self._shown.leaves[0][0, -1] if self.render_mode else None

    def close(self) -> None:
        for view in self._views:
            view.close()


def from_pixels(id: str, args: Mapping[str, Any]) -> bool:
    """Whether a game with these options is played from its screen, and not from its memory."""
    return args.get("obs_type", _registered(id).get("obs_type")) != "ram"


def open_game(id: str, **args: Any) -> gymnasium.Env[Any, Any]:
    """An Atari id as a single Gymnasium environment."""
    return Game(id, **args) if from_pixels(id, args) else gymnasium.make(id, **args)
