"""What a network's outputs for one action mean."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from valuefn.core.arrays import Floats
from valuefn.methods.parts.base import Part
from valuefn.methods.parts.losses import Loss


class Head(Part):
    """Each action has `size` outputs. They, and the returns that they stand for, lie along the first axis."""

    family: ClassVar[str] = "head"
    built_in: ClassVar[Mapping[str, str]] = {"mean": f"{__name__}:Mean", "quantile": f"{__name__}:Quantile"}

    @property
    def size(self) -> int:
        return 1

    def returns(self, outputs: Any) -> Any:
        """Equally likely returns, whose mean is the value."""
        return outputs

    def preference(self, returns: Any) -> Any:
        """What actions are ranked by."""
        return returns.mean(axis=0)

    def losses(self, loss: Loss, outputs: Any, targets: Any) -> Any:
        """Each step's loss, from the outputs for its action and from equally likely targets."""
        return loss(targets - outputs).mean(axis=0)


class Mean(Head):
    """One output: the expected return."""

    name: ClassVar[str] = "mean"


class Quantile(Head):
    """`count` quantiles of the return, by quantile regression (Dabney et al., 2018)."""

    name: ClassVar[str] = "quantile"

    count: Annotated[int, Field(ge=2, le=1000)] = 32
    cvar: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Actions are ranked by the mean of this worst share of their returns. Below 1, they avoid risk."""

    @property
    def size(self) -> int:
        return self.count

    def preference(self, returns: Any) -> Any:
        xp, shares = (
            returns.__array_namespace__(),
            np.clip(self.cvar * self.count - np.arange(self.count), 0, 1),
        )
        return xp.tensordot((shares / shares.sum()).astype(np.float32), returns, axes=1)

    def losses(self, loss: Loss, outputs: Any, targets: Any) -> Any:
        errors, levels = targets[:, None] - outputs, midpoints(self.count).astype(np.float32)[:, None]
        return (2 * abs(levels - (errors < 0)) * loss(errors)).mean(axis=(0, 1))


def midpoints(count: int) -> Floats:
    """The levels of the quantiles that stand for so many equally likely returns."""
    return (np.arange(count) + 0.5) / count
