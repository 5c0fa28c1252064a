"""One module an experiment, written on the public API alone, so that each is also an example.

Each has a `run` that gives its figure and its claims. "The book" is Sutton and Barto's *Reinforcement
Learning: An Introduction*, second edition.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import valuefn as vf
from valuefn.exact.result import Analysis
from valuefn.report.figures import panels as panels
from valuefn.report.sweep import plot_curves, plot_sensitivity
from valuefn.study.results import Study

Claim = tuple[str, str, Any]
"""What should hold, what was found, and whether it does."""
Outcome = tuple[Figure, list[Claim]]


def analysis_of(problem: str) -> Analysis:
    analysis = vf.analyze(problem)
    assert isinstance(analysis, Analysis)  # and not a simulator's
    return analysis


def near(claim: str, found: Any, expected: Any, within: float) -> Claim:
    shown = ", ".join(f"{value:.4g}" for value in np.round(np.ravel(found), 9) + 0)
    return claim, shown, np.allclose(found, expected, rtol=0, atol=within)


def less(claim: str, smaller: Any, larger: Any) -> Claim:
    return claim, f"{smaller:.4g} against {larger:.4g}", smaller < larger


def best(study: Study, **parameters: Any) -> float:
    """The best mean among the settings with these parameters."""
    matching = [each for each in study.settings if parameters.items() <= each.parameters.items()]
    means = [each.mean for each in matching if each.sound and each.mean is not None]
    return (max if study.higher_is_better else min)(means)


def sensitivity(panel: Any, study: Study, **style: Any) -> None:
    plot_sensitivity(panel, study.to_json())
    panel.set(**style)


def curves(panel: Any, study: Study, **style: Any) -> None:
    data = study.to_json(curves=True)
    plot_curves(panel, data, data["settings"])
    panel.set(**style)
