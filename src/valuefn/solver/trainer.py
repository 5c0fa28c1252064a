"""The exact solution as a `Trainer`, which has it all after its first step."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from valuefn.core.arrays import Arrays, Floats
from valuefn.core.bundle import Bundle
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.methods.plan import Plan
from valuefn.methods.training import Totals
from valuefn.models.env_model import EnvModel
from valuefn.solver.solution import solution_of
from valuefn.solver.tabulation import NotSmall


class ExactTrainer:
    """Its steps are those that it took to list the simulator, whatever the plan asked for."""

    def __init__(self, plan: Plan, source: Source) -> None:
        if plan.features or plan.form:
            raise InputError(
                "exact keeps a table of the states that it finds, and takes no --features or --form."
            )
        actions, solution = Actions(source.action_space, plan.candidates), solution_of(plan, source)
        if not solution.is_observed:
            raise NotSmall("its observation hides part of its state")
        steps, score = solution.problem.table.steps, solution.worth.score
        self.plan = plan.replace(
            steps=steps, episodes=None, eval_every=steps, twin=True, candidates=actions.candidates
        )
        self._model = solution.model(source, actions)
        self._totals = Totals()
        self._solved = Totals(steps, total_reward=score, total_time=1.0) if plan.endless else Totals(steps)

    def totals(self) -> Totals:
        return self._totals

    def advance(self, steps: int, episodes: int) -> None:
        if steps:
            self._totals = self._solved

    def weights(self) -> Arrays:
        return {}

    def lending(self, most: int) -> AbstractContextManager[None]:
        return nullcontext()

    def fitted(self, states: Floats, values: Floats) -> Arrays:
        raise NotImplementedError("Exact values are never fitted afresh.")

    def measures(self) -> dict[str, float]:
        return {}

    def model(self, best: Arrays | None) -> EnvModel:
        return replace(self._model)

    def start_from(self, model: Any, examples: Callable[[], tuple[Floats, Floats]]) -> None:
        """The solution does not depend on where it starts."""

    def checkpoint(self) -> Bundle:
        return Bundle({"totals": self._totals.to_json()}, {})

    def restore(self, checkpoint: Bundle) -> None:
        self._totals = Totals.from_json(checkpoint.data["totals"])

    def close(self) -> None:
        """It holds nothing to release."""
