"""The settings of the methods that only make sense over a whole log."""

from typing import ClassVar, Literal

from valuefn.online.rule import Alpha
from valuefn.settings import Method, Share


class BatchTD(Method):
    """Where TD(0) settles when the log is replayed for ever. It is solved for, and so equals LSTD(0)."""

    name: ClassVar[str] = "batch-td"


class CertaintyEquivalence(Method):
    """The values of the model made of counted transitions and mean rewards."""

    name: ClassVar[str] = "certainty-equivalence"


class Replay(Method):
    """Incremental updates on experience that is drawn from the log again and again.

    Single `transitions` get TD(0) updates. Whole `episodes` move toward their returns, or λ-returns.
    """

    name: ClassVar[str] = "replay"
    draw: Literal["transitions", "episodes"] | None = None
    lam: Share | None = None
    alpha: Alpha | None = None

    def __post_init__(self) -> None:
        if self.lam and self.draw == "transitions":
            raise ValueError("Single transitions have no λ-return. Leave out lam, or draw episodes")
