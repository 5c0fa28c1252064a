"""LSTD against TD on Boyan's chain.

Least squares needs no step size, and gets more from each episode than TD does at its best (Boyan, 2002).
"""

import valuefn as vf
from valuefn.study.experiments import Outcome, best, curves, less, near, panels

CHAIN = "valuefn/BoyanChain-v0"
METHODS = ["lstd", *(f"td:alpha={alpha}" for alpha in (0.01, 0.03, 0.1, 0.3))]


def run() -> Outcome:
    study = vf.sweep(CHAIN, {"method": METHODS}, lam=0.4, episodes=500, runs=20, workers=1)
    figure, (panel,) = panels()
    curves(panel, study, yscale="log", title="")
    weights = vf.train(CHAIN, "lstd", episodes=20_000).model.weights
    lstd, *td = (best(study, method=method) for method in METHODS)
    return figure, [
        near("LSTD finds the weights −24, −16, −8, 0", weights, [-24, -16, -8, 0], 0.1),
        less("its error is below TD's at every step size", lstd, min(td)),
    ]
