"""What `train` learned: values for an environment's observations and, for control, a greedy policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import length_hint
from typing import Annotated, Any, Self

import numpy as np
from gymnasium import Space
from pydantic import Field

from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints, chunks
from valuefn.core.bundle import Bundle, nest, under
from valuefn.core.predictor import Context, Predictor, open_predictor
from valuefn.core.seeds import generator
from valuefn.core.settings import convert
from valuefn.errors import InputError, no_policy
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.base import Features
from valuefn.features.inputs import Axes
from valuefn.features.masks import SeenMasks, mask_key, masks_for
from valuefn.features.memory import Memory, Recent, agent_states
from valuefn.features.table import numbering

_MOST_NUMBERS = 2**23
"""How many numbers of observations are flattened at once: 64 MB, or about 300 Atari states."""
_ONLY = np.zeros(1, np.int64)
_OPTIONAL = ("allowed", "true_values", "visited", "visits", "baseline_choices")


def setting_to_json(space: Space[Any], actions: Actions, memory: Memory) -> dict[str, Any]:
    """What an agent observes, may do and remembers, as it is stored."""
    both = {"observation_space": spaces.to_json(space), "action_space": spaces.to_json(actions.space)}
    return both | {"candidates": actions.candidates, "memory": memory.to_json()}


def setting_from_json(data: dict[str, Any]) -> tuple[Space[Any], Actions, Memory]:
    actions = Actions(spaces.from_json(data["action_space"]), data["candidates"])
    return spaces.from_json(data["observation_space"]), actions, Memory(**data["memory"] or {})


class EnvPredictor(Predictor):
    """A function of an agent's flat states: an observation, followed by whatever its `Memory` adds."""

    @property
    def ranks_by_value(self) -> bool:
        return True

    @property
    def is_compiled(self) -> bool:
        """Whether compiled code values a state in about a microsecond."""
        return True

    def stepper(self, count: int = 1) -> Callable[[Floats, Ints], Floats]:
        """`preferences` for the next state of some of `count` new episodes, which it may remember."""
        return lambda states, episodes: self.preferences(states)

    def preferences(self, states: Floats, first: Bools | None = None) -> Floats:
        """What actions are ranked by: their `values`, unless the function avoids risk."""
        return self.values(states, first)

    def returns(self, states: Floats) -> Floats:
        """Equally likely returns, by return, state and action."""
        raise InputError(
            "This model knows only the mean return. For quantiles, train dqn with head=quantile."
        )

    def typical(self) -> tuple[Axes, Floats] | None:
        """The axes of the state and a sample of states, if a report can draw values over them."""
        return None

    @property
    def function(self) -> tuple[Features, str | None]:
        """The features or the network, and the form of the action values."""
        raise NotImplementedError

    @property
    def weights(self) -> Floats:
        raise InputError("Only linear features and tables have one weight a feature.")


