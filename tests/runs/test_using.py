"""A model in use: one row at a time, data frames, notebooks and scikit-learn."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from toys import valuefn

import valuefn as vf

STORED = Path(__file__).parent.parent / "stored" / "format-2"
TICKETS = {"episode": "ticket", "time": "at", "time_to_go": "days", "terminal": "stage=closed"}
LOG = vf.example_log(300).to_pandas()


@pytest.fixture(scope="module")
def fitted():
    return vf.fit(LOG, "lstd", state="stage,priority", **TICKETS)


@pytest.mark.filterwarnings("ignore::valuefn.UnfamiliarRows")
@pytest.mark.parametrize(
    "kind", ["fit", "fit-tiles", "fit-trees", "fit-outcome", "fit-action-rbf", "fit-mlp"]
)
def test_one_row_needs_no_database_and_gives_what_a_table_does(kind, monkeypatch):
    model, rng = vf.load(STORED / kind), np.random.default_rng(0)
    cells = [
        [*each.labels, each.labels[0].upper(), "new one", None]
        if each.labels
        else [0.25, 1, np.float32(0.7), None, 9e9]
        for each in model.variables
    ]
    rows = [tuple(each[rng.integers(len(each))] for each in cells) for _ in range(30)]
    names = [each.name for each in model.variables]
    expected = model.predict(rows * 10)[:30]
    monkeypatch.setattr(duckdb, "connect", None)
    assert model.predict(rows) == pytest.approx(expected)
    for row, value in zip(rows, expected, strict=True):
        named = dict(zip(names, row, strict=True))
        for given in (row, named, pd.Series(named | {"other": 1}, dtype=object), [named]):
            assert model.predict(given) == pytest.approx([value])


def test_one_row_warns_refuses_and_ends_as_a_table_does(fitted):
    with pytest.warns(vf.UnfamiliarRows, match="stage is a label"):
        fitted.predict({"stage": "lost", "priority": "urgent"})
    with pytest.raises(vf.InputError, match="priority"):
        fitted.predict({"stage": "new"})
    flagged = LOG.assign(done=LOG.stage == "closed", size=np.arange(len(LOG)) % 7)
    model = vf.fit(flagged, "lstd", state="priority,size", **TICKETS | {"terminal": "done"}).model
    some = flagged.tail(12)
    assert np.ravel([model.predict(row) for _, row in some.iterrows()]) == pytest.approx(model.predict(some))
    assert 0 in model.predict(some) and model.predict(("urgent", "3")) == model.predict(("urgent", 3))


@pytest.mark.parametrize("kind", [lambda log: log.set_axis(log.index[::-1] * 2), pl.from_pandas, pa.table])
@pytest.mark.parametrize("options", [{}, {"as_of": "2025-02-01", "explain": True}])
def test_predict_returns_the_kind_of_frame_that_it_was_given(fitted, kind, options):
    given = kind(LOG.assign(value=1))
    found = vf.predict(fitted, given, **options)
    vf.predict(fitted, given, "found.parquet", **options)
    assert type(found) is type(given)
    if isinstance(given, pd.DataFrame):
        assert (given.loc[found.index].ticket == found.ticket).all() and "value_low" not in given
    table, written = (
        found if isinstance(found, pd.DataFrame) else found.to_pandas(),
        pd.read_parquet("found.parquet"),
    )
    pd.testing.assert_frame_equal(table.reset_index(drop=True), written, check_dtype=False)
    assert vf.predict(fitted, "found.parquet").num_rows == len(written)


def test_a_fit_is_shown_saved_and_reported_afterwards(fitted):
    assert (
        "On average, a new case takes" in fitted._repr_html_() and "days (95% interval" in fitted.answer()[0]
    )
    assert fitted.report() == Path("report.html")
    with pytest.raises(vf.InputError, match="overwrite"):
        fitted.report()
    assert vf.write_report(fitted.save("run")).read_text() == Path("report.html").read_text()
    assert vf.load("run").predict(LOG) == pytest.approx(fitted.predict(LOG))
    with pytest.raises(vf.InputError, match="overwrite"):
        fitted.save("run")


def test_the_cases_at_risk_are_those_that_predict_ranks_highest(fitted):
    ranked = vf.predict(fitted, LOG, as_of=fitted.as_of).nlargest(10, "value")
    listed = pd.DataFrame(fitted.open_cases["highest"])
    assert listed.value.tolist() == pytest.approx(ranked.value.tolist()) and set(listed.case) == set(
        ranked.ticket
    )
    errors = pd.DataFrame(fitted.over_time)
    overall = fitted.backtest["overall"]
    assert errors["at"].is_monotonic_increasing and errors.rows.sum() == overall["episodes"]
    assert np.average(errors.rmse**2, weights=errors.rows) == pytest.approx(overall["rmse"] ** 2)


def test_a_run_is_shown_saved_and_reported_afterwards():
    run = vf.train("CliffWalking-v1", "q")
    assert "earns -13 an episode" in run._repr_html_() and "has learned to beat" in run.answer()[0]
    assert np.unique(run.model.visited).tolist() == [*range(24, 37)]
    assert vf.evaluate(run.save("run"), 3).mean_return == -13
    page = run.report("page.html").read_text()
    assert page.index("random play, at") < page.index("policy met") < page.index("<summary>Settings")
    assert page == vf.write_report("run").read_text()


def walks(count=400, length=5):
    """Each step pays its `x`, which never changes, and noise."""
    rng, left = np.random.default_rng(0), np.tile(np.arange(length, 0, -1), count)
    groups, x = np.arange(count).repeat(length), rng.normal(size=count).repeat(length)
    X = pd.DataFrame({"worth": x * left, "left": left, "noise": rng.normal(size=len(x))})
    X["kind"] = rng.choice(["a", "b"], len(x))
    return X, x + rng.normal(size=len(x)) / 2, groups


def test_the_estimator_in_scikit_learns_tools():
    X, rewards, groups = walks()
    y, model = vf.returns(rewards, groups), vf.ValueRegressor("lstd")
    assert y == pytest.approx(pd.Series(rewards)[::-1].groupby(groups[::-1]).cumsum()[::-1])
    scores = cross_val_score(model, X, y, groups=groups, cv=GroupKFold(3), params={"groups": groups})
    assert scores.min() > 0.9 and clone(model).get_params() == model.get_params()
    weights = permutation_importance(
        model.fit(X, y, groups), X, y, n_repeats=2, random_state=0
    ).importances_mean
    assert weights[0] > 1 and abs(weights[2:]).max() < 0.01
    scaled = make_column_transformer((StandardScaler(), ["worth", "left"]))
    piped = make_pipeline(scaled, clone(model)).fit(X, y, valueregressor__groups=groups)
    assert np.abs(piped.predict(X) - X.worth).mean() < 0.15
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[X.columns[::-1]])


def test_the_estimator_is_fit_with_interleaved_and_unfinished_episodes():
    X, rewards, groups = walks()
    kept = (groups % 3 > 0) | (X.left > 2)
    log = X.assign(reward=rewards, case=groups, end=X.left == 1)[kept].sort_values(
        "left", ascending=False, kind="stable"
    )
    options = {"method": "lstd", "gamma": 0.9}
    direct = vf.fit(
        log, episode="case", state="worth,left", reward="reward", terminal="end", lam=0.5, ridge=1, **options
    )
    model = vf.ValueRegressor(settings={"lam": 0.5, "ridge": 1}, **options)
    X, y = log[["worth", "left"]], vf.returns(log.reward, log.case, 0.9)
    model.fit(X, y, groups="c" + log.case.astype(str), finished=log.case % 3 > 0)
    assert model.result_.unfinished == 134 and model.predict(X) == pytest.approx(direct.predict(X), abs=1e-6)


def test_any_regressor_can_be_the_function():
    X, rewards, groups = walks(200)
    log, columns = X.assign(reward=rewards, episode=groups), {"state": "worth,left,kind"}
    result = vf.fit(log, features=LinearRegression(), **columns)
    assert result.held_out["rmse"] < 1.1 and "LinearRegression" in result.report().read_text()
    log["move"] = np.arange(len(log)) % 2
    log["reward"] = log.move * np.sign(log.noise)
    policy = vf.fit(
        log, features=DecisionTreeRegressor(max_depth=2), action="move", state="noise,left", gamma=0.5
    )
    assert policy.model.best_actions([(-1, 3), (1, 3)]).tolist() == [0, 1]
    for refused in (lambda: result.save("run"), lambda: vf.fit(log, features=LinearRegression(), out="run")):
        with pytest.raises(vf.InputError, match="pickle"):
            refused()
    with pytest.raises(vf.InputError, match="regressor"):
        vf.fit(log, features=LogisticRegression(), **columns)
    assert not Path("run").exists()


def test_help_has_topics_and_an_example():
    text = valuefn("fit", "--help").stdout
    assert (
        text.index("The columns:")
        < text.index("--episode")
        < text.index("How to learn")
        < text.index("--lam")
    )
    valuefn("example", "--out", "tickets.csv")
    valuefn(*text.partition("Example:")[2].replace("\\", "").split()[1:], "--method", "lstd")
    assert Path("runs/tickets/model.safetensors").exists()


def test_a_trial_without_its_key_is_not_taken_for_one_long_episode():
    rng = np.random.default_rng(0)
    trial = {"age": rng.integers(3, size=300), "offer": rng.integers(2, size=300), "spend": rng.random(300)}
    with pytest.raises(vf.InputError, match="each row is a case of its own"):
        vf.fit(trial, state="age", action="offer", reward="spend")
    assert vf.fit(trial, state="age", action="offer", outcome="spend").episodes == 300
    bought = vf.fit(trial | {"spend": trial["spend"] < 0.5}, state="age", action="offer", outcome="spend")
    assert "the chance of spend was" in bought.answer()[0] and "percentage points" in bought.answer()[0]


def test_predict_says_that_a_date_alone_leaves_out_that_days_rows(fitted):
    day = LOG["at"].max().normalize()
    notes = vf.predict(fitted, LOG, "open.csv", as_of=str(day.date()))["notes"]
    assert f"{(LOG['at'] > day).sum()} rows later that day" in notes[0]
    assert not vf.predict(fitted, LOG, "later.csv", as_of=str(LOG["at"].max()))["notes"]
