"""Experience in memory, as every batch learner takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.returns import Bounds, lambda_returns, pooled, return_range


@dataclass(frozen=True)
class Variable:
    """One column of the state."""

    name: str
    labels: tuple[str, ...] | None = None
    """For a category, what its codes stand for. A label that is not among them has the code -1."""

    def show(self, value: float) -> str | float | None:
        if self.labels is not None:
            return self.labels[int(value)]
        return None if np.isnan(value) else int(value) if value.is_integer() else value


@dataclass(frozen=True)
class States:
    """States held by column, each in its own type. `states[rows]` is a matrix with one row a state."""

    variables: tuple[Variable, ...]
    columns: Sequence[Array]

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, rows: Array | slice) -> Floats:
        states = np.empty((len(self.columns), len(self.columns[0][rows])))
        for own, column in zip(states, self.columns, strict=True):
            own[:] = column[rows]
        return states.T

    def take(self, rows: Array | slice) -> Self:
        return replace(self, columns=[column[rows] for column in self.columns])

    def with_actions(self, codes: Ints, actions: int) -> Self:
        """With a last column of labels: the action taken at each state, or -1."""
        variable = Variable("@action", tuple(map(str, range(actions))))
        return type(self)((*self.variables, variable), [*self.columns, codes])


class Path(NamedTuple):
    """The states that some steps visit, in order, with the one at which each censored run stops."""

    rows: Ints
    """Where each visit is among the states."""
    places: Ints
    """The visit from which each step leaves. Unless it terminates, it leads to the next."""

    def spread(self, values: Array) -> Array:
        """One entry a visit from one a step, with 0 where no step leaves."""
        spread = np.zeros(len(self.rows), values.dtype)
        spread[self.places] = values
        return spread


@dataclass(frozen=True)
class Transitions:
    """Episodes laid end to end. Arrays have one entry a step, unless they say otherwise.

    A *run* is a stretch of steps that ends at a boundary. An episode is one run, or several if steps are
    missing from it. A run whose last discount is not 0 is *censored*: no one knows what came after it.
    """

    states: States
    state: Ints
    next_state: Ints
    """This and `state` are rows of `states`."""
    reward: Floats
    discount: Floats
    """On the next state's value. It is 0 at termination."""
    boundary: Bools
    """Whether the following step is no continuation of this one. Traces end there, but it bootstraps."""
    starts: Ints
    """Where each episode begins, with the number of steps as a last entry."""
    action: Ints
    actions: int = 1
    """How many there are. Prediction is the case of one."""
    propensity: Floats | None = None
    keys: Array | None = None
    """A hash of each episode's name."""
    duration: Floats | None = None
    """How long each step took, if the episodes share a clock."""
    cluster: Ints | None = None
    """The group that was randomised, if that was not the episode itself."""
    weight: Floats | None = None
    """How much each step counts in a regression, if not all the same."""

    def __len__(self) -> int:
        return len(self.state)

    @property
    def episodes(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def episode(self) -> Ints:
        """Each step's."""
        return np.repeat(np.arange(self.episodes), self.lengths)

    @cached_property
    def units(self) -> Ints:
        """For each episode, its independent unit: itself, or its cluster. They are numbered from 0.

        Clusters go by their first action, so that folds by these numbers get their shares of each.
        """
        if self.cluster is None:
            return np.arange(self.episodes)
        firsts = self.starts[:-1]
        _, leaders, places = np.unique(self.cluster[firsts], return_index=True, return_inverse=True)
        return np.argsort(np.lexsort([leaders, self.action[firsts[leaders]]]))[places]

    @cached_property
    def times(self) -> Ints:
        """How many steps of its episode come before each."""
        return np.arange(len(self)) - np.repeat(self.starts[:-1], self.lengths)

    @property
    def first(self) -> Ints:
        """The state in which each episode begins."""
        return self.state[self.starts[:-1]]

    @property
    def start_shares(self) -> Floats:
        """The share of the episodes that begin in each state."""
        return np.bincount(self.first, minlength=len(self.states)) / self.episodes

    @property
    def last(self) -> Ints:
        """Each episode's last step."""
        return self.starts[1:] - 1

    @property
    def censored(self) -> Bools:
        """Which steps end a run without terminating."""
        return self.boundary & (self.discount > 0)

    @cached_property
    def silent(self) -> Bools:
        """Which steps are waits for a row that has not come. They are censored, and stay in their state."""
        return self.censored & (self.next_state == self.state)

    @cached_property
    def gamma(self) -> float:
        """The largest discount, which bounds how far any return looks ahead."""
        return float(self.discount.max(initial=0))

    @property
    def lifetime(self) -> float:
        """The mean number of steps to termination."""
        ends = np.count_nonzero(self.discount == 0)
        return len(self) / ends if ends else np.inf

    @property
    def bounds(self) -> Bounds:
        return return_range(self.reward, self.discount)

    @property
    def pooled_value(self) -> float:
        """The value that all states would have if they were one. It stands in where nothing is known."""
        return pooled(self.reward.sum(), len(self) - self.discount.sum())

    def path(self) -> Path:
        places, stops = np.arange(len(self)), np.flatnonzero(self.censored)
        if not len(stops):
            return Path(self.state, places)
        places[1:] += np.cumsum(self.censored[:-1])
        return Path(np.insert(self.state, stops + 1, self.next_state[stops]), places)

    def run_ends(self) -> Ints:
        """For each step, the last of its run."""
        ends = np.flatnonzero(self.boundary)
        return np.repeat(ends, np.diff(ends, prepend=-1))

    def returns(self, next_values: Floats, lam: float = 1.0) -> Floats:
        """Each step's λ-return, given the value of the state that each step leads to."""
        return lambda_returns(self.reward, self.discount, next_values, np.where(self.boundary, 0.0, lam))

    def observed(self) -> tuple[Floats, Floats]:
        """What each step was seen to earn in the rest of its run, and the discount on what follows that."""
        zeros = np.zeros(len(self))
        return self.returns(zeros), replace(self, reward=zeros).returns(zeros + 1)

    def targets(self, values: Floats) -> Floats:
        """r + γ'v', from one value a state."""
        return self.reward + self.discount * values[self.next_state]

    def totals(self, values: Array) -> Floats:
        """One sum an episode."""
        return np.add.reduceat(values, self.starts[:-1])

    def running(self, values: Array) -> Array:
        """For each step, the sum over its episode so far."""
        sums = np.cumsum(values)
        return sums - np.repeat((sums - values)[self.starts[:-1]], self.lengths)

    def products(self, factors: Floats) -> Floats:
        """For each step, the product over its episode so far. It is capped, so that its square is finite."""
        logs = self.running(np.log(np.where(factors > 0, factors, 1.0)))
        return np.where(self.running(factors == 0) > 0, 0.0, np.exp(logs.clip(max=300)))

    @cached_property
    def discounting(self) -> Floats:
        """How much each step's reward counts in its episode's return: the product of earlier discounts."""
        return self.products(np.where(self.times > 0, np.roll(self.discount, 1), 1.0))

    def by_state(self, numbers: Ints) -> Ints:
        """For each state, the number of a step that leaves it or else of one that reaches it, or 0."""
        found = np.zeros(len(self.states), np.int64)
        found[self.next_state] = found[self.state] = numbers
        return found

    def by_pair(self, values: Floats | None = None) -> Floats:
        """The sum of these values, or the number of steps, for each state and action."""
        sums = np.bincount(self.state * self.actions + self.action, values, len(self.states) * self.actions)
        return sums.reshape(-1, self.actions).astype(float)

    def discounted(self, factor: float | Floats) -> Self:
        """With each discount multiplied by this."""
        return self if np.all(factor == 1) else replace(self, discount=self.discount * factor)

    def without_actions(self) -> Self:
        """As if there were a single action: to do as the logged policy does."""
        return replace(self, action=no_actions(len(self)), actions=1, propensity=None, weight=None)

    def take(self, episodes: Ints, lengths: Ints | None = None) -> Self:
        """These episodes, or their first so many steps."""
        lengths = self.lengths[episodes] if lengths is None else lengths
        episodes, lengths = episodes[lengths > 0], lengths[lengths > 0]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        steps = np.repeat(self.starts[episodes] - starts[:-1], lengths) + np.arange(starts[-1])
        return self._of(steps, starts, None if self.keys is None else self.keys[episodes])

    def take_about(self, episodes: Ints, steps: int, least: int = 1) -> Self:
        """As many of these episodes as have about so many steps."""
        return self.take(
            episodes[: max(least, np.searchsorted(np.cumsum(self.lengths[episodes]), steps) + 1)]
        )

    def select(self, steps: Ints) -> Self:
        """These steps, in this order. Each stretch of consecutive ones is an episode."""
        ends = self.boundary[steps] | (np.diff(steps, append=-1) != 1)
        return self._of(steps, np.append(0, np.flatnonzero(ends) + 1), None)

    def cut(self, every: int) -> Self:
        """With each episode cut into episodes of at most so many steps."""
        starts, keys = np.flatnonzero(self.times % every == 0), self.keys
        if keys is not None:
            keys = np.repeat(keys, self.lengths)[starts] * np.uint64(2**32 + 1) + self.times[starts].astype(
                np.uint64
            )
        return self._of(np.arange(len(self)), np.append(starts, len(self)), keys)

    def thinned(self, kept: Bools) -> Self:
        """With each step that is not `kept` merged into the one before it. A run's first is always kept."""
        kept = kept | np.roll(self.boundary, 1)
        steps, ends = np.flatnonzero(kept), np.roll(kept, -1)
        reward, discount = replace(self, boundary=ends).observed()
        return replace(
            self._of(steps, np.searchsorted(steps, self.starts), self.keys),
            next_state=self.next_state[ends],
            reward=reward[steps],
            discount=discount[steps],
            boundary=self.boundary[ends],
            duration=None,
        )

    def first_runs(self) -> Self:
        """With each episode cut where a step is first missing from it."""
        return self.take(np.arange(self.episodes), self.run_ends()[self.starts[:-1]] + 1 - self.starts[:-1])

    def among(self, states: States, rows: Ints) -> Self:
        """With other states, in which `rows` are the places of the present ones."""
        return replace(self, states=states, state=rows[self.state], next_state=rows[self.next_state])

    def compact(self) -> Self:
        """Without the states that no step touches."""
        used = np.zeros(len(self.states), bool)
        used[self.state] = used[self.next_state] = True
        return self.among(self.states.take(used), np.cumsum(used) - 1)

    def _of(self, steps: Ints, starts: Ints, keys: Array | None) -> Self:
        boundary = self.boundary[steps]
        boundary[starts[1:] - 1] = True
        own = (self.state[steps], self.next_state[steps], self.reward[steps], self.discount[steps], boundary)
        action = self.action[steps] if self.actions > 1 else no_actions(len(steps))
        optional = {name: getattr(self, name) for name in ("propensity", "duration", "cluster", "weight")}
        kept = {name: values[steps] for name, values in optional.items() if values is not None}
        return type(self)(self.states, *own, starts, action, self.actions, keys=keys, **kept)


def no_actions(steps: int) -> Ints:
    """Action 0 for each step, in no memory."""
    return np.broadcast_to(np.int64(0), steps)
