"""Many predictions over the same features, each with its own rewards, discounts, weights and rule."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from valuefn.compiled import numba_internals, part, stepping_kernel
from valuefn.compiled.simd import padded
from valuefn.core.arrays import Floats
from valuefn.features.sparse import Sparse
from valuefn.online.function import QFunction
from valuefn.online.rule import Rule, Step
from valuefn.online.traces import Trace, TrueOnline
from valuefn.online.weights import Weights
from valuefn.online.wide import WIDTH, wide_weights


@part
class Many(NamedTuple):
    """A rule that hands each step to every prediction. The agent's own weights and reward go unused."""

    rules: Any
    weights: Any
    """Both are stacked: a copy for each prediction or, with wide weights, for each block of them."""
    reward: Floats
    discount: Floats
    previous: Floats
    ratio: Floats
    bootstrap: Floats

    def update(self, unused: Weights, step: Step) -> None:
        for k in range(len(self.weights.base)):
            w = _row(self.weights, k)
            discount, previous = (
                w.read(self.discount, k) * (1.0 if step.discount else 0.0),
                w.read(self.previous, k),
            )
            bootstrap, ratio = w.value(step.x_next), w.read(self.ratio, k)
            own = (
                w.read(self.reward, k),
                discount,
                step.x_next,
                bootstrap,
                ratio,
                1.0,
                1.0,
                step.time,
                previous,
                step.duration,
            )
            _row(self.rules, k).update(w, Step(step.x, *own))
            w.write(self.bootstrap, k, bootstrap)
            w.write(self.previous, k, discount)

    def conclude(self, unused: Weights) -> None:
        for k in range(len(self.weights.base)):
            _row(self.rules, k).conclude(_row(self.weights, k))

    def dense(self, prediction: int) -> Floats:
        """A copy of one prediction's weights, for Python."""
        block, lane = divmod(prediction, len(self.reward) // len(self.weights.base))
        own = self.weights._make(each[block] for each in self.weights).dense()
        return own.reshape(len(own), -1)[:, lane].copy()


def many(rule: Rule, w: Weights, count: int) -> Many:
    """Its arrays may have room for a few more predictions than `count`."""
    one: Any
    if isinstance(rule, Trace | TrueOnline):
        rule = rule._replace(old=np.zeros(WIDTH)) if isinstance(rule, TrueOnline) else rule
        copies, width, one = -(-count // WIDTH), WIDTH, wide_weights(w.base)
    else:
        copies, width, one = count, 1, w
    roomy = one._replace(eligible=np.zeros(len(w.eligible) + 1, w.eligible.dtype))
    return Many(_stacked(rule, copies), _stacked(roomy, copies), *np.zeros((5, copies * width)))


def _stacked(value: Any, count: int) -> Any:
    """So many copies of a part, whose arrays each gain a first axis."""
    if isinstance(value, np.ndarray):
        copies = padded((count, *value.shape), value.dtype)
        copies[:] = value
        return copies
    return value._make(_stacked(each, count) for each in value) if hasattr(value, "_make") else value


def _row(stacked: Any, k: int) -> Any:
    """One of the copies."""


@overload(_row, strict=False, jit_options=numba_internals.INLINE)
def _(stacked: Any, k: Any) -> Any:
    def field(j: int, kind: Any) -> str:
        if isinstance(kind, types.BaseNamedTuple):
            return f"row(stacked[{j}], k)"
        return f"stacked[{j}]" + "[k]" * isinstance(kind, types.Array)

    fields = ", ".join(field(j, kind) for j, kind in enumerate(stacked))
    return eval(
        f"lambda stacked, k: kind({fields})",
        {"kind": stacked.instance_class, "row": _row, "__name__": __name__},
    )


@stepping_kernel
def predict_many(rule: Many, function: QFunction, x: Sparse, states: Floats, values: Floats) -> None:
    for t in range(len(states)):
        function.encode(states[t])
        function.select(0, x)
        for k in range(len(rule.weights.base)):
            w = _row(rule.weights, k)
            w.write(values[t], k, w.value(x))
