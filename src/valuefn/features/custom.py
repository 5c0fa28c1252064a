"""The user's own features: a Python function, or a matrix with one row a state."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from valuefn.compiled import call_host, constant, copy_into, host, part
from valuefn.core.arrays import Floats, Ints
from valuefn.core.fingerprint import fingerprint
from valuefn.core.settings import Count
from valuefn.errors import InputError, NeedsFeatures
from valuefn.features.base import FeatureMap, Features, Inputs
from valuefn.features.inputs import count_states
from valuefn.features.sparse import Sparse
from valuefn.features.table import Numbering, numbering

_NEEDED = "This was built on your own {0}. Give the same features again, as `features=` in Python."


@part
class Called(NamedTuple):
    """Encodes a state by calling back into Python."""

    handle: int
    state: Floats
    result: Floats

    def encode(self, state: Floats, x: Sparse) -> None:
        copy_into(self.state, state)
        call_host(self.handle, 0)
        for i in range(len(self.result)):
            if self.result[i] != 0:
                x.put(i, self.result[i])


class Function(Features):
    """`function(observation)`, or `function(observation, action)` in action-in form, gives the features."""

    name: ClassVar[str] = "function"
    holds: ClassVar[str] = "function"
    function: Callable[..., Any] | None = None
    size: Count | None = None

    def resolve(self, inputs: Inputs) -> "Function":
        return self.fill(size=len(self._call(inputs, inputs.sample[0])))

    def build(self, inputs: Inputs) -> FeatureMap:
        size = len(self._call(inputs, inputs.sample[0]))
        state, result = np.zeros(len(inputs.axes)), np.zeros(size)

        def compute(_: int) -> float:
            result[:] = self._call(inputs, state)
            return 0.0

        return FeatureMap(Called(host(compute), state, result), size, size, hosts=(compute,))

    def _call(self, inputs: Inputs, state: Floats) -> Floats:
        if self.function is None:
            raise NeedsFeatures(_NEEDED.format("feature function"))
        result = np.asarray(self.function(*inputs.arguments(state)), dtype=float).ravel()
        if len(result) != (self.size or len(result) or 1) or not np.isfinite(result).all():
            count = self.size or "some"
            raise InputError(f"The feature function must give {count} finite numbers, not {result}.")
        return result

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "size": self.size}

    def __str__(self) -> str:
        return self.name


class SparseRows(NamedTuple):
    """A matrix as compressed sparse rows."""

    value: Floats
    where: Ints
    first: Ints
    columns: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseRows) and fingerprint(tuple(self)) == fingerprint(tuple(other))


def as_rows(matrix: Any) -> SparseRows:
    """Read a dense or a SciPy sparse matrix."""
    if isinstance(matrix, SparseRows):
        value, where, first, columns = matrix
    elif hasattr(matrix, "tocsr"):
        matrix = matrix.tocsr()
        value, where, first, columns = matrix.data, matrix.indices, matrix.indptr, matrix.shape[1]
    else:
        try:
            matrix = np.asarray(matrix, dtype=float)
            row, where = np.nonzero(matrix)
        except (TypeError, ValueError):
            raise InputError("features must be a matrix of numbers, with one row a state.") from None
        value, first, columns = matrix[row, where], row.searchsorted(range(len(matrix) + 1)), matrix.shape[1]
    if not np.isfinite(value).all() or len(first) < 2 or not columns:
        raise InputError("A feature matrix needs at least one column, and only finite numbers.")
    return SparseRows(constant(value, float), constant(where, np.int64), constant(first, np.int64), columns)


@part
class Lookup(NamedTuple):
    """Encodes a discrete state as its row of a matrix."""

    numbering: Numbering
    rows: SparseRows

    def encode(self, state: Floats, x: Sparse) -> None:
        row = self.numbering.number(state)
        for k in range(self.rows.first[row], self.rows.first[row + 1]):
            x.put(self.rows.where[k], self.rows.value[k])


class Matrix(Features):
    """Row `s` holds the features of discrete state `s`; in action-in form, row `s * actions + a`.

    Without `rows`, it stands for the features that the problem itself states.
    """

    name: ClassVar[str] = "matrix"
    holds: ClassVar[str] = "rows"
    rows: Annotated[Any, BeforeValidator(as_rows)] | None = None
    own: bool = False
    """Whether these are the problem's own features, for which the step size is not rescaled."""

    def build(self, inputs: Inputs) -> FeatureMap:
        if self.rows is None:
            raise NeedsFeatures(_NEEDED.format("feature matrix"))
        if not (states := count_states(inputs.axes)):
            raise InputError("A feature matrix needs discrete states. Give a function instead.")
        if len(self.rows.first) - 1 != states:
            raise InputError(f"The feature matrix has {len(self.rows.first) - 1} rows, and needs {states}.")
        most = max(int(np.diff(self.rows.first).max()), 1)
        lookup = Lookup(numbering(inputs.axes), self.rows)
        return FeatureMap(lookup, self.rows.columns, most, norm=1.0 if self.own else None)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "own": self.own}

    def __str__(self) -> str:
        return "the problem's own" if self.own else self.name
