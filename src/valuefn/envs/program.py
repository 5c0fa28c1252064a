"""A simulator's functions as one C function, which every compiled loop calls by its address.

So the loops are compiled once for all simulators, and an edit compiles only the simulator.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from valuefn.compiled import copy_into, inline
from valuefn.compiled.draws import generator_at
from valuefn.compiled.pointers import on_stack
from valuefn.compiled.templates import c_function, shaped, store_all
from valuefn.compiled.translation import Translation
from valuefn.core.arrays import Array, Bools, Floats
from valuefn.envs.novelty import is_due, tally_size
from valuefn.envs.replaying import RESET
from valuefn.envs.simulator import Simulator
from valuefn.envs.world import DURATION
from valuefn.features import spaces
from valuefn.features.actions import Actions

DONE, FAILED, DUE = range(3)
"""What came of a request. One that is `DUE` was done, and Python is to check it."""
REWARD, TERMINATED, COUNTDOWN, BEFORE = range(4)
"""Places in the work space. From `BEFORE` on lies the state from which a request that is due began.

After that come the numbers that the step returned by name.
"""
SIGNATURE = types.int64(types.int64, *[types.voidptr] * 6, types.intp)


class _Form(NamedTuple):
    """A program's constants. `low` and `high` bound the observation, and `whole` marks its categories."""

    shape: tuple[int, ...]
    actions: Array
    low: Floats
    high: Floats
    whole: Bools
    single: Bools
    """Which numbers of the observation are rounded to single precision."""
    numbers: int
    counts: tuple[int, ...]
    """How many choices each axis of the action has."""


# `Program` gives each simulator its own copy of `_run` and `_entry`, with these names bound.
FORM: Any = None
KIND: Any = None
NAMES: Any = ()
SIZE = INPUTS = TALLY = TIMED = 0
OBSERVES = MASKS = False
reset = step = observe = mask = params_of = run = FORM


def _run(
    request: int,
    state_at: Any,
    seen_at: Any,
    mask_at: Any,
    work_at: Any,
    numbers_at: Any,
    tally_at: Any,
    bits: int,
) -> int:
    """Begin an episode or take a step. The state changes only if all goes well."""
    state, seen = numba.carray(state_at, SIZE, np.float64), numba.carray(seen_at, INPUTS, np.float64)
    work = numba.carray(work_at, BEFORE + SIZE + len(NAMES), np.float64)
    named = work[BEFORE + SIZE :]
    given, reached = numba.carray(on_stack(SIZE), SIZE, KIND), numba.carray(on_stack(SIZE), SIZE, KIND)
    rng, params = generator_at(bits), params_of(numba.carray(numbers_at, FORM.numbers, np.float64))
    if request == RESET:
        work[REWARD] = work[TERMINATED] = 0.0
        named[:] = 0.0
        store_all(reached, reset(rng, *params))
    else:
        store_all(given, state)
        result = step(shaped(given, FORM.shape), _own(FORM.actions[request]), rng, *params)
        store_all(reached, result[0])
        store_all(work[:1], result[1])
        work[TERMINATED] = 1.0 if result[2] else 0.0
        _store_named(named, result, NAMES)
    store_all(seen, observe(shaped(_kept(reached, given, OBSERVES), FORM.shape), *params))
    sound = math.isfinite(work[REWARD])
    for j in range(len(NAMES)):
        sound &= math.isfinite(named[j]) and (j != TIMED or named[j] >= 0)
    for j in range(INPUTS):
        seen[j] = np.float32(seen[j]) if FORM.single[j] else seen[j]
        fits = FORM.low[j] <= seen[j] <= FORM.high[j] and not (FORM.whole[j] and seen[j] % 1)
        sound &= fits or work[TERMINATED] > 0
        seen[j] = seen[j] if fits else max(FORM.low[j], min(FORM.high[j], 0.0))
    if not sound:
        raise ValueError
    if not work[TERMINATED]:
        _allow(mask_at, FORM.counts, mask(shaped(_kept(reached, given, MASKS), FORM.shape), *params))
    work[COUNTDOWN] -= 1
    tally = numba.carray(tally_at, TALLY, np.float64)
    due = is_due(tally, work[REWARD], work[TERMINATED], reached) | (work[COUNTDOWN] < 0)
    if due:
        store_all(work[BEFORE : BEFORE + SIZE], state)
    store_all(state, reached)
    return DUE if due else DONE


def _entry(
    request: int, state: Any, seen: Any, allowed: Any, work: Any, numbers: Any, tally: Any, bits: int
) -> int:
    try:
        return int(run(request, state, seen, allowed, work, numbers, tally, bits))
    except Exception:
        return FAILED


