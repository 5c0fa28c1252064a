"""What every kind of feature has in common."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import PlainValidator

from valuefn.core.arrays import Floats, Ints
from valuefn.core.predictor import Regressor
from valuefn.core.settings import Choice
from valuefn.core.transitions import Transitions
from valuefn.errors import InputError
from valuefn.features.inputs import Axes
from valuefn.features.sparse import Beside, Encoder, encode_all, sparse

T = TypeVar("T")
MOST_FEATURES = 50_000_000


@dataclass(frozen=True)
class Inputs:
    """The states that a feature map is built for."""

    axes: Axes
    sample: Floats
    """Some typical states, one a row."""
    arguments: Callable[[Floats], tuple[Any, ...]] = lambda state: (state.copy(),)
    """What a user's function is given for a state."""


@dataclass(frozen=True)
class FeatureMap:
    """Features that are ready to compute."""

    encoder: Encoder
    size: int
    most_active: int
    bias: int | None = None
    """The feature that is always 1, if there is one."""
    norm: float | None = None
    """‖x‖², if it is the same for every state."""
    hosts: tuple[Any, ...] = ()
    """Python objects that the encoder calls, and that must live as long as it does."""

    def __post_init__(self) -> None:
        check_size(self.size, MOST_FEATURES, "Use fewer")

    def rows(self, states: Floats) -> tuple[Floats, Ints, Ints]:
        """The features of these states, as `scipy.sparse.csr_array` takes them."""
        rows, first = sparse(len(states) * self.most_active), np.zeros(len(states) + 1, np.int64)
        encode_all(self.encoder, np.array(states, float, order="C"), rows, first)
        return rows.value[: first[-1]], rows.where[: first[-1]].astype(np.int64), first

    def typical_norm(self, states: Floats) -> float:
        """The mean ‖x‖² over these states, by which the step size is divided."""
        return self.norm or float(np.square(self.rows(states)[0]).sum() / len(states)) or 1.0

    def constant_weights(self, value: float, states: Floats) -> Floats:
        """Weights that give about this value to every state."""
        weights = np.zeros(self.size)
        if self.bias is not None:
            weights[self.bias] = value
        elif value:
            total = self.rows(states)[0].sum() / len(states)
            if total <= 0:
                raise InputError("These features cannot start all states at one value. Leave `initial` at 0.")
            weights[:] = value / total
        return weights


class Features(Choice):
    """A way to turn a state into features. `a + b` puts two side by side."""

    family: ClassVar[str] = "kind of features"
    built_in: ClassVar[Mapping[str, str]] = {
        "table": "valuefn.features.table:Table",
        "hashed": "valuefn.features.hashed:Hashed",
        "aggregate": "valuefn.features.tiles:Aggregate",
        "tiles": "valuefn.features.tiles:Tiles",
        "coarse": "valuefn.features.bumps:Coarse",
        "rbf": "valuefn.features.bumps:RBF",
        "fourier": "valuefn.features.bases:Fourier",
        "polynomial": "valuefn.features.bases:Polynomial",
        "raw": "valuefn.features.bases:Raw",
        "function": "valuefn.features.custom:Function",
        "matrix": "valuefn.features.custom:Matrix",
        "joined": "valuefn.features.base:Joined",
        "trees": "valuefn.batch.boosting:Boosted",
        "estimator": "valuefn.batch.estimators:Estimator",
        "mlp": "valuefn.neural.methods:MLP",
        "cnn": "valuefn.neural.methods:CNN",
        "gru": "valuefn.neural.methods:GRU",
        "own-network": "valuefn.neural.methods:OwnNetwork",
    }
    neural: ClassVar[bool] = False
    linear: ClassVar[bool] = True
    """Whether `build` gives a feature map. Otherwise `regressor` fits the function."""
    fit_methods: ClassVar[tuple[str, str]] = ("lstd", "lspi")
    """The default methods for a log without actions, and for one with them."""
    sweeps: ClassVar[int] = 60
    """How many rounds of regression fitted iteration makes with it."""
    holds: ClassVar[str] = ""
    """The field, if any, that holds an object of the user's, which JSON cannot."""

    def resolve(self, inputs: Inputs) -> "Features":
        """A copy with every open choice made to suit these inputs."""
        return self

    def build(self, inputs: Inputs) -> FeatureMap:
        """The feature map of resolved settings."""
        raise InputError(f"This needs linear features, and not {self.name}.")

    def regressor(
        self, data: Transitions, fits: int, updates: int | None, alpha: float | None, seed: int
    ) -> Regressor[Any]:
        """What fits this kind of function to a log, `fits` times over, if it is not linear."""
        raise InputError(f"Fitted iteration takes --features trees or mlp, and not {self.name}.")

    @property
    def parts(self) -> "tuple[Features, ...]":
        return (self,)

    def __add__(self, other: Any) -> "Joined":
        return Joined((*self.parts, *as_features(other).parts))


