"""A policy that a person can read: a small decision tree, grown to earn the most (Athey and Wager, 2021)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from valuefn.core.arrays import Bools, Floats, Ints, largest
from valuefn.core.transitions import Variable

_CUTS, _RULE_CUTS, _LABELS = 40, 400, 12
_LEAST_GAIN, _LEAST_SHARE = 0.03, 0.02
"""A split must earn this share of the most that could be gained, and part off this share of the rows."""


class Condition(NamedTuple):
    column: int
    value: float
    labelled: bool
    holds: bool
    """Whether the column has that label, or a number of at most that value. A gap has neither."""

    def __call__(self, states: Floats) -> Bools:
        seen = states[:, self.column]
        return (seen == self.value if self.labelled else seen <= self.value) == self.holds

    def text(self, variables: Sequence[Variable]) -> str:
        return f"{variables[self.column].name} {self.words(variables)}"

    def words(self, variables: Sequence[Variable]) -> str:
        """The text, without the column's name."""
        if self.labelled:
            variable = variables[self.column]
            if not self.holds and len(variable.labels or ()) == 2:
                return f"is {variable.show(1 - self.value) or 'empty'}"
            return f"is {'' if self.holds else 'not '}{variable.show(self.value) or 'empty'}"
        return f"{'≤' if self.holds else '>'} {self.value:.10g}"


class Rule(NamedTuple):
    conditions: tuple[Condition, ...]
    action: int

    def covers(self, states: Floats) -> Bools:
        return np.all([np.ones(len(states), bool), *(each(states) for each in self.conditions)], axis=0)

    def text(self, variables: Sequence[Variable]) -> str:
        return " and ".join(each.text(variables) for each in self.conditions) or "always"


@dataclass(frozen=True)
class Rules:
    """Exactly one of them covers any state."""

    rules: Sequence[Rule]

    @classmethod
    def grown(cls, variables: Sequence[Variable], states: Floats, scores: Floats, most: int) -> Self:
        """At most so many, which take high `scores`. Those have one row a state, and one column an action."""
        rules = [Rule((), int(scores.sum(axis=0).argmax()))]
        least = _LEAST_GAIN * (scores.max(axis=1) - scores[:, rules[0].action]).sum()
        while len(rules) < most:
            splits = [(*each, rule) for rule in rules for each in _splits(rule, variables, states, scores)]
            gain, parts, parent = max(splits, key=lambda each: each[0], default=(0.0, (), rules[0]))
            if gain <= least:
                break
            place = rules.index(parent)
            rules[place : place + 1] = parts
        return cls(rules)

    def __call__(self, states: Floats) -> Ints:
        return np.select([rule.covers(states) for rule in self.rules], [rule.action for rule in self.rules])

    def to_json(self) -> list[object]:
        return [[[*map(list, rule.conditions)], rule.action] for rule in self.rules]

    @classmethod
    def from_json(cls, data: Sequence[tuple[Sequence[tuple[int, float, bool, bool]], int]]) -> Self:
        return cls(
            [Rule(tuple(Condition(*each) for each in conditions), action) for conditions, action in data]
        )


def split_values(seen: Floats, labelled: bool, cuts: int = _CUTS) -> Floats:
    """Where a column is worth splitting: at its commonest labels, or at round numbers near its quantiles."""
    values, counts = np.unique(known := seen[~np.isnan(seen)], return_counts=True)
    if labelled:
        return values[largest(counts, _LABELS)]
    if len(values) <= _CUTS:
        return values
    digits = 2 - int(np.log10(known.std()) // 1)
    return np.unique(np.quantile(known, np.arange(1, cuts) / cuts).round(digits))


def _splits(
    rule: Rule, variables: Sequence[Variable], states: Floats, scores: Floats
) -> Iterator[tuple[float, list[Rule]]]:
    """For each column, the gain from the best split of a rule on it, and the two rules that it makes."""
    least, own = _LEAST_SHARE * len(states), rule.covers(states)
    states, scores = states[own], scores[own]
    for column, (variable, seen) in enumerate(zip(variables, states.T, strict=True)):
        labelled = variable.labels is not None
        values = split_values(seen, labelled, _RULE_CUTS)
        order = np.argsort(seen)
        sums = np.vstack([np.zeros(scores.shape[1]), scores[order].cumsum(axis=0)])
        ends = np.searchsorted(seen[order], values, side="right")
        starts = np.searchsorted(seen[order], values) if labelled else 0
        left, sizes = sums[ends] - sums[starts], ends - starts
        right = scores.sum(axis=0) - left
        gains = (left.max(axis=1) + right.max(axis=1) - scores[:, rule.action].sum()) * (
            np.minimum(sizes, len(seen) - sizes) >= least
        )
        if len(gains):
            best = int(gains.argmax())
            yield (
                float(gains[best]),
                [
                    _narrowed(
                        rule,
                        Condition(column, float(values[best]), labelled, holds),
                        int(side[best].argmax()),
                    )
                    for holds, side in ((True, left), (False, right))
                ],
            )


def _narrowed(rule: Rule, new: Condition, action: int) -> Rule:
    """With a further condition, less those that it implies."""

    def implied(old: Condition) -> bool:
        return old.column == new.column and (new.holds if new.labelled else old.holds == new.holds)

    return Rule((*(each for each in rule.conditions if not implied(each)), new), action)
