"""Everything that decides a training run."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator

from valuefn.core.settings import Natural, Settings, Share
from valuefn.features.base import AnyFeatures
from valuefn.features.memory import AnyMemory
from valuefn.methods.base import Method
from valuefn.methods.requirements import Requirement, spellings

Total = Annotated[int, Field(ge=1, le=10**15)]
OWN = "<your own>"
"""Stands, in a stored plan, for a Python object that cannot be stored."""
GIVEN = ("policy", "behaviour", "init", "baseline")
"""The settings that name a run, a file or a function, or are such an object."""


class Plan(Settings):
    """A field left as None is chosen to suit the problem. A run stores its plan with those choices made."""

    env: str | None = None
    env_args: dict[str, Any] = Field(default_factory=dict)
    method: Annotated[Method, PlainValidator(Method.parse)] | None = None
    features: AnyFeatures | None = None
    memory: AnyMemory | None = None
    form: Literal["action-out", "action-in", "per-axis"] | None = None
    candidates: Annotated[int, Field(ge=2)] | None = None
    """How many values of each continuous action are compared."""
    gamma: Share | None = None
    """The discount of the values that are wanted, for a unit of time."""
    objective: Literal["total", "rate", "discounted"] | None = None
    """For a simulator, what is learned: an episode's total reward, the steady rate, or the return at γ."""
    discount: Share | None = None
    """What the method learns with in place of `gamma`, for stability. The values are then fitted afresh."""
    exploring_starts: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of the steps that are played from any state that can be reached."""
    policy: Any = None
    """What a prediction method evaluates."""
    behaviour: Any = None
    """What it follows meanwhile, if not the policy."""
    init: Any = None
    """The stored model to start from."""
    baseline: Any = None
    """The rule or the model to beat."""
    require: Annotated[tuple[str, ...] | None, BeforeValidator(spellings)] = None
    """Limits on a simulator's side measures, such as `lost<=0.25`."""
    on_policy: bool = False
    """Whether to drop the behaviour and the weighting that the problem states."""
    steps: Total | None = None
    episodes: Total | None = None
    seed: Natural = 0
    eval_every: Total | None = None
    checkpoint_every: Total | None = None
    preset: str | None = None
    twin: bool | None = None
    """Whether a compiled twin stands in for the environment."""
    tensorboard: bool = False
    endless: bool | None = None
    """Whether the task never ends, and so is scored by its steady rate."""
    choice: str | None = None
    """Why the method and the function were chosen, where the user named neither."""
    profile: dict[str, Any] | None = None
    """What was known of the problem when they were chosen."""

    @property
    def neural(self) -> bool:
        """Whether the preset, the method or the features ask for a network."""
        kinds = self.features.parts if self.features else ()
        return bool(
            self.preset
            or self.form == "per-axis"
            or (self.method and self.method.neural)
            or any(kind.neural for kind in kinds)
        )

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement.parse(text) for text in self.require or ()]

    @property
    def warm(self) -> bool:
        """Whether the weights start from a stored model."""
        return self.init is not None

    @property
    def summary(self) -> str:
        """The method and the function, in a few words."""
        if self.method and self.method.plans:
            return self.method.name
        kinds = "+".join(kind.name for kind in self.features.parts) if self.features else "features"
        words = [f"{self.method.name if self.method else 'a method'} on {kinds}"]
        words += ["a head for each axis of the action"] * (self.form == "per-axis")
        words += ["a discount of its own"] * (self.objective == "total" and self.discount is not None)
        return ", with ".join(words + ["memory"] * bool(self.memory))

    def to_json(self) -> dict[str, Any]:
        stored = super().to_json()
        for name in GIVEN:
            if not isinstance(getattr(self, name), str | Path | list | tuple | np.ndarray | None):
                stored[name] = OWN
        stored["env_args"] = {key: value if _is_plain(value) else OWN for key, value in self.env_args.items()}
        return stored


def _is_plain(value: Any) -> bool:
    """Whether JSON gives the value back."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, float | np.floating):
        return bool(np.isfinite(value))
    return isinstance(value, str | int | np.integer | None)
