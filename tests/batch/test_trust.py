"""Unfinished episodes, intervals, and logs that cannot determine the answer."""

import numpy as np
import pandas as pd
import pytest

from valuefn import InputError
from valuefn.api.evaluate_log import evaluate_log
from valuefn.api.fit import fit
from valuefn.logs.example import PACE, STAGES, example_log

STATES, TRUTH = [1, 2, 3, 4, 5], np.arange(1, 6) / 6


@pytest.mark.slow
def test_intervals_cover_the_truth(walks):
    covered = []
    for seed in range(60):
        low, high = fit(walks(120, cut=0.1 * (seed % 2), seed=seed)).model.intervals(STATES).T
        covered.append((low <= TRUTH) & (high >= TRUTH))
    assert 0.90 <= np.mean(covered) <= 0.99


def test_tickets_still_open_neither_vanish_nor_count_as_closed():
    onward = np.array([[after.get(stage, 0) for stage in STAGES] for _, after in STAGES.values()])
    truth = PACE["normal"] * np.linalg.solve(np.eye(5) - onward, [days for days, _ in STAGES.values()])
    columns = {"episode": "ticket", "time": "at", "state": "stage,priority", "time_to_go": "days"}
    log, states = example_log(12000), [(stage, "normal") for stage in STAGES]
    result = fit(log, "lstd", terminal="stage=closed", **columns)
    assert result.unfinished > 300
    assert result.predict(states) == pytest.approx(truth, rel=0.05)
    assert result.predict([("closed", "urgent")]) == 0
    assert fit(log, "lstd", **columns).predict(states)[0] < 0.95 * truth[0]


def test_a_cut_at_a_fixed_row_does_not_bring_the_end_nearer(walks):
    log = walks(6000).assign(reward=1.0).groupby("episode").head(3)
    assert fit(log).predict([3]) == pytest.approx(9, rel=0.06)
    assert "nearer than it is" in str(fit(log, "batch-td"))


@pytest.mark.parametrize("method", ["lstd", "mc", "certainty-equivalence"])
def test_undetermined_states_are_named(method):
    episodes = [["a", "b"]] * 10 + [["a", "never left"], ["loop", "loop", "loop"]]
    log = [
        {"episode": i, "state": state, "reward": 1, "done": state == "b"}
        for i, episode in enumerate(episodes)
        for state in episode
    ]
    result = fit(log, method)
    assert result.undetermined == [{"state": "loop"}, {"state": "never left"}]
    assert "state=never left" in str(result)
    assert result.predict(["b"]) == pytest.approx(1)
    assert np.abs(result.predict(log)).max() < 4
    assert np.isnan(result.model.intervals(["loop", "unheard of"])).all()


def test_a_nearly_singular_system_is_regularised_or_refused(engines):
    """Each engine's sensors have offsets of their own, which tell apart those that never fail in the log."""
    rng, (log, fresh) = np.random.default_rng(0), (engines(60, sensors=12, seed=seed) for seed in (0, 1))
    for each in (log, fresh):
        each.iloc[:, 4:] += 0.3 * rng.normal(size=(60, 12))[each.episode]
    log = log.query("cycle < 55")
    columns = {"state": ["cycle", *(f"s{i}" for i in range(12))], "time_to_go": "steps", "terminal": "failed"}
    for lam in (0, 1):
        errors = fit(log, lam=lam, **columns).predict(fresh) - fresh.left
        assert np.sqrt(np.mean(errors**2)) < fresh.left.std()
    with pytest.raises(InputError, match="nearly singular"):
        fit(log, lam=0.9, ridge=1e-3, **columns)


def test_no_finished_episode_needs_a_discount(walks):
    log = walks(20).assign(terminated=False)
    assert fit(log).gamma == 0.99
    with pytest.raises(InputError, match="No episode finishes"):
        fit(log, gamma=1)


def test_held_out_error_is_not_fooled_by_memorising():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"episode": np.arange(200).repeat(5), "state": np.arange(200).repeat(5).astype(str)})
    log["reward"] = rng.normal(size=200).repeat(5) * ~log.episode.duplicated(keep="last")
    held_out = fit(log).held_out
    assert held_out["rmse"] >= 0.99 * held_out["baseline_rmse"]


def test_default_features_find_curves_pairs_gaps_and_labels():
    def sample(size, seed):
        rng = np.random.default_rng(seed)
        log = pd.DataFrame(
            {"x": rng.normal(size=size), "y": rng.normal(size=size), "kind": rng.choice([*"abc"], size)}
        )
        log.loc[rng.random(size) < 0.1, "y"] = np.nan
        truth = np.sin(2 * log.x) + np.where(log.kind == "a", 1, -1) * log.y.fillna(0) + 3 * log.y.isna()
        return log.assign(episode=range(size), reward=truth + 0.1 * rng.normal(size=size)), truth

    result, (fresh, truth) = fit(sample(3000, 0)[0], "mc", state="x,y,kind"), sample(500, 1)
    assert np.sqrt(np.mean((result.predict(fresh) - truth) ** 2)) < 0.15
    assert abs(result.predict([(1e12, 0.0, "unheard of")])[0]) < 3


def test_a_table_answers_for_a_new_mix_of_known_parts():
    cells = [(a, b) for a in range(3) for b in range(3) if (a, b) != (1, 1)] * 5
    log = [{"episode": i, "a": a, "b": b, "reward": 10 * a + b} for i, (a, b) in enumerate(cells)]
    assert fit(log, state="a,b").predict([(1, 1), (2, 2)]) == pytest.approx([11, 22], abs=0.2)


def test_evaluating_on_unfinished_episodes_does_not_favour_the_biased_model(walks):
    log, fresh = (walks(1500, cut=0.15, seed=seed).assign(reward=1.0) for seed in (0, 1))
    biased = fit(log[log.groupby("episode").terminated.transform("any")], "mc")
    assert evaluate_log(fit(log), fresh).rmse < 0.9 * evaluate_log(biased, fresh).rmse


def test_evaluating_on_finished_episodes_is_the_plain_error(walks):
    result, fresh = fit(walks(50)), walks(30, seed=1)
    errors = result.predict(fresh) - fresh.groupby("episode").reward.transform("sum")
    scores = evaluate_log(result, fresh)
    assert (scores.rmse, scores.mae) == pytest.approx((np.sqrt(np.mean(errors**2)), errors.abs().mean()))


def test_features_too_large_to_solve_are_refused(engines):
    with pytest.raises(InputError, match="too many to solve"):
        fit(engines(40), features="fourier:order=35", state="s0,s1,s2", time_to_go="steps")


def test_values_far_beyond_the_returns_seen_can_be_sound():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"state": rng.normal(size=20_000), "reward": 1.0, "done": rng.random(20_000) < 0.01})
    log = log.assign(episode=log.index, next_state=rng.normal(size=20_000))
    assert fit(log, lam=0).start_value == pytest.approx(100, rel=0.15)
