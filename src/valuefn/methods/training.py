"""What `train` asks of a learner, whether it is linear or neural."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

from valuefn.core.arrays import Arrays, Floats
from valuefn.core.bundle import Bundle

if TYPE_CHECKING:
    from valuefn.models.env_model import EnvModel


@dataclass(frozen=True)
class Totals:
    """Counts and sums since the run began."""

    steps: int = 0
    episodes: int = 0
    total_return: float = 0.0
    """Undiscounted, over the episodes that have ended."""
    total_length: int = 0
    diverged: str | None = None
    """If the weights blew up, what to change."""
    total_reward: float = 0.0
    total_time: float = 0.0
    """These two are over every step, but for those from exploring starts."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(**data)


class Trainer(Protocol):
    """A learner together with its environment."""

    def totals(self) -> Totals: ...

    def advance(self, steps: int, episodes: int) -> None:
        """Learn until either total is reached, or the weights diverge.

        It may overshoot to finish a round of its own. What it learns must not depend on where it pauses.
        """

    def weights(self) -> Arrays:
        """A copy of the present weights."""

    def lending(self, most: int) -> AbstractContextManager[None]:
        """Let the scorer play in the only environment, and then go back to it in `most` steps or fewer."""

    def fitted(self, states: Floats, values: Floats) -> Arrays:
        """Weights that give flat states these values, which have a column for each action."""

    def measures(self) -> dict[str, float]:
        """Further columns for the learning curve, such as the true error."""

    def model(self, best: Arrays | None) -> "EnvModel":
        """The present model, acting with `best` if given."""

    def start_from(self, model: Any, examples: Callable[[], tuple[Floats, Floats]]) -> None:
        """Take a model's weights or, if it has no such function, be `fitted` to `examples`."""

    def checkpoint(self) -> Bundle:
        """Everything that `restore` needs."""

    def restore(self, checkpoint: Bundle) -> None: ...

    def close(self) -> None: ...
