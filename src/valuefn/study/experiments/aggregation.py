"""Ten groups of states on the 1,000-state walk.

Monte Carlo finds the best staircase, and TD one further from the truth (the book, figures 9.1 and 9.2).
"""

import valuefn as vf
from valuefn.study.experiments import Outcome, near, panels

WALK, STATES, GROUPS = "valuefn/RandomWalk1000-v0", range(1, 1001), "aggregate:cells=10"


def run() -> Outcome:
    figure, (panel,) = panels()
    panel.plot(STATES, vf.analyze(WALK, GROUPS).values, color="grey", label="true")
    claims = []
    for method, error in (("mc", 0.054377), ("td", 0.116735)):
        learned = vf.train(WALK, method, GROUPS, alpha="0.01..2e-5@5e6@geometric", steps=10_000_000)
        panel.plot(STATES, learned.model.predict(STATES), label=method)
        found = learned.curve["true_error"][-1]
        claims.append(near(f"{method} ends with the error {error}", found, error, 0.006))
    panel.set(xlabel="state", ylabel="value")
    panel.legend(frameon=False)
    return figure, claims
