"""What a policy would earn, from a log of another's episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import pdtrc

from valuefn.api.fit_request import check_goal, pop_settings
from valuefn.api.fit_text import laid_out, worth
from valuefn.batch.action_values import ActionValues
from valuefn.batch.pessimism import Policy
from valuefn.core.arrays import Floats, Ints
from valuefn.core.seeds import generator
from valuefn.core.settings import Share, convert
from valuefn.core.transitions import Transitions, Variable
from valuefn.core.validation import FOLDS
from valuefn.core.words import extent
from valuefn.errors import InputError, no_policy, unknown
from valuefn.features import spaces
from valuefn.fitting.judge import Goal, Judge
from valuefn.fitting.task import prepare_actions
from valuefn.logs.actions import Action, beginnings
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.steps import Needs
from valuefn.methods.fitting import Choosing, FitPlan
from valuefn.models.log_model import LogModel
from valuefn.ope.evaluate import LEAST_EPISODES
from valuefn.survival.payoff import Payoff
from valuefn.training.given import open_policy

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
    unsupported_share: float
    unsupported: list[dict[str, Any]]

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        scope = extent(self.rows, self.episodes, self.unfinished)
        return laid_out({"Log": f"{scope}; γ {self.gamma:g}"} | worth(self.to_json()), [], self.notes)


def evaluate_policy(policy: Any, log: Any, spelling: Spelling, options: dict[str, Any]) -> PolicyEvaluation:
    if isinstance(policy, str | Path) and str(policy) != "uniform":
        policy = open_policy(Path(policy))
    if not getattr(policy, "control", True):
        raise no_policy("be judged as one")
    if getattr(policy, "remembers", False):
        raise InputError(
            "This model acts on whole episodes, so a log cannot judge it. Play it with --episodes."
        )
    fitted, rounded = policy.decisions if isinstance(policy, LogModel) else None, _candidates(policy)
    gamma = convert("gamma", options.pop("gamma"), Share | None)
    goal = Choosing(goal=options.pop("goal", fitted.goal if fitted else None)).goal
    options = (policy.columns.values() | {"cost": None} if fitted else {"action": "action"}) | options
    options |= {"propensity": "none"} if rounded and not options.get("propensity") else {}
    columns = pop_settings(options, Columns)
    for name in options:
        raise unknown("option", name, [*Columns().values(), *Spelling().values(), "gamma", "goal"])
    check_goal(columns, goal)
    if columns.cost is not None:
        raise InputError("A policy is judged with the costs of its fit, if it had any. Leave out cost.")
    payoff = policy.outlook.payoff if fitted and policy.outlook else Payoff("leaving", 1.0)
    timed = bool(payoff.per or payoff.horizon)
    read = read_log(
        log,
        columns,
        spelling,
        policy.schema if fitted else None,
        needs=Needs(timed, timed and bool(columns.reward)),
    ).at_fixed_cut(even=True)
    assert read.actions
    logged = (
        read.actions.among(rounded or policy.actions, bool(rounded)) if fitted or rounded else read.actions
    )
    data, notes = read.with_actions(logged)
    plan = FitPlan(gamma=gamma, choosing=Choosing(), gamma_per=payoff.per, horizon=payoff.horizon)
    task = prepare_actions(replace(read, actions=logged), data, plan)
    aim = Goal(-1.0 if goal == "min" else 1.0)
    if fitted and fitted.costs:
        if logged.actions != fitted.actions:
            raise InputError(
                f"The fit has no cost for the action {logged.actions[-1]!r}. Leave out its rows."
            )
        aim = replace(aim, costs=fitted.costs)
    aim = replace(aim, control=fitted.control if fitted and fitted.control in data.action else None)
    data, gamma, notes = aim.net(task.data), task.payoff.gamma, task.notes + notes
    if fitted and len(new := logged.actions[len(fitted.actions) :]):
        notes.append(f"The fit never saw actions such as {new[0]!r}, so the policy does not take them.")
    critic, data = ActionValues.default(data), data.discounted(task.payoff.row_discount)
    folded = bool(fitted and fitted.policy.without)
    fresh = (
        np.flatnonzero(_places(fitted.policy, data) < 0)
        if fitted and not folded
        else np.arange(data.episodes)
    )
    if len(fresh) < data.episodes:
        notes.append(f"{data.episodes - len(fresh):,} of the episodes chose the policy, and are left out.")
    if len(fresh) < LEAST_EPISODES:
        raise InputError(
            f"Judging a policy takes {LEAST_EPISODES} episodes that did not choose it, and the log has "
            f"{len(fresh)}. Give another log."
        )
    fresh = fresh if data.gamma else generator(0, "folds").permutation(fresh)
    judges = critic.within_memory(data.take(fresh))
    if judges.units.max() + 1 < LEAST_EPISODES:
        raise InputError(f"Judging a policy takes {LEAST_EPISODES} clusters, and the log has fewer.")
    judge = Judge(critic, judges, data, aim, seed=0)
    if fitted:
        places = _places(fitted.policy, judges) if folded else np.full(judges.episodes, -1)
        own = places % FOLDS if fitted.policy.folds is None else fitted.policy.folds[places]
        folds = np.where(places < 0, -1, own)
        actions, more = judge.held_out_actions(fitted.policy, folds), 0.0
        _check_seen(np.unique(actions), data, logged.actions)
        found = judge.of_actions(actions, folds)
        if chose := np.count_nonzero(folds >= 0):
            more = judge.upside(found, fitted.policy, actions)
            notes.append(
                f"{chose:,} of the episodes chose the policy. Each judges the one chosen without its fold."
            )
    else:
        wish = _asker(policy, read.schema.variables, logged.actions)
        read_one = partial(_probabilities, actions=logged.actions, rounded=bool(rounded))
        known, states = cache(read_one), judge.lstdq.data.states[:]
        pi = np.array([(known if np.isscalar(each) else read_one)(each) for each in map(wish, states)])
        _check_seen(np.flatnonzero(pi[judge.lstdq.data.state].any(axis=0)), data, logged.actions)
        found, more = judge.of_chances(pi), 0.0
    notes = read.notes + notes + found.notes
    return PolicyEvaluation(
        read.rows,
        read.count,
        read.unfinished,
        gamma,
        notes,
        **found.summary(aim.sign, more, task.outlook.doubt),
    )


def _check_seen(taken: Ints, data: Transitions, actions: Sequence[Action]) -> None:
    for place in np.setdiff1d(taken, data.action):
        raise _never_seen(actions[place])


def _candidates(policy: Any) -> tuple[Action, ...]:
    """The values among which a policy picks a continuous action."""
    if isinstance(policy, LogModel):
        return policy.actions if policy.decisions and policy.decisions.continuous else ()
    actions = getattr(policy, "actions", None)
    return tuple(np.unique(actions.coordinates).tolist()) if actions and actions.continuous else ()


def _places(policy: Policy, data: Transitions) -> Ints:
    """Each episode's place among those that chose the policy, or -1.

    One that chose it may have grown since, and another log may give its name to another episode. So namesakes
    are taken for them if more of them begin as the choosers did than would by chance.
    """
    keys, contents = policy.chosen_by
    assert data.keys is not None
    namesakes, hashes = np.isin(data.keys, keys), beginnings(data)
    matches = np.isin(np.repeat(data.keys, data.lengths) ^ hashes, keys ^ contents)
    same = np.count_nonzero(data.totals(matches.astype(float)))
    kinds, counts = np.unique(contents, return_counts=True)
    places = np.searchsorted(kinds, hashes).clip(max=len(kinds) - 1)
    others = np.where(kinds[places] == hashes, counts[places], 0) - matches
    chance = data.totals(others / max(1, len(keys) - 1))[namesakes].sum()
    related = same > 0 and (same >= _SAME_LOG * namesakes.sum() or pdtrc(same - 1, chance) < _BY_CHANCE)
    order = np.argsort(keys)
    return np.where(
        namesakes & related, order[np.searchsorted(keys, data.keys, sorter=order) % len(keys)], -1
    )


def _asker(policy: Any, variables: Sequence[Variable], actions: Sequence[Action]) -> Callable[[Floats], Any]:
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


def _probabilities(wish: Any, actions: Sequence[Action], rounded: bool) -> Floats:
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
