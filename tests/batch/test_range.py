"""No value or interval leaves the range that a return can take."""

import numpy as np
import pandas as pd
import pytest

import valuefn as vf
from valuefn.core.returns import return_range

INF = np.inf


@pytest.mark.parametrize(
    ("steps", "lasts", "gamma", "expected"),
    [
        ([0, 0], [0, 1, 1], 1.0, (0, 1)),
        ([1, 1], [1, 1], 1.0, (0, INF)),
        ([1, 1], [], 0.75, (0, 4)),
        ([-1, -1], [10, 10], 1.0, (-INF, 10)),
        ([-1, -1, 2, 2], [-9, -9], 0.5, (-9, 4)),
        ([0, 0], [1.5, 2.5], 1.0, (0, INF)),
        ([-3, -1], [-1, -1], 0.5, (-INF, 0)),
    ],
)
def test_the_range_of_a_return(steps, lasts, gamma, expected):
    rewards = np.array(steps + lasts, float)
    assert return_range(rewards, gamma * (np.arange(len(rewards)) < len(steps))) == expected


def one_long_wait(count, sign):
    """One episode earns so much that the mean's standard error is about as large as the mean."""
    log = pd.DataFrame({"episode": range(count), "state": "a", "reward": sign * 1.0})
    log.loc[0, "reward"] *= 1000
    return log


@pytest.mark.parametrize("sign", [1, -1])
def test_intervals_keep_the_sign_of_the_rewards(sign, tmp_path):
    fit = vf.fit(one_long_wait(10, sign), out=tmp_path / "run")
    stored = vf.load(tmp_path / "run").intervals(["a"])[0]
    for interval in (fit.start_interval, fit.values[0]["interval"], stored):
        low, high = sorted(sign * np.array(interval))
        assert low == 1 and 320 < high < 1000  # 1 is the least of the rewards


def test_a_time_to_go_is_no_less_than_the_shortest():
    log = pd.DataFrame({"episode": np.repeat(range(5), 2), "at": [0, 1, 0, 2, 0, 1, 0, 2, 0, 200]})
    fit = vf.fit(log.assign(state=["open", "closed"] * 5), time="at", time_to_go="days")
    assert fit.start_interval[0] == 1
    assert fit.start_value == pytest.approx(41.2)


def test_a_chance_of_winning_stays_between_zero_and_one():
    x = np.linspace(-1, 1, 200)
    log = pd.DataFrame({"episode": range(200), "state": x, "reward": 1.0 * (x > 0)})
    fit = vf.fit(log, features=lambda state: [1.0, state[0]])
    assert fit.predict([-1.0, 0.0, 1.0]) == pytest.approx([0, 0.5, 1])
    assert fit.model.intervals([-1.0, 1.0]).ravel()[[0, 3]].tolist() == [0, 1]
    assert all(0 <= each["predicted"] <= 1 for each in fit.held_out["calibration"])


def test_the_intervals_of_a_policy_keep_the_sign_of_the_rewards():
    fit = vf.fit(one_long_wait(40, 1).assign(action=[0, 1] * 20), action="action")
    intervals = [fit.interval, fit.logged_interval, *(each["interval"] for each in fit.estimates.values())]
    assert min(low for low, _ in intervals) == 0
