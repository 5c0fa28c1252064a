"""Drawing in proportion to weights that keep changing."""

import numpy as np

from valuefn.compiled import kernel
from valuefn.core.arrays import Floats, Ints


class SumTree:
    """Weights in a ring, indexed by serial number. Each node holds the sum of its two children."""

    def __init__(self, capacity: int) -> None:
        self._nodes = np.zeros(2 << max(capacity - 1, 0).bit_length())
        self._leaves = self._nodes[len(self._nodes) // 2 :][:capacity]

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def __getitem__(self, numbers: Ints) -> Floats:
        return self._leaves[numbers % len(self._leaves)]

    def __setitem__(self, numbers: Ints, weights: Floats | float) -> None:
        each = np.array(np.broadcast_to(weights, numbers.shape), float)
        _set(self._nodes, (numbers % len(self._leaves)).ravel(), each.ravel())

    def find(self, shares: Floats, first: int) -> Ints:
        """The serial numbers, from `first` on, at which the running sum passes these shares of the total."""
        places = _find(self._nodes, shares.ravel() * self.total).reshape(shares.shape)
        return first + (places - first) % len(self._leaves)


@kernel
def _set(nodes: Floats, places: Ints, weights: Floats) -> None:
    for i in range(len(places)):
        node = len(nodes) // 2 + places[i]
        nodes[node] = weights[i]
        while node > 1:
            node //= 2
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]


@kernel
def _find(nodes: Floats, sums: Floats) -> Ints:
    places = np.empty(len(sums), np.int64)
    for i in range(len(sums)):
        node, left = 1, sums[i]
        while node < len(nodes) // 2:
            node *= 2
            if left >= nodes[node] and nodes[node + 1] > 0:  # rounding must not lead to an empty place
                node, left = node + 1, left - nodes[node]
        places[i] = node - len(nodes) // 2
    return places
