"""What holds for every kind of value and every method, as of a date."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exports import day

import valuefn as vf

NOW = day(300)
ROWS = {"episode": "id", "time": "at", "state": "stage,kind"}
ENDS = ROWS | {"terminal": "stage=won,lost"}
SPELLS = {"episode": "id", "time": "at", "until": "closed", "state": "kind"}
MODES = {
    "time": ENDS | {"time_to_go": "days"},
    "time within a horizon": ENDS | {"time_to_go": "days", "horizon": 60},
    "discounted time": ENDS | {"time_to_go": "days", "gamma": 0.9, "gamma_per": "week"},
    "outcome": ENDS | {"outcome": "stage=won"},
    "final reward": ENDS | {"reward": "price", "horizon": 200},
    "purchases": ROWS | {"reward": "paid", "horizon": 60},
    "discounted purchases": ROWS | {"reward": "paid", "gamma": 0.8, "gamma_per": "month"},
    "spells": SPELLS,
    "outcome of spells": SPELLS | {"outcome": "result=won"},
    "subscriptions": SPELLS | {"reward": "fee", "reward_per": "month"},
}
METHODS = {"default": {}, "lstd": {"method": "lstd"}, "mc": {"method": "mc"}, "trees": {"features": "trees"}}


@cache
def log_of(mode):
    """Kind b is slower, wins more often and spends more."""
    rng, count = np.random.default_rng(0), 260
    large, began = rng.random(count) < 0.5, rng.uniform(0, 330, count)
    cases = pd.DataFrame({"id": range(count), "kind": np.where(large, "b", "a"), "stage": "new"})
    if "purchases" in mode:
        own = np.repeat(np.arange(count), 1 + rng.poisson(np.where(large, 0.06, 0.015) * (400 - began)))
        times = np.where(np.diff(own, prepend=-1), began[own], rng.uniform(began[own], 400))
        return cases.iloc[own].assign(at=day(times), paid=rng.gamma(5, 4, len(own))).reset_index(drop=True)
    middle, end = began + rng.gamma(3, np.where(large, 5, 1.5), (2, count)).cumsum(axis=0)
    result = np.where(rng.random(count) < np.where(large, 0.8, 0.2), "won", "lost")
    if "until" in MODES[mode]:
        return cases.assign(at=day(began), closed=day(end), result=result, fee=rng.choice([9.0, 11.0], count))
    stages = (began, "new", 0), (middle, "talks", 0), (end, result, (result == "won") * 100)
    return pd.concat([cases.assign(at=day(t), stage=s, price=x) for t, s, x in stages], ignore_index=True)


@cache
def fitted(mode, method):
    return vf.fit(log_of(mode), **MODES[mode], **METHODS[method], as_of=NOW)


def answers(fit, log):
    found = vf.predict(fit, log, as_of=NOW).set_index("id")
    return found[found.columns.difference(log.columns)].select_dtypes("number")


EVERY = pytest.mark.parametrize(
    ("mode", "method"),
    [(mode, method) for k, mode in enumerate(MODES) for method in ("default", [*METHODS][1 + k % 3])],
)


@EVERY
def test_the_contracts(mode, method):
    fit, log = fitted(mode, method), log_of(mode)
    found = answers(fit, log)
    assert np.isfinite(found.to_numpy()).all()
    assert (found.value_low <= found.value).all() and (found.value <= found.value_high).all()

    # A state that matters changes the answer.
    new = log.iloc[[0, 0]].assign(id=[0, 1], kind=["a", "b"], at=NOW - pd.Timedelta(hours=1), closed=pd.NaT)
    small, large = vf.predict(fit, new, as_of=NOW).value
    assert large > 1.5 * small

    # No other episode does.
    for some in (found.index[:1], found.index[1::3]):
        pd.testing.assert_frame_equal(answers(fit, log[log.id.isin(some)]), found.loc[some], rtol=1e-4)

    # Nor does anything later, in the fit or in the question.
    known = log[log["at"] <= NOW]
    if "closed" in known:
        known = known.assign(
            closed=known.closed.where(known.closed <= NOW), result=known.result.where(known.closed <= NOW)
        )
    again = vf.fit(known, **MODES[mode], **METHODS[method], as_of=NOW)
    pd.testing.assert_frame_equal(answers(again, known), found)


@pytest.mark.parametrize("mode", MODES)
def test_a_stored_fit_answers_alike_and_its_settings_repeat_it(mode):
    fit, log = fitted(mode, "default"), log_of(mode)
    fit.save("run")
    pd.testing.assert_frame_equal(answers("run", log), answers(fit, log))
    stored = json.loads(Path("run/settings.json").read_text())["settings"]
    again = vf.fit(**stored | {"log": log})
    assert str(again) == str(fit)
    assert "How far to trust it" in vf.write_report("run").read_text()


@pytest.mark.parametrize("mode", [name for name in MODES if "outcome" not in name])
def test_the_mean_and_the_quantiles_are_of_one_distribution(mode):
    model, log, levels = fitted(mode, "default").model, log_of(mode), (np.arange(999) + 0.5) / 999
    for asked, spelling in (
        (log, {"as_of": NOW}),
        (log[log.stage == "new"][:30].filter(["stage", "kind"]), {}),
    ):
        quantiles, means = model.quantiles(asked, levels, **spelling), model.predict(asked, **spelling)
        assert (np.diff(quantiles) >= 0).all()
        assert quantiles.mean(axis=1) == pytest.approx(means, rel=0.04, abs=0.02 * means.mean())


def test_a_chance_of_finishing_is_the_level_of_that_quantile():
    model, log = fitted("time", "default").model, log_of("time")
    one = log[log.id == vf.predict(model, log, as_of=NOW).id.iloc[0]]
    for level, days in zip((0.1, 0.5, 0.9), model.quantiles(one, as_of=NOW)[0], strict=True):
        assert model.within(one, days, as_of=NOW) == pytest.approx([level], abs=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("episodes", [3, 12, 60])
def test_a_small_log_gets_finite_answers_or_a_refusal(mode, episodes):
    log = log_of(mode)
    log = log[log.id < episodes]
    now = log["at"].quantile(0.8)
    try:
        fit = vf.fit(log, **MODES[mode], as_of=now)
    except vf.InputError as error:
        assert episodes == 3 and "value 'won'" in str(error)
        return
    assert (
        np.isfinite(fit.predict(log, as_of=now)).all()
        and np.isfinite(fit.predict(log[log["at"] < now])).all()
    )


@pytest.mark.parametrize("mode", MODES)
def test_evaluate_scores_the_same_values_against_what_followed(mode):
    fit, log, then = fitted(mode, "default"), log_of(mode), day(200)
    scores = vf.evaluate_log(fit, log, as_of=then)
    assert scores.predicted_total == pytest.approx(fit.predict(log, as_of=then).sum(), rel=1e-6)
    assert scores.observed_total == pytest.approx(scores.predicted_total, rel=0.35)
    by_rows = vf.evaluate_log(fit, log)
    assert by_rows.observed_total == pytest.approx(by_rows.predicted_total, rel=0.2)
