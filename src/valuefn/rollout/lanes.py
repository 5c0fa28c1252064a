"""The simulations under way. A *block* of them is one pass of the network, and no block reads another.

A block's first rows are *walkers*, which play the policy to find states. Each *pair* of the other rows has
left a walker's state by two actions, the greedy one and a rival, and follows the policy on the same draws.
"""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import copy_into, part
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.envs.world import StepResult, TimeLimit, Twin
from valuefn.neural.dense.perceptron import ROWS
from valuefn.neural.dense.player import Scales

WALKERS = 20
PAIRS = (ROWS - WALKERS) // 2


def _record(**kinds: type) -> np.dtype[np.void]:
    return np.dtype(list(kinds.items()), align=True)


WALKER = _record(left=np.int64, earned=float, practising=bool, begun=bool)
"""The steps until it begins again, its episode's reward, and whether it began at an exploring start."""
PAIR = _record(
    age=np.int64,
    horizon=np.int64,
    stretch=float,
    draws=np.uint64,
    greedy=np.int64,
    rival=np.int64,
    weight=float,
    lead=float,
    greedy_discount=float,
    rival_discount=float,
    middle=np.int64,
    middle_lead=float,
    middle_greedy_discount=float,
    middle_rival_discount=float,
    widest=float,
)
"""`age` is 0 for a free pair, and `horizon` is `stretch` times the shortest.

`lead` is the greedy branch's discounted reward less the rival's, so far. The critic learns from the age
`middle` on. `widest` is the greatest squared distance between the branches.
"""
COUNTS = _record(
    steps=np.int64,
    episodes=np.int64,
    total_return=float,
    total_length=np.int64,
    total_reward=float,
    total_time=float,
)
"""Those of `Totals`."""
SIGNS = _record(
    pairs=float,
    ages=float,
    parted=float,
    apart=float,
    learned=float,
    sizes=float,
    critic_sizes=float,
    distances=float,
    loss=float,
    choices=float,
    log_gaps=float,
    reward=float,
    time=float,
    episodes=float,
    weights=float,
)
"""Sums since the scales were last set, from which `pacing.py` sets them again."""
PACE = _record(
    rounds=np.int64,
    ticks=np.int64,
    horizon=np.int64,
    reach=float,
    unit=float,
    critic_unit=float,
    close=float,
    rate=float,
    life=float,
    spread=float,
    whole=bool,
    loss=float,
)
"""What `pacing.py` sets, and all blocks share.

`ticks` is the length of a round. `horizon` is the shortest rollout, and `reach` is that before rounding. The
networks' outputs are in their `unit`s, in which `close` is the gap of a close choice. `rate` is taken from
the reward for each unit of time. Walkers live for up to `life` steps, times up to `spread`, unless they play
`whole` episodes.
"""


@part
class Lanes(NamedTuple):
    """Arrays begin with an axis for the block, unless `block` has picked one."""

    states: Floats
    inputs: Array
    """The observations, as the networks take them."""
    masks: Bools
    lengths: Ints
    walkers: Array
    pairs: Array
    roots: Array
    """The inputs from which each pair began."""
    middles: Array
    """The inputs of each row at its pair's `middle`."""
    bits: Array
    counts: Array
    signs: Array
    moments: Floats
    """Of the inputs from which the networks learn: their weighted sums, and those of their squares."""
    measures: Floats
    """The sums of the numbers that the walkers' steps returned by name."""

    def block(self, k: int) -> "Lanes":
        return Lanes(
            self.states[k],
            self.inputs[k],
            self.masks[k],
            self.lengths[k],
            self.walkers[k],
            self.pairs[k],
            self.roots[k],
            self.middles[k],
            self.bits[k],
            self.counts[k],
            self.signs[k],
            self.moments[k],
            self.measures[k],
        )

    def copy_row(self, target: int, source: int) -> None:
        copy_into(self.states[target], self.states[source])
        copy_into(self.inputs[target], self.inputs[source])
        copy_into(self.masks[target], self.masks[source])
        self.lengths[target] = self.lengths[source]

    def take(self, row: int, twin: Twin, scales: Scales) -> None:
        """Put the twin's present state in a row."""
        copy_into(self.states[row], twin.state)
        copy_into(self.masks[row], twin.seen.mask)
        scales.scale(twin.seen.observation, self.inputs[row])

    def play(self, row: int, action: int, twin: Twin, scales: Scales, limit: TimeLimit) -> StepResult:
        copy_into(twin.state, self.states[row])
        self.lengths[row] += 1
        self.counts[0]["steps"] += 1
        step = limit.applied(twin.step(action), self.lengths[row])
        self.take(row, twin, scales)
        return step


def blank_lanes(twin: Twin, seeds: list[int]) -> Lanes:
    """With a block for each seed."""
    blocks, inputs = len(seeds), len(twin.seen.observation)
    return Lanes(
        states=np.zeros((blocks, ROWS, len(twin.state))),
        inputs=np.zeros((blocks, ROWS, inputs), np.float32),
        masks=np.ones((blocks, ROWS, len(twin.seen.mask)), bool),
        lengths=np.zeros((blocks, ROWS), np.int64),
        walkers=np.zeros((blocks, WALKERS), WALKER),
        pairs=np.zeros((blocks, PAIRS), PAIR),
        roots=np.zeros((blocks, PAIRS, inputs), np.float32),
        middles=np.zeros((blocks, ROWS, inputs), np.float32),
        bits=np.array(seeds, np.uint64)[:, None],
        counts=np.zeros((blocks, 1), COUNTS),
        signs=np.zeros((blocks, 1), SIGNS),
        moments=np.zeros((blocks, 2, inputs)),
        measures=np.zeros((blocks, len(twin.named))),
    )
