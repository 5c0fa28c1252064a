"""Driving home: what Monte Carlo and TD make of one trip.

Monte Carlo moves each prediction to the time that the trip really took, and TD moves it to the next
prediction (the book, example 6.1).
"""

import numpy as np

import valuefn as vf
from valuefn.study.experiments import Outcome, near, panels

PLACES = ["office", "car", "highway", "road", "street", "home"]
ELAPSED = np.array([0, 5, 20, 30, 40, 43])
TO_GO = np.array([30, 35, 15, 10, 3])
CHANGES = {"mc": [13, 3, 8, 3, 0], "td": [10, -5, 5, 3, 0]}


def run() -> Outcome:
    onward = np.eye(5, k=1)[:, None]
    trip = vf.FiniteMDP.from_arrays(onward, np.diff(ELAPSED)[:, None], np.eye(5)[0], 1, initial_weights=TO_GO)
    figure, axes = panels(2)
    claims, total = [], ELAPSED + np.append(TO_GO, 0)
    for panel, (method, expected) in zip(axes, CHANGES.items(), strict=True):
        changes = vf.train(trip, method, alpha=1, episodes=1).model.weights - TO_GO
        panel.plot(PLACES, total, "o-")
        arrows = range(5), total[:5], np.zeros(5), changes
        panel.quiver(*arrows, angles="xy", scale_units="xy", scale=1, color="C1")
        panel.set(title=f"Changes by {method}", ylabel="predicted total minutes", ylim=(28, 45))
        claims.append(near(f"{method} changes the predictions by {expected}", changes, expected, 1e-9))
    return figure, claims
