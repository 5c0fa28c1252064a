"""The learning curve of a training run, beside the policies that it is compared with."""

from typing import Any

import numpy as np

from valuefn.core.arrays import Bools, Floats
from valuefn.core.words import number
from valuefn.report.figures import BLUE, GREEN, GREY, ORANGE
from valuefn.store.curve import Curve

_ERRORS = [("true_error", "against the true values", BLUE), ("projected_error", "projected Bellman", GREEN)]
_RETURNS = [("mean_return", "while learning", BLUE), ("evaluation", "greedy", ORANGE)]
_RATES = [("reward_rate", "while learning", BLUE), _RETURNS[1]]
_FAR = 3.0
"""A score is off the scale if it lies below those that matter by this many times their range."""


def plot_curve(axes: Any, curve: Curve, result: dict[str, Any]) -> None:
    errors, rated = "true_error" in curve, "reward_rate" in curve
    discounted = not errors and result["settings"].get("objective") == "discounted"
    columns = _ERRORS if errors else _RETURNS[1:] if discounted else _RATES if rated else _RETURNS
    for name, label, colour in columns:
        known = np.isfinite(curve.get(name, []))
        if known.any():
            axes.plot(*_pooled(curve, name, known), ".-", ms=3, lw=1.2, color=colour, label=label)
    if errors and (curve["true_error"] > 0).any():
        axes.set_yscale("log")
    if not discounted:
        _add_yardsticks(axes, curve, result)
    measure = f"reward {result.get('unit', 'a step')}" if rated else "return"
    measure = "root mean squared error" if errors else "discounted score" if discounted else measure
    axes.set(title="Learning curve", xlabel="step", ylabel=measure)
    axes.spines[["top", "right"]].set_visible(False)
    axes.ticklabel_format(axis="x", scilimits=(0, 5))
    if axes.lines:
        axes.legend(frameon=False, loc="upper right" if errors else "best")
    else:
        axes.text(0.5, 0.5, "No episode has ended", ha="center", transform=axes.transAxes)


def _add_yardsticks(axes: Any, curve: Curve, result: dict[str, Any]) -> None:
    """Draw the other policies' scores, and leave out the depths where only poor play lies."""
    others: dict[str, tuple[Any, str, str]] = {
        "the optimum": (result.get("optimum"), "black", ":"),
        "the baseline": (result.get("baseline_return"), "black", "-"),
        "the best constant action": (result.get("constant_return"), GREEN, "--"),
        "random play": (result.get("random_reward_rate", result.get("random_return")), GREY, "--"),
    }
    others = {label: each for label, each in others.items() if each[0] is not None}
    scores = curve.get("evaluation", np.zeros(0))
    scores, floor = scores[np.isfinite(scores)], -np.inf
    chief = [result["baseline_return"]] if "the baseline" in others else []
    if len(scores) + len(chief) > 2:
        low, high = min([np.quantile(scores, 0.25), *chief]), max([scores.max(), *chief])
        spread = max(high - low, 0.02 * abs(high))
        floor = low - _FAR * spread if spread else floor
    for label, (score, colour, style) in others.items():
        if score < floor:
            axes.plot([], [], " ", label=f"{label}: {number(score)}")
        else:
            axes.axhline(score, color=colour, ls=style, lw=1, label=label)
    if axes.get_ylim()[0] < floor:
        top = max(np.max(line.get_ydata(), initial=floor) for line in axes.lines)
        axes.set_ylim(floor, top + (top - floor) / 20)


def _pooled(curve: Curve, name: str, known: Bools) -> tuple[Floats, Floats]:
    """A column's steps and values. Returns are pooled into even bins, as early rows hold few episodes."""
    steps, values = curve["step"][known], curve[name][known]
    if name not in ("mean_return", "reward_rate"):
        return steps, values
    episodes = np.diff(curve["episodes" if name == "mean_return" else "step"], prepend=0)[known]
    stretch = np.unique(np.ceil(100 * steps / steps[-1]), return_inverse=True)[1]
    total = np.bincount(stretch, episodes)
    return np.bincount(stretch, episodes * steps) / total, np.bincount(stretch, episodes * values) / total
