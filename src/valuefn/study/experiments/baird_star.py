"""Baird's star: off-policy TD diverges, and the gradient methods do not.

TDC drives the projected Bellman error toward zero, while its value error stalls far above it (the book,
figures 11.2 and 11.5).
"""

import valuefn as vf
from valuefn.study.experiments import Outcome, analysis_of, less, near, panels

STAR = "valuefn/BairdStar-v0"
METHODS = ["td:alpha=0.01", "gtd2:alpha=0.005,beta=0.05", "tdc:alpha=0.005,beta=0.05", "tdrc:alpha=0.01"]
ERRORS = {"true_error": "value error", "projected_error": "projected Bellman error"}


def run() -> Outcome:
    figure, axes = panels(2)
    runs = {method.partition(":")[0]: vf.train(STAR, method, steps=10_000) for method in METHODS}
    for panel, (column, label) in zip(axes, ERRORS.items(), strict=True):
        for name, each in runs.items():
            panel.plot(each.curve["step"], each.curve[column], label=name)
        panel.set(xlabel="step", ylabel=label, yscale="log")
    axes[0].legend(frameon=False)
    td, eigenvalue = runs.pop("td"), analysis_of(STAR).eigenvalues[0].real
    projected = {name: each.curve["projected_error"][-1] for name, each in runs.items()}
    value_error = runs["tdc"].curve["true_error"][-1]
    return figure, [
        near("the expected update has the eigenvalue −0.23925", eigenvalue, -0.23925, 1e-5),
        ("td diverges", f"{td.status} at step {td.steps:,}", td.status == "diverged"),
        *(less(f"{name}'s projected error falls", error, 0.05) for name, error in projected.items()),
        less("tdc's is under a tenth of its value error", projected["tdc"], value_error / 10),
    ]
