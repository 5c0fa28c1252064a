"""The incremental rules over a log."""

import numpy as np
import pytest

from valuefn.api.fit import fit

STATES = [1, 2, 3, 4, 5]


def test_one_pass_of_td_follows_the_file(walks):
    log = walks(30, cut=0.1)
    values, trace = np.zeros(6), np.zeros(6)
    following = log.groupby("episode").state.shift(-1, fill_value=0)
    for state, reward, ended, after in zip(log.state, log.reward, log.terminated, following, strict=True):
        if ended or after:
            trace = 0.9 * 0.5 * trace + np.eye(6)[state]
            values += 0.1 * (reward + 0.9 * values[after] - values[state]) * trace
        trace *= bool(after)
    result = fit(log, "td:trace=accumulating", alpha=0.1, lam=0.5, gamma=0.9)
    assert result.predict(STATES) == pytest.approx(values[1:])


@pytest.mark.parametrize(
    ("method", "limit"), [("td", "batch-td"), ("replay", "batch-td"), ("replay:lam=1", "mc")]
)
def test_repeating_the_log_approaches_the_batch_answer(walks, method, limit):
    log = walks(30, cut=0.1)
    values = np.mean([fit(log, method, seed=seed).predict(STATES) for seed in range(4)], axis=0)
    assert values == pytest.approx(fit(log, limit).predict(STATES), abs=0.02)


def test_a_loop_with_no_way_out_does_not_grow():
    log = {"episode": [0, 1, 2, 2, 2], "state": [*"aabbb"], "reward": [1] * 5, "done": [1, 1, 0, 0, 0]}
    result = fit(log, "replay")
    assert result.undetermined == [{"state": "b"}]
    assert result.predict(["a", "b"]) == pytest.approx([1, 2])


def test_divergence_is_reported_and_leaves_no_model(walks, tmp_path):
    result = fit(walks(300), "td:trace=accumulating", alpha=5, out=tmp_path / "run")
    assert (result.status, "--alpha" in result.message) == ("diverged", True)
    assert not (tmp_path / "run").exists()
