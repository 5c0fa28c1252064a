"""Target encoding: a number for each label, by which trees can order the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Transitions, Variable
from valuefn.core.validation import FOLDS

_RARE = 50
"""In the training data, a label of fewer episodes than this gets its number from the other folds."""
_MOST_PRIOR = 1000.0


class Groups(NamedTuple):
    """Each label's mean target in each episode that shows it, less the mean of all."""

    codes: Ints
    episodes: Ints
    means: Floats

    @classmethod
    def of(cls, codes: Ints, episodes: Ints, targets: Floats) -> Self:
        count = episodes.max() + 1
        pairs, places, rows = np.unique(codes * count + episodes, return_inverse=True, return_counts=True)
        means = np.bincount(places, targets) / rows
        return cls(pairs // count, pairs % count, means - means.mean())

    def prior(self) -> float:
        """The variance within labels over that between them, by the method of moments.

        A label's mean is best shrunk as if by so many episodes of the overall one (Bühlmann, 1967).
        """
        counts, sums, total = np.bincount(self.codes), np.bincount(self.codes, self.means), len(self.codes)
        labels, explained = np.count_nonzero(counts), np.sum(sums**2 / counts.clip(min=1))
        if not 1 < labels < total:
            return _MOST_PRIOR
        within = max(self.means @ self.means - explained, 0.0) / (total - labels)
        between = (explained - (labels - 1) * within) / (total - counts @ counts / total)
        return float(min(within / between, _MOST_PRIOR)) if between > 0 else _MOST_PRIOR


@dataclass(frozen=True)
class Levels:
    """Each label's mean target less the overall one, shrunk by how few episodes show it."""

    columns: Ints
    """Those that hold labels."""
    starts: Ints
    """Where each one's `numbers` begin, with their count as a last entry."""
    numbers: Floats

    @classmethod
    def fit(cls, data: Transitions, targets: Floats) -> tuple[Self, Floats]:
        """From a target for each step. Also gives the data's states, encoded, with one row a column."""
        folds = data.by_state(data.episode % FOLDS)
        return cls._fit(data.states.variables, data.states[:].T, folds, data.state, data.episode, targets)

    @classmethod
    def of_rows(
        cls, variables: Sequence[Variable], states: Floats, episodes: Ints, targets: Floats, used: Bools
    ) -> tuple[Self, Floats]:
        """The same, from an episode and a target for each state, of which only some are `used`."""
        x, rows = np.array(states.T, order="C"), np.flatnonzero(used)
        return cls._fit(variables, x, episodes % FOLDS, rows, episodes[rows], targets[rows])

    @classmethod
    def _fit(
        cls,
        variables: Sequence[Variable],
        x: Floats,
        folds: Ints,
        rows: Ints,
        episodes: Ints,
        targets: Floats,
    ) -> tuple[Self, Floats]:
        """A rare label would give away its own episodes' targets, so in `x` it is encoded without them."""
        columns, found = np.flatnonzero([each.labels is not None for each in variables]), []
        for column in columns:
            codes = x[column].astype(np.int64) + 1  # an unknown label is -1
            groups, size = Groups.of(codes[rows], episodes, targets), (codes.max() + 1) * FOLDS
            cells, prior = groups.codes * FOLDS + groups.episodes % FOLDS, groups.prior() + 1e-9
            counts, sums = (np.bincount(cells, w, size).reshape(-1, FOLDS) for w in (None, groups.means))
            count, total = counts.sum(axis=1, keepdims=True), sums.sum(axis=1, keepdims=True)
            apart = count < _RARE if np.count_nonzero(count) > _RARE else False
            x[column] = ((total - apart * sums) / (count - apart * counts + prior))[codes, folds]
            found.append((total / (count + prior)).ravel())
        return cls(columns, np.cumsum([0, *map(len, found)]), np.concatenate([[], *found])), x

    def __call__(self, states: Floats) -> Floats:
        """These states, encoded, with one row a column."""
        x = np.array(states.T, float, order="C")
        _encode(x, self.columns, self.starts, self.numbers)
        return x

    def bundle(self) -> Bundle:
        return Bundle({}, vars(self))

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(**bundle.arrays)


@threaded_kernel
def _encode(x: Floats, columns: Ints, starts: Ints, numbers: Floats) -> None:
    for k, column in enumerate(columns):
        for row in range(x.shape[1]):
            place = starts[k] + int(x[column, row]) + 1
            x[column, row] = numbers[place] if starts[k] <= place < starts[k + 1] else 0.0
