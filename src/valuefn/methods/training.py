"""What `train` asks of a learner, whether it is linear or neural."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

from valuefn.core.arrays import Arrays, Floats
from valuefn.core.bundle import Bundle

if TYPE_CHECKING:
    from valuefn.envs.scoring import Scoring
    from valuefn.models.env_model import EnvModel

_STORED = ("steps", "episodes", "total_return", "total_length", "diverged", "total_reward")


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
    """Over every step."""

    def to_json(self) -> dict[str, Any]:
        return dict(zip(_STORED, astuple(self), strict=True))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(*(data[key] for key in _STORED if key in data))


class Trainer(Protocol):
    """A learner together with its environment."""

    def totals(self) -> Totals: ...

    def advance(self, steps: int, episodes: int) -> None:
        """Learn until either total is reached, or the weights diverge.

        It may overshoot to finish a round of its own. What it learns must not depend on where it pauses.
        """

    def weights(self) -> Arrays:
        """A copy of the present weights."""

    def score(self, scoring: "Scoring | None" = None, epsilon: float = 0.0) -> float:
        """The greedy policy's score, on the same seeds each time. It must not disturb learning.

        `scoring` is the run's own unless given. With `epsilon`, it takes random actions that often.
        """

    def measures(self) -> dict[str, float]:
        """Further columns for the learning curve, such as the true error."""

    def model(self, best: Arrays | None) -> "EnvModel":
        """The present model, acting with `best` if given."""

    def start_from(self, model: Any, examples: Callable[[], tuple[Floats, Floats]]) -> None:
        """Take a model's weights or, if its function is another, fit to `examples` of its values."""

    def checkpoint(self) -> Bundle:
        """Everything that `restore` needs."""

    def restore(self, checkpoint: Bundle) -> None: ...

    def close(self) -> None: ...