def as_features(given: Any) -> Features:
    """Read features from their text, their JSON form, a function, a matrix or a regressor, or a list."""
    if isinstance(given, str):
        given = re.split(r"\+(?=\s*[A-Za-z])", given)
    elif isinstance(given, Features | Mapping):
        return Features.parse(given)
    elif hasattr(given, "get_params"):
        return Features.named("estimator")(given)
    elif callable(given):
        return Features.named("function")(given)
    if isinstance(given, list | tuple) and given and not any(isinstance(g, list | np.ndarray) for g in given):
        parts = tuple(Features.parse(each) if isinstance(each, str) else as_features(each) for each in given)
        return parts[0] if len(parts) == 1 else Joined(parts)
    return Features.named("matrix")(given)


def with_own(stored: Features, given: Any) -> Features:
    """Stored features, with the user's functions and matrices put back in their places."""
    own = [kind for kind in as_features(given).parts if kind.holds] if given is not None else []
    kinds = list(stored.parts)
    for k, kind in enumerate(kinds):
        if own and type(own[0]) is type(kind):
            kinds[k] = kind.fill(**{kind.holds: own.pop(0).values()[kind.holds]})
    return as_features(kinds)


AnyFeatures = Annotated[Features, PlainValidator(as_features)]
"""A field that takes whatever `as_features` reads."""


class Joined(Features):
    """Several kinds of features side by side."""

    name: ClassVar[str] = "joined"
    kinds: tuple[AnyFeatures, ...]

    @property
    def parts(self) -> tuple[Features, ...]:
        return self.kinds

    def resolve(self, inputs: Inputs) -> "Joined":
        return Joined(tuple(kind.resolve(inputs) for kind in self.kinds))

    def build(self, inputs: Inputs) -> FeatureMap:
        whole, *others = (kind.build(inputs) for kind in self.kinds)
        for other in others:
            encoder = Beside(whole.encoder, other.encoder, whole.size)
            size, most_active = whole.size + other.size, whole.most_active + other.most_active
            bias = whole.size + other.bias if whole.bias is None and other.bias is not None else whole.bias
            whole = FeatureMap(encoder, size, most_active, bias, hosts=whole.hosts + other.hosts)
        return whole

    def __str__(self) -> str:
        return "+".join(map(str, self.kinds))


def per_axis(name: str, values: Sequence[T], axes: Axes) -> tuple[T, ...]:
    """A setting given once, or once for each input, as one value an input."""
    if len(values) not in (1, len(axes)):
        raise InputError(
            f"{name} has {len(values)} values, and there are {len(axes)} inputs. Give one, or one each."
        )
    return tuple(values) * (len(axes) // len(values))


def check_size(size: int, most: int, remedy: str) -> None:
    if size > most:
        raise InputError(f"That makes {size:,} features, and the limit is {most:,}. {remedy}.")
