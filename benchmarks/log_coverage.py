"""How often the default fit's 95% intervals cover the true values, on logs from random Markov chains.

python benchmarks/log_coverage.py [--logs N]
"""

import argparse

import numpy as np

from valuefn.api.fit import fit


def covered(states: int, episodes: int, cut: float, seed: int) -> np.ndarray:
    """For each state of a new chain. Before each step, an episode is cut short with the chance `cut`."""
    rng = np.random.default_rng([states, episodes, seed])
    chances = rng.dirichlet([*[0.5] * states, 0.1 * states], size=states)
    means, thresholds = rng.normal(size=states), chances.cumsum(axis=1)
    truth = np.linalg.solve(np.eye(states) - chances[:, :-1], means)
    rows = []
    for episode in range(episodes):
        state, stopped = int(rng.integers(states)), False
        while state < states and not stopped:
            stopped, after = rng.random() < cut, int(np.searchsorted(thresholds[state], rng.random()))
            reward, done = means[state] + rng.normal(), after >= states and not stopped
            rows.append({"episode": episode, "state": f"s{state}", "reward": reward, "done": done})
            state = after
    low, high = fit(rows).model.intervals([f"s{state}" for state in range(states)]).T
    return (low <= truth) & (truth <= high)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    logs = parser.parse_args().logs
    for states, episodes, cut in ((5, 50, 0.0), (5, 200, 0.15), (20, 300, 0.15)):
        share = np.mean([covered(states, episodes, cut, seed) for seed in range(logs)])
        print(f"{states} states, {episodes} episodes, cut with chance {cut:g} a step: {share:.1%}")


if __name__ == "__main__":
    main()
