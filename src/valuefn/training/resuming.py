"""Going on from a checkpoint, perhaps for longer or with another step size."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from valuefn.core.bundle import Bundle
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.methods.plan import Plan
from valuefn.training.build import make_trainer
from valuefn.training.driver import Driver, stored_contenders


@dataclass(frozen=True)
class Changes:
    """What a resumed run may change. None keeps what it had."""

    steps: int | None
    episodes: int | None
    checkpoint_every: int | None
    alpha: Any

    def applied(self, plan: Plan) -> Plan:
        assert plan.method
        method = plan.method
        if self.alpha is not None:
            if getattr(method, "tunes_itself", False) or "alpha" not in method.values():
                raise InputError(f"{method.name} has no step size to change.")
            method = method.replace(alpha=self.alpha)
        if self.checkpoint_every is not None:
            plan = plan.replace(checkpoint_every=self.checkpoint_every)
        if self.steps is not None or self.episodes is not None:
            plan = plan.replace(steps=self.steps, episodes=self.episodes)
        return plan.replace(method=method.spanning(plan.steps) if plan.steps else method)


def resumed(plan: Plan, changes: Changes, source: Source, checkpoint: Bundle | None) -> Driver:
    """The driver of a stored run, as its checkpoint left it. With none, it starts again."""
    if not checkpoint:
        return Driver([make_trainer(changes.applied(plan), source)], source)
    stored = stored_contenders(checkpoint, plan)
    if changes.alpha is not None or changes.episodes:  # which suit only the leader of any race
        stored = [each for each in stored if each[0].summary == plan.summary] or stored[:1]
    with ExitStack() as opened:
        entered = []
        for own, part in stored:
            entered.append(make_trainer(changes.applied(own), source, stored=part.part("trainer")))
            opened.callback(entered[-1].trainer.close)
        driver = Driver(entered, source)
        driver.restore(checkpoint, [part for _, part in stored])
        source.calls.add(checkpoint.data["env_steps"])
        if changes.steps and (entered[0].plan.steps or 0) < (done := entered[0].trainer.totals().steps):
            raise InputError(f"The run has already taken {done:,} steps. --steps is the total, so give more.")
        opened.pop_all()
    return driver
