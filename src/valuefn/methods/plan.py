"""Everything that decides a training run."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainValidator

from valuefn.core.settings import Natural, Settings, Share
from valuefn.features.base import AnyFeatures
from valuefn.features.memory import AnyMemory
from valuefn.methods.base import Method

Total = Annotated[int, Field(ge=1, le=10**15)]
OWN = "<your own>"
"""Stands, in a stored plan, for a Python object that cannot be stored."""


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
    policy: Any = None
    """What a prediction method evaluates."""
    behaviour: Any = None
    """What it follows meanwhile, if not the policy."""
    init: Any = None
    """The stored model to start from."""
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
    """Whether the task never ends, and so is scored by its reward a step."""
    choice: str | None = None
    """Why the method and the function were chosen, where the user named neither."""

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
    def summary(self) -> str:
        """The method and the function, in a few words."""
        kinds = "+".join(kind.name for kind in self.features.parts) if self.features else "features"
        words = [f"{self.method.name if self.method else 'a method'} on {kinds}"]
        words += ["a head for each axis of the action"] * (self.form == "per-axis")
        return ", with ".join(words + ["memory"] * bool(self.memory))

    def to_json(self) -> dict[str, Any]:
        stored = super().to_json()
        for name in ("policy", "behaviour", "init"):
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
