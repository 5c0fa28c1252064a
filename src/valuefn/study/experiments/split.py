"""The split: residual gradient converges, but to the wrong values.

A leads to B, which pays 1, or to C, which pays 0. Shrinking each sampled TD error pulls B and C toward A,
unless each transition is sampled twice (the book, example 11.2).
"""

import numpy as np

import valuefn as vf
from valuefn.study.experiments import Outcome, near, panels

EXPECTED = {"td": [0.5, 1, 0], "residual-gradient": [0.5, 0.75, 0.25], "bellman-error": [0.5, 1, 0]}


def run() -> Outcome:
    figure, (panel,) = panels()
    claims = []
    for k, (method, expected) in enumerate(EXPECTED.items()):
        learned = vf.train("valuefn/Split-v0", method, alpha="0.1..0.0002@5e5@geometric")
        values = learned.model.predict(range(3))
        panel.bar_label(panel.bar(np.arange(3) + 0.27 * (k - 1), values, 0.25, label=method), fmt="%.2f")
        claims.append(near(f"{method} finds {expected}", values, expected, 0.02))
    panel.set(xticks=range(3), xticklabels="ABC", ylabel="value", ylim=(0, 1.1))
    panel.legend(frameon=False)
    return figure, claims
