"""A fit's distribution of outcomes, at rows and between them, and what each episode's history adds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from valuefn.batch.distributional import Learned, Learner, best
from valuefn.batch.quantiles import QUANTILES, QuantileForest, coverage
from valuefn.core.predictor import Predictor
from valuefn.core.seeds import generator
from valuefn.core.validation import Folds, blend_share, compare
from valuefn.fitting.moments import MomentSample
from valuefn.fitting.task import FitTask
from valuefn.logs.log import Log
from valuefn.methods.fitting import FitPlan
from valuefn.survival.history import HistoryInputs
from valuefn.survival.waiting import WaitingOutlook

_STEPS, _QUICK_STEPS, _MOST_CELLS = 200_000, 20_000, 12_000_000
"""The most steps that a forest learns from, under the default method and under any other."""
_LEAVES, _QUICK_LEAVES = (60, 15), (25,)
"""How many episodes a leaf holds."""
_HISTORY_EPISODES, _MANY_EPISODES = 200, 2000
"""History is tried from the first of these on, and λ is 1 from the second on."""
_HISTORY_GAIN = 0.005
"""The share of the quantiles' loss that history must save."""
_RIDGE = 0.2
"""A gap between two values that only confirms itself where episodes are censored earns no weight."""

Findings = dict[str, dict[str, Any]]


def learn_outcomes(
    task: FitTask,
    folds: Folds,
    outlook: WaitingOutlook,
    function: Predictor,
    plan: FitPlan,
    lams: Sequence[float],
) -> tuple[WaitingOutlook, Findings]:
    """The outlook with its forests, and their errors under the summary's keys. `lams` are those to try."""
    log, chance, width = task.log, task.log.schema.chance, len(task.log.schema.variables)
    historic = replace(outlook, history=_history(log) if plan.automatic else None)
    if chance and not historic.history:
        return outlook, {}
    most = min(
        _STEPS if plan.automatic else _QUICK_STEPS,
        _MOST_CELLS // (width + 50),
    )
    whole = MomentSample.of(task, folds.order, historic, function, most, generator(plan.seed, "moments"))
    if not whole:
        return outlook, {}

    calendar = log.watch.moment is not None and log.data.duration is not None

    def learn(sample: MomentSample) -> Learned:
        learner = Learner.of(sample.data, task.bounds, plan.seed, calendar)
        tried = lams[:1] if sample.data.episodes >= _MANY_EPISODES else lams
        sizes = _LEAVES if plan.automatic else _QUICK_LEAVES
        return best([each for size in sizes for each in learner.learn(size, tried)])

    def trial(sample: MomentSample, like: Learned) -> QuantileForest:
        """A forest like this one, from the episodes that are not tested."""
        earlier = sample.data.take(np.flatnonzero(~sample.tested)).compact()
        learner = Learner.of(earlier, task.bounds, plan.seed, calendar)
        return learner.learn(like.least, [like.lam])[0].forest

    stateless, findings = whole.without_history(width), Findings()
    plain = None if chance else learn(stateless)
    if historic.history:
        informed = learn(whole)
        shares, findings = _blends(whole, informed, earlier := trial(whole, informed), chance)
        if any(shares) or (plain and best([plain, informed], _HISTORY_GAIN) is informed):
            outlook = replace(
                historic,
                forest=plain.forest if plain else None,
                informed_forest=informed.forest,
                shares=shares,
            )
            return outlook, findings | (_coverages(whole, earlier, informed) if plain else {})
    if not plain:
        return outlook, findings
    return replace(outlook, forest=plain.forest), findings | _coverages(
        stateless, trial(stateless, plain), plain
    )


def _history(log: Log) -> HistoryInputs | None:
    line = log.timeline
    if (
        not line
        or log.entered is not None
        or log.count < _HISTORY_EPISODES
        or len(line.rows) < len(log.data.states)
    ):
        return None
    span = float(np.mean(log.watch.until - line.began)) or 1.0
    return HistoryInputs.of(log.data.states, line, span)


def _blends(
    sample: MomentSample, learned: Learned, earlier: QuantileForest, chance: bool
) -> tuple[tuple[float, float], Findings]:
    """How much a forest's mean should count, at rows and between them, and the `earlier` one's errors then.

    Censored returns would favour whichever completed them. So they are completed by the blend that is best
    for its own completions, which is LSTD(1) with a single weight.
    """
    data, tested = sample.data, sample.tested[sample.data.episode]
    values, bounds = data.states.columns[-1], earlier.bounds
    (earned, discount), ends = data.observed(), data.next_state[data.run_ends()]
    gaps = learned.means.clip(*bounds) - values
    own, gap, returns = values[data.state], gaps[data.state], earned + discount * values[ends]
    like_ends = gap * (sample.waiting | ~sample.waiting.any())
    slope = like_ends @ ((1 + _RIDGE) * gap - discount * gaps[ends])
    weight = np.clip(like_ends @ (returns - own) / slope, 0, 1) if slope > 0 else 0.0
    returns, shares, findings = (
        (returns + weight * discount * gaps[ends]).clip(*bounds),
        [0.0, 0.0],
        Findings(),
    )
    for waiting, key in enumerate(("held_out", "open_backtest")):
        steps = sample.waiting == waiting
        if (later := steps & tested).any() and (others := returns[steps & ~tested]).size:
            share = blend_share(own[steps], (own + gap)[steps], returns[steps], data.episode[steps], chance)
            shares[waiting] = share
            if share or waiting:
                means = earlier.half_means(data.states[data.state[later]]).mean(axis=1)
                about = returns[later], others.mean(), float(np.median(others)), data.episode[later], chance
                findings[key] = compare(own[later] + share * (means - own[later]), *about)
    return (shares[0], shares[1]), findings


def _coverages(sample: MomentSample, forest: QuantileForest, learned: Learned) -> Findings:
    """How a forest's quantiles did on the tested episodes, at rows and between them."""
    data, findings, levels = sample.data, Findings(), np.array(QUANTILES)
    for waiting, key in enumerate(("quantiles", "open_quantiles")):
        own = (sample.tested[data.episode] & (sample.waiting == waiting))[learned.steps]
        if own.any():
            quantiles = forest.quantiles(data.states[data.state[learned.steps[own]]], levels)
            findings[key] = coverage(quantiles, learned.outcomes[own], levels) | {"lam": learned.lam}
    return findings
