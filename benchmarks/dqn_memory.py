"""What a replay memory of Atari transitions takes, as the growth of the process's resident memory.

A random policy plays `--played` steps of each game. Those are added again and again until the memory is full:
frames are shared only between neighbouring steps, so repeating them saves nothing.
"""

import argparse
import itertools

import numpy as np
import psutil

from valuefn.envs.atari import GameVectorEnv
from valuefn.neural.batches import Batch
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.replay import ReplayBuffer

ENVS = 8


def measure(game: str, size: int, played: int) -> int:
    envs, random = GameVectorEnv(f"ALE/{game}-v5", {}, ENVS), np.random.default_rng(0)
    inputs, count = NetworkInputs(envs.emulators.single_observation_space), envs.current.allowed.shape[1]
    envs.start(0)
    steps = []
    for _ in range(played // ENVS):
        before, actions = inputs.state(envs.current.leaves), random.integers(count, size=ENVS)
        step = envs.step(actions)
        after = inputs.state(step.reached.leaves)
        kept = actions, step.reward, 0.99 * ~step.terminated, step.reached.allowed, step.ended, True
        steps.append(Batch(before, *kept, next_state=after))
    resident = psutil.Process().memory_info().rss
    replay = ReplayBuffer(inputs, count, ENVS, size)
    for entry in itertools.islice(itertools.cycle(steps), size // ENVS):
        replay.add(entry)
    grown = psutil.Process().memory_info().rss - resident
    return max(grown, sum(array.nbytes for array in replay.save().arrays.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", help="such as Pong or MsPacman")
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--played", type=int, default=8_000)
    args = parser.parse_args()
    taken = measure(args.game, args.size, args.played)
    print(f"{args.game}: {taken / 1e9:.2f} GB for {args.size:,}, or {taken / args.size:,.0f} bytes each")
    print(f"Two uncompressed stacks a transition would take {2 * 4 * 84 * 84 * args.size / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
