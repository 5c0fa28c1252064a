"""Mountain Car's cost-to-go, as Sarsa learns it.

Starting at zero is optimistic, so the car explores with ε = 0. The surface rises to about 120 steps (the
book, figure 10.1).
"""

import numpy as np
from matplotlib.figure import Figure

import valuefn as vf
from valuefn.study.experiments import Outcome, less, near

CAR, TILES = "MountainCar-v0", "tiles:tilings=8,tiles=8"
EPISODES = (1, 12, 104, 9000)


def run() -> Outcome:
    figure, peaks = Figure(figsize=(12, 3.2), layout="constrained"), []
    place, speed = np.meshgrid(np.linspace(-1.2, 0.5, 40), np.linspace(-0.07, 0.07, 40))
    method, unlimited = vf.Sarsa(0, alpha=0.3, epsilon=0), {"max_episode_steps": -1}
    for k, episodes in enumerate(EPISODES, 1):
        learned = vf.train(CAR, method, TILES, gamma=1, episodes=episodes, env_args=unlimited, score=False)
        cost = -learned.model.predict(np.column_stack([place.ravel(), speed.ravel()])).reshape(place.shape)
        panel = figure.add_subplot(1, len(EPISODES), k, projection="3d")
        panel.plot_surface(place, speed, cost, cmap="viridis")
        panel.set(title=f"Episode {episodes:,}", xlabel="position", ylabel="velocity")
        panel.set(xticks=[-1.2, 0.5], yticks=[-0.07, 0.07])
        peaks.append(cost.max())
    return figure, [
        less("the cost-to-go rises as the optimism wears off", peaks[0], peaks[2]),
        near("it peaks near 120 steps", peaks[-1], 120, 20),
    ]
