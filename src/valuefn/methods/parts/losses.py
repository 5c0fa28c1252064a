"""What an error costs."""

from collections.abc import Mapping
from typing import Any, ClassVar

from valuefn.core.settings import Positive
from valuefn.methods.parts.base import Part


class Loss(Part):
    """The cost of each error, which is a target less its prediction. JAX differentiates it."""

    family: ClassVar[str] = "loss"
    built_in: ClassVar[Mapping[str, str]] = {
        name: f"{__name__}:{name.title()}" for name in ("squared", "huber", "absolute")
    }

    def __call__(self, errors: Any) -> Any:
        raise NotImplementedError("A Loss needs __call__(self, errors).")


class Squared(Loss):
    """Leads to the targets' mean."""

    name: ClassVar[str] = "squared"

    def __call__(self, errors: Any) -> Any:
        return errors**2 / 2


class Huber(Loss):
    """Squared up to the `threshold`, and linear beyond it."""

    name: ClassVar[str] = "huber"

    threshold: Positive = 1.0

    def __call__(self, errors: Any) -> Any:
        slope = errors.__array_namespace__().where(abs(errors) < self.threshold, abs(errors), self.threshold)
        return slope * (abs(errors) - slope / 2)


class Absolute(Loss):
    """Leads to the targets' median."""

    name: ClassVar[str] = "absolute"

    def __call__(self, errors: Any) -> Any:
        return abs(errors)
