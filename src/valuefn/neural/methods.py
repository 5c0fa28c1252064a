"""The settings of the neural methods and of their networks. Importing this does not import JAX."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from valuefn.features.base import Features
from valuefn.schedules import Scheduled, ScheduledShare
from valuefn.settings import Count, Method, Natural, NonNegative, Positive, Several, Share


class DQN(Method):
    """Q-learning with a network, a replay memory and a target network. Periods count environment steps."""

    name: ClassVar[str] = "dqn"
    control: ClassVar[bool] = True
    neural: ClassVar[bool] = True

    alpha: Scheduled | None = None
    """The optimiser's step size."""
    epsilon: ScheduledShare | None = None
    """How often a random action is taken."""
    persist: Count | None = None
    """The most steps for which a random action is held. The chance of k steps falls as 1/k²."""
    n: Scheduled | None = None
    """How many rewards a return adds up before it bootstraps."""
    greedy_returns: bool | None = None
    """Stop a return before an exploratory action, so that exploration does not bias the values."""
    double: bool | None = None
    """Pick the next action with the online network, and value it with the target network."""
    dueling: bool | None = None
    """Learn a state's value and the advantages of its actions separately."""
    target: Natural | None = None
    """Steps between copies to the target network. 0 does without one."""
    replay: Natural | None = None
    """How many transitions are kept. 0 learns from each once, as it arrives."""
    warmup: Natural | None = None
    """Steps before the first update."""
    batch: Count | None = None
    every: Count | None = None
    """Steps between rounds of updates."""
    updates: Count | None = None
    """Updates in a round."""
    envs: Count | None = None
    """How many copies of the environment are played at once."""
    loss: Literal["squared", "huber"] | None = None
    optimiser: Literal["adam", "rmsprop", "sgd"] | None = None
    """RMSProp is centred, with a decay of 0.95."""
    optimiser_epsilon: Positive | None = None
    momentum: Share | None = None
    """For RMSProp and SGD."""
    clip_gradient: NonNegative | None = None
    """The gradient's largest norm. 0 leaves it alone."""
    clip_reward: NonNegative | None = None
    """The largest size of a reward while learning. 0 leaves it alone. Scores are never clipped."""
    reward_unit: Positive | None = None
    """The size of a typical reward. The network learns values in this unit."""
    life_ends: bool | None = None
    """On Atari, zero the discount when a life is lost."""
    eval_epsilon: Share | None = None
    """How often a random action is taken in evaluation."""

    def __post_init__(self) -> None:
        if self.n is not None and min(self.n.start, self.n.end) < 1:
            raise ValueError("n should be at least 1")
        if self.momentum and self.optimiser in (None, "adam"):
            raise ValueError("momentum needs optimiser=rmsprop or optimiser=sgd")


class Network(Features, kw_only=True):
    """A neural network as the function."""

    neural: ClassVar[bool] = True

    standardise: bool | None = None
    """Scale the inputs by a random policy's experience. Otherwise bytes are just divided by 255."""


class MLP(Network):
    """Fully connected layers. Any image is flattened."""

    name: ClassVar[str] = "mlp"

    hidden: Annotated[tuple[Count, ...], Several] | None = None
    """The width of each hidden layer. With none, the network is linear."""
    units: Literal["relu", "tanh", "sigmoid"] = "relu"
    layer_norm: bool | None = None

    def __str__(self) -> str:
        """Equal widths are all spelled out, since their number is the depth."""
        layers = "" if self.hidden is None else ",hidden=" + ("/".join(map(str, self.hidden)) or "[]")
        return Features.__str__(self.replace(hidden=None)) + layers


class CNN(MLP):
    """Convolutions over each image and a layer over any vector, and then fully connected layers."""

    name: ClassVar[str] = "cnn"

    size: Literal["nature", "light", "small"] | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    """Of the convolutions' products. Weights and sums are always float32."""


CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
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
