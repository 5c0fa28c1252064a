"""The result of an analysis, and its verdict in plain words."""

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from valuefn.core.arrays import Array, Floats

ERRORS = {
    "value_error": "value error",
    "bellman_error": "Bellman",
    "projected_error": "projected",
    "td_error": "TD error",
}


@dataclass(frozen=True)
class FixedPoint:
    """Weights, and their errors: each a root mean square over the states, as often as they are updated."""

    weights: Floats = field(repr=False)
    value_error: float
    bellman_error: float
    projected_error: float
    td_error: float


@dataclass(frozen=True)
class Remedy:
    """A change that makes learning stable on this very problem, and the value error that it ends with."""

    change: str
    flags: str
    value_error: float
    noisy: bool = False
    """Whether it is stable only in expectation, because its importance ratios have unbounded variance."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Analysis:
    """What `analyze` found. The defaults are the findings for a large table, which is always stable."""

    gamma: float
    lam: float
    values: Floats
    start_value: float
    optimal_start_value: float | None
    """None if there is no best policy, because one earns reward for ever."""
    optimal_reward_rate: float | None
    """The most reward a step, if the problem never ends."""
    weighting: Floats
    solutions: dict[str, FixedPoint]
    """By method. `gtd2`, `tdc` and `tdrc` share `td`'s solution at λ = 0, which is under `gradient-td`."""
    stable: bool = True
    on_policy: bool
    min_stable_lam: float = 0.0
    max_alpha: float | None = None
    """For the expected update, in the units of `--alpha`: 0 if unstable, and None for a large table."""
    recommended_alpha: float
    bound: float | None
    """On TD's value error, where one holds."""
    eigenvalues: Array = field(default_factory=lambda: np.zeros(0, complex))
    by_lam: list[dict[str, Any]] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
    fitted: dict[str, Floats]
    """The values that `mc` and `td` end with."""
    path: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    """The first weights under the expected update. Each row is a count of updates, and then the weights."""

    @property
    def mc_weights(self) -> Floats:
        return self.solutions["mc"].weights

    @property
    def td_weights(self) -> Floats:
        return self.solutions["td"].weights

    def to_json(self) -> dict[str, Any]:
        data = {name: value for name, value in asdict(self).items() if name not in ("fitted", "path")}
        data["eigenvalues"] = np.column_stack([self.eigenvalues.real, self.eigenvalues.imag])
        verdict = " ".join(paragraphs(self))
        return {"verdict": verdict, "mc_weights": self.mc_weights, "td_weights": self.td_weights, **data}

    def __str__(self) -> str:
        worth, optimal = self._tidy(self.start_value), self.optimal_start_value
        best = "unbounded" if optimal is None else f"{self._tidy(optimal):.6g}"
        start = f"With γ = {self.gamma:g}, the start is worth {worth:.6g}, and at best {best}."
        if self.optimal_reward_rate is not None:
            start += (
                f" It never ends, and the best reward a step is {self._tidy(self.optimal_reward_rate):.6g}."
            )
        verdict = paragraphs(self) if self.stable else paragraphs(self)[:1]
        lines = [textwrap.fill(text, 100) + "\n" for text in (start, *verdict)]
        if self.remedies:
            lines.append(f"{'Each of these is enough':<60}value error")
            for each in self.remedies:
                lines.append(f"  {each.change:<39}{each.flags:<19}{self._tidy(each.value_error):>11.4g}")
            lines += ["", *(textwrap.fill(text, 100) + "\n" for text in _caution(self))]
        lines.append(f"{'Fixed point of':<20}" + "".join(f"{label:>13}" for label in ERRORS.values()))
        for name, solution in self.solutions.items():
            errors = (self._tidy(getattr(solution, error)) for error in ERRORS)
            lines.append(f"  {name:<18}" + "".join(f"{error:>13.4g}" for error in errors))
        return "\n".join(lines)

    def _tidy(self, number: float) -> float:
        """A number, or 0 if it is only rounding."""
        scale = max(abs(self.values).max(), abs(self.td_weights).max(), 1e-3)
        return number if abs(number) > 1e-10 * scale else 0.0

    def __repr__(self) -> str:
        return f"<Analysis of TD({self.lam:g}): {'stable' if self.stable else 'unstable'}>"


def paragraphs(found: Analysis) -> list[str]:
    """The verdict: whether TD converges, how good its answer is, and what to do."""
    name = f"TD({found.lam:g})"
    td, best = found.solutions["td"].value_error, found.solutions["mc"].value_error
    if not found.stable:
        remedies = "; ".join(f"{remedy.change} ({remedy.flags})" for remedy in found.remedies)
        return [
            f"{name} is unstable here: however small the step size, its weights do not settle. The states "
            "are not updated as often as the policy visits them, and the update has an eigenvalue whose real "
            f"part is {found.eigenvalues.real.min():.4g}.",
            f"Each of these was checked on this problem, and is enough: {remedies}.",
            *_caution(found),
        ]
    least = f"the least that these features allow is {best:.4g}"
    quality = f"It ends with a value error of {td:.4g}, and {least}."
    if td <= 1e-9 * abs(found.values).max():
        quality = "It ends at the true values."
    elif found.bound is not None:
        quality += f" On-policy, it cannot exceed {found.bound:.4g}."
    if found.min_stable_lam:
        quality += f" Some values of λ below {found.min_stable_lam:.4g} are not stable."
    steps = f"Start from --alpha {found.recommended_alpha:g}."
    if found.max_alpha is not None:
        steps = (
            f"The expected update is stable for step sizes below {found.max_alpha:.4g}. Sampled updates are "
            f"noisy, and can blow up well below that. {steps}"
        )
    return [f"{name} is stable here. {quality}", steps]


def _caution(found: Analysis) -> list[str]:
    noisy = " and ".join(remedy.flags for remedy in found.remedies if remedy.noisy)
    text = "stable only in expectation. Importance ratios give the sampled updates unbounded variance"
    return [f"Take care with {noisy}: {text}, so they need a very small step size."] if noisy else []
