"""How well each network learns from few screens: its error on the returns of games that it has not seen.

A noisy ball-follower plays Pong, and the network is fitted to 18,000 of its steps. This shows overfitting in
a minute, where a score takes many seeds. An error is a share of the variance, much of which is chance.
"""

import numpy as np
from gymnasium.spaces import Box

from valuefn.core.returns import lambda_returns
from valuefn.envs.atari import GameVectorEnv
from valuefn.neural.batches import Batch, shifted
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import CNN
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import optimiser_for

GAMES, STEPS, LEARNED, ROUNDS, SHAPE = 6, 6_000, 18_000, 2_000, (4, 32)
CASES = {
    "the default": ("deep", 128, 4, 0.3),
    "no shift": ("deep", 128, 0, 0.3),
    "no weight decay": ("deep", 128, 4, 0.0),
    "the light network": ("light", 256, 4, 0.3),
}


def played(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Screens, and their returns at a discount of 0.95."""
    envs = GameVectorEnv("ALE/Pong-v5", {"repeat_action_probability": 0}, GAMES)
    screens, (rewards, going_on) = np.empty((GAMES, STEPS, 4, 84, 84), np.uint8), np.zeros((2, GAMES, STEPS))
    envs.start(0)
    for t in range(STEPS):
        screens[:, t], actions = envs.current.leaves[0], rng.integers(6, size=GAMES)
        for k, court in enumerate(screens[:, t, -1, 14:77] > 100):
            ball, paddle = court[:, 12:73].nonzero()[0], court[:, 74].nonzero()[0]
            if len(ball) and len(paddle) and rng.random() < 0.7:
                gap = ball.mean() - paddle.mean()
                actions[k] = 3 if gap > 2 else 2 if gap < -2 else 0
        step = envs.step(actions)
        rewards[:, t], going_on[:, t] = step.reward, ~step.ended & (t < STEPS - 1)
    ones = np.ones(rewards.size)
    return screens.reshape(-1, 4, 84, 84), lambda_returns(
        rewards.ravel(), 0.95 * going_on.ravel(), 0 * ones, ones
    )


def main() -> None:
    screens, returns = played(np.random.default_rng(0))
    inputs, unseen = NetworkInputs(Box(0, 255, screens.shape[1:], np.uint8)), slice(LEARNED, None, 6)
    inputs.measure([screens[:2000:2]])
    for name, (size, hidden, shift, decay) in CASES.items():
        q = QNetwork(CNN(size=size, hidden=hidden, layer_norm=True, precision="float32"), inputs, 1, False, 0)
        optimiser = optimiser_for(q, Hyperparameters(weight_decay=decay, shift=shift, optimiser_epsilon=1e-5))
        rng = np.random.default_rng(1)
        for alpha in np.geomspace(5e-4, 3e-4, ROUNDS):
            rows = rng.integers(LEARNED, size=SHAPE)
            batches = Batch({"image0": screens[rows]}, np.zeros(SHAPE, int), returns[rows])
            optimiser.descend(None, shifted(batches, shift, rng), alpha)
        errors = q.in_bulk(optimiser.weights, {"image0": screens[unseen]})[:, 0] - returns[unseen]
        print(f"{name}: {np.mean(errors**2) / returns[unseen].var():.3f}", flush=True)


if __name__ == "__main__":
    main()
