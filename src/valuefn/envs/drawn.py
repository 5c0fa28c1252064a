"""Finding out whether an environment is another problem each time that it is made, as with a random map."""

import contextlib
import datetime
import hashlib
import os
import pickle
import secrets
import time
import types
import uuid
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from valuefn.compiled.rng import GENERATORS
from valuefn.envs.batched import FirstCopy
from valuefn.envs.gymnasium_internals import layers
from valuefn.envs.twins import HARMLESS

_COPIES = 12
"""The most copies to compare. A draw between two things is then missed once in 2,000 times."""
_SECONDS = 0.25
"""The time after which no third copy is begun. What takes long to draw is seldom drawn the same twice."""
_RESETS = 100
_CODE = (type, types.FunctionType, types.ModuleType, gym.Env)
_BOOKKEEPING = (datetime.date, os.PathLike, uuid.UUID)
_NAMES = {"np_random_seed", "id", "uuid", "env_id", "run_id", "instance_id", "worker_id", "port"}
"""Attributes that tell copies apart, and say nothing of the problem."""
_RECENT = 60
"""A number within so many seconds of a clock's reading is taken for one."""

_Digests = dict[tuple[int, str], bytes]


def drawn_attribute(make: Callable[[], gym.Env[Any, Any]]) -> str | None:
    """An attribute that differs between copies of an environment and that `reset` leaves alone, if any."""
    began, first, episodic = time.monotonic(), None, set[tuple[int, str]]()
    seed = secrets.randbits(31)  # the answer does not depend on it, and no run's episodes are replayed
    for copy in range(_COPIES):
        with contextlib.closing(make()) as env:
            if isinstance(env.unwrapped, FirstCopy):  # whose copies may each be another draw
                return None
            own = _after_reset(env, seed + copy)
            first = own if first is None else first
            for again in range(_RESETS):
                if not _differing(own, first) - episodic:
                    break
                episodic |= _differing(own, _after_reset(env, seed + again))
            else:
                return min(_differing(own, first) - episodic, default=(0, None))[1]
        if copy and time.monotonic() > began + _SECONDS:
            break
    return None


def _differing(one: _Digests, other: _Digests) -> set[tuple[int, str]]:
    return {key for key in one.keys() & other.keys() if one[key] != other[key]}


def _after_reset(env: gym.Env[Any, Any], seed: int) -> _Digests:
    """A digest of each attribute of each wrapper and of the environment, but for handles such as sockets."""
    env.reset(seed=seed)
    found = {}
    for depth, layer in enumerate(each for each in layers(env) if type(each) not in HARMLESS):
        for name, value in vars(layer).items():
            digest = hashlib.blake2b()
            with contextlib.suppress(Exception):  # pickling fails in whatever way a class chooses
                _DataPickler(types.SimpleNamespace(write=digest.update)).dump(value)
                found[depth, name] = digest.digest()
    return {key: digest for key, digest in found.items() if key[1].strip("_") not in _NAMES}


class _DataPickler(pickle.Pickler):
    """Leaves out what differs between copies of one and the same problem: generators, files and clocks."""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, float):
            aside = any(0 <= clock() - value < _RECENT for clock in (time.time, time.perf_counter))
        elif isinstance(value, str):
            aside = os.path.isabs(value)  # noqa: PTH117 (most strings are no path)
        else:
            aside = isinstance(value, GENERATORS + _CODE + _BOOKKEEPING)
        return "" if aside else None
