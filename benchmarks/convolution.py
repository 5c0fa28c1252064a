"""The processor time of one DQN update with valuefn's convolution, and with XLA's own in its place."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from gymnasium.spaces import Box

from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import CNN
from valuefn.neural.network import QNetwork
from valuefn.neural.xla import convolution, device, losses
from valuefn.neural.xla.optimiser import XLAOptimiser, gradient_of

CASES = {"light": ((4, 84, 84), 256), "nature": ((4, 84, 84), 512), "small": ((10, 10, 4), 128)}
"""The screen and the hidden units: Pong's two networks, and MinAtar's."""
UPDATES, BATCH, ACTIONS, ROUNDS = 10, 32, 6, 5


def timer(size: str, precision: Any, convolve: Any) -> Callable[[], float]:
    """A function that makes some updates, already compiled, and returns the milliseconds of each."""
    (screen, hidden), hp, rng, rows = (
        CASES[size],
        Hyperparameters(),
        np.random.default_rng(0),
        (UPDATES, BATCH),
    )
    spec = CNN(size=size, hidden=hidden, precision=precision, layer_norm=True)
    network = QNetwork(spec, NetworkInputs(Box(0, 255, screen, np.uint8)), ACTIONS, True, 0)
    optimiser = XLAOptimiser(
        gradient_of(partial(losses.forward_view, network, hp)), network.initial, hp, fused=False
    )
    state, following = ({"image0": rng.integers(256, size=rows + screen, dtype=np.uint8)} for _ in range(2))
    batches = Batch(state, rng.integers(ACTIONS, size=rows), *rng.random((2, *rows)), next_state=following)

    def run() -> float:
        began = time.process_time()
        optimiser.descend(network.initial, batches, 1e-4)
        optimiser.latest()
        return (time.process_time() - began) / UPDATES * 1e3

    with patch.object(device, "convolve", convolve):
        run()
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    precision = parser.parse_args().precision
    for size in CASES:
        both = [timer(size, precision, each) for each in (convolution.convolve, convolution.xla_convolve)]
        ours, theirs = np.median([[run() for run in both] for _ in range(ROUNDS)], axis=0)
        print(f"{size}: {ours:.2f} ms, and {theirs:.2f} ms with XLA's convolution: {theirs / ours:.2f}×")


if __name__ == "__main__":
    main()
