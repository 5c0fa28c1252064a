"""Narrow, broad and stretched coarse coding.

The regions' shape decides how one example generalises, but hardly limits what is learned in the end (the
book, figures 9.7 and 9.8). The target is 1 inside a square, and 0 outside it.
"""

import gymnasium as gym
import numpy as np

import valuefn as vf
from valuefn.study.experiments import Outcome, less, panels

SHAPES = {"narrow": (2.0, 2.0), "broad": (6.0, 6.0), "stretched": (8.0, 2.0)}
GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 60)] * 2), axis=-1).reshape(-1, 2)


def square(points: np.ndarray) -> np.ndarray:
    return (abs(points - 0.5).max(axis=1) < 0.25).astype(float)


def run() -> Outcome:
    figure, axes = panels(3, 2, height=2.8)
    examples = np.vstack([[0.5, 0.5], np.random.default_rng(0).random((10_000, 2))])
    reach, errors = {}, {}
    for k, (name, width) in enumerate(SHAPES.items()):
        spaces = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(1)
        learner = vf.Learner(*spaces, vf.TD(0, alpha=0.5), vf.Coarse((40,), width))
        pictures = []
        for count, (point, target) in enumerate(zip(examples, square(examples), strict=True), 1):
            learner.update(point, None, target, None, terminated=True)
            if count in (1, len(examples)):
                pictures.append(learner.predict(GRID))
        for panel, picture, title in zip(axes[k::3], pictures, ("one example", "10,000"), strict=True):
            panel.imshow(picture.reshape(60, 60), origin="lower")
            panel.set(title=f"{name}: {title}", xticks=[], yticks=[])
        reach[name] = np.ptp(GRID[pictures[0] > 0], axis=0)
        errors[name] = np.sqrt(np.mean((pictures[1] - square(GRID)) ** 2))
    narrow, broad, (along, across) = reach["narrow"][0], reach["broad"][0], reach["stretched"]
    return figure, [
        less("one example reaches over twice as far with broad regions", 2 * narrow, broad),
        less("stretched ones carry it over twice as far along as across", 2 * across, along),
        less("the final errors are within a factor of 1.5", max(errors.values()), 1.5 * min(errors.values())),
    ]
