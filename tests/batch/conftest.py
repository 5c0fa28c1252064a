import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def walks():
    """Random walks that earn 1 on leaving to the right, so that state i of n is worth i / (n + 1).

    Before each step, a walk is cut short with the chance `cut`.
    """

    def make(episodes, states=5, cut=0.0, seed=0):
        rng, rows = np.random.default_rng(seed), []
        for episode in range(episodes):
            state = int(rng.integers(1, states + 1))
            while 1 <= state <= states:
                if rng.random() < cut:
                    rows.append((episode, state, 0.0, False))
                    break
                after = state + (1 if rng.random() < 0.5 else -1)
                rows.append((episode, state, float(after > states), not 1 <= after <= states))
                state = after
        return pd.DataFrame(rows, columns=["episode", "state", "reward", "terminated"])

    return make


@pytest.fixture
def engines():
    """Engines that wear out, watched by noisy sensors, with the cycles that each row truly has left."""

    def make(count, sensors=3, seed=0):
        rng = np.random.default_rng(seed)
        lives = rng.integers(40, 100, count)
        cycle = np.concatenate([np.arange(life) for life in lives])
        left = np.repeat(lives, lives) - 1 - cycle
        log = {
            "episode": np.repeat(np.arange(count), lives),
            "cycle": cycle,
            "left": left,
            "failed": left == 0,
        }
        for i in range(sensors):
            own = np.repeat(rng.normal(size=count), lives)
            log[f"s{i}"] = np.exp(-left / 30) + 0.05 * own + 0.02 * rng.normal(size=len(left))
        return pd.DataFrame(log)

    return make
