"""`fit` as a scikit-learn estimator, with episodes as groups."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from valuefn.api.fit import fit
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.returns import lambda_returns
from valuefn.errors import InputError, UnfamiliarRows
from valuefn.logs.typed import as_arrow


def returns(rewards: Any, groups: Any, gamma: float = 1.0) -> Floats:
    """Each row's discounted reward from itself to the last row of its group."""
    rewards = column_or_1d(rewards, dtype=float)
    order, goes_on = _by_episode(groups, rewards)
    found, ones = np.empty(len(order)), np.ones(len(order))
    found[order] = lambda_returns(rewards[order], gamma * goes_on, 0 * ones, ones)
    return found


def _by_episode(groups: Any, rows: Array) -> tuple[Ints, Floats]:
    """The rows by episode, and 1 for each that is followed by another in its own."""
    check_consistent_length(groups, rows)
    codes = as_arrow(column_or_1d(groups)).cells.dictionary_encode().indices
    if codes.null_count:
        raise InputError("Some rows have no group. Give each row its episode.")
    order = np.argsort(codes.to_numpy(), kind="stable")
    return order, np.append(np.diff(codes.to_numpy()[order]) == 0, False).astype(float)


class ValueRegressor(RegressorMixin, BaseEstimator):
    """Learns what is still to come from each row. The rows of a group are one episode, in order.

    `y` is each row's return, as `returns` gives it, so scikit-learn's scores apply as they are. `method`,
    `features` and `gamma` are those of `fit`, and `settings` has any others. `result_` is what `fit` gave.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        method: Any = None,
        features: Any = None,
        gamma: float = 1.0,
        settings: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method, self.features, self.gamma = method, features, gamma
        self.settings, self.random_state = settings, random_state

    def fit(self, X: Any, y: Any, groups: Any = None, finished: Any = None) -> Self:
        """Without `groups`, each row is an episode. Where `finished` is false, `y` is what came so far.

        The last row of such an episode only shows where it stands, and its own reward is not used.
        """
        state, y = self._columns(X, reset=True), column_or_1d(y, dtype=float, warn=True)
        check_consistent_length(X, y, finished)
        order, goes_on = _by_episode(np.arange(len(y)) if groups is None else groups, y)
        own: dict[str, Array] = {name: np.empty(len(y)) for name in ("episode", "reward", "terminal")}
        own["episode"][order] = np.cumsum(1 - goes_on) + goes_on
        own["reward"][order] = y[order] - self.gamma * goes_on * np.roll(y[order], -1)
        own["terminal"][order] = 1 - goes_on
        own["terminal"] *= 1 if finished is None else column_or_1d(finished, dtype=bool)
        columns = {f"the {name}": column for name, column in own.items()}
        named: dict[str, Any] = dict(zip(own, columns, strict=True)) | (self.settings or {})
        seed = self.random_state
        self.result_ = fit(
            state | columns,
            self.method,
            self.features,
            gamma=self.gamma,
            seed=seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31),
            state=list(state),
            reward_on="leaving",
            **named,
        )
        return self

    def predict(self, X: Any) -> Floats:
        """Each row's value, by its own columns alone."""
        check_is_fitted(self)
        with warnings.catch_warnings(
            action="ignore", category=UnfamiliarRows
        ):  # as scorers shuffle and split
            return self.result_.predict(self._columns(X, reset=False))

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        if (frame := nw.from_native(X, eager_only=True, pass_through=True)) is not X:
            validate_data(self, X, reset=reset, skip_check_array=True)
            columns = [frame[:, place].to_native() for place in range(frame.shape[1])]
        else:
            X = X.toarray() if sparse.issparse(X) else X
            columns = [*validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False).T]
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags
