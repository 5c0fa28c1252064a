"""Simulated trials whose effects are known. Each family draws people, and every action's outcome for them."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Trial(NamedTuple):
    """Action 0 is the control. The matrices are by person and action."""

    people: dict
    means: np.ndarray
    outcomes: np.ndarray
    chances: np.ndarray
    costs: tuple


def numbers(rng, n, count=8):
    x = rng.normal(size=(count, n))
    return x, {f"x{k}": column for k, column in enumerate(x)}


def additive(rng, people, base, *effects, noise=2.0, chances=None, costs=None):
    """Outcomes that are their means plus noise, which is normal unless it is given."""
    means = base[:, None] + np.column_stack([np.zeros(len(base)), *(each + 0 * base for each in effects)])
    noise = noise * rng.normal(size=len(base)) if np.isscalar(noise) else noise
    return trial(people, means, means + noise[:, None], chances, costs)


def trial(people, means, outcomes, chances=None, costs=None):
    chances = np.broadcast_to(1 / means.shape[1] if chances is None else chances, means.shape)
    return Trial(people, means, outcomes, chances, costs or (0.0, 0.001))


def usual(x):
    return 5 + x[0] + np.sin(2 * x[1]) + 0.5 * x[2] * x[3]


def none(rng, n):
    x, people = numbers(rng, n)
    return additive(rng, people, usual(x), 0.0)


def constant(rng, n):
    x, people = numbers(rng, n)
    return additive(rng, people, usual(x), 0.5)


def step(rng, n):
    x, people = numbers(rng, n)
    return additive(rng, people, usual(x), 1.0 * ((x[4] > 0.3) & (x[1] < 0.5)))


def smooth(rng, n):
    x, people = numbers(rng, n)
    return additive(rng, people, usual(x), 0.3 + 0.4 * x[4] + 0.5 * np.sin(1.5 * x[5]) + 0.3 * x[0] * x[4])


def rare_buyers(rng, n):
    recency, spent, area = rng.integers(1, 13, n), rng.lognormal(5, 1, n), rng.integers(3, size=n)
    people = {"recency": recency, "spent": spent, "area": np.array(list("abc"))[area]} | numbers(rng, n, 3)[1]
    base = 0.02 * np.exp(-recency / 8) * (spent / 150) ** 0.3
    chance = np.column_stack([base, base * (1.3 + 1.0 * (area == 0))])
    return trial(people, 100 * chance, (rng.random((n, 1)) < chance) * rng.gamma(1.5, 100 / 1.5, (n, 1)))


def heavy_tails(rng, n):
    x, people = numbers(rng, n)
    return additive(rng, people, usual(x), expit(2 * x[4]) + 0.2 * x[0], noise=2 * rng.standard_t(2.2, n))


def three_actions(rng, n):
    x, people = numbers(rng, n)
    return additive(
        rng, people, usual(x), 0.6 + 0.5 * np.tanh(x[4]), 1 + 1.5 * (x[5] > 0.5), costs=(0, 0.2, 0.8)
    )


def unequal_chances(rng, n):
    x, people = numbers(rng, n)
    treated = expit(1.5 * x[0] - 0.7).clip(0.05, 0.95)
    effect = 0.4 - 0.4 * x[0] + 0.6 * (x[4] > 0)
    return additive(rng, people, usual(x), effect, chances=np.column_stack([1 - treated, treated]))


def clear_and_intricate(rng, n):
    x, people = numbers(rng, n)
    return additive(rng, people, usual(x), np.sin(2 * x[4]) * (x[5] > 0) + np.abs(x[6]) * x[0] / 2, noise=0.3)


# Those below were written after the method was fixed.


def many_columns(rng, n):
    """Forty correlated columns, of which two change the effect. The outcome is whether a customer stays."""
    shared = rng.normal(size=n)
    x = 0.6 * shared + 0.8 * rng.normal(size=(40, n))
    odds = 0.5 + 0.6 * x[0] - 0.5 * x[1] + 0.2 * x[2:8].sum(axis=0) / 2
    chance = expit(np.column_stack([odds, odds + 0.2 + 0.7 * (x[20] > 0.5) - 0.3 * x[30].clip(min=0)]))
    return trial({f"x{k}": column for k, column in enumerate(x)}, chance, 1.0 * (rng.random((n, 1)) < chance))


def segments(rng, n):
    """Labels and counts, and a small control group. The effect lies in some regions and in new customers."""
    region, plan, tenure = rng.integers(40, size=n), rng.integers(4, size=n), rng.geometric(0.05, n)
    names = np.char.add("r", np.arange(40).astype(str))
    people = {"region": names[region], "plan": np.array(list("wxyz"))[plan], "tenure": tenure}
    local = np.random.default_rng(7).normal(size=(2, 40))
    effect = 0.6 * local[0, region].clip(min=0) + (tenure < 6) * (plan > 1) - 0.2
    base = 8 + local[1, region] + np.log(tenure) + plan / 2
    return additive(rng, people | numbers(rng, n, 2)[1], base, effect, noise=2.5, chances=(0.15, 0.85))


def skewed_spending(rng, n):
    """Most spend nothing. An offer lifts the middling customers, and puts the best ones off."""
    x, people = numbers(rng, n, 6)
    base = np.exp(2 + 0.7 * x[0] + 0.3 * x[1])
    lift = 1 + 0.6 * np.exp(-((x[0] - 0.3) ** 2) - x[2] ** 2 / 2) - 0.2 * (x[0] > 1.5)
    means = np.column_stack([base, base * lift])
    return trial(people, means, means * (rng.random((n, 1)) < 0.3) / 0.3 * rng.gamma(2, 0.5, (n, 1)))


TUNED = [none, constant, step, smooth, rare_buyers, heavy_tails, three_actions, unequal_chances]
TUNED += [clear_and_intricate]
FAMILIES = {family.__name__: family for family in [*TUNED, many_columns, segments, skewed_spending]}
SHARES = (0.1, 0.3)
"""Of the people, for whom a budget pays the dearest action."""


def drawn(name, size, seed):
    """A trial's log, and 20,000 new people."""
    rng = np.random.default_rng(seed)
    people, new = FAMILIES[name](rng, size), FAMILIES[name](rng, 20_000)
    rows, actions = np.arange(size), (rng.random((size, 1)) > people.chances.cumsum(axis=1)).sum(axis=1)
    logged = {"reward": people.outcomes[rows, actions], "propensity": people.chances[rows, actions]}
    return {"person": rows, **people.people, "action": actions, **logged}, new


def true_gain(new, actions):
    """A person, over giving the control to all."""
    return float(np.mean(new.means[np.arange(len(actions)), actions] - new.means[:, 0]))


def gains(new, uplifts, shares=SHARES):
    """The true gain at each budget, if it is spent by these uplifts. Bisection finds the price of money."""
    costs, uplifts, found = np.array(new.costs), np.column_stack([np.zeros(len(uplifts)), uplifts]), []
    uplifts[:, 1:] += 1e-9 * np.random.default_rng(0).random((len(uplifts), 1))  # which settles ties
    for share in shares:
        low, high = -1e7, 1e7
        for _ in range(100):
            price = (low + high) / 2
            spent = costs[(uplifts - price * costs).argmax(axis=1)].mean()
            low, high = (price, high) if spent > share * costs.max() else (low, price)
        found.append(true_gain(new, (uplifts - high * costs).argmax(axis=1)))
    return found
