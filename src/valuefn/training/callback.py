"""What a user's callback sees of a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real

from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel


@dataclass
class Moment:
    """A run at a new row of its curve."""

    steps: int
    row: Mapping[str, float]
    plan: Plan = field(repr=False)
    _make_model: Callable[[], EnvModel] = field(repr=False)
    stopped: bool = False

    @cached_property
    def model(self) -> EnvModel:
        """A copy with the present weights, which both acts and predicts with them."""
        return self._make_model()

    def stop(self) -> None:
        """End the run here. It is scored and stored as any other, and can be extended."""
        self.stopped = True


Callback = Callable[[Moment], Mapping[str, float] | None]
"""Whatever numbers it returns by name become columns of the curve."""


def followed(callback: Callback | None, source: Source) -> Callback | None:
    """The same callback, after each call of which a compiled simulator notices what it has changed."""

    def call(now: Moment) -> Mapping[str, float] | None:
        assert callback
        added = callback(now)
        source.follow_changes()
        return added

    return callback and call


def columns_from(callback: Callback, now: Moment) -> dict[str, float]:
    """Call it, and check the columns that it adds."""
    added = callback(now)
    for name, value in added.items() if isinstance(added, Mapping) else ():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(value, Real)):
            raise InputError(
                f"A callback may return numbers under names such as my_score, not {name!r}: {value!r}."
            )
        if name in (*now.row, "evaluation"):
            raise InputError(f"The curve already has a column {name}. Let the callback choose another name.")
    return {name: float(value) for name, value in added.items()} if isinstance(added, Mapping) else {}
