"""Steady rates, side measures and gains over a baseline, against closed forms."""

import numpy as np
import pytest
from gymnasium import spaces
from known_optima import base_stock, cost_of_base_stock, jobs, jobs_in_queue, queue, shelf

import valuefn as vf


def never(state):
    return 0


def always(state):
    return 1


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


@pytest.mark.slow
def test_the_intervals_of_a_queue_cover_its_rate_and_a_gain():
    scores = [vf.evaluate(always, env=queue, baseline=never, seed=seed) for seed in range(5)]
    rate, gain = -jobs_in_queue(0.45), jobs_in_queue(0.5) - jobs_in_queue(0.45)
    assert sum(covers(score.reward_rate_interval, rate) for score in scores) >= 4
    assert sum(covers(score.gain_interval, gain) for score in scores) >= 4
    assert {score.verdict for score in scores} == {"better"}


def test_a_slow_queue_is_scored_after_its_warm_up():
    score = vf.evaluate(never, env=queue, env_args={"load": 0.95})
    assert score.reward_rate == pytest.approx(-19, rel=0.03) and score.warm_up > 500 and score.steady


def test_a_queue_that_grows_for_ever_has_no_steady_state():
    score = vf.evaluate(never, env=queue, env_args={"load": 1.2})
    assert not score.steady and "still drifting" in str(score)


def test_lost_sales_from_an_empty_shelf_cost_what_they_do_in_the_long_run():
    score = vf.evaluate(base_stock(18), env=shelf, baseline=base_stock(18))
    assert score.reward_rate == pytest.approx(-cost_of_base_stock(18), rel=0.005)
    assert (score.gain, score.verdict) == (0, "cannot tell")


def test_a_rule_that_cannot_be_compiled_meets_the_same_draws():
    table = {"level": 18}
    score = vf.evaluate(
        lambda state: base_stock(table["level"])(state), 4, env=shelf, baseline=base_stock(18)
    )
    assert score.gain == 0


def test_a_run_starts_from_its_baseline_and_agrees_with_evaluate():
    run = vf.train(shelf, baseline=base_stock(18), steps=20_000)
    assert run.score.baseline_return == pytest.approx(-cost_of_base_stock(18), rel=0.01)
    assert run.score.reward_rate > 1.03 * run.score.baseline_return
    assert vf.evaluate(run).reward_rate == pytest.approx(run.score.reward_rate, rel=0.01)


def test_a_policy_that_loses_to_its_baseline_is_called_worse():
    run = vf.train(jobs, "q", "table", gamma=0.0, steps=20_000, baseline=lambda kind: int(kind < 2))
    assert run.score.verdict == "worse" and "Worse than the baseline" in str(run)


def test_a_report_shows_the_gain_the_rules_and_the_measures():
    run = vf.train(jobs, features="table", steps=200_000, baseline=always, out="run")
    page = vf.write_report("run").read_text(encoding="utf-8")
    for text in ("Better than the baseline", "kind ≤ 1", "Where it differs from the baseline", ">jobs<"):
        assert text in page
    assert page == run.report("page.html").read_text(encoding="utf-8")


def test_a_simulation_goes_on_alike_from_a_snapshot():
    env = shelf.replace()
    env.reset(seed=0)
    env.step(7)
    saved, runs = env.snapshot(), []
    for _ in range(2):
        env.restore(saved)
        runs.append([env.step(order)[:2] for order in (3, 9, 4, 0)])
    np.testing.assert_equal(*runs)
    assert len({reward for _, reward in runs[0]}) > 1


@pytest.mark.parametrize(
    ("numbers", "message"),
    [({"duration": -1.0}, "negative"), ({"lost": np.nan}, "finite numbers"), (2.5, "by name")],
)
def test_a_wrong_fourth_item_is_named(numbers, message):
    def step(state, action, rng):
        return state, 0.0, False, numbers

    env = vf.Simulator(lambda rng: np.zeros(1), step, spaces.Discrete(1), spaces.Discrete(2))
    with pytest.raises(vf.InputError, match=message):
        vf.train(env, steps=100)
