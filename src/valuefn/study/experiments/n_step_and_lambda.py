"""n-step returns and λ on the 19-state walk.

Over the first ten episodes, a return between one step and the whole episode is best (the book, figures 7.2
and 12.8).
"""

import valuefn as vf
from valuefn.study.experiments import Outcome, best, less, panels, sensitivity

VALUES: dict[str, list[float]] = {"n": [1, 2, 4, 8, 16, 64], "lam": [0, 0.4, 0.8, 0.9, 0.975, 1]}


def run() -> Outcome:
    figure, axes = panels(2)
    claims = []
    for panel, (name, values) in zip(axes, VALUES.items(), strict=True):
        vary = {name: values, "alpha": "0.05..0.95:10"}
        study = vf.sweep("valuefn/RandomWalk19-v0", vary, method="td", runs=20, episodes=10, workers=1)
        sensitivity(panel, study, title="n-step TD" if name == "n" else "True online TD(λ)", ylim=(0.15, 0.5))
        first, *middle, last = (best(study, **{name: value}) for value in values)
        claims.append(less(f"an intermediate {name} beats both ends", min(middle), min(first, last)))
    return figure, claims
