"""A method's settings as the learners read them."""

from dataclasses import dataclass, fields
from typing import Any, Self

from valuefn.core.schedules import Schedule, as_schedule
from valuefn.methods.base import Method
from valuefn.methods.networks import NetworkControl, NetworkMethod
from valuefn.methods.online import Bootstrap
from valuefn.methods.parts.backups import Backup, Max
from valuefn.methods.parts.base import imported
from valuefn.methods.parts.exploration import Exploration, Greedy
from valuefn.methods.parts.heads import Head, Mean
from valuefn.methods.parts.losses import Absolute, Huber, Loss, Squared
from valuefn.methods.parts.samplers import Sampler, Uniform

_ZERO, _ONE = as_schedule(0), as_schedule(1)


@dataclass(frozen=True)
class Hyperparameters:
    """`methods/networks.py` and `neural/methods.py` say what each means. One that a method lacks is off."""

    control: bool = False
    bootstrap: Bootstrap = "greedy"
    episodic: bool = False
    residual: bool = False
    greedy_returns: bool = False
    lam: Schedule = _ONE
    n: Schedule | None = None
    kappa: float = 2.0
    mixture: dict[int, float] | None = None
    trace: str | None = None
    double: bool = False
    target: int = 0
    replay: int = 0
    warmup: int = 0
    envs: int = 1
    every: int = 1
    updates: int = 1
    epochs: int = 1
    batch: int = 1
    alpha: Schedule = _ZERO
    loss: Loss = Squared()
    head: Head = Mean()
    backup: Backup = Max()
    sampler: Sampler = Uniform()
    exploration: Exploration = Greedy()
    tau: float = 1.0
    weight_decay: float = 0.0
    shift: int = 0
    optimiser: str = "adam"
    optimiser_epsilon: float = 1e-8
    momentum: float = 0.0
    clip_gradient: float = 0.0
    clip_reward: float = 0.0
    reward_unit: float = 1.0
    centring: bool = False
    restart: int = 0
    pilot: int = 0
    life_ends: bool = False
    dueling: bool = False
    epsilon: Schedule = _ZERO
    spread: float = 1.0
    persist: int = 1
    eval_epsilon: float = 0.0

    @classmethod
    def of(cls, method: Method) -> Self:
        assert isinstance(method, NetworkMethod)
        known: dict[str, Any] = method.values() | {"greedy_returns": method.cuts_returns}
        known |= {"control": method.control, "episodic": method.episodic, "residual": method.residual}
        known |= {"bootstrap": method.bootstrap} if isinstance(method, NetworkControl) else {}
        return cls(**{f.name: imported(known[f.name]) for f in fields(cls) if known.get(f.name) is not None})

    @property
    def is_plain(self) -> bool:
        """Whether the head, the backup and the loss are among those that compiled code has too."""
        return (self.head, self.backup) == (Mean(), Max()) and type(self.loss) in (Squared, Huber, Absolute)

    @property
    def divergence(self) -> str:
        """What to change when the values diverge."""
        other = ", or raise --lam" if self.lam is not _ONE else ""
        other = ", or copy the target network less often" if self.target else other
        return f"The network's values blew up. Lower --alpha{other}."
