"""`fit`, `predict` and `report`, from files to files."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import valuefn
from valuefn.api.fit import fit
from valuefn.api.predict import predict
from valuefn.cli.app import app
from valuefn.envs.source import Source
from valuefn.report.build import write_report

TICKETS = ["--episode", "ticket", "--time", "at", "--time-to-go", "days", "--terminal", "stage=closed"]


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_fit_predict_and_report(tmp_path):
    path, out = tmp_path / "tickets.csv", tmp_path / "run"
    rows = run("example", "--out", path)["rows"]
    summary = run(
        "fit", path, *TICKETS, "--state", "stage,priority,@elapsed,@step", "--lam", 0.5, "--out", out
    )
    assert (summary["status"], summary["rows"], summary["episodes"]) == ("finished", rows, 2000)
    assert run("predict", out, path, "--out", tmp_path / "all.csv")["rows"] == rows
    log, whole = pd.read_csv(path), pd.read_csv(tmp_path / "all.csv")
    assert whole[log.columns].equals(log)
    assert (whole.value[log.stage == "closed"] == 0).all()
    assert ((whole.value_low <= whole.value) & (whole.value <= whole.value_high)).all()

    # Neither later rows nor the order of the rows change a row's value.
    early = log.groupby("ticket").head(2).sample(frac=1, random_state=0)
    assert valuefn.load(out).predict(early) == pytest.approx(whole.value[early.index].to_numpy())
    assert "Value by column" in write_report(out).read_text(encoding="utf-8")
    (taken := out / "taken.csv").touch()
    with pytest.raises(valuefn.InputError, match="already exists"):
        predict(out, path, taken)


def test_text_stays_text(tmp_path):
    labels = [
        "=1+1",
        "<script>alert(1)</script>",
        "'); DROP TABLE t; --",
        "@SUM(A1)",
        "-2+3",
        r"$\frac$",
        "-1.5",
    ]
    name, path = "x\"'); --", tmp_path / "it's [1].csv"
    log = pd.DataFrame(
        {"episode": range(21), name: labels * 3, "reward": -np.arange(21.0), "=value": "+1", "value": 1}
    )
    log.to_csv(path, index=False)
    fit(path, state=[name], out=tmp_path / "run")
    page = write_report(tmp_path / "run").read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page
    predict(tmp_path / "run", path, tmp_path / "out.csv")
    sheet = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert list(sheet[name][:7]) == ["'=1+1", *labels[1:3], "'@SUM(A1)", "'-2+3", *labels[5:]]
    assert (sheet.reward[1], sheet["'=value"][0], sheet.value_logged[0]) == ("-1.0", "+1", "1")
    predict(tmp_path / "run", path, tmp_path / "out.parquet")
    assert list(pd.read_parquet(tmp_path / "out.parquet")[name][:7]) == labels


@pytest.mark.parametrize("features", [None, "table", "rbf+raw", "tiles", lambda state: [1.0, state[0]]])
def test_a_stored_model_predicts_the_same(tmp_path, walks, features):
    log = walks(400, cut=0.05).assign(kind=lambda log: np.where(log.episode % 2, "odd", "even"))
    result = fit(log, features=features, state="state,kind", lam=0.5, out=tmp_path)
    model = valuefn.load(tmp_path, features=features if callable(features) else None)
    assert np.array_equal(model.predict(log), result.predict(log))
    assert np.sqrt(np.mean((model.predict(log) - log.state / 6) ** 2)) < 0.15


def test_a_failed_fit_leaves_earlier_results(tmp_path, walks):
    fit(walks(10), out=tmp_path)
    with pytest.raises(valuefn.InputError, match="already holds"):
        fit(walks(10), out=tmp_path)
    with pytest.raises(valuefn.InputError, match="Did you mean 'state'"):
        fit(walks(10), state="stat", out=tmp_path, overwrite=True)
    assert valuefn.load(tmp_path).predict([3]).shape == (1,)


def test_a_recorded_log_needs_no_flags(tmp_path):
    path = tmp_path / "lake.parquet"
    valuefn.record("FrozenLake-v1", path, episodes=300, env_args={"is_slippery": False})
    log = pd.read_parquet(path)
    assert fit(path, "mc").start_value == pytest.approx(
        log.groupby("episode").reward.transform("sum")[log.state == 0].mean()
    )
    model = valuefn.train("FrozenLake-v1", "q", steps=5000, env_args={"is_slippery": False}).model
    predict(model, path, tmp_path / "out.csv")
    out = pd.read_csv(tmp_path / "out.csv")
    assert out.value.to_numpy() == pytest.approx(model.predict(log.state.tolist()))
    assert out.best_action[0] == model.act(0)


def test_record_fit_and_evaluate_make_a_round_trip():
    run("record", "CartPole-v1", "--episodes", 1000, "--out", "log.csv")
    summary = run("fit", "log.csv", "--action", "action", "--propensity", "propensity", "--out", "run")
    assert (summary["verdict"], summary["propensities"]) == ("better", "logged")
    assert (
        summary["interval"][0]
        < (1 - summary["gamma"] ** 500) / (1 - summary["gamma"])
        < summary["interval"][1]
    )
    assert run("evaluate", "run", "--env", "CartPole-v1", "--episodes", 3)["mean_return"] >= 475
    assert run("evaluate", "run", "--log", "log.csv")["estimate"] == pytest.approx(
        summary["estimate"], rel=0.05
    )
    assert run("evaluate", "uniform", "--log", "log.csv")["verdict"] == "cannot tell"
    assert run("predict", "run", "log.csv", "--out", "out.csv")["rows"] == summary["rows"]
    out = pd.read_csv("out.csv")
    assert (out.value == out.value_1.where(out.best_action == 1, out.value_0)).all()
    with pytest.raises(valuefn.InputError, match="The model's state is"):
        valuefn.evaluate("run", env="MountainCar-v0")


def test_a_trained_policy_is_judged_on_a_log():
    trained = valuefn.train("valuefn/Chain-v0", "lspi", steps=1500, epsilon=1, out="run", score=False).model
    run("record", "valuefn/Chain-v0", "--steps", 10_000, "--out", "log.csv")
    low, high = run("evaluate", "run", "--log", "log.csv")["interval"]
    played = Source("valuefn/Chain-v0").mdp
    chances = np.eye(2)[[trained.act(state) for state in range(1, 21)]]
    assert low < valuefn.policy_values(played, chances).mean() < high < low + 2


@pytest.mark.parametrize("options", [{}, {"action": "action"}])
def test_built_in_features_beside_a_function_load_with_the_function_alone(walks, tmp_path, options):
    def square(state):
        return [state[0] ** 2]

    log = walks(60).assign(action=lambda log: log.index % 2)
    fitted = fit(log, features=valuefn.Tiles() + square, out=tmp_path / "run", **options)
    for given in (square, valuefn.Tiles() + square):
        assert valuefn.load(tmp_path / "run", features=given).predict(log) == pytest.approx(
            fitted.predict(log)
        )
