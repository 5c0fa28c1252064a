"""w → 2w, and its remedies.

Updating only the first of two states that share a weight makes TD diverge (the book, section 11.2). Updating
both, bootstrapping less, or sharing nothing is each enough to stop it.
"""

from typing import Any

import valuefn as vf
from valuefn.study.experiments import Outcome, analysis_of, near, panels

PROBLEM = "valuefn/WTo2W-v0"
CASES: dict[str, dict[str, Any]] = {
    "TD(0)": {},
    "on-policy": {"on_policy": True},
    "λ = 0.6": {"lam": 0.6},
    "a table": {"features": "table", "initial": 1},
    "gtd2": {"method": "gtd2"},
}


def run() -> Outcome:
    figure, (panel,) = panels()
    claims = [near("TD is stable above λ = 4/9", analysis_of(PROBLEM).min_stable_lam, 4 / 9, 1e-6)]
    for name, changes in CASES.items():
        learned = vf.train(PROBLEM, alpha=0.1, steps=5000, **changes)
        errors = learned.curve["true_error"]
        panel.plot([0, *learned.curve["step"]], [1, *errors], label=name)
        held = learned.status == "finished" and errors[-1] <= 1 if changes else learned.status == "diverged"
        claims.append((f"{name} {'is stable' if changes else 'diverges'}", f"error {errors[-1]:.2g}", held))
    panel.set(xlabel="step", ylabel="value error", yscale="log", ylim=(1e-4, 1e4), xlim=(0, 1500))
    panel.legend(frameon=False, ncols=2)
    return figure, claims
