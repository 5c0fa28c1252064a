"""The forecast's parts, against closed forms and plain NumPy."""

import numpy as np
import pytest
from scipy import stats

from valuefn.core.transitions import Variable
from valuefn.forecast import booster
from valuefn.forecast.ahead import interpolated
from valuefn.forecast.amounts import Amounts
from valuefn.forecast.booster import Booster, Loss
from valuefn.forecast.life_table import LifeTable, Lives, knots_of
from valuefn.forecast.pace import Pace
from valuefn.forecast.purchases import _LEAVING, _SHAPES, Pasts, Purchases
from valuefn.forecast.trend import Trend

DAY = 86400.0


def table_of(lives, limits, entries=0.0):
    kept = lives > entries
    entries = np.broadcast_to(entries, lives.shape)[kept]
    endings = np.where(lives <= limits, lives, np.inf)[kept]
    own = Lives(entries, endings, limits[kept], limits[kept], np.zeros(kept.sum(), np.int64))
    knots = knots_of(endings[np.isfinite(endings)], limits.max())
    return LifeTable.of(own, knots, np.zeros(1, np.int64), 1.0, np.inf)


def survival(table, times):
    return np.exp(-np.cumsum(table.ahead(np.zeros(1, np.int64), np.zeros(1), np.append(0.0, times))))


def test_a_life_table_is_kaplan_and_meiers_curve():
    rng = np.random.default_rng(0)
    lives, limits = rng.lognormal(2, 1, 3000), rng.uniform(0, 60, 3000)
    theirs = stats.ecdf(stats.CensoredData.right_censored(np.minimum(lives, limits), lives > limits)).sf
    times = np.linspace(1, 40, 40)
    assert survival(table_of(lives, limits), times) == pytest.approx(theirs.evaluate(times), abs=0.01)


def test_late_entry_gives_the_whole_curve():
    rng = np.random.default_rng(0)
    entries = rng.uniform(-5, 20, 20_000).clip(min=0)
    table, times = table_of(10 * rng.weibull(2, 20_000), entries + 15, entries), np.arange(1.0, 25)
    assert survival(table, times) == pytest.approx(np.exp(-((times / 10) ** 2)), abs=0.02)


@pytest.mark.parametrize("never", [0.0, 0.3])
def test_the_tail_finds_the_share_that_never_ends(never):
    rng = np.random.default_rng(1)
    lives = np.where(rng.random(4000) < never, np.inf, rng.exponential(10, 4000))
    table = table_of(lives, rng.uniform(0, 150, 4000))
    assert table.cures == bool(never) and survival(table, [3000.0]) == pytest.approx(never, abs=0.03)


def test_a_fixed_wait_stays_fixed():
    table = table_of(np.full(500, 7.0), np.linspace(0, 100, 500))
    assert survival(table, [6.9, 7.1]) == pytest.approx([1, 0], abs=0.02)


def test_a_trees_splits_and_steps_are_those_of_plain_numpy():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 32, (3000, 3)).astype(np.uint8)
    scores = rng.normal(size=(3000, 4)) + (codes[:, :1] > 25) * (codes[:, 1:2] < 9) - (codes[:, 2:] > 3) / 3
    sums = np.hstack([scores, rng.uniform(0.5, 1.5, (3000, 4))]).astype(np.float32)
    split, steps = np.zeros((3, 5), np.int64), np.zeros((32, 4), np.float32)
    gain = booster._grow(codes, np.arange(3), np.arange(3000), 2500, sums, 2.0, booster._RATE, split, steps)

    def totals(leaves, rows=slice(2500)):
        found = np.array([np.bincount(leaves[rows], each[rows], 32) for each in sums.T]).T
        return found[:, :4], found[:, 4:]

    def worth(leaves):
        score, information = totals(leaves)
        return np.sum(score**2 / (information + 2))

    leaves = np.zeros(3000, int)
    for level in range(5):
        best = max(worth(leaves | (codes[:, j] > code) << level) for j in range(3) for code in range(32))
        leaves |= (codes[:, split[0, level]] > split[1, level]) << level
        assert worth(leaves) == pytest.approx(best, rel=1e-4)
    (score, information), held = totals(leaves), totals(leaves, slice(2500, None))
    assert steps == pytest.approx(booster._RATE * score / (information + 2), abs=1e-5)
    assert gain == pytest.approx(np.sum(steps * held[0] - steps**2 * held[1] / 2), rel=1e-3)


