"""A quantile regression forest (Meinshausen, 2006): an outcome's distribution, from the leaves of a state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from valuefn.batch.levels import Levels
from valuefn.batch.trees import Trees
from valuefn.core.arrays import Array, Bools, Floats, chunks
from valuefn.core.bundle import Bundle
from valuefn.core.validation import in_threads
from valuefn.errors import InputError

QUANTILES = (0.1, 0.5, 0.9)
HALVES, TREES_A_HALF = 8, 3
"""The episodes are halved four times over, and each half grows so many trees."""
KNOTS = np.linspace(0, 1, 41)
"""The levels at which calibration is stored."""
_MOST_LEVELS = 999


@dataclass(frozen=True)
class QuantileForest:
    """The last of its inputs is the value. Quantiles come from one sorted sample, so they cannot cross."""

    levels: Levels
    trees: Trees
    atoms: Floats
    """One row a leaf: equally likely outcomes."""
    means: Floats
    relative: Bools
    """Whether a leaf's `atoms` and mean are to be added to the value."""
    bounds: Floats
    calibration: Floats
    """The level of the forest's own distribution that stands for each of `KNOTS`."""

    def quantiles(self, inputs: Floats, levels: Floats) -> Floats:
        """One row for each row of inputs, and one column a level. Each row may have levels of its own."""
        own = np.broadcast_to(np.interp(levels, KNOTS, self.calibration), (len(inputs), levels.shape[-1]))
        return self._read(inputs, lambda atoms, part: at_levels(atoms, own[part]))

    def chances(self, inputs: Floats, most: Floats) -> Floats:
        """The probability that each row's outcome is at most its entry here."""
        shares = self._read(inputs, lambda atoms, part: (atoms <= most[part, None]).mean(axis=1))
        return np.where(shares % 1 > 0, np.interp(shares, self.calibration, KNOTS), shares)

    def half_means(self, inputs: Floats) -> Floats:
        """The mean outcome, with a column for each half of the episodes."""

        def of(part: slice) -> Floats:
            leaves = self.leaves(inputs[part])
            means = self.means[leaves] + self.relative[leaves] * inputs[part, -1:]
            return means.reshape(-1, HALVES, TREES_A_HALF).mean(axis=2)

        return np.concatenate([of(part) for part in chunks(len(inputs) or 1)]).clip(*self.bounds)

    def leaves(self, inputs: Floats) -> Array:
        return self.trees.leaves(self.levels(inputs)).T

    def sample(self, leaves: Array, values: Floats) -> Floats:
        """The atoms of each row's leaves, in order."""
        atoms = self.atoms[leaves] + (self.relative[leaves] * values[:, None])[..., None]
        return np.sort(atoms.reshape(len(leaves), leaves.shape[1] * self.atoms.shape[1])).clip(*self.bounds)

    def _read(self, inputs: Floats, read: Callable[[Floats, slice], Floats]) -> Floats:
        def of(part: slice) -> Floats:
            return read(self.sample(self.leaves(inputs[part]), inputs[part, -1]), part)

        return np.concatenate(in_threads(of, chunks(len(inputs) or 1, 1024)))

    def bundle(self) -> Bundle:
        arrays = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return Bundle({}, arrays).joined(levels=self.levels.bundle(), trees=self.trees.bundle())

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        arrays = {name: each for name, each in bundle.arrays.items() if "/" not in name}
        return cls(Levels.open(bundle.part("levels")), Trees.open(bundle.part("trees")), **arrays)


def at_levels(atoms: Floats, levels: Floats) -> Floats:
    """The quantiles of each sorted row."""
    places = (np.atleast_2d(levels) * atoms.shape[1]).astype(int).clip(max=atoms.shape[1] - 1)
    return np.take_along_axis(atoms, places, axis=1)


def as_levels(given: Any) -> Floats:
    """Levels of quantiles, from numbers or from their text."""
    try:
        levels = np.array(given.split(",") if isinstance(given, str) else given, float).ravel()
    except (TypeError, ValueError):
        levels = np.empty(0)
    if not 0 < len(levels) <= _MOST_LEVELS or not np.all((levels > 0) & (levels < 1)):
        raise InputError(
            f"Bad value {given!r} for --quantiles. Give up to {_MOST_LEVELS} numbers between 0 and 1, "
            "such as 0.1,0.5,0.9."
        )
    return levels


def calibration_of(ranks: Floats, episodes: int) -> Floats:
    """The levels under which each of `KNOTS`' share of held-out outcomes fell (Kuleshov and others, 2018).

    `ranks` are those outcomes' places in their forecasts. The part of the change that chance would give among
    so many episodes is taken off, as by James and Stein.
    """
    change = np.append(0, np.append(np.quantile(ranks, KNOTS[1:-1]), 1)) - KNOTS
    noise = np.mean(KNOTS * (1 - KNOTS)) / episodes
    return KNOTS + change * (1 - noise / max(np.mean(change**2), noise))


def pinball_losses(quantiles: Floats, outcomes: Floats, levels: Floats) -> Floats:
    """The loss that the true quantiles make least, by outcome and level."""
    errors = outcomes[:, None] - quantiles
    return errors * (levels - (errors < 0))


def pinball(quantiles: Floats, outcomes: Floats, levels: Floats) -> float:
    """The mean of `pinball_losses`."""
    return float(np.mean(pinball_losses(quantiles, outcomes, levels)))


def coverage(quantiles: Floats, outcomes: Floats, levels: Floats) -> dict[str, Any]:
    """The share of the outcomes under each quantile, and the error of the middle one.

    Outcomes that equal a quantile may count on either side of it.
    """
    ties = np.isclose(outcomes[:, None], quantiles, rtol=1e-9, atol=0)
    under = ((outcomes[:, None] < quantiles) & ~ties).mean(axis=0)
    return {
        "levels": levels.tolist(),
        "coverage": levels.clip(under, under + ties.mean(axis=0)).tolist(),
        "median_mae": float(np.abs(quantiles[:, len(levels) // 2] - outcomes).mean()),
        "scored_rows": len(outcomes),
    }
