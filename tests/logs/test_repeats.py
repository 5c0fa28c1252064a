"""Overlapping exports count once, and events that merely look alike count each."""

import numpy as np
import pandas as pd
import pytest

import valuefn as vf
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling

SHOP = {"episode": "who", "time": "day", "state": "item", "reward": "paid"}


def purchases(seed=0, rows=600):
    """Some customers buy the same thing twice on a day."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"who": rng.integers(30, size=rows), "day": 3 * rng.integers(40, size=rows)})
    log = log.assign(item=rng.choice(["tea", "jam"], rows), paid=rng.integers(1, 3, rows))
    assert log.duplicated().sum() > 10
    return log


def steps(seed=0):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(
        {"episode": np.arange(200) // 4, "step": np.arange(200) % 4, "reward": rng.random(200)}
    )
    return log.assign(state=rng.choice(["up", "down"], 200), done=log.step == 3)


def totals(log, columns=SHOP, **spelling):
    read = read_log(log, Columns(**columns), Spelling(**spelling))
    return read.rows, read.count, read.unfinished, round(read.data.reward.sum(), 6)


def saved(*frames):
    for number, frame in enumerate(frames):
        frame.to_csv(f"{number}.csv", index=False)
    return [f"{number}.csv" for number in range(len(frames))]


@pytest.mark.parametrize("by", [["who", "day"], ["day"]])
@pytest.mark.parametrize("rising", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_exports_of_overlapping_periods(by, rising, seed):
    log = purchases(seed).sort_values(by, ascending=rising)
    expected = 600, 30, 0, log.paid.sum()
    early, late = log[log.day <= 75], log[log.day >= 60]
    assert totals(log) == expected
    assert totals(saved(early, late)) == totals(saved(log, early)) == expected
    assert totals(pd.concat([early, late])) == expected


def test_events_that_look_alike_count_however_they_are_stored():
    log = purchases()
    expected = 600, 30, 0, log.paid.sum()
    assert totals(log) == totals(saved(log[:300], log[300:])) == expected
    assert totals(log, repeats="drop")[0] < 600


def test_a_doubled_log_that_was_sorted_again_is_refused():
    log = purchases().drop_duplicates(["who", "day"])
    doubled = pd.concat([log, log]).sort_values(["who", "day"])
    with pytest.raises(vf.InputError, match=r"twice.*row 1 .*--repeats drop"):
        totals(doubled)
    assert totals(doubled, repeats="drop") == totals(log)
    assert totals(doubled, repeats="keep")[0] == 2 * len(log)


def test_exports_that_disagree_are_refused():
    log = purchases().drop_duplicates(["who", "day"]).sort_values(["who", "day"])
    mended = log.assign(paid=np.where(np.arange(len(log)) == 5, 99, log.paid))
    with pytest.raises(vf.InputError, match=r"line 7 of 0\.csv and line 7 of 1\.csv.*--repeats"):
        totals(saved(log, mended))
    assert totals(saved(log, mended), repeats="drop") == totals(mended)


@pytest.mark.parametrize("lacking", [[], ["step"], ["episode", "step"]])
def test_a_later_export_finishes_an_episode(lacking):
    log = steps().drop(columns=lacking)
    assert totals(saved(log[:102], log), {}) == totals(saved(log, log[:102]), {}) == totals(log, {})


def test_a_step_comes_once():
    log = steps()
    assert totals(pd.concat([log, log[7:8]]).sort_index(), {}) == totals(log, {})


@pytest.mark.parametrize("lacking", [[], ["step"]])
def test_files_that_each_number_their_episodes(lacking):
    files = saved(steps(0).drop(columns=lacking), steps(1).drop(columns=lacking))
    with pytest.raises(vf.InputError, match="@file"):
        totals(files, {})
    assert totals(files, {"episode": "@file,episode"})[:3] == (400, 100, 0)


def test_a_repeated_row_gets_its_originals_value():
    fit, log = vf.fit(steps(), state="state,@step"), steps()
    np.testing.assert_array_equal(fit.predict(pd.concat([log, log[:10]]))[200:], fit.predict(log)[:10])


def test_an_episode_can_end_at_its_first_match():
    stages = ["in", "ward", "out", "test", "out", "test"]
    log = {"episode": np.arange(60) // 6, "day": np.arange(60) % 6 * 2, "state": stages * 10}
    fit = vf.fit(log, time="day", time_to_go="days", terminal="state=out", end_at="first")
    assert (fit.rows, fit.unfinished, fit.start_value) == (30, 0, pytest.approx(4))
    assert fit.predict(log)[:6] == pytest.approx([4, 2, 0, 0, 0, 0])
