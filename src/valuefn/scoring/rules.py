"""The user's rule in a compiled simulator: compiled too where it can be, and checked against its Python."""

import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from gymnasium import Space
from numba import types

from valuefn.compiled.pointers import on_stack
from valuefn.compiled.templates import c_function, shaped, store_all
from valuefn.compiled.translation import Translation
from valuefn.core.arrays import Floats, Ints
from valuefn.errors import Mismatch
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.scoring.arenas import Arena
from valuefn.scoring.policies import Policy

_SIGNATURE = types.int64(types.int64, types.voidptr, types.voidptr)
_ENTRY = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_CHECKED_ROUNDS = 16
"""One choice is made again in Python in every such number of rounds."""
_refused: set[str] = set()
"""The keys of the rules that do not compile, or that then differ from their Python."""

# `Rule._compile` gives each rule its own copy of `_run` and `_entry`, with these names bound.
KIND: Any = None
SHAPE = rule = run = KIND
INPUTS = AXES = 0


def _run(count: int, observations_at: Any, actions_at: Any) -> None:
    observations = numba.carray(observations_at, (count, INPUTS), np.float64)
    actions = numba.carray(actions_at, (count, AXES), np.float64)
    given = numba.carray(on_stack(INPUTS), INPUTS, KIND)
    for row in range(count):
        store_all(given, observations[row])
        store_all(actions[row], rule(shaped(given, SHAPE)))


def _entry(count: int, observations: Any, actions: Any) -> int:
    try:
        run(count, observations, actions)
    except Exception:
        return 1
    return 0


class Rule(Policy):
    """A function from an observation to one of the listed actions, with no memory and no chance."""

    def __init__(self, function: Callable[[Any], Any], space: Space[Any], actions: Actions) -> None:
        self._function, self._space, self._actions = function, space, actions
        self._low = actions.coordinates[0]
        self._key = ""
        self._entry: Any = None
        self._rounds = 0
        self.quick = False

    @classmethod
    def of(cls, function: Any, space: Space[Any], actions: Actions, sample: Floats) -> "Rule | None":
        """None unless the function gives each of these observations one action, in either order."""
        rule = cls(function, space, actions)
        try:
            first, second = rule._in_python(sample), rule._in_python(sample[::-1])[::-1]
        except Exception:  # if it matters, the error comes again when the rule is played
            return None
        if not np.array_equal(first, second):
            return None
        rule._compile()
        found = rule._compiled(sample)
        rule.quick = found is not None and np.array_equal(found, first)
        return rule

    def choose(self, arena: Arena, rows: Ints, rewards: Floats) -> Ints:
        observations = arena.observations[rows]
        chosen = self._compiled(observations) if self.quick else None
        if chosen is None:
            return self._in_python(observations)
        self._rounds += 1
        if self._rounds % _CHECKED_ROUNDS == 1:
            row = self._rounds % len(rows)
            if self._in_python(observations[[row]])[0] != chosen[row]:
                _refused.add(self._key)
                raise Mismatch(f"The rule gives another action when compiled, at {observations[row]}.")
        return chosen

    def _in_python(self, observations: Floats) -> Ints:
        answers = (self._function(spaces.unflatten(self._space, row)) for row in observations)
        return np.array([*map(self._actions.index, answers)], np.int64)

    def _compile(self) -> None:
        space = self._space
        if not isinstance(space, spaces.LEAVES):
            return
        kind = np.dtype(space.dtype if space.shape else np.int64)
        sizes = {"SHAPE": space.shape, "INPUTS": spaces.size_of(space), "AXES": len(self._low)}
        try:
            translation = Translation()
            names = sizes | {"rule": translation(self._function), "KIND": kind.type}
            self._key = translation.seal("rule", sizes, str(kind))
            if self._key not in _refused:
                self._entry = _ENTRY(c_function(_entry, _run, names, _SIGNATURE, self._key).address)
        except Exception:  # Numba's errors have no one base class
            _refused.add(self._key)

    def _compiled(self, observations: Floats) -> Ints | None:
        """None where Python must answer: it raises an error, or its result is no listed action."""
        chosen = np.empty((len(observations), len(self._low)))
        if not self._entry or self._entry(len(chosen), observations.ctypes.data, chosen.ctypes.data):
            return None
        places = (chosen - self._low).astype(np.int64)
        positions = np.ravel_multi_index(tuple(places.T), self._actions.counts, mode="clip")
        return np.asarray(positions) if (self._actions.coordinates[positions] == chosen).all() else None