@inline
def _kept(state: Array, room: Array, exposed: bool) -> Array:
    """The state or, if a function of the user's might change it, a copy in that room."""
    if not exposed:
        return state
    copy_into(room, state)
    return room


def _store_named(target: Any, result: Any, names: Any) -> None:
    """Copy the numbers that a step returned by name, if any. A translation makes most dictionaries tuples."""


@overload(_store_named, strict=False, jit_options={"forceinline": True})
def _(target: Any, result: Any, names: Any) -> Any:
    if len(result) == 3 or not len(names):
        return (lambda target, result, names: None) if len(result) <= 4 and not len(names) else None
    if not isinstance(result[3], types.DictType):
        return lambda target, result, names: store_all(target, result[3])

    def store(target: Any, result: Any, names: Any) -> None:
        if len(result[3]) != len(names):
            raise ValueError
        for j in range(len(names)):
            target[j] = result[3][names[j]]

    return store


def _own(action: Any) -> Any:
    """An action that `step` may change."""


@overload(_own, strict=False, jit_options={"forceinline": True})
def _(action: Any) -> Any:
    return (lambda action: action.copy()) if isinstance(action, types.Array) else lambda action: action


@register_jitable
def _allow(address: Any, counts: tuple[int, ...], given: Any) -> None:
    """`joint_mask`, of flags for each action or for each choice on each axis."""
    if given is None:
        return
    flags, total = np.asarray(given).ravel(), 1
    for count in counts:
        total *= count
    allowed, by_axis = numba.carray(address, total, np.bool_), len(flags) == sum(counts)
    if not by_axis and len(flags) != total:
        raise ValueError
    allowed[:], start, stride = True, 0, total
    for count in counts:
        count = count if by_axis else total
        own, stride, some = flags[start : start + count], stride // count if by_axis else 1, False
        for flag in own:
            some |= flag != 0
            if flag != 0 and flag != 1:
                raise ValueError
        for a in range(total if some else 0):
            allowed[a] &= own[a // stride % count] != 0
        start += count * by_axis


def _the_state(state: Any, *params: Any) -> Any:
    return state


def _no_mask(state: Any, *params: Any) -> None:
    return None


class Program:
    """A simulator, translated. Its `key` covers all that the machine code depends on.

    Parameters that are single numbers are read at each call, so that varying them compiles nothing.
    """

    def __init__(
        self,
        simulator: Simulator,
        actions: Actions,
        state: Array,
        names: tuple[str, ...],
        traced: bool = False,
    ) -> None:
        """`state` is any that it has, and `names` are those of the numbers that its step returns."""
        self.translation = translation = Translation(traced, names)
        params = simulator.params
        functions = {"observe": _the_state, "mask": _no_mask} | simulator.functions
        self._names = {name: translation(function) for name, function in functions.items()}
        self.numbers = np.array([each for each in params or () if _is_number(each)], float)
        self._names["params_of"] = translation(_params_of(params))
        leaves = [leaf for _, leaf in spaces.leaves(simulator.observation_space)]
        single = np.repeat([leaf.dtype == np.float32 for leaf in leaves], [*map(spaces.size_of, leaves)])
        seen = *spaces.sound_range(simulator.observation_space), single
        form = _Form(state.shape, np.array(actions.choices), *seen, len(self.numbers), actions.counts)
        self._names |= {
            "FORM": form,
            "KIND": state.dtype.type,
            "NAMES": names,
            "TIMED": names.index(DURATION) if DURATION in names else -1,
            "SIZE": state.size,
            "INPUTS": len(single),
            "TALLY": tally_size(state.size),
            "OBSERVES": "observe" in simulator.functions,
            "MASKS": "mask" in simulator.functions,
        }
        self.key = translation.seal(form, str(state.dtype), getattr(params, "_fields", ()))

    @property
    def files(self) -> set[str]:
        """Where the user's functions were written."""
        return {code.co_filename for code in self.translation.codes} - {__file__, "<string>"}

    def compile(self) -> Any:
        """The C function, from the disk if it is there. It returns `DONE`, `FAILED` or `DUE`."""
        return c_function(_entry, _run, self._names, SIGNATURE, self.key)


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**53)


def _params_of(params: Any) -> Callable[[Floats], tuple[Any, ...]]:
    """A function from the parameters that are numbers to the last arguments of a simulator's functions."""
    space, fields, count = {"__name__": __name__, "Params": type(params)}, list[str](), 0
    for j, value in enumerate(params or ()):
        if _is_number(value):
            kind = "float" if isinstance(value, float) else "bool" if isinstance(value, bool) else "int"
            fields, count = [*fields, f"{kind}(numbers[{count}])"], count + 1
        else:
            fields, space[f"field{j}"] = [*fields, f"field{j}"], value
    return eval(f"lambda numbers: ({'' if params is None else f'Params({chr(44).join(fields)}),'})", space)
