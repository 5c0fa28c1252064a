"""The settings of the neural methods and of their networks."""

import pkgutil
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainValidator

from valuefn.core.predictor import Regressor
from valuefn.core.schedules import Scheduled, ScheduledShare
from valuefn.core.settings import Count, Natural, Positive, Several
from valuefn.core.transitions import Transitions
from valuefn.features.base import Features
from valuefn.methods.networks import NetworkControl
from valuefn.methods.online import Bootstrap
from valuefn.methods.parts.backups import Backup
from valuefn.methods.parts.exploration import Exploration
from valuefn.methods.parts.heads import Head
from valuefn.methods.parts.samplers import Sampler


class _Deep(NetworkControl):
    """Q-learning that always has a network."""

    neural: ClassVar[bool] = True
    bootstrap: ClassVar[Bootstrap] = "greedy"

    alpha: Scheduled | None = None
    """The optimiser's step size."""
    epsilon: ScheduledShare | None = None
    greedy_returns: bool | None = None
    """Stop a return before an exploratory action, so that exploration does not bias the values."""
    exploration: Annotated[Any, PlainValidator(Exploration.read)] | None = Field(None, kw_only=True)

    @property
    def cuts_returns(self) -> bool:
        return bool(self.greedy_returns)


class DQN(_Deep):
    """Q-learning with a network, a replay memory and a target network."""

    name: ClassVar[str] = "dqn"

    n: Scheduled | None = None
    """How many rewards a return adds up before it bootstraps."""
    double: bool | None = None
    """Pick the next action with the online network, and value it with the target network."""
    target: Natural | None = None
    """Steps between copies to the target network. 0 does without one."""
    replay: Natural | None = None
    """How many transitions are kept. 0 learns from each once, as it arrives."""
    warmup: Natural | None = None
    """Steps before the first update."""
    updates: Count | None = None
    """Updates in a round."""
    tau: Annotated[float, Field(gt=0, le=1)] | None = None
    """How far the target network moves every `target` steps. Below 1, it is what a run scores and keeps."""
    backup: Annotated[Any, PlainValidator(Backup.read)] | None = None
    head: Annotated[Any, PlainValidator(Head.read)] | None = None
    sampler: Annotated[Any, PlainValidator(Sampler.read)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n is not None and min(self.n.start, self.n.end) < 1:
            raise ValueError("n should be at least 1")
        if self.epochs:
            raise ValueError("dqn has no epochs. Give updates, the number of batches in a round")


class PQN(_Deep):
    """Q(λ) on many environments at once, with neither replay nor a target network (Gallici et al., 2024)."""

    name: ClassVar[str] = "pqn"

    lam: ScheduledShare | None = None


class StreamQ(_Deep):
    """Q(λ) with a network that learns from each step as it comes, with no replay and no batches."""

    name: ClassVar[str] = "stream-q"
    starts_warm: ClassVar[bool] = False

    lam: ScheduledShare | None = None
    kappa: Positive | None = None
    """How many times smaller than the bound on overshooting a step is kept."""


class Network(Features, kw_only=True):
    """A neural network as the function."""

    neural: ClassVar[bool] = True
    linear: ClassVar[bool] = False
    fit_methods: ClassVar[tuple[str, str]] = ("td", "fitted-q")

    standardise: bool | None = None
    """Scale the inputs by a random policy's experience. Otherwise bytes are just divided by 255."""
    squash: bool | None = None
    """Let standardised numbers that lie far out grow only logarithmically."""


class MLP(Network):
    """Fully connected layers. Any image is flattened."""

    name: ClassVar[str] = "mlp"

    hidden: Annotated[tuple[Count, ...], Several] | None = None
    """The width of each hidden layer. With none, the network is linear."""
    units: Literal["relu", "tanh", "sigmoid"] = "relu"
    layer_norm: bool | None = None

    def regressor(
        self, data: Transitions, fits: int, updates: int | None, alpha: float | None, seed: int
    ) -> Regressor[Any]:
        if self.name != "mlp":
            return super().regressor(data, fits, updates, alpha, seed)
        regressor = pkgutil.resolve_name("valuefn.neural.regressor:NetworkRegressor")  # which imports this
        return regressor(self, data, fits, updates, alpha, seed)

    def __str__(self) -> str:
        """Equal widths are all spelled out, since their number is the depth."""
        layers = "" if self.hidden is None else ",hidden=" + ("/".join(map(str, self.hidden)) or "[]")
        return Features.__str__(self.replace(hidden=None)) + layers


class CNN(MLP):
    """Convolutions over each image and a layer over any vector, and then fully connected layers."""

    name: ClassVar[str] = "cnn"

    size: Literal["nature", "deep", "light", "small"] | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    """Of the convolutions' products. Weights and sums are always float32."""
    conv_norm: bool | None = None
    """Layer norm over the filters of each convolution, with a gain and an offset, as in PQN."""


class GRU(MLP):
    """A gated recurrent unit, whose state joins the input on its way to the hidden layers."""

    name: ClassVar[str] = "gru"

    width: Count | None = None
    """How many numbers its state has."""
    span: Count | None = None
    """How many steps back the gradient reaches, at most. The state itself lasts the whole episode."""


CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "deep": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "light": ((16, 8, 4), (32, 4, 2)),
    "small": ((16, 3, 1),),
}
"""The filters, kernel size and stride of each layer."""


class OwnNetwork(Network):
    """`make(key, shape, outputs)` returns an Equinox module that maps one input to `outputs` numbers.

    The input is a vector, or an image as (height, width, channels), of that `shape`. Where the observation
    has several of them, both are dictionaries.
    """

    name: ClassVar[str] = "own-network"
    holds: ClassVar[str] = "make"

    make: Callable[..., Any] | None = None

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "make": None}

    def __str__(self) -> str:
        return self.name
