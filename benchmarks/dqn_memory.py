"""What a replay memory of Atari transitions takes, as the growth of the process's resident memory.

A random policy plays `--played` steps of each game. Those are added again and again until the memory is full:
frames are shared only between neighbouring steps, so repeating them saves nothing.
"""

import argparse
import itertools

import numpy as np
import psutil

from valuefn.envs.atari import GameLanes
from valuefn.neural.inputs import Inputs
from valuefn.neural.replay import Replay, Transitions

LANES = 8


def measure(game: str, size: int, played: int) -> int:
    lanes, random = GameLanes(f"ALE/{game}-v5", {}, LANES), np.random.default_rng(0)
    inputs, count = Inputs(lanes.emulators.single_observation_space), lanes.seen.allowed.shape[1]
    lanes.start(0)
    steps = []
    for _ in range(played // LANES):
        before, actions = inputs.state(lanes.seen.parts), random.integers(count, size=LANES)
        step = lanes.step(actions)
        after = inputs.state(step.reached.parts)
        kept = Transitions(before, actions, step.reward, 0.99 * ~step.terminated, after, step.reached.allowed)
        steps.append((kept, np.ones(LANES, bool), step.ended))
    resident = psutil.Process().memory_info().rss
    replay = Replay(inputs, count, LANES, size)
    for entry in itertools.islice(itertools.cycle(steps), size // LANES):
        replay.add(*entry)
    return max(psutil.Process().memory_info().rss - resident, replay.nbytes)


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
