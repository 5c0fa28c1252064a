"""Decision trees as plain arrays, and the function that adds up their leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit

from valuefn.batch.levels import Levels
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor

_BLOCK = 4096


@dataclass(frozen=True)
class Trees:
    """Trees that each sort rows into leaves. They take a matrix with one row for each input."""

    roots: Ints
    links: Array
    """One row a node: its input or -1 for a leaf, its left and right child, and the one for a gap."""
    thresholds: Floats
    """The most that goes left."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        shifts = np.cumsum([0, *(len(part.links) for part in parts)])
        pairs = list(zip(parts, shifts, strict=False))
        return cls(
            np.concatenate([part.roots + shift for part, shift in pairs]),
            np.concatenate(
                [part.links + np.array([0, shift, shift, shift], np.int32) for part, shift in pairs]
            ),
            np.concatenate([part.thresholds for part in parts]),
        )

    @property
    def size(self) -> int:
        """The number of leaves."""
        return int(np.count_nonzero(self.links[:, 0] < 0))

    def leaves(self, x: Floats) -> Array:
        """The leaf of each tree and row. Leaves are numbered from 0 through all the trees, up to 65,535."""
        found = np.empty((len(self.roots), x.shape[1]), np.uint16)
        _descend(np.ascontiguousarray(x), self.roots, self.links, self.thresholds, self._numbers, found)
        return found

    @cached_property
    def _numbers(self) -> Ints:
        return np.cumsum(self.links[:, 0] < 0) - 1

    def bundle(self) -> Bundle:
        return Bundle({}, {"roots": self.roots, "links": self.links, "thresholds": self.thresholds})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(**bundle.arrays)


@dataclass(frozen=True)
class BoostedTrees(Predictor):
    """A sum over trees. With several actions, the action is their last input."""

    kind: ClassVar[str] = "trees"
    levels: Levels
    trees: Trees
    weights: Floats
    """What each leaf adds."""
    constant: float
    logistic: bool
    """Whether the sum is the log odds of the value."""
    actions: int

    def __call__(self, states: Floats, first: Bools | None = None) -> Floats:
        sums = np.empty((len(states), self.actions))
        for part in chunks(len(states), 4096):
            x = self.levels(states[part])
            for action in range(self.actions):
                sums[part, action] = self.sums(self.trees.leaves(with_action(x, action, self.actions)))
        return sums[..., None]

    def sums(self, leaves: Array) -> Floats:
        """The values of the rows that have these leaves."""
        sums = _add(leaves, self.weights) + self.constant
        return expit(sums) if self.logistic else sums

    @property
    def size(self) -> int:
        return len(self.weights)

    def bundle(self) -> Bundle:
        data = {"constant": self.constant, "logistic": self.logistic, "actions": self.actions}
        own = Bundle(data, {"weights": self.weights})
        return own.joined(levels=self.levels.bundle(), trees=self.trees.bundle())

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        parts = Levels.open(bundle.part("levels")), Trees.open(bundle.part("trees"))
        return cls(
            *parts, bundle.arrays["weights"], *(bundle.data[k] for k in ("constant", "logistic", "actions"))
        )

    def __str__(self) -> str:
        return "boosted trees"


def with_action(x: Floats, action: int | Ints, actions: int) -> Floats:
    """These inputs, and the action as one more if there are several."""
    return np.vstack([x, np.broadcast_to(action, x.shape[1])]) if actions > 1 else x


@threaded_kernel
def _descend(x: Floats, roots: Ints, links: Array, thresholds: Floats, numbers: Ints, found: Array) -> None:
    """A block of rows is parted at each node in turn, which leaves no branch to mispredict."""
    rows, others = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    stack, one = np.empty((_BLOCK + 1, 3), np.int64), np.uint64(1)
    for first in range(0, x.shape[1], _BLOCK):
        count = min(_BLOCK, x.shape[1] - first)
        for tree, root in enumerate(roots):
            for k in range(count):
                rows[k] = first + k
            stack[0, 0], stack[0, 1], stack[0, 2], depth, leaves = root, 0, count, 1, found[tree]
            while depth:
                depth -= 1
                node, start, stop = stack[depth, 0], stack[depth, 1], stack[depth, 2]
                if links[node, 0] < 0:
                    for row in rows[start:stop]:
                        leaves[row] = numbers[node]
                    continue
                column, threshold = x[links[node, 0]], thresholds[node]
                gaps_left = links[node, 3] == links[node, 1]
                left, right = np.uint64(start), np.uint64(0)
                for row in rows[start:stop]:
                    rows[left] = others[right] = row
                    goes = np.uint64(not column[row] > threshold if gaps_left else column[row] <= threshold)
                    left, right = left + goes, right + one - goes
                for place in range(right):
                    rows[left + place] = others[place]
                for child, low, high in ((1, start, np.int64(left)), (2, np.int64(left), stop)):
                    stack[depth, 0], stack[depth, 1], stack[depth, 2] = links[node, child], low, high
                    depth += int(low < high)


@threaded_kernel
def _add(leaves: Array, weights: Floats) -> Floats:
    sums = np.zeros(leaves.shape[1])
    for own in leaves:
        for row in range(len(own)):
            sums[row] += weights[own[row]]
    return sums
