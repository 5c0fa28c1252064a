"""A round of rollouts: every row of a block takes a step at each *tick*, and a free pair begins anew."""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import borrowing_kernel, copy_into, inline, stepping
from valuefn.compiled.rng import Rng, scramble
from valuefn.core.arrays import NEVER, Array, Floats, Ints
from valuefn.envs.snapshots import PRACTICE_STEPS, Snapshots
from valuefn.envs.world import StepResult, TimeLimit, Twin, discount_of
from valuefn.neural.dense.descent import greedy
from valuefn.neural.dense.perceptron import ROWS, Perceptron, forward
from valuefn.neural.dense.player import Scales
from valuefn.rollout.lanes import PAIRS, WALKERS, Lanes
from valuefn.rollout.regression import MOST, Finished, Fit, keep, regress

_FADED = 0.1
"""Branches have faded together when their squared distance is this share of its greatest."""
_LONGEST = 256
"""Horizons are the shortest over a uniform draw, up to this. A few long ones catch the slowest effects."""
_MIDDLE = 0.75
"""The critic's state is drawn from this first share of the horizon."""
_FAR_RIVALS = 0.03
"""The weight that a state's rivals share evenly, where one that ties with the greedy action has 1."""
_SHORT_LIVED = 3
"""How many walkers in each half of a block begin again sooner than the rest."""
_PRACTICE = 0.1
"""The weight of a pair from an exploring start."""
_EPSILON = 0.05
"""How often an exploring walker takes any action."""


class Task(NamedTuple):
    """What all threads share."""

    scales: Scales
    limit: TimeLimit
    gamma: float
    starts: Snapshots
    practising: int
    """How many walkers of a block begin at the exploring `starts`."""
    prices: Floats
    """What a unit of each named number takes off the reward."""
    pace: Array


class Worker(NamedTuple):
    """A thread's own room."""

    twin: Twin
    policy: Fit
    critic: Fit
    done: Finished
    actions: Ints
    gaps: Array
    """By walker and action, how far the policy puts it behind the greedy one."""
    chances: Floats
    """In the same places, the running sum of the weights by which rivals are drawn."""


@borrowing_kernel
def play(all_lanes: Lanes, task: Task, worker: Worker, first: int, last: int) -> None:
    """Play the blocks from `first` up to `last`, and find their gradients."""
    policy, critic, pace = worker.policy, worker.critic, task.pace[0]
    for block in range(first, last):
        lanes, count = all_lanes.block(block), 0
        policy.gradients[block][:] = 0
        critic.gradients[block][:] = 0
        for _ in range(pace["ticks"]):
            _begin_walks(lanes, task, worker.twin)
            forward(policy.net, policy.weights, lanes.inputs)
            _tick(lanes, task, worker)
            for pair in range(PAIRS):
                own = lanes.pairs[pair]
                if own["age"] < 0:
                    keep(worker.done, count, lanes, pair, WALKERS + 2 * pair)
                    own["age"] = 0
                    count += 1
                if count == MOST:
                    regress(worker.done, count, policy, critic, block, lanes, pace)
                    count = 0
        regress(worker.done, count, policy, critic, block, lanes, pace)


@stepping
def _begin_walks(lanes: Lanes, task: Task, twin: Twin) -> None:
    rng = Rng(lanes.bits)
    for row in range(WALKERS):
        walker = lanes.walkers[row]
        if walker["left"] <= 0:
            twin.rng.state[0] = rng.bits()
            walker["practising"] = row < task.practising
            walker["earned"] = 0.0
            if walker["practising"]:
                lanes.lengths[row] = task.starts.place_any(twin)
                walker["left"] = 1 + rng.below(2 * PRACTICE_STEPS)
            else:
                twin.reset(rng.below(2**52))
                lanes.lengths[row] = 0
                walker["left"] = _life(row, walker["begun"], task.pace[0], rng)
            walker["begun"] = True
            lanes.take(row, twin, task.scales)


