"""A race between plans, where steps are cheap enough to try each."""

from contextlib import ExitStack
from typing import Any

from valuefn.api.build import make_trainer
from valuefn.api.driver import Driver
from valuefn.api.evaluate import play
from valuefn.core.seeds import derive
from valuefn.envs.source import Source
from valuefn.features.table import Table
from valuefn.methods.plan import Plan

_MOST_STEPS = 4_000_000
"""A few seconds, in which nothing is saved. It is the whole of a default run."""
_REMATCH_EPISODES, _REMATCH_STEPS = 1000, 20_000


def winner(plans: list[Plan], source: Source, rest: dict[str, Any]) -> Driver:
    """The driver of the plan that scores best, which goes on from where the race left it.

    It has so learned just what it would have without a race, and is resumed as any other.
    """
    with ExitStack() as opened:
        drivers = []
        for given in plans:
            plan, trainer = make_trainer(given, source, rest)
            opened.callback(trainer.close)
            drivers.append(Driver(trainer, plan))
        if len(drivers) == 1 or plans[0].episodes:
            opened.pop_all()
            return drivers[0]
        scores = [_raced(driver, source) for driver in drivers]
        tied = scores[0] >= scores[1] and _table_keeps_up(drivers[0], drivers[1], source)
        opened.pop_all()
    best = drivers.pop(1 if tied else scores.index(max(scores)))
    for driver in drivers:
        driver.trainer.close()
    lead = f"it won a race with {drivers[0].plan.summary}, by {max(scores):.4g} to {sorted(scores)[-2]:.4g}"
    best.plan = best.plan.replace(
        choice=f"{drivers[0].plan.summary} did no better in a race" if tied else lead
    )
    return best


def _raced(driver: Driver, source: Source) -> float:
    driver.run(lambda: None, lambda: source.calls.add(0), until=_MOST_STEPS)
    history = driver.noted(evaluate=True)
    return -float("inf") if history.noted.diverged else history.best_score


def _table_keeps_up(network: Driver, other: Driver, source: Source) -> bool:
    """Whether the other is a table that does as well on the same seeds.

    Each engine scores on seeds of its own, so between two that act alike a race is decided by noise. A table
    is then the better: what it says of one state is never a guess from others.
    """
    if not isinstance(other.plan.features, Table) or other.trainer.totals().diverged:
        return False
    seed, steps = derive(network.plan.seed, "race"), min(_REMATCH_STEPS, network.trainer.totals().steps)
    models = (each.trainer.model(each.noted(evaluate=True).best) for each in (network, other))
    first, second = (
        play(each, source, seed, _REMATCH_EPISODES, steps, longest=1000).returns for each in models
    )
    return bool(second[: len(first)].sum() >= first[: len(second)].sum())
