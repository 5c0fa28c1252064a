"""A simulator's run learns what it is scored on, and its values are those that were asked for."""

import numpy as np
import pytest
from gymnasium import spaces
from known_optima import BEST_PAY, jobs, pay_an_hour, put, worth_of_put
from toys import stop_at

import valuefn as vf


def alternate(state, action, rng):
    """State 0 pays 1 and lasts half a unit of time. State 1 pays 3 and lasts two."""
    return 1 - state, 1 + 2 * state[0], False, {"duration": 0.5 + 1.5 * state[0]}


def wait_or_cash_in(day, cash_in, rng):
    if cash_in or day[0] == 30:
        return day, 1 + day[0] / 300, True
    return day + 1, 0.0, False


def wear(state, overhaul, rng):
    if overhaul:
        return np.zeros(1), -10.0, False
    if rng.random() < state[0] ** 2 / 200:
        return np.zeros(1), -60.0, False
    return np.minimum(state + (rng.random() < 0.3), 9), 5 - state[0] / 2, False


def simulator(step, states, actions=2, **options):
    return vf.Simulator(
        lambda rng: np.zeros(1), step, spaces.Discrete(states), spaces.Discrete(actions), **options
    )


@pytest.mark.parametrize("features", ["table", "tiles", "mlp"])
def test_job_offers_get_the_best_pay_an_hour(features):
    run = vf.train(jobs, features=features, steps=600_000)
    assert pay_an_hour(run.model) == pytest.approx(BEST_PAY)
    assert run.score.reward_rate == pytest.approx(BEST_PAY, rel=0.01) and run.score.unit == "a unit of time"
    assert run.score.measures["jobs"] == pytest.approx(2 / 5, rel=0.01)


LINEAR = ["td", "td:lam=0.7", "td:n=3", "lstd", "tdc", "emphatic", "swift-td", "sarsa", "q", "double-q"]


@pytest.mark.parametrize("method", [*LINEAR, "expected-sarsa", "lspi", "dqn", "pqn", "stream-q"])
@pytest.mark.slow
def test_gamma_is_for_a_unit_of_time(method):
    short, long = 0.6**0.5, 0.6**2
    values = np.array([1 + 3 * short, 3 + long]) / (1 - short * long)
    steps = {"lspi": 2000, "dqn": 10_000, "pqn": 200_000}.get(method, 40_000)
    run = vf.train(simulator(alternate, 2), method, gamma=0.6, steps=steps, score=False)
    assert run.model.predict([0, 1]) == pytest.approx(values, rel=0.05 if method == "stream-q" else 0.01)


def test_a_total_is_not_discounted_unless_that_is_asked_for():
    option = simulator(wait_or_cash_in, 31)
    run = vf.train(option, "q")
    assert run.score.mean_return == pytest.approx(1.1) == pytest.approx(run.model.predict([0])[0], abs=0.01)
    assert vf.train(option, "q", gamma=0.99, out="hasty").score.mean_return == 1
    assert vf.train(option, baseline="hasty", steps=100, score=False).plan.objective == "total"


def test_the_policy_is_right_in_states_that_it_avoids():
    model = vf.train(simulator(wear, 10), features="table").model
    assert model.best_actions(range(10))[[0, 5, 6, 7, 8, 9]].tolist() == [0, 1, 1, 1, 1, 1]


@pytest.mark.slow
def test_a_put_is_exercised_well_and_its_model_has_one_policy():
    model = vf.train(put, "pqn", score=False).model
    assert (worth := worth_of_put(model)) > 4.45
    assert model.predict([[36, 0]])[0] == pytest.approx(worth, rel=0.015)
    states = np.random.default_rng(0).uniform([25, 0], [45, 50], (500, 2))
    chosen, values = model.best_actions(states), model.action_values(states)
    assert chosen.tolist() == [*map(model.act, states)] == values.argmax(axis=1).tolist()
    np.testing.assert_array_equal(values.max(axis=1), model.predict(states))


def test_default_schedules_follow_the_steps_and_stated_ones_do_not():
    def schedules(run):
        return run.plan.method.epsilon.steps, run.plan.method.alpha.steps

    settings = {"alpha": "0.5..0.1@700", "score": False}
    short, long = (vf.train("CliffWalking-v1", "q", steps=steps, **settings) for steps in (3000, 30_000))
    assert schedules(long) == (pytest.approx(10 * schedules(short)[0], abs=5), 700)
    vf.train("CliffWalking-v1", "q", steps=3000, out="run", **settings)
    assert schedules(vf.resume("run", steps=30_000)) == schedules(long)


def test_a_race_calls_back_and_resumes_exactly_from_any_moment():
    machine, moments = simulator(wear, 10), []
    whole = vf.train(machine, steps=30_000, score=False, callback=lambda now: moments.append(now.steps))
    assert "race" in whole.plan.choice and len(moments) > 10
    for step in (moments[0], moments[len(moments) // 2]):
        vf.train(machine, steps=30_000, score=False, out=f"run{step}", callback=stop_at(step))
        resumed = vf.resume(f"run{step}", env=machine, score=False)
        assert resumed.plan.summary == whole.plan.summary
        np.testing.assert_equal(resumed.model.bundle().arrays, whole.model.bundle().arrays)
        np.testing.assert_equal(resumed.curve, whole.curve)


def test_the_choice_is_a_function_of_the_stored_profile():
    from valuefn.methods.plan import Plan
    from valuefn.training.choice import choose
    from valuefn.training.profile import Profile

    run = vf.train(simulator(wear, 10), steps=5000, score=False)
    profile = Profile(**run.to_json()["settings"]["profile"])
    assert [plan.method.name for plan in choose(profile, Plan())] == ["pqn", "differential-q"]
    (slow,) = choose(profile.replace(compiled=False, lines=100_000), Plan())
    assert slow.steps == 10_000
