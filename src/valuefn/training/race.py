"""Which policy a run keeps: each contender's best and last play the same fresh episodes."""

from collections.abc import Sequence
from dataclasses import replace

from valuefn.core.seeds import derive
from valuefn.features.table import Table
from valuefn.scoring.score import Gain, Score
from valuefn.training.build import Contender
from valuefn.training.evaluation import Evaluator
from valuefn.training.history import History

Entry = tuple[Contender, History]
STEPS = 4_000_000
"""The most for which all the contenders learn. It is the whole of a default run."""
_PLAYED = 3
"""A deciding score takes this many times the steps of an evaluation."""


def winner(entries: Sequence[Entry], evaluator: Evaluator) -> Entry:
    """The contender with the best score, with the reason in its plan.

    A table wins unless it is clearly beaten, since what it says of one state is never a guess from others.
    """
    if len(entries) == 1 and (not evaluator.is_noisy or entries[0][1].best_step == entries[0][1].noted.steps):
        return entries[0]
    histories, scores = zip(*(_best_or_last(entry, evaluator) for entry in entries), strict=True)
    plans = [each.plan for each, _ in entries]
    ranked = sorted(range(len(plans)), key=lambda k: -scores[k].headline)
    unbeaten = [k for k in ranked if Gain.of(scores[k], scores[ranked[0]]).verdict != "worse"]
    chosen = min(unbeaten, key=lambda k: not isinstance(plans[k].features, Table))
    plan = plans[chosen]
    for other in [k for k in ranked if k != chosen][:1]:
        lead = f"{scores[chosen].headline:.4g} to {scores[other].headline:.4g}"
        outcome = "won" if unbeaten == [chosen] else "drew"
        plan = plan.replace(choice=f"it {outcome} a race, by {lead}, with {plans[other].summary}")
    return Contender(plan, entries[chosen][0].trainer), histories[chosen]


def _best_or_last(entry: Entry, evaluator: Evaluator) -> tuple[History, Score]:
    """The best of many evaluations is partly luck, so the last weights are kept unless they then do worse."""
    (plan, trainer), history = entry
    budget, seed = evaluator.budget(history.noted.steps), derive(plan.seed, "race")
    budget = replace(budget, steps=_PLAYED * budget.steps)
    best = evaluator.score(trainer, history.model(trainer), seed, budget)
    if history.best_step == history.noted.steps:
        return history, best
    last = evaluator.score(trainer, trainer.model(None), seed, budget)
    gain = Gain.of(last, best)
    if plan.require:
        worse = last.merit(plan.requirements) < best.merit(plan.requirements)
    else:
        worse = gain.mean + (gain.interval[1] - gain.mean) / 2 < 0  # by about a standard error
    if worse:
        return history, best
    return replace(history, best=trainer.weights(), best_step=history.noted.steps, best_epsilon=0.0), last
