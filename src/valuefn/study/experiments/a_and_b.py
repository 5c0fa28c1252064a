"""A and B: what eight episodes say.

A was seen once, and led to B and a return of 0. B paid 1 six times in eight. Monte Carlo fits the returns,
and TD fits the process (the book, example 6.4).
"""

import pyarrow as pa

import valuefn as vf
from valuefn.study.experiments import Outcome, near, panels

LOG = {"episode": [0, *range(8)], "state": ["A", *"B" * 8], "reward": [0, 0, 1, 1, 1, 1, 1, 1, 0]}
VALUE_OF_A = {"mc": 0, "batch-td": 0.75, "certainty-equivalence": 0.75, "lstd:lam=0": 0.75}


def run() -> Outcome:
    figure, (panel,) = panels()
    claims = []
    for k, (method, a) in enumerate(VALUE_OF_A.items()):
        fit = vf.fit(pa.table(LOG), method, "table", episode="episode", state="state", reward="reward")
        values = fit.model.predict(pa.table({"episode": [0, 1], "state": ["A", "B"]}))
        panel.bar_label(panel.bar([0.2 * k - 0.3, 0.2 * k + 0.7], values, 0.18, label=method), fmt="%.2f")
        claims.append(near(f"{method} gives A {a} and B 0.75", values, [a, 0.75], 1e-6))
    panel.set(xticks=[0, 1], xticklabels=["A", "B"], ylabel="value", ylim=(0, 1.1))
    panel.legend(frameon=False, ncols=2, loc="upper center")
    return figure, claims
