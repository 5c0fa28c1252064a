"""n-step Sarsa against the step size on Mountain Car.

Over the first 50 episodes, an intermediate n is best (the book, figure 10.4).
"""

import valuefn as vf
from valuefn.study.experiments import Outcome, best, less, panels, sensitivity

LENGTHS = [1, 2, 4, 8, 16]


def run() -> Outcome:
    study = vf.sweep(
        "MountainCar-v0",
        {"n": LENGTHS, "alpha": "0.15..1.5:10"},
        method="sarsa",
        features="tiles:tilings=8,tiles=8",
        epsilon=0,
        gamma=1,
        episodes=50,
        runs=20,
        env_args={"max_episode_steps": -1},
        workers=1,
    )
    figure, (panel,) = panels()
    sensitivity(panel, study, title="", ylim=(-330, -200))
    first, *middle, last = (-best(study, n=n) for n in LENGTHS)
    return figure, [
        less("an intermediate n takes the fewest steps an episode", min(middle), min(first, last))
    ]
