"""The knapsack, the trees and the Qini curve, each against a plain version or a closed form."""

import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st

from valuefn.batch.symmetric_trees import BINS, BLOCKS, LANES
from valuefn.uplift.boosting import _PRIOR_ROWS, _RATE, _boost
from valuefn.uplift.budget import Ladder
from valuefn.uplift.qini import Steps, qini


@given(st.integers(0, 10_000), st.floats(0, 12), st.booleans())
def test_a_budget_is_kept_and_buys_within_one_row_of_the_best(seed, money, tied):
    rng, rows = np.random.default_rng(seed), np.arange(6)
    values, costs = rng.normal(size=(6, 3)), rng.uniform(0, 3, (6, 3)) * [0, 1, 1]
    if tied:
        values, costs = values.round(), costs.round()
    values[:, 1:][rng.random((6, 2)) < 0.2] = -np.inf
    bought = Ladder.of(values, costs).bought(money)
    plans = np.array([*itertools.product(range(3), repeat=6)])
    best = values[rows, plans].sum(axis=1)[costs[rows, plans].sum(axis=1) <= money].max()
    assert costs[rows, bought].sum() <= money + 1e-9
    assert values[rows, bought].sum() >= best - (values - values[:, :1]).max() - 1e-9
    unlimited = Ladder.of(values, costs).bought(1e9)
    assert values[rows, unlimited] == pytest.approx(values.max(axis=1))


def test_what_is_left_buys_a_cheaper_upgrade():
    values = np.array([[0, 8.0], [0, 7.0], [0, 1.0], [0, -1.0]])
    costs = np.array([[0, 4.0], [0, 4.0], [0, 1.0], [0, 0.1]])
    assert Ladder.of(values, costs).bought(5.5).tolist() == [1, 0, 1, 0]


def plain_tree(codes, scores, information, depth):
    """Each row's leaf, from the split of each level that gains the most on the rows with information."""
    leaf = np.zeros(len(codes), int)
    for level in range(depth):
        splits = [leaf | (column > code) << level for column in codes.T for code in range(BINS)]
        gains = [
            np.sum(np.bincount(each, scores) ** 2 / (np.bincount(each, information) + _PRIOR_ROWS))
            for each in splits
        ]
        leaf = splits[np.argmax(gains)]
    return leaf


def test_boosting_follows_its_plain_version():
    rng = np.random.default_rng(0)
    codes, information = rng.integers(BINS, size=(900, 3), dtype=np.uint8), rng.uniform(0.5, 2, 900)
    scores = information * (rng.normal(size=900) + 2 * (codes[:, 0] > 9) * (codes[:, 2] < 20))
    grown, held, drawn = np.arange(700), np.arange(700, 900), rng.random((4, 700)) < 0.6
    found, gains = scores.copy(), np.empty(4)
    splits, steps = np.zeros((4, 3, 3), np.int64), np.zeros((4, 8, LANES - BLOCKS), np.float32)
    _boost(codes, found, information, grown, drawn, held, splits, steps, gains)
    for own, gain in zip(drawn, gains, strict=True):
        used = np.append(own, np.zeros(200))
        leaf = plain_tree(codes, used * scores, used * information, depth=3)
        step = (
            _RATE * np.bincount(leaf, used * scores) / (np.bincount(leaf, used * information) + _PRIOR_ROWS)
        )[leaf]
        assert gain == pytest.approx(np.sum((step * scores - step**2 * information / 2)[held]), rel=1e-4)
        scores = scores - information * step
    assert found == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize(("ranking", "verdict"), [(1, "better"), (-1, "worse"), (0, "cannot tell")])
def test_the_curve_of_uniform_effects_is_a_parabola(ranking, verdict):
    rng, count = np.random.default_rng(0), 40_000
    effects, units = rng.random(count), np.arange(count)
    promised = np.outer(ranking * effects if ranking else rng.random(count), [0, 1])
    scores = np.outer(effects + rng.normal(size=count), [0, 1])
    found = qini(Steps(promised, scores, np.tile([0, 2.0], (count, 1)), units % 5, units), cheapest=0, sign=1)
    for point in found["curve"]:
        share = point["share"]
        assert (point["spent"], point["treated"]) == pytest.approx((2 * share, share), abs=1e-3)
        assert point["gain"] == pytest.approx(share / 2 + ranking * share * (1 - share) / 2, abs=0.015)
        assert point["random"] == pytest.approx(share / 2, abs=0.015)
    assert found["verdict"] == verdict
