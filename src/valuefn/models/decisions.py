"""What a model with actions has besides its values: the policy, the control and the costs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.batch.pessimism import Policy
from valuefn.batch.predictors import Tabular
from valuefn.core.arrays import Arrays, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.predictor import Context, Predictor, open_predictor
from valuefn.core.words import number
from valuefn.errors import InputError
from valuefn.logs.actions import Action
from valuefn.logs.allowed import masks_of
from valuefn.logs.labels import Labels
from valuefn.uplift.budget import Ladder

PAID = "best_action_cost"
_SEEN = 0.01
"""The least support at which an action's value is given."""


@dataclass(frozen=True)
class Decisions:
    policy: Policy
    seen: Predictor
    """The support for each action among the episodes that evaluated the policy."""
    actions: tuple[Action, ...]
    continuous: bool
    """Whether `actions` are candidates, to which the logged ones were rounded."""
    goal: str
    worth: Predictor | None = None
    """The policy's own value, if the action values do not give it."""
    control: int | None = None
    costs: Predictor | None = None

    @property
    def sign(self) -> float:
        return -1.0 if self.goal == "min" else 1.0

    def prices(self, states: Floats) -> Floats:
        """By state and action."""
        if not self.costs:
            return np.zeros((len(states), len(self.actions)))
        if np.isnan(prices := self.costs.values(states)).any():
            raise InputError("The --cost column has an empty cell. Fill that in, or leave its row out.")
        return prices.clip(min=0)

    def charges(self, states: Floats) -> Floats:
        """What each action's cost takes off its value."""
        return self.sign * self.prices(states)

    def masks(self, lists: Labels) -> tuple[Bools, Ints]:
        """For each row, the actions that it allows, and the code of a known label that allows the same."""
        assert self.policy.masks is not None
        masks = masks_of(cells := lists.names.to_pylist(), self.actions)
        if len(empty := np.intersect1d(np.flatnonzero(~masks.any(axis=1)), lists.codes)):
            raise InputError(
                f"A row allows {cells[empty[0]]!r}, which names none of the model's actions: "
                f"{', '.join(map(str, self.actions[:20]))}."
            )
        known = {mask.tobytes(): code for code, mask in enumerate(self.policy.masks)}
        codes = np.array([known.get(mask.tobytes(), -1) for mask in masks], np.int64)
        return masks[lists.codes], codes[lists.codes]

    def afforded(self, states: Floats, allowed: Bools | None, shares: Floats, budget: float | None) -> Ints:
        """The actions that gain the most after their costs, and together cost at most any budget.

        In each row, actions differ by this share of what they usually do in its state.
        """
        if not self.costs:
            raise InputError(
                "--budget needs a fit with --cost. Without costs, fit with --control, and sort by the uplift."
            )
        prices = self.prices(states)
        gross = self.policy.gross_scores(states, prices, allowed)
        scores = np.multiply(gross, shares[:, None], out=gross, where=np.isfinite(gross)) - prices
        if budget is None:
            return scores.argmax(axis=1)
        ladder = Ladder.of(scores, prices)
        least = float(prices[np.arange(len(states)), ladder.cheapest] @ (shares > 0))
        if least > budget * (1 + 1e-12):
            raise InputError(
                f"The cheapest actions that the rows allow cost {number(least)}, which is over the --budget."
            )
        return ladder.bought(max(budget - least, 0.0))

    def levelled(
        self, q: Floats, states: Floats, choices: Ints, going_on: Floats, bounds: tuple[float, float]
    ) -> Floats:
        """These action values, at the level of any `worth`. Features keep their gaps between actions."""
        if not self.worth:
            return q
        chosen = np.arange(q.shape[1]) == choices[:, None]
        change = going_on * self.worth.values(states)[:, 0] - q[chosen]
        return (q + change[:, None] * (chosen | (not isinstance(self.worth, Tabular)))).clip(*bounds)

    def are_seen(self, states: Floats) -> Bools:
        """By state and action, whether the log shows its value."""
        return self.seen.values(states) > _SEEN

    def columns(self, choices: Ints, q: Floats, support: Floats, paid: Floats) -> Arrays:
        """Those that `predict` adds for a policy."""
        names = [str(action) for action in self.actions]
        if len({name.lower() for name in names}) < len(names):
            names = [f"{place}_{name}" for place, name in enumerate(names)]
        rows = np.arange(len(q))
        columns = {"best_action": np.array(self.actions)[choices], "support": support[rows, choices]}
        if self.costs:
            columns[PAID] = paid
        if self.control is not None:
            others = (place for place in range(len(names)) if place != self.control)
            columns |= {f"uplift_{names[place]}": q[:, place] - q[:, self.control] for place in others}
        columns |= {f"value_{name}": column for name, column in zip(names, q.T, strict=True)}
        return columns | {f"support_{name}": column for name, column in zip(names, support.T, strict=True)}

    def bundle(self) -> Bundle:
        about = {"actions": self.actions, "continuous": self.continuous, "goal": self.goal}
        return Bundle(about | ({} if self.control is None else {"control": self.control})).joined(
            policy=self.policy.bundle(),
            seen=self.seen.stored(),
            worth=self.worth.stored() if self.worth else None,
            costs=self.costs.stored() if self.costs else None,
        )

    @classmethod
    def open(cls, bundle: Bundle, context: Context) -> Self:
        data = bundle.data
        return cls(
            policy=Policy.open(bundle.part("policy"), context),
            seen=open_predictor(bundle.part("seen"), context),
            actions=tuple(data["actions"]),
            continuous=data["continuous"],
            goal=data["goal"],
            worth=open_predictor(bundle.part("worth"), context) if "worth" in data else None,
            control=data.get("control"),
            costs=open_predictor(bundle.part("costs"), context) if "costs" in data else None,
        )
