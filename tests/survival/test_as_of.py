"""`--as-of`, and the inputs that come from an episode's history."""

import numpy as np
import pandas as pd
import pytest
from exports import CASES, SHOP, customers, day, reviews, until, waits
from hypothesis import given, settings, strategies as st

import valuefn as vf
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling

TICKETS = CASES | {"episode": "ticket", "state": "stage,priority"}
CHOOSING = {"state": "stage", "action": "priority", "goal": "min"}


def tampered(log, moment, rng):
    """The log with its rows after the moment deleted, altered or repeated."""
    late = log[log["at"] > moment].sample(frac=rng.uniform(0, 1.5), replace=True, random_state=rng)
    late = late.assign(at=late["at"] + pd.to_timedelta(rng.integers(0, 999, len(late)), "D"))
    for name in late.columns.drop("at"):
        late[name] = rng.choice([*late[name], "never seen", ""], len(late))
    return pd.concat([log[log["at"] <= moment], late])


@settings(max_examples=3)
@given(st.integers(0, 99), st.integers(30, 80))
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: vf.example_log(500).to_pandas(), TICKETS),
        (lambda: vf.example_log(99).to_pandas(), TICKETS | {"state": "stage,@previous:stage,@elapsed"}),
        (lambda: vf.example_log(300).to_pandas(), TICKETS | CHOOSING),
        (lambda: customers(150, 120, 60).sort_values("at"), SHOP | {"horizon": "2weeks"}),
    ],
)
def test_rows_after_the_moment_change_nothing(make, options, seed, days):
    log, moment, found = make(), day(days), []
    for each in (log, tampered(log, moment, np.random.default_rng(seed))):
        each.to_csv("log.csv", index=False)
        result = vf.fit("log.csv", **options, as_of=moment)
        found.append((str(result), result.predict("log.csv", as_of=moment).tolist()))
    assert found[0] == found[1]


def test_predict_lists_the_open_cases_with_their_due_dates():
    log, moment = vf.example_log().to_pandas(), pd.Timestamp("2025-03-01")
    log.to_csv("log.csv", index=False)
    result = vf.fit("log.csv", **TICKETS, as_of="2025-03-01", out="run")
    vf.predict("run", "log.csv", "open.csv", as_of="2025-03-01")
    found = pd.read_csv("open.csv", parse_dates=["at", "due"])
    latest = log[log["at"] <= moment].drop_duplicates("ticket", keep="last").query("stage != 'closed'")
    assert found.ticket.tolist() == latest.ticket.tolist() and found.stage.tolist() == latest.stage.tolist()
    assert found.idle.tolist() == pytest.approx(((moment - found["at"]).dt.total_seconds() / 86400).tolist())
    assert found.value.tolist() == pytest.approx(((found.due - moment).dt.total_seconds() / 86400), abs=1e-4)
    assert found.value.tolist() == pytest.approx(result.predict(log, as_of=moment))
    assert (found.value_low <= found.value).all() and (found.value <= found.value_high).all()


def test_a_backtest_scores_the_open_cases_against_what_followed():
    log = waits(1000, 90, shape=2)
    result, times = vf.fit(log, "lstd", **CASES, as_of=day(90)), log.pivot(index="id", columns="stage")["at"]
    left = (times.closed - day(90)).dt.total_seconds()[times.closed > day(90)] / 86400
    judged = vf.evaluate_log(result, log, as_of=day(90))
    assert judged.scored_rows == len(left) and "For a backtest" not in str(judged)
    assert "For a backtest" in str(vf.evaluate_log(result, log, as_of=day(60)))
    assert judged.mae == pytest.approx(np.abs(result.predict(log, as_of=day(90)) - left).mean())


def test_a_missed_terminal_value_is_named():
    log = until(waits(1000, 300, mean=3), 300).copy()
    log.loc[(log.stage == "closed") & (log.id % 4 == 0), "stage"] = "cancelled"
    assert "stage=cancelled" in " ".join(vf.fit(log, "lstd", **CASES).notes)
    assert not vf.fit(log, "lstd", **CASES | {"terminal": "stage=closed,cancelled"}).notes


def test_a_stray_date_is_not_taken_for_the_export():
    log = until(waits(100, 90), 90).copy()
    log.loc[0, "at"] = pd.Timestamp("2052-01-01")
    with pytest.raises(vf.InputError, match="long after nearly all others"):
        vf.fit(log[log.index != 100], **CASES)


def test_named_history_matches_pandas():
    log = customers(40, 200, 50).sort_values(["id", "at"], ignore_index=True)
    log["kind"], log["score"] = np.where(log.paid > 30, "large", "small"), log.paid.where(log.index % 3 == 0)
    own, days = log.groupby("id"), lambda x: x.dt.total_seconds() / 86400
    expected = {
        "@previous:paid": own.paid.shift(),
        "@last:score": own.score.ffill(),
        "@count:kind=large": (log.kind == "large").groupby(log.id).cumsum(),
        "@since": days(own["at"].diff()),
        "@since:kind=large": days(log["at"] - log["at"].where(log.kind == "large").groupby(log.id).ffill()),
        "@total": own.paid.cumsum() - log.paid,
        "@total:30days": own.rolling("30D", on="at").paid.sum().to_numpy() - log.paid,
        "@weekday": log["at"].dt.day_of_week,
        "@hour": log["at"].dt.hour,
    }
    columns = Columns(**SHOP | {"state": ",".join(expected)})
    found = read_log(log, columns, Spelling()).data.states[:]
    np.testing.assert_allclose(found, np.column_stack([*expected.values()]).astype(float), atol=1e-6)


def test_the_default_uses_history_where_it_is_given():
    log = reviews()
    result = vf.fit(log, **CASES, out="run")
    asked = pd.DataFrame(
        {"id": [1, 1, 2, 2], "at": day([0, 1, 0, 1]), "stage": ["post", "review", "web", "review"]}
    )
    for model in (result, vf.load("run")):
        assert model.predict(asked)[[1, 3]] == pytest.approx([20, 2], abs=2)
        assert model.predict(asked, as_of=day(1.5)) == pytest.approx([19.5, 1.5], abs=2.5)
        assert model.predict(["review"]) == pytest.approx([11], abs=1)
        assert model.predict(asked.iloc[[1, 3]]) == pytest.approx([11, 11], abs=1)
    assert result.history and result.backtested
    assert vf.evaluate_log(result, log).rmse < 0.6 * vf.evaluate_log(vf.fit(log, "lstd", **CASES), log).rmse


def test_rows_without_their_history_are_refused_if_it_was_named():
    log = reviews(300)
    result = vf.fit(log, **CASES | {"state": "stage,@previous:stage"})
    with pytest.raises(vf.InputError, match="earlier rows"):
        result.predict(log[log.stage == "review"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"as_of": "soon"}, "--as-of"),
        ({"as_of": "2020-01-01"}, "No row is as early"),
        ({"horizon": "-3days"}, "positive amount"),
        ({"horizon": "1.5.days"}, "positive amount"),
        ({"gamma_per": "day"}, "needs a --gamma"),
        ({"horizon": 9, "gamma": 0.9}, "--gamma-per"),
        ({"state": "stage,@count:stage"}, "@count:COL=VALUE"),
        ({"state": "stage,@count:stage=opne"}, "open"),
    ],
)
def test_bad_flags_are_named(options, message):
    with pytest.raises(vf.InputError, match=message):
        vf.fit(waits(30, 90), **CASES | options)
