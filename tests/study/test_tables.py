"""A study's tidy tables, paired differences and interquartile means, and callbacks."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from scipy import stats

import valuefn as vf

WALK = {"problem": "valuefn/RandomWalk19-v0", "method": "td", "episodes": 5, "workers": 1}


def middle(now):
    return {"middle": now.model.predict([9])[0]}


def test_each_run_is_a_row_from_which_train_repeats_it(tmp_path):
    study = vf.sweep(
        vary={"alpha": [0.1, 0.4]}, runs=3, measure="final", callback=middle, out=tmp_path, **WALK
    )
    runs = pd.read_csv(tmp_path / "runs.csv", float_precision="round_trip")
    assert runs.to_dict("records") == study.runs() and len(runs) == 6
    assert runs.groupby("alpha").value.mean().tolist() == pytest.approx([row["mean"] for row in study.rows()])
    last = study.runs()[-1]
    run = vf.train(WALK["problem"], "td", episodes=5, alpha=last["alpha"], seed=last["seed"])
    assert (run.curve["true_error"][-1], run.model.predict([9])[0]) == (last["value"], last["middle"])
    assert pd.DataFrame(study.curves()).value.tolist()[-5:] == run.curve["true_error"].tolist()


def test_pairing_sees_a_gap_that_separate_intervals_hide():
    study = vf.sweep(vary={"alpha": [0.1, 0.1005], "lam": [0, 0.5]}, runs=30, **WALK)
    values = pd.DataFrame(study.runs()).groupby(["alpha", "lam"]).value.apply(np.array)
    gap = study.differences(alpha=0.1)[1]
    paired = stats.ttest_rel(values[0.1005, 0.5], values[0.1, 0.5]).confidence_interval()
    assert gap["baseline"] == "alpha=0.1, lam=0.5" and gap["high"] < 0
    assert [gap["low"], gap["high"]] == pytest.approx(paired, rel=0.05)
    assert study.settings[3].interval[1] > study.settings[1].mean
    assert [row["baseline"] for row in study.differences()] == ["alpha=0.1, lam=0"] * 3
    assert "Less alpha=0.1, lam=0, on the same seeds" in str(study)
    with pytest.raises(vf.InputError, match="No setting"):
        study.differences(alpha=7)


def test_the_interquartile_mean_and_its_coverage():
    rng, centres, covered = np.random.default_rng(0), np.array([[0], [1], [5]]), 0
    truth = stats.trim_mean((centres + rng.standard_t(3, (3, 10**6))).ravel(), 0.25)
    for _ in range(400):
        scores = centres + rng.standard_t(3, (3, 5))
        value, low, high = vf.iqm(*scores)
        covered += low < truth < high
    assert value == pytest.approx(stats.trim_mean(scores.ravel(), 0.25)) and 0.92 < covered / 400 < 0.995
    assert vf.iqm([0, 0, 0], [4, 4, 4]) == (2, 2, 2)  # drawn within tasks, so their gap adds no width
    with pytest.raises(vf.InputError, match="one a run"):
        vf.iqm(1.0, 2.0)


def test_a_study_of_several_environments(tmp_path):
    envs = ["FrozenLake-v1", "CliffWalking-v1"]
    vary = {"env": envs, "epsilon": [1, 0.05]}
    study = vf.sweep(envs[0], vary, method="q", steps=20_000, runs=3, workers=1, out=tmp_path)
    runs = pd.DataFrame(study.runs())
    assert runs[runs.env == envs[0]].value.min() >= 0 > runs[runs.env == envs[1]].value.max()
    assert [row["baseline"] for row in study.differences()] == [f"env={env}, epsilon=1" for env in envs]
    scaled = runs.groupby("env").value.transform(lambda x: (x - x.min()) / np.ptp(x))
    expected = [stats.trim_mean(scaled[runs.epsilon == epsilon], 0.25) for epsilon in vary["epsilon"]]
    assert [row["iqm"] for row in study.iqm()] == pytest.approx(expected) and study.best is None
    raw = study.iqm(dict.fromkeys(envs, (0, 1)))[0]["iqm"]
    assert raw == pytest.approx(stats.trim_mean(runs[runs.epsilon == 1].value, 0.25))
    assert "Interquartile" in str(study) and "Paired differences" in vf.write_report(tmp_path).read_text()


class Wage(NamedTuple):
    mean: float = 0.0
    difference: float = 0.0


def begin_work(rng, wage):
    return 0


def work(state, action, rng, wage):
    return 0, wage.mean + wage.difference, True


def test_a_parameter_with_a_columns_name_is_kept_beside_it():
    job = vf.Simulator(begin_work, work, spaces.Discrete(1), spaces.Discrete(2), params=Wage())
    study = vf.sweep(job, {"mean": [1, 2], "difference": [10]}, method="q", episodes=3, runs=2, workers=1)
    found = [(row["vary.mean"], row["difference"], row["mean"]) for row in study.rows()]
    assert found == [(1, 10, 11), (2, 10, 12)]
    assert "mean=2, vary.difference=10  1 [1, 1]" in str(study)


@pytest.mark.parametrize("method", ["sarsa", "dqn"])
def test_a_callback_sees_each_row_can_stop_and_changes_nothing(method, tmp_path):
    def callback(now):
        seen.append((now.steps, now.model))
        if now.steps >= 700:
            now.stop()
        return {"start": now.model.predict([np.zeros(4)])[0]}

    seen, given = [], {"env": "CartPole-v1", "method": method, "steps": 1000, "score": False}
    run = vf.train(**given, callback=callback, out=tmp_path)
    assert [steps for steps, _ in seen] == run.curve["step"].tolist() and run.steps == 700
    assert [model.predict([np.zeros(4)])[0] for _, model in seen] == run.curve["start"].tolist()
    assert len(set(run.curve["start"])) > 1 and "start" in pd.read_csv(tmp_path / "curve.csv")
    resumed, plain = vf.resume(tmp_path, score=False), vf.train(**given)
    assert resumed.model.predict([np.zeros(4)]) == plain.model.predict([np.zeros(4)])
    with pytest.raises(vf.InputError, match="already has a column"):
        vf.train(**given, callback=lambda now: {"step": 1})
