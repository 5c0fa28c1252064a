"""What `fit` learned from logged actions: a policy, and its values by other episodes than chose it."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from valuefn.batch.control.basis import Rater
from valuefn.batch.control.bumps import Scaler
from valuefn.batch.control.improve import Caution, best
from valuefn.batch.model import inner, named
from valuefn.core.arrays import Array, Arrays, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.errors import InputError, require
from valuefn.logs.episodes import chunks, gather
from valuefn.logs.labels import Vocabulary, as_label
from valuefn.logs.queries import Queries, RowReader, leaves
from valuefn.logs.schema import Schema
from valuefn.logs.taken import Action


@dataclass(frozen=True)
class Policy:
    """Greedy, but for what caution takes off each action's value."""

    rater: Rater
    caution: Caution
    usual: Floats
    """Each action's share of the log, which settles ties where nothing is known."""
    network: tuple[Scaler, Any] | None = None
    """If there is one, it gives the values, and `rater` only their support."""

    def __call__(self, states: Floats, allowed: Array | None = None) -> tuple[Ints, Floats]:
        """Each state's action, and the support for all its actions."""
        found = [self._choose(states[part], allowed) for part in chunks(len(states) or 1)]
        choices, support = zip(*found, strict=True)
        return np.concatenate(choices), np.concatenate(support)

    def _choose(self, states: Floats, allowed: Array | None) -> tuple[Ints, Floats]:
        q, support, variances = self.rater(states)
        if self.network:
            q = self.network[1](self.network[0](states))
        if allowed is not None:
            q, support = np.where(allowed, q, -np.inf), support * allowed
        return best(q - self.caution.costs(variances, support), support + 1e-6 * self.usual), support


@dataclass(frozen=True)
class PolicyModel(RowReader):
    actions: tuple[Action, ...]
    continuous: bool
    """Whether `actions` are candidates, to which the logged ones were rounded."""
    gamma: float
    goal: str
    policy: Policy
    critic: Rater
    """The policy's action values, fitted to the held-out episodes."""
    bounds: Floats
    """The least and the most that a value can be."""
    chosen_by: Array
    """The hashed key and the hashed contents of each episode that chose the policy, in two rows."""
    control = True

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Action:
        """The action for one state: its columns in order, or a mapping from their names."""
        if mask is not None and np.shape(mask) != (len(self.actions),):
            raise InputError(f"An action mask needs one entry for each of the actions {self.actions}.")
        allowed = np.asarray(mask, bool) if mask is not None and np.any(mask) else None
        return self.actions[self.policy(self._coded(observation), allowed)[0][0]]

    def reset(self) -> None:
        """There is no memory to clear."""

    def predict(self, observations: Any, **spelling: Any) -> Floats:
        """The policy's value in each row of a table or a file, or in each state of a sequence."""
        return self.answer(self._read(observations, spelling))["value"]

    def best_actions(self, observations: Any, **spelling: Any) -> Array:
        return self.answer(self._read(observations, spelling))["best_action"]

    def action_values(self, observations: Any, **spelling: Any) -> Floats:
        """Of taking each of `actions` and then following the policy. NaN where no held-out row shows it."""
        return self._rate(self._read(observations, spelling))[1]

    def support(self, observations: Any, **spelling: Any) -> Floats:
        """How many of the rows that chose the policy bear on each of `actions`."""
        return self._rate(self._read(observations, spelling))[2]

    def answer(self, queries: Queries) -> Arrays:
        choices, q, support = self._rate(queries)
        rows, names = np.arange(len(choices)), [str(action) for action in self.actions]
        if len({name.lower() for name in names}) < len(names):
            names = [f"{place}_{name}" for place, name in enumerate(names)]
        return (
            {"value": q[rows, choices], "best_action": np.array(self.actions)[choices]}
            | {"support": support[rows, choices]}
            | {f"value_{name}": column for name, column in zip(names, q.T, strict=True)}
            | {f"support_{name}": column for name, column in zip(names, support.T, strict=True)}
        )

    def _rate(self, queries: Queries) -> tuple[Ints, Floats, Floats]:
        choices, (q, support) = np.empty(len(queries), int), np.empty((2, len(queries), len(self.actions)))
        for part in chunks(len(queries)):
            states = gather(queries.states, part)
            choices[part], support[part] = self.policy(states)
            values, seen, _ = self.critic(states)
            chance = self.schema.ends.going_on(
                states, None if queries.terminal is None else queries.terminal[part]
            )
            known = (seen > 0.01) | (np.arange(len(self.actions)) == choices[part, None])
            q[part] = np.where(known, chance[:, None] * values.clip(*self.bounds) + 0.0, np.nan)
        return choices, q, support.round(1)

    @cached_property
    def _codes(self) -> list[Vocabulary | None]:
        return [Vocabulary(each.labels) if each.labels else None for each in self.variables]

    def _coded(self, observation: Any) -> Floats:
        names = [each.name for each in self.variables]
        if hasattr(observation, "keys") and all(name in observation for name in names):
            observation = [observation[name] for name in names]
        try:
            pairs = zip(leaves(observation), self._codes, strict=True)
            state = np.array([[known.code(as_label(x)) if known else x] for x, known in pairs], float)
        except (TypeError, ValueError):
            raise InputError(
                f"Expected a state that gives {', '.join(names)}, not {observation!r}."
            ) from None
        self._warn_of(columns := self.schema.familiar(list(state)))
        return np.column_stack(columns)

    def bundle(self) -> Bundle:
        policy = self.policy
        parts = {"rater": policy.rater.bundle(), "critic": self.critic.bundle()}
        if policy.network:
            parts |= {"scaler": Bundle({}, vars(policy.network[0])), "network": policy.network[1].bundle()}
        data = {
            "kind": "policy",
            **self.schema.to_json(),
            **{name: getattr(self, name) for name in ("actions", "continuous", "gamma", "goal")},
            "caution": asdict(policy.caution),
        }
        arrays = {"usual": policy.usual, "bounds": self.bounds, "chosen_by": self.chosen_by}
        for name, part in parts.items():
            data[name], arrays = part.data, arrays | named(name, part.arrays)
        return Bundle(data, arrays)


def open_model(bundle: Bundle, features: Any = None) -> PolicyModel:
    data, actions = bundle.data, tuple(bundle.data["actions"])
    schema = Schema.from_json(data)
    labels = actions if isinstance(actions[0], str) else None
    rater, critic = (
        Rater.open(inner(bundle, name), schema.variables, labels, features) for name in ("rater", "critic")
    )
    network = None
    if "network" in data:
        layers = require("valuefn.neural.fitted", "neural").Fitted.open(inner(bundle, "network"))
        network = Scaler.open(inner(bundle, "scaler")), layers
    policy = Policy(rater, Caution(**data["caution"]), bundle.arrays["usual"], network)
    said = schema, actions, data["continuous"], data["gamma"], data["goal"]
    return PolicyModel(*said, policy, critic, bundle.arrays["bounds"], bundle.arrays["chosen_by"])
