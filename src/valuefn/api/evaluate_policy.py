"""What a policy would earn, from a log of another's episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import pdtrc

from valuefn.api.build import open_policy
from valuefn.api.fit import taken_from
from valuefn.api.fit_text import laid_out, worth
from valuefn.batch.control.basis import Basis
from valuefn.batch.control.decide import LEAST_JUDGES, policy_discount, prepared
from valuefn.batch.control.judge import judge
from valuefn.batch.control.model import PolicyModel
from valuefn.batch.control.problem import certain
from valuefn.batch.control.steps import Steps
from valuefn.batch.methods import Choosing
from valuefn.core.arrays import Floats
from valuefn.core.settings import Share, convert
from valuefn.errors import InputError, unknown
from valuefn.features import spaces
from valuefn.logs.episodes import Variable
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.taken import Action

_SAME_LOG, _BY_CHANCE = 0.9, 1e-3


@dataclass(frozen=True)
class PolicyEvaluation:
    """The fields from `estimate` on are as in the summary of a fit with actions."""

    rows: int
    episodes: int
    unfinished: int
    gamma: float
    notes: list[str]
    estimate: float
    interval: list[float]
    estimator: str
    logged_return: float
    logged_interval: list[float]
    gain_interval: list[float]
    verdict: str
    estimates: dict[str, Any]
    effective_sample_size: float
    judged_episodes: int
    propensities: str

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        scope = f"{self.rows:,} rows in {self.episodes:,} episodes, {self.unfinished:,} unfinished"
        return laid_out({"Log": f"{scope}; γ {self.gamma:g}"} | worth(self.to_json()), [], self.notes)


def evaluate_policy(policy: Any, log: Any, spelling: Spelling, options: dict[str, Any]) -> PolicyEvaluation:
    if isinstance(policy, str | Path) and str(policy) != "uniform":
        policy = open_policy(Path(policy))
    if not getattr(policy, "control", True):
        raise InputError(
            "This model holds the values of a given policy, and has no policy of its own to judge."
        )
    if getattr(policy, "remembers", False):
        raise InputError(
            "This model acts on whole episodes, so a log cannot judge it. Play it with --episodes."
        )
    fitted, rounded = isinstance(policy, PolicyModel), _candidates(policy)
    gamma = convert("gamma", options.pop("gamma"), Share | None)
    goal = Choosing(goal=options.pop("goal", getattr(policy, "goal", None))).goal
    options = (policy.columns.values() if fitted else {"action": "action"}) | options
    options |= {"propensity": "none"} if rounded and not options.get("propensity") else {}
    columns = taken_from(options, Columns)
    for name in options:
        raise unknown("option", name, [*Columns().values(), *Spelling().values(), "gamma", "goal"])
    if columns.time_to_go and not goal:
        raise InputError("Say whether the time to go should be short or long: --goal min or --goal max.")
    read = read_log(log, columns, spelling, policy.schema if fitted else None).at_fixed_cut(even=True)
    assert read.taken
    taken = read.taken.among(rounded or policy.actions, bool(rounded)) if fitted or rounded else read.taken
    steps, notes = prepared(read, Steps.of(read, taken))
    if fitted and len(new := taken.actions[len(policy.actions) :]):
        notes.append(f"The fit never saw actions such as {new[0]!r}, so the policy does not take them.")
    basis, fresh = (
        Basis.default(read.episodes, steps),
        _fresh(policy, steps) if fitted else np.arange(steps.episodes),
    )
    if len(fresh) < steps.episodes:
        notes.append(f"{steps.episodes - len(fresh):,} of the episodes chose the policy, and are left out.")
    if len(fresh) < LEAST_JUDGES:
        raise InputError(
            f"Judging a policy takes {LEAST_JUDGES} episodes that did not choose it, and the log has "
            f"{len(fresh)}. Give another log."
        )
    problem = basis.problem(basis.within_memory(steps.take(fresh)))
    states, variables = problem.steps.states, read.episodes.variables
    if fitted:
        chances = certain(policy.policy(states)[0], steps.choices)
    else:
        wish = _wishes(policy, variables, taken.actions)
        read_one = partial(_chances, actions=taken.actions, rounded=bool(rounded))
        known = cache(read_one)
        chances = np.array([(known if np.isscalar(each) else read_one)(each) for each in map(wish, states)])
    wanted = chances[problem.steps.here].any(axis=0)
    for place in np.flatnonzero(wanted & (np.bincount(steps.actions, minlength=steps.choices) == 0)):
        raise _never_seen(taken.actions[place])
    gamma = policy_discount(read, gamma)
    found = judge(problem, chances, gamma, basis.numbered(steps), -1.0 if goal == "min" else 1.0)
    notes = read.notes + notes + found.notes
    return PolicyEvaluation(read.rows, read.count, read.unfinished, gamma, notes, **found.summary)


def _candidates(policy: Any) -> tuple[Action, ...]:
    """The values among which a policy picks a continuous action."""
    if isinstance(policy, PolicyModel):
        return policy.actions if policy.continuous else ()
    actions = getattr(policy, "actions", None)
    return tuple(np.unique(actions.coordinates).tolist()) if actions and actions.continuous else ()


def _fresh(model: PolicyModel, steps: Steps) -> Any:
    """The episodes that did not choose the policy.

    One that chose it may have grown since, and another log may give its name to another episode. So namesakes
    are left out if more of them begin as the choosers did than would by chance.
    """
    keys, contents = model.chosen_by
    namesakes, beginnings = np.isin(steps.keys, keys), steps.beginnings()
    matches = np.isin(np.repeat(steps.keys, steps.lengths) ^ beginnings, keys ^ contents)
    same = np.count_nonzero(steps.totals(matches.astype(float)))
    kinds, counts = np.unique(contents, return_counts=True)
    places = np.searchsorted(kinds, beginnings).clip(max=len(kinds) - 1)
    others = np.where(kinds[places] == beginnings, counts[places], 0) - matches
    chance = steps.totals(others / max(1, len(keys) - 1))[namesakes].sum()
    related = same > 0 and (same >= _SAME_LOG * namesakes.sum() or pdtrc(same - 1, chance) < _BY_CHANCE)
    return np.flatnonzero(~(namesakes & related))


def _wishes(policy: Any, variables: Sequence[Variable], actions: Sequence[Action]) -> Callable[[Floats], Any]:
    """From a coded state to an action, or to the probabilities of actions."""
    if hasattr(policy, "observation_space"):
        space = policy.observation_space
        if len(variables) != spaces.size_of(space) or any(each.labels for each in variables):
            raise InputError(
                f"The model observes {space}. Give --state the columns of numbers that hold that."
            )
        return lambda state: np.ravel(policy.act(spaces.unflatten(space, state))).item(0)
    if isinstance(policy, str | Path):
        return lambda _: dict.fromkeys(actions, 1 / len(actions))

    if callable(policy) and len(variables) > 1 and not any(each.labels for each in variables):
        return lambda state: policy(state.copy())

    def wish(state: Floats) -> Any:
        shown = tuple(each.show(x) for each, x in zip(variables, state.tolist(), strict=True))
        given = shown[0] if len(shown) == 1 else shown
        if callable(policy):
            return policy(given)
        try:
            return (
                policy[given if given in policy else str(given)]
                if isinstance(policy, Mapping)
                else policy[given]
            )
        except (LookupError, TypeError):
            raise InputError(f"The policy's table has no row for the state {given!r}.") from None

    return wish


def _chances(wish: Any, actions: Sequence[Action], rounded: bool) -> Floats:
    """A list of probabilities is for the actions 0, 1, 2 and so on or, if they have names, in their order."""
    if rounded:
        wish = actions[int(np.abs(np.array(actions) - wish).argmin())]
    if not isinstance(wish, Mapping):
        numbered = all(isinstance(action, int) and action >= 0 for action in actions)
        names = range(np.size(wish)) if numbered or np.size(wish) != len(actions) else actions
        wish = dict(zip(names, wish, strict=True)) if np.ndim(wish) else {wish: 1.0}
    chances, places = np.zeros(len(actions)), {key: i for i, a in enumerate(actions) for key in (a, str(a))}
    for action, chance in wish.items():
        if chance and action not in places:
            raise _never_seen(action)
        chances[places.get(action, 0)] += chance
    if not (abs(chances.sum() - 1) <= 1e-6 and chances.min() >= 0):
        raise InputError(f"A policy's probabilities must be at least 0 and sum to 1, not {dict(wish)}.")
    return chances


def _never_seen(action: Any) -> InputError:
    return InputError(
        f"The policy takes the action {action!r}, which is never seen, so the log cannot say what "
        "it leads to. Check how it is spelled, or give a log that has it."
    )