@inline
def _life(row: int, begun: bool, pace: Any, rng: Rng) -> int:
    """Lives differ, so that some walkers show the start and others the steady state.

    Walkers that play whole episodes are put out of step by a first one that is cut.
    """
    if pace["whole"] and begun:
        return NEVER
    longest = pace["life"] * pace["spread"] ** min(row % (WALKERS // 2) / _SHORT_LIVED, 1.0)
    return 1 + int(longest * rng.uniform())


@stepping
def _tick(lanes: Lanes, task: Task, worker: Worker) -> None:
    """After the policy's pass. A pair that finishes with something to teach gets the age −1."""
    net, rng, pace = worker.policy.net, Rng(lanes.bits), task.pace[0]
    for row in range(ROWS):
        worker.actions[row] = greedy(net.active[net.outputs(row) :][: net.actions], lanes.masks[row])
    _weigh_rivals(lanes, worker, net, pace)
    for pair in range(PAIRS):
        if not lanes.pairs[pair]["age"]:
            if not worker.chances[len(worker.chances) - 1]:
                continue
            _branch(lanes, pair, worker, rng, pace)
        _follow(lanes, pair, task, worker)
    for row in range(WALKERS):
        _walk(lanes, row, task, worker, rng)


@inline
def _weigh_rivals(lanes: Lanes, worker: Worker, net: Perceptron, pace: Any) -> None:
    """The closer a choice, the more often it is tried. Every allowed action keeps some chance."""
    total, close, signs = 0.0, pace["close"], lanes.signs[0]
    for row in range(WALKERS):
        q, chosen, least = net.active[net.outputs(row) :], worker.actions[row], np.inf
        for action in range(net.actions):
            gap = q[chosen] - q[action]
            if lanes.masks[row, action] and action != chosen:
                total += (close / (close + gap)) ** 2 + _FAR_RIVALS / net.actions
                least = min(least, gap)
            worker.gaps[row * net.actions + action] = gap
            worker.chances[row * net.actions + action] = total
        if row == WALKERS - 1 and 0 < least < np.inf:
            signs["choices"] += 1
            signs["log_gaps"] += np.log(least)


@inline
def _branch(lanes: Lanes, pair: int, worker: Worker, rng: Rng, pace: Any) -> None:
    own, row = lanes.pairs[pair], WALKERS + 2 * pair
    drawn = rng.among(worker.chances, 0, len(worker.chances))
    walker, own["rival"] = divmod(drawn, lanes.masks.shape[1])
    own["greedy"] = worker.actions[walker]
    own["weight"] = 1 / (1 + worker.gaps[drawn])
    if lanes.walkers[walker]["practising"]:
        own["weight"] *= _PRACTICE
    own["draws"] = rng.bits()
    own["stretch"] = 1 / max(rng.uniform(), min(pace["horizon"] / _LONGEST, 1.0))
    own["horizon"] = int(pace["horizon"] * own["stretch"])
    own["middle"] = 1 + rng.below(int(own["horizon"] * _MIDDLE))
    own["lead"] = own["widest"] = own["middle_greedy_discount"] = own["middle_rival_discount"] = 0.0
    own["greedy_discount"] = own["rival_discount"] = 1.0
    copy_into(lanes.roots[pair], lanes.inputs[walker])
    lanes.copy_row(row, walker)
    lanes.copy_row(row + 1, walker)
    worker.actions[row], worker.actions[row + 1] = own["greedy"], own["rival"]


@inline
def _follow(lanes: Lanes, pair: int, task: Task, worker: Worker) -> None:
    """One step of both branches. Each step has a stream of its own, so they never fall out of step."""
    own, row, pace, signs = lanes.pairs[pair], WALKERS + 2 * pair, task.pace[0], lanes.signs[0]
    own["age"] += 1
    draws, cut = scramble(own["draws"] + np.uint64(own["age"])), own["age"] >= own["horizon"]
    for side in range(2):
        discount = own["rival_discount"] if side else own["greedy_discount"]
        if discount:
            worker.twin.rng.state[0] = draws
            step = lanes.play(row + side, worker.actions[row + side], worker.twin, task.scales, task.limit)
            reward = discount * (_net_reward(step, worker.twin, task) - pace["rate"] * step.duration)
            cut |= step.truncated
            if side:
                own["lead"] -= reward
                own["rival_discount"] *= discount_of(step, task.gamma)
            else:
                own["lead"] += reward
                own["greedy_discount"] *= discount_of(step, task.gamma)

    first, second = own["greedy_discount"], own["rival_discount"]
    distance, same = 0.0, True
    for j in range(lanes.inputs.shape[1]):
        distance += (lanes.inputs[row, j] - lanes.inputs[row + 1, j]) ** 2
    for j in range(lanes.states.shape[1] if distance == 0 else 0):
        same &= lanes.states[row, j] == lanes.states[row + 1, j]
    over = (distance == 0 and same and first > 0 and second > 0) or first + second == 0
    own["widest"] = max(own["widest"], distance)
    if own["age"] == pace["horizon"] and not over and distance >= _FADED * own["widest"]:
        signs["apart"] += own["weight"] * max(first, second)
    if over or cut:
        idle = own["age"] == 1 and over and own["lead"] == 0 and first == second
        signs["pairs"] += not idle
        signs["ages"] += own["age"]
        signs["parted"] += own["weight"] * (own["age"] > 1)
        own["age"] = 0 if idle else -1
    elif own["age"] == own["middle"]:
        own["middle_lead"] = own["lead"]
        own["middle_greedy_discount"], own["middle_rival_discount"] = first, second
        copy_into(lanes.middles[row], lanes.inputs[row])
        copy_into(lanes.middles[row + 1], lanes.inputs[row + 1])


@inline
def _walk(lanes: Lanes, row: int, task: Task, worker: Worker, rng: Rng) -> None:
    """The first half of the walkers explore, and the others show how the policy does.

    In a task that never ends only the long-lived ones do, since a start is unlike the steady state.
    """
    walker, twin, action = lanes.walkers[row], worker.twin, worker.actions[row]
    exploring, actions = row < WALKERS // 2, lanes.masks.shape[1]
    if exploring and rng.uniform() < _EPSILON:
        other = rng.below(actions)
        action = other if lanes.masks[row, other] else action
    twin.rng.state[0] = rng.bits()
    step = lanes.play(row, action, twin, task.scales, task.limit)
    walker["left"] = 0 if step.terminated or step.truncated else walker["left"] - 1
    if not exploring and (task.pace[0]["whole"] or row >= WALKERS // 2 + _SHORT_LIVED):
        counts, signs = lanes.counts[0], lanes.signs[0]
        walker["earned"] += step.reward
        counts["total_reward"] += step.reward
        counts["total_time"] += step.duration
        signs["reward"] += _net_reward(step, twin, task)
        signs["time"] += step.duration
        for j in range(len(twin.named)):
            lanes.measures[j] += twin.named[j]
        if step.terminated or step.truncated:
            signs["episodes"] += 1
            counts["episodes"] += 1
            counts["total_return"] += walker["earned"]
            counts["total_length"] += lanes.lengths[row]


@inline
def _net_reward(step: StepResult, twin: Twin, task: Task) -> float:
    reward: float = step.reward
    for j in range(len(task.prices)):
        reward -= task.prices[j] * twin.named[j]
    return reward
