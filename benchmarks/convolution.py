"""The processor time of one DQN update: compiled, and on JAX.

The large screens are Pong's, and the small ones are boolean with one pixel in 25 lit.
"""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from valuefn.envs.atari import GameVectorEnv
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import CNN
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import optimiser_for
from valuefn.neural.scales import sample_of
from valuefn.neural.xla import losses

HIDDEN = {"light": 256, "nature": 512, "small": 128}
UPDATES, BATCH, ACTIONS, ROUNDS = 10, 32, 6, 5


def timer(size: str, screens: np.ndarray, make: Any) -> Callable[[], float]:
    """A function that makes some updates, already compiled, and returns the milliseconds of each."""
    rng, rows = np.random.default_rng(0), (UPDATES, BATCH)
    inputs = NetworkInputs(Box(0, int(screens.max()), screens.shape[1:], screens.dtype))
    inputs.measure([screens])
    network = QNetwork(
        CNN(size=size, hidden=HIDDEN[size], precision="float32", layer_norm=True), inputs, ACTIONS, True, 0
    )
    optimiser = make(network, Hyperparameters(target=1))
    state, following = ({"image0": screens[rng.integers(len(screens), size=rows)]} for _ in range(2))
    batches = Batch(state, rng.integers(ACTIONS, size=rows), *rng.random((2, *rows)), next_state=following)
    target = optimiser.hold(network.initial)

    def run() -> float:
        began = time.process_time()
        optimiser.descend(target, batches, 1e-4)
        optimiser.latest()
        return (time.process_time() - began) / UPDATES * 1e3

    run()
    return run


def main() -> None:
    with closing(GameVectorEnv("ALE/Pong-v5", {}, 4)) as envs:
        (pong,), _ = sample_of(envs, 0, 2000)
    for size in HIDDEN:
        screens = np.random.default_rng(0).random((1000, 10, 10, 6)) < 0.04 if size == "small" else pong
        runs = [timer(size, screens, make) for make in (optimiser_for, losses.optimiser_for)]
        ours, plain = np.median([[run() for run in runs] for _ in range(ROUNDS)], axis=0)
        print(f"{size}: {ours:.2f} ms; on JAX {plain:.2f} ms")


if __name__ == "__main__":
    main()
