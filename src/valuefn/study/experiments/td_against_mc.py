"""TD against Monte Carlo on the five-state walk, online and in batch.

TD is the more accurate either way (the book, examples 6.2 and 6.3). Batch updating settles where LSTD(0) and
LSTD(1) do, so those stand for it. Their walk pays ∓1, which doubles the errors.
"""

import valuefn as vf
from valuefn.study.experiments import Outcome, best, curves, less, panels

WALK = "valuefn/RandomWalk5-v0"


def run() -> Outcome:
    rules = [f"td:alpha={a}" for a in (0.05, 0.1, 0.15)] + [f"mc:alpha={a}" for a in (0.01, 0.02, 0.04)]
    online = vf.sweep(WALK, {"method": rules}, runs=50, episodes=100, initial=0.5, workers=1)
    lstd, signed = vf.LSTD(ridge=0.001), {"left": -1}
    batch = vf.sweep(WALK, {"lam": [0, 1]}, runs=100, episodes=100, workers=1, method=lstd, env_args=signed)
    figure, (left, right) = panels(2)
    curves(left, online, title="Online")
    curves(right, batch, title="Batch: TD (λ = 0) and Monte Carlo (λ = 1)")
    td, mc = (min(best(online, method=rule) for rule in half) for half in (rules[:3], rules[3:]))
    return figure, [
        less("online, TD's error is below Monte Carlo's", td, mc),
        less("in batch, too", best(batch, lam=0), best(batch, lam=1)),
    ]
