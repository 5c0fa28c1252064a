"""The base classes of the methods that can train a network, with the settings that a network adds."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainValidator

from valuefn.core.schedules import ScheduledShare
from valuefn.core.settings import Count, Natural, NonNegative, Positive, Share
from valuefn.errors import InputError
from valuefn.methods.online import Bootstrap, Incremental
from valuefn.methods.parts.losses import Loss


class NetworkMethod(Incremental, kw_only=True):
    """A method that can train a network. Periods count environment steps, over all copies."""

    episodic: ClassVar[bool] = False
    """Whether its returns wait for the episode's end."""
    residual: ClassVar[bool] = False
    """Whether the gradient flows through the next state's value too."""

    batch: Count | None = None
    """How many steps an update learns from."""
    every: Count | None = None
    """Steps between rounds of updates."""
    epochs: Count | None = None
    """How many times a round goes over its steps."""
    envs: Count | None = None
    """How many copies of the environment are played at once."""
    loss: Annotated[Any, PlainValidator(Loss.read)] | None = None
    optimiser: Literal["adam", "rmsprop", "sgd"] | None = None
    """RMSProp is centred, with a decay of 0.95."""
    optimiser_epsilon: Positive | None = None
    momentum: Share | None = None
    """For RMSProp and SGD."""
    weight_decay: NonNegative | None = None
    """AdamW's: each update shrinks the weights by this times the step size."""
    shift: Natural | None = None
    """An update sees each image moved at random by up to so many pixels (Kostrikov et al., 2021)."""
    clip_gradient: NonNegative | None = None
    """The gradient's largest norm. 0 leaves it alone."""
    clip_reward: NonNegative | None = None
    """The largest size of a reward while learning. 0 leaves it alone. Scores are never clipped."""
    reward_unit: Positive | None = None
    """The network learns values in this unit."""
    centring: bool | None = None
    """Reward centring: the network learns values less those of the mean reward. It needs γ < 1."""
    pilot: Natural | None = None
    """Steps of a trial run, whose policy sets the scales of inputs and rewards in place of random play."""
    restart: Natural | None = None
    """Training cuts the first copy's episodes after so many steps, and the last's after 16 times as many.

    Then no copy stays lost for long in a task that never ends. 0 cuts none.
    """

    def __post_init__(self) -> None:
        if self.momentum and self.optimiser in (None, "adam"):
            raise ValueError("momentum needs optimiser=rmsprop or optimiser=sgd")

    @property
    def cuts_returns(self) -> bool:
        """Whether an exploratory action ends the returns of the steps before it, as in Watkins's Q(λ)."""
        return False

    def check_network(self) -> None:
        pass

    def check_linear(self) -> None:
        """Refuse the settings that only a network has."""
        for name, value in self.values().items():
            if name in _NETWORK_ONLY and value is not None:
                raise InputError(f"{name} is a setting for networks. Leave it out, or use --features mlp.")

    def to_json(self) -> dict[str, Any]:
        """The settings that the function in use does not have are left out."""
        unused = {"initial", "epochs"} if self.neural else _NETWORK_ONLY
        return {name: v for name, v in super().to_json().items() if v is not None or name not in unused}


class NetworkControl(NetworkMethod, kw_only=True):
    """A `NetworkMethod` that acts ε-greedily on its own action values."""

    control: ClassVar[bool] = True
    bootstrap: ClassVar[Bootstrap] = "sampled"

    epsilon: ScheduledShare | None = None
    """How often a random action is taken."""
    persist: Count | None = None
    """The most steps for which a random action is held. The chance of k steps falls as 1/k²."""
    spread: Annotated[float, Field(ge=1)] | None = None
    """The first copy's ε is so many times the last's, as in Ape-X (Horgan et al., 2018)."""
    dueling: bool | None = None
    """Learn a state's value and the advantages of its actions separately."""
    life_ends: bool | None = None
    """On Atari, zero the discount when a life is lost."""
    eval_epsilon: Share | None = None
    """How often a random action is taken in evaluation."""

    @property
    def cuts_returns(self) -> bool:
        return self.bootstrap == "greedy"


_NETWORK_ONLY = {*NetworkMethod.__annotations__, *NetworkControl.__annotations__} - {"epsilon"}
