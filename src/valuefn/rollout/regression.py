"""What finished pairs teach: the gradients of two squared errors.

    policy:  q(s, greedy) − q(s, rival)    against the pair's lead from its start
    critic:  γ v(s′) − γ′ v(s″)            against its lead from the middle on (Bertsekas, 1997)

A lead is a difference of two n-step returns, so it ends in the critic's values. What the branches have in
common cancels, and so neither network learns a level.
"""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import copy_into, inline, vectorised
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.neural.dense.perceptron import ROWS, Perceptron, backward, forward
from valuefn.rollout.lanes import PAIR, Lanes

MOST = ROWS // 2


class Fit(NamedTuple):
    """A network, its weights, and a gradient for each block."""

    net: Perceptron
    weights: Array
    gradients: Array


class Finished(NamedTuple):
    """Room for `MOST` pairs. Inputs have two rows for each."""

    pairs: Array
    roots: Array
    middles: Array
    ends: Array
    tails: Floats
    outputs: Ints
    slopes: Array


def blank_finished(inputs: int) -> Finished:
    roots, middles, ends = np.zeros((3, ROWS, inputs), np.float32)
    outputs, slopes = np.zeros(ROWS, np.int64), np.zeros(ROWS, np.float32)
    return Finished(np.zeros(MOST, PAIR), roots, middles, ends, np.zeros(MOST), outputs, slopes)


@inline
def keep(done: Finished, place: int, lanes: Lanes, pair: int, row: int) -> None:
    """`row` is the first of the pair's two."""
    done.pairs[place] = lanes.pairs[pair]
    for side in range(2):
        copy_into(done.roots[2 * place + side], lanes.roots[pair])
        copy_into(done.middles[2 * place + side], lanes.middles[row + side])
        copy_into(done.ends[2 * place + side], lanes.inputs[row + side])


@vectorised
def regress(
    done: Finished, count: int, policy: Fit, critic: Fit, block: int, lanes: Lanes, pace: Any
) -> None:
    """Add to a block's gradients, from the first `count` pairs."""
    signs, unit = lanes.signs[0], pace["unit"]
    forward(critic.net, critic.weights, done.ends[: 2 * count])
    for j in range(count):
        pair = done.pairs[j]
        tail = _difference(critic.net, j, pair["greedy_discount"], pair["rival_discount"])
        done.tails[j] = tail * pace["critic_unit"]

    forward(policy.net, policy.weights, done.roots[: 2 * count])
    for j in range(count):
        pair, q = done.pairs[j], policy.net.active[policy.net.outputs(2 * j) :]
        lead = (pair["lead"] + done.tails[j]) / unit
        error = q[pair["greedy"]] - q[pair["rival"]] - lead
        done.outputs[2 * j], done.outputs[2 * j + 1] = pair["greedy"], pair["rival"]
        slope = pair["weight"] * error
        done.slopes[2 * j], done.slopes[2 * j + 1] = slope, -slope
        signs["learned"] += pair["weight"]
        signs["sizes"] += pair["weight"] * abs(lead)
        signs["loss"] += pair["weight"] * error**2
        _note_inputs(lanes, done.roots[2 * j], pair["weight"])
        _note_inputs(lanes, done.ends[2 * j + 1], pair["weight"] * (pair["rival_discount"] > 0))
    backward(
        policy.net, policy.weights, policy.gradients[block], done.outputs[: 2 * count], done.slopes, False
    )

    forward(critic.net, critic.weights, done.middles[: 2 * count])
    for j in range(count):
        pair = done.pairs[j]
        greedy, rival = pair["middle_greedy_discount"], pair["middle_rival_discount"]
        lead = (pair["lead"] - pair["middle_lead"] + done.tails[j]) / pace["critic_unit"]
        if greedy + rival:
            distance = 0.0
            for k in range(done.middles.shape[1]):
                distance += (done.middles[2 * j, k] - done.middles[2 * j + 1, k]) ** 2
            signs["critic_sizes"] += pair["weight"] * abs(lead)
            signs["distances"] += pair["weight"] * (min(np.sqrt(distance), 1.0) if greedy * rival else 1.0)
        # A long rollout counts for more, since it leans less on the critic itself.
        slope = pair["weight"] * np.sqrt(pair["stretch"]) * (_difference(critic.net, j, greedy, rival) - lead)
        done.outputs[2 * j] = done.outputs[2 * j + 1] = 0
        done.slopes[2 * j], done.slopes[2 * j + 1] = slope * greedy, -slope * rival
    backward(
        critic.net, critic.weights, critic.gradients[block], done.outputs[: 2 * count], done.slopes, False
    )


@inline
def _difference(net: Perceptron, pair: int, first: float, second: float) -> float:
    """Of the two branches' values, each under its discount."""
    return first * net.active[net.outputs(2 * pair)] - second * net.active[net.outputs(2 * pair + 1)]


@inline
def _note_inputs(lanes: Lanes, inputs: Array, weight: float) -> None:
    lanes.signs[0]["weights"] += weight
    for j in range(len(inputs)):
        lanes.moments[0, j] += weight * inputs[j]
        lanes.moments[1, j] += weight * inputs[j] ** 2