@pytest.mark.parametrize("loss", Loss)
def test_trees_find_factors_that_differ_by_span(loss):
    rng = np.random.default_rng(0)
    inputs, baseline = rng.random((20_000, 2)), np.full((20_000, 4), 0.3)
    factors = np.where(inputs[:, :1] > 0.5, [3.0, 3.0, 1.0, 0.4], 1.0)
    means = baseline * factors
    chances = {Loss.HAZARD: -np.expm1(-means), Loss.ODDS: means / (1 + means)}
    outcomes = rng.random(means.shape) < chances[loss] if loss in chances else rng.poisson(means)
    episodes, variables = np.arange(20_000), (Variable("x"), Variable("noise"))
    fitted = Booster.fit(variables, inputs, outcomes, baseline, loss, episodes, episodes % 5 == 0, rng)
    for side in (inputs[:, 0] > 0.55, inputs[:, 0] < 0.45):
        assert fitted(inputs[side]).mean(axis=0) == pytest.approx(factors[side][0], rel=0.2)


def one_class(shape, rate, leaving):
    return Purchases(
        np.array([shape]), np.array([rate]), 1.0 * (np.arange(len(_LEAVING)) == leaving)[None], 0.0
    )


@pytest.mark.parametrize("shape", range(len(_SHAPES)))
def test_expected_purchases_are_those_of_a_simulation(shape):
    rng, k, p, idle = np.random.default_rng(0), _SHAPES[shape], _LEAVING[6], 5.0
    gaps = rng.gamma(k, 10 / k, (40_000, 50))
    stays = rng.geometric(p, 40_000) - 1
    silent = (stays == 0) | (gaps[:, 0] > idle)
    truth = np.minimum(np.sum(gaps.cumsum(axis=1) < idle + 63, axis=1), stays)[silent]
    model, past = one_class(shape, 0.1, 6), Pasts(*np.array([[0.0], [0.0], [0.0], [idle]]))
    counts, active = model.expected(past, np.array([63.0]))
    assert counts[0, 0] == pytest.approx(truth.mean(), rel=0.025)
    assert active[0] == pytest.approx(np.mean(stays[silent] > 0), abs=0.01)
    drawn = model.draws(past, np.array([63.0]), 4000, seed=0)
    assert [drawn.mean(), drawn.std()] == pytest.approx([truth.mean(), truth.std()], rel=0.07)


def test_amounts_are_shrunk_by_as_much_as_they_vary():
    rng = np.random.default_rng(0)
    levels, counts = rng.lognormal(3, 0.5, 20_000), rng.integers(1, 9, 20_000).astype(float)
    totals, following = levels * rng.gamma(4 * counts, 1 / 4), levels * rng.gamma(4, 1 / 4, 20_000)
    expected = Amounts.of(totals, counts, following)(totals, counts)
    assert expected.mean() == pytest.approx(levels.mean(), rel=0.03)
    assert np.mean((expected - levels) ** 2) < 0.8 * np.mean((totals / counts - levels) ** 2)


def test_the_clock_stands_still_when_nothing_happens_and_can_be_read_back():
    days = np.random.default_rng(0).uniform(19_000, 19_200, 40_000)
    working = ((days + 3) % 7 < 5) & (days % 1 >= 9 / 24) & (days % 1 < 17 / 24)
    pace, saturday = Pace.of(days[working], lambda t: t, 19_200, DAY, hourly=True), np.array([19_000.0])
    assert pace.lags(saturday, np.array([2.3, 3.0, 7.0])) == pytest.approx([0, 7 / 5, 7], abs=0.1)
    assert pace.backward(pace.forward(days)) == pytest.approx(days, abs=1e-5)
    assert not Pace.of(days, lambda t: t, 19_200, DAY, hourly=True).cycles


@pytest.mark.parametrize("change", [1.0, 2.0])
def test_a_trend_is_told_from_customers_leaving(change):
    rng = np.random.default_rng(0)
    joined = rng.uniform(0, 400, 4000)
    left = np.minimum(joined + rng.exponential(150, 4000), 400)
    customers = np.repeat(np.arange(4000), rng.poisson(rng.gamma(2, 0.06, 4000) * (left - joined)))
    times = rng.uniform(joined[customers], left[customers])
    kept = np.flatnonzero(rng.random(len(times)) < np.where(times > 300, change, 1) / 2)
    kept = kept[np.lexsort((times[kept], customers[kept]))]
    trend = Trend.of(times[kept], customers[kept], 400.0)
    assert (trend.recent(10) if trend else 1.0) == pytest.approx(change / (0.75 + 0.25 * change), rel=0.1)


def test_interpolating_rows_is_numpys():
    rng = np.random.default_rng(0)
    x, xp, fp = rng.uniform(-1, 2, (6, 5)), np.sort(rng.random((6, 9))), rng.random((6, 9))
    assert interpolated(x, xp, fp) == pytest.approx(np.array(list(map(np.interp, x, xp, fp))))
