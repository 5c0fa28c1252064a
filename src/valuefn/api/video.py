"""`save_video`: one episode of a model's play, as a film."""

import itertools
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from valuefn import seeds
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.errors import InputError, require
from valuefn.store import files

_SUFFIXES = (".gif", ".mp4", ".webm")
_LONGEST_GIF = 2_000
"""A GIF's frames are all held in memory until it is written."""


def save_video(model: Any, source: Source, path: str | Path, seed: int) -> int:
    """Film one episode, in the format that the file's suffix names. Returns the number of frames."""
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
            options, most = {"fps": rate, "macro_block_size": 2}, LONGEST_EPISODE
        frames, count = itertools.islice(_frames(model, source, env, seed), most), 0
        first = next(frames)
        with files.replacing(path) as scratch, imageio.get_writer(scratch, **options) as writer:
            for frame in itertools.chain([first], frames):
                writer.append_data(frame)
                count += 1
        return count
    finally:
        source.release(env)


def _frames(model: Any, source: Source, env: gym.Env[Any, Any], seed: int) -> Any:
    observation, info = env.reset(seed=seeds.derive(seed, "video") % 2**32)
    model.reset()
    reward, ended = 0.0, False
    while True:
        try:
            frame = env.render()
        except (gym.error.DependencyNotInstalled, NotImplementedError) as error:
            raise _cannot_draw(source, error) from error
        if not isinstance(frame, np.ndarray):
            raise _cannot_draw(source, "render() gives no picture")
        yield frame if frame.dtype == np.uint8 else (255 * frame).astype(np.uint8)
        if ended:
            return
        observation, earned, terminated, truncated, info = env.step(
            model.act(observation, info.get("action_mask"), reward)
        )
        reward, ended = float(earned), terminated or truncated


def _cannot_draw(source: Source, reason: object) -> InputError:
    return InputError(f'{source.name} cannot be filmed with render_mode="rgb_array": {reason}')
