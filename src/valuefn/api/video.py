"""`save_video`: one episode of a policy's play, as a film."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from valuefn.core.arrays import Array
from valuefn.envs.acting import Actor, episode
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.errors import InputError, require
from valuefn.features.actions import Actions
from valuefn.store import files

_CODECS = {".mp4": "libx264", ".webm": "libvpx-vp9"}
_SUFFIXES = (".gif", *_CODECS)
_LONGEST_GIF = 2_000
"""A GIF's frames are all held in memory until it is written."""


def save_video(model: Any, source: Source, path: str | Path, seed: int) -> None:
    """Film one episode of any policy, in the format of the file's suffix."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"A video's name should end in {', '.join(_SUFFIXES)}, and {path.name} does not.")
    imageio = require("imageio.v2", "video")
    if suffix != ".gif":
        require("imageio_ffmpeg", "video")
    try:
        env = source.open(render_mode="rgb_array")
    except (InputError, TypeError) as error:
        raise _cannot_draw(source, error) from error
    try:
        rate = env.metadata.get("render_fps", 30)
        if suffix == ".gif":
            options, most = {"mode": "I", "duration": 1000 / rate, "loop": 0}, _LONGEST_GIF
        else:
            options, most = {"fps": rate, "codec": _CODECS[suffix], "macro_block_size": 2}, LONGEST_EPISODE
        frames = itertools.islice(_frames(model, source, env, seed), most)
        first = next(frames)
        with files.replacing(path) as scratch, imageio.get_writer(scratch, **options) as writer:
            for frame in itertools.chain([first], frames):
                writer.append_data(frame)
    finally:
        source.release(env)


def _frames(model: Any, source: Source, env: gym.Env[Any, Any], seed: int) -> Iterator[Array]:
    actions, filmed = Actions(source.action_space), _Filmed(env, source)
    actor = Actor(model, source.observation_space, actions, getattr(model, "eval_epsilon", 0.0))
    for _ in episode(filmed, actor, seed, source.limit):
        yield from filmed.frames
        filmed.frames.clear()


class _Filmed(gym.Wrapper[Any, Any, Any, Any]):
    """Adds a picture to `frames` after each reset and step."""

    def __init__(self, env: gym.Env[Any, Any], source: Source) -> None:
        super().__init__(env)
        self.frames, self._source = list[Array](), source

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._shot(self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        return self._shot(self.env.step(action))

    def _shot(self, result: Any) -> Any:
        try:
            frame = self.env.render()
        except (gym.error.DependencyNotInstalled, NotImplementedError) as error:
            raise _cannot_draw(self._source, error) from error
        if not isinstance(frame, np.ndarray):
            raise _cannot_draw(self._source, "render() gives no picture")
        self.frames.append((255 * frame if frame.dtype.kind in "fb" else frame).astype(np.uint8))
        return result


def _cannot_draw(source: Source, reason: object) -> InputError:
    return InputError(f'{source.name} cannot be filmed with render_mode="rgb_array": {reason}')
