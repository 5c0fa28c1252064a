"""What `train` asks of a learner, whether it is linear or neural."""

from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

from valuefn.core.arrays import Arrays, Floats
from valuefn.core.bundle import Bundle

if TYPE_CHECKING:
    from valuefn.envs.scoring import Scoring

_STORED = ("steps", "episodes", "total_return", "total_length", "diverged")


class Model(Protocol):
    """What was learned. It acts with the best weights seen, and predicts with the last."""

    control: bool

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Any:
        """The greedy action, as the environment takes it. `reward` is what the previous action earned."""

    def reset(self) -> None:
        """A new episode begins: clear any memory."""

    def predict(self, observations: Any) -> Floats:
        """One value a state. For control, the largest action value."""

    def action_values(self, observations: Any) -> Floats:
        """One row a state and one column an action."""

    def bundle(self) -> Bundle:
        """The model as it is stored. `data["kind"]` says which module opens it."""


@dataclass(frozen=True)
class Tally:
    """Totals since the run began."""

    steps: int = 0
    episodes: int = 0
    total_return: float = 0.0
    """Undiscounted, over the episodes that have ended."""
    total_length: int = 0
    diverged: str | None = None
    """If the weights blew up, what to change."""

    def to_json(self) -> dict[str, Any]:
        return dict(zip(_STORED, astuple(self), strict=True))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(*(data[key] for key in _STORED))


class Trainer(Protocol):
    """A learner together with its environment."""

    def tally(self) -> Tally: ...

    def advance(self, steps: int, episodes: int) -> None:
        """Learn until either total is reached, or the weights diverge.

        It may overshoot to finish a round of its own. What it learns must not depend on where it pauses.
        """

    def weights(self) -> Arrays:
        """A copy of the present weights."""

    def score(self, scoring: "Scoring | None" = None) -> float:
        """The greedy policy's score, on the same seeds each time. It must not disturb learning.

        `scoring` is the run's own unless given.
        """

    def measures(self) -> dict[str, float]:
        """Further columns for the learning curve, such as the true error."""

    def model(self, best: Arrays | None) -> Model:
        """The present model, acting with `best` if given."""

    def checkpoint(self) -> Bundle:
        """Everything that `restore` needs."""

    def restore(self, checkpoint: Bundle) -> None: ...

    def close(self) -> None: ...
