"""EnvPool takes a seed only when a pool is made, and ignores the one that `reset` is given."""

import copy
import warnings
from typing import Any

from gymnasium.vector import VectorWrapper


class _Remade:
    """A pool that is made again from its specification for each new seed."""

    def __init__(self, pool: Any) -> None:
        self._given = self._pool = pool

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            spec = self._given.spec
            with warnings.catch_warnings(action="ignore"):  # the user saw them when the first was made
                self._pool = type(self._given)(type(spec)(spec.config._replace(seed=seed, env_seed=[])))
        return self._pool.reset(options=options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)


def following_seeds(vector: Any) -> Any:
    """The vector environment, or a stand-in if it is a pool or wraps one. The user's own is not changed."""
    if isinstance(vector, VectorWrapper) and (inner := following_seeds(vector.env)) is not vector.env:
        vector = copy.copy(vector)
        vector.env = inner
    return (
        _Remade(vector)
        if hasattr(getattr(getattr(vector, "spec", None), "config", None), "env_seed")
        else vector
    )
