"""n-step Sarsa against the step size on Mountain Car.

Over the first 50 episodes, an intermediate n is best (the book, figure 10.4).
"""

import valuefn as vf
from valuefn.study.experiments import Outcome, best, less, panels, sensitivity

CAR, SARSA, TILES = "MountainCar-v0", "sarsa:epsilon=0", "tiles:tilings=8,tiles=8"
LENGTHS = [1, 2, 4, 8, 16]


def run() -> Outcome:
    vary, unlimited = {"n": LENGTHS, "alpha": "0.15..1.5:10"}, {"max_episode_steps": -1}
    study = vf.sweep(
        CAR, vary, method=SARSA, features=TILES, gamma=1, episodes=50, runs=20, env_args=unlimited, workers=1
    )
    figure, (panel,) = panels()
    sensitivity(panel, study, title="", ylim=(-330, -200))
    first, *middle, last = (-best(study, n=n) for n in LENGTHS)
    claim = less("an intermediate n takes the fewest steps an episode", min(middle), min(first, last))
    return figure, [claim]