@dataclass(eq=False, repr=False)
class EnvModel:
    """A trained agent. The `best` function of its training ranks actions, and the `last` values states."""

    observation_space: Space[Any]
    actions: Actions
    memory: Memory
    control: bool
    last: EnvPredictor
    best: EnvPredictor | None = None
    """None if it is the last."""
    allowed: Bools | None = None
    """The actions that each discrete observation has allowed in training."""
    true_values: Floats | None = None
    eval_epsilon: float = 0.0
    """How often an evaluation takes a random action."""
    epsilon: float = 0.0
    """How often `act` does, because the greedy policy was found to get stuck."""
    visited: Floats | None = None
    """Some flat states that the policy met when it was scored."""
    visits: Floats | None = None
    """How often it met each."""
    baseline_choices: Ints | None = None
    """The position of the baseline's action in each."""
    level: float = 0.0
    """What is taken from every value. Those of a task that never ends are relative to their steady mean."""
    names: tuple[str, ...] | None = None
    """Of the observation's numbers."""

    def __post_init__(self) -> None:
        self.action_space = self.actions.space
        self.best = self.best if self._changes_in_best() else None
        self.acting = self.best or self.last
        self.has_memory = self.memory != Memory()
        self.remembers = self.has_memory or self.last.remembers
        self._flatten = spaces.flattener(self.observation_space)
        self._chunk = max(_MOST_NUMBERS // spaces.size_of(self.observation_space), 1)
        self._mask_key = mask_key(self.observation_space, self.action_space) if self.control else None
        self._seen = None if self.allowed is None else SeenMasks(numbering(self._observed), self.allowed)
        self._recent = self.new_memory() if self.has_memory else None
        self._rng = generator(0, "act")
        self.reset()

    @property
    def weights(self) -> Floats:
        """The last weights, one a feature. In action-out form, they have a column for each action."""
        return self.last.weights

    def reset(self) -> None:
        """A new episode begins: clear any memory."""
        self._previous, self._step = -1, self.acting.stepper()

    def act(self, observation: Any, mask: Any = None, reward: float = 0.0) -> Any:
        """The greedy action, as the environment takes it. `reward` is what the previous action earned."""
        self._need_control("choose actions")
        state, masks = self._flatten([observation]), masks_for(self._mask_key, [observation], [mask])
        if self._recent:
            state = agent_states(self._recent, state, np.array([self._previous]), np.array([float(reward)]))
        self._previous = int(self._chosen(self._masked(self._step(state, _ONLY), state, masks))[0])
        return self.actions.fresh(self._previous)

    def best_actions(self, observations: Any, masks: Any = None, **history: Sequence[Any]) -> Array:
        """What `act` gives, for many observations at once: an entry or a row for each."""
        self._need_control("choose actions")
        positions = self._read(
            lambda *each: self._chosen(self._ranked(*each)), observations, masks, **history
        )
        if isinstance(self.action_space, spaces.LEAVES):
            return np.array(self.actions.choices)[positions]
        return np.fromiter(map(self.actions.fresh, positions), object, len(positions))

    def predict(self, observations: Any, masks: Any = None, **history: Sequence[Any]) -> Floats:
        """One value a state: for control, that of the best allowed action.

        A model with memory reads the observations as one episode. If it remembers `actions` or `rewards`,
        give those too: entry `t` of each is what followed observation `t`.
        """
        return self._read(self._best_values, observations, masks, **history)

    def quantiles(
        self,
        observations: Any,
        levels: Sequence[float] = (0.1, 0.5, 0.9),
        masks: Any = None,
        action: Any = None,
        **history: Sequence[Any],
    ) -> Floats:
        """Quantiles of the return after the best allowed action, or else `action`: a row a state."""
        wanted = convert("levels", np.atleast_1d(levels).tolist(), list[Annotated[float, Field(gt=0, lt=1)]])

        def read(states: Floats, masks: list[Any]) -> Floats:
            returns = self.last.returns(states)
            chosen = self._best(states, masks) if action is None else self.actions.index(action)
            return np.quantile(returns[:, np.arange(len(states)), chosen], wanted, axis=0, method="hazen").T

        return self._read(read, observations, masks, **history)

    def action_values(self, observations: Any, masks: Any = None, **history: Sequence[Any]) -> Floats:
        """One row a state and one column an action, with −∞ for an action that is forbidden.

        The action that `act` takes has the value that `predict` gives.
        """
        self._need_control("value actions")
        return self._read(self._action_values, observations, masks, **history)

    def greedy(self, observations: Any) -> Ints:
        """The position of each greedy action among `actions`, for a model with no memory."""
        return self._read(self._greedy, observations, None).astype(np.int64)

    def acting_values(self, observations: Any) -> Floats:
        """What the function that acts ranks the actions by, for a model with no memory."""
        return self.acting.preferences(self._flatten(observations))

    def survey(self, states: Floats) -> tuple[Floats, Ints | None]:
        """The values of the agent's own flat states and, for control, their greedy actions' positions."""
        masks = [None] * len(states)
        return self._best_values(states, masks), self._greedy(states, masks) if self.control else None

    def typical(self) -> tuple[Axes, Floats] | None:
        """The axes of the agent's state and a sample of states, or None if they cannot be drawn."""
        if not (typical := self.last.typical()) or not self.names or self.has_memory:
            return typical
        axes, sample = typical
        return tuple(replace(axis, name=name) for axis, name in zip(axes, self.names, strict=True)), sample

    def bundle(self) -> Bundle:
        """Of the best function, it holds only the arrays that differ from the last's."""
        setting = setting_to_json(self.observation_space, self.actions, self.memory)
        data = {"kind": "env", **setting, "control": self.control, "eval_epsilon": self.eval_epsilon}
        data |= {"epsilon": self.epsilon} if self.epsilon else {}
        data |= {"level": self.level} if self.level else {}
        data |= {"names": self.names} if self.names else {}
        arrays = {name: getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None}
        return Bundle(data, arrays | nest(best=self._changes_in_best())).joined(last=self.last.stored())

    @classmethod
    def open(cls, bundle: Bundle, features: Any = None) -> Self:
        data, last, changed = bundle.data, bundle.part("last"), under("best", bundle.arrays)

        def function(stored: Bundle) -> EnvPredictor:
            opened = open_predictor(stored, Context(features=features))
            assert isinstance(opened, EnvPredictor)
            return opened

        setting = setting_from_json(data)
        best = function(Bundle(last.data, last.arrays | changed)) if changed else None
        optional: dict[str, Any] = {name: bundle.arrays.get(name) for name in _OPTIONAL}
        return cls(
            *setting,
            control=data["control"],
            last=function(last),
            best=best,
            eval_epsilon=data["eval_epsilon"],
            epsilon=data.get("epsilon", 0.0),
            level=data.get("level", 0.0),
            names=tuple(data.get("names", ())) or None,
            **optional,
        )

    @cached_property
    def _observed(self) -> Axes:
        return spaces.axes_of(self.observation_space)

    def _changes_in_best(self) -> Arrays:
        if self.best is None:
            return {}
        last, best = self.last.bundle().arrays, self.best.bundle().arrays
        return {name: own for name, own in best.items() if not np.array_equal(own, last[name])}

    def new_memory(self) -> Recent:
        return self.memory.build(self._observed, len(self.actions))

    def _read(
        self, read: Callable[[Floats, list[Any]], Array], observations: Any, masks: Any, **history: Any
    ) -> Array:
        """What `read` makes of the agent's states and their masks, a bounded number at a time."""
        if not self.remembers and length_hint(observations) > self._chunk:
            masks, parts = masks_for(None, observations, masks), chunks(len(observations), self._chunk)
            return np.concatenate([self._read(read, observations[part], masks[part]) for part in parts])
        states = self._states(self._flatten(observations), **history)
        return read(states, masks_for(self._mask_key, observations, masks))

    def _ranked(self, states: Floats, masks: list[Any]) -> Floats:
        """What the function that acts makes of each allowed action."""
        return self._masked(self.acting.preferences(states, _first(states)), states, masks)

    def _greedy(self, states: Floats, masks: list[Any]) -> Ints:
        return self._ranked(states, masks).argmax(axis=1)

    def _chosen(self, ranked: Floats) -> Ints:
        """The best of each row's actions or, with the chance `epsilon`, any that is allowed."""
        chosen = ranked.argmax(axis=1)
        for row in np.flatnonzero(self._rng.random(len(ranked)) < self.epsilon) if self.epsilon else ():
            chosen[row] = self._rng.choice(np.flatnonzero(ranked[row] > -np.inf))
        return chosen

    def _action_values(self, states: Floats, masks: list[Any]) -> Floats:
        """The state's value, plus each action's advantage under the function that acts."""
        q = self._masked(self.acting.values(states, _first(states)), states, masks)
        if self.best is None:
            return q - self.level
        chosen = q.argmax(axis=1) if self.acting.ranks_by_value else self._greedy(states, masks)
        advantages = q - q[np.arange(len(q)), chosen, None]
        return advantages + self._best_values(states, masks)[:, None]

    def _best(self, states: Floats, masks: list[Any]) -> Ints:
        """The actions of the function that predicts."""
        return self._masked(self.last.preferences(states, _first(states)), states, masks).argmax(axis=1)

    def _best_values(self, states: Floats, masks: list[Any]) -> Floats:
        q = self.last.values(states, _first(states)) - self.level
        if self.last.ranks_by_value:
            return self._masked(q, states, masks).max(axis=1)
        return q[np.arange(len(q)), self._best(states, masks)]

    def _masked(self, q: Floats, states: Floats, masks: list[Any]) -> Floats:
        """Values with −∞ for forbidden actions. A mask of None is that of the state in training."""
        unstated = [mask is None for mask in masks]
        if not self.control or (not self._seen and all(unstated)):
            return q
        allowed = self._seen.allowed_in(states) if self._seen and any(unstated) else np.ones(q.shape, bool)
        for row, mask in enumerate(masks):
            if mask is not None:
                allowed[row] = self.actions.allowed(mask)
        return np.where(allowed, q, -np.inf)

    def _states(self, rows: Floats, actions: Sequence[Any] = (), rewards: Sequence[float] = ()) -> Floats:
        """The agent's states along one episode's flat observations."""
        if not self.has_memory or not len(rows):
            return rows
        memory, steps = self.memory, len(rows) - 1
        if (memory.actions and len(actions) < steps) or (memory.rewards and len(rewards) < steps):
            raise InputError("This model remembers actions or rewards. Give them as actions= and rewards=.")
        taken = [self.actions.index(a) for a in actions[:steps]] if memory.actions else [0] * steps
        earned = rewards[:steps] if memory.rewards else [0.0] * steps
        return agent_states(self.new_memory(), rows, np.array([-1, *taken]), np.array([0.0, *earned], float))

    def _need_control(self, purpose: str) -> None:
        if not self.control:
            raise no_policy(purpose)


def _first(states: Floats) -> Bools:
    """Which of them begin an episode, when they are read as one."""
    return np.arange(len(states)) == 0
