"""Fits of trials whose effects are known."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from exports import day

import valuefn as vf

TRIAL = {"episode": "person", "state": "age,region", "action": "offer", "reward": "spend"}
COSTS = {"letter": 1, "call": 4}


def people(count, seed):
    rng = np.random.default_rng([seed, 1])
    ages, regions = rng.integers(18, 80, count), rng.choice(["north", "south", "west"], count)
    return pd.DataFrame({"person": range(count), "age": ages + rng.random(count), "region": regions})


def varied(rows):
    return {"none": 0 * rows.age, "letter": 4.0 * (rows.age < 40), "call": 9.0 * (rows.region == "west")}


def constant(rows):
    return {"none": 0 * rows.age, "letter": 0 * rows.age + 1.5}


def trial(effects, count=4000, seed=0, noise=4):
    rng, rows = np.random.default_rng(seed), people(count, seed)
    gains = pd.DataFrame(effects(rows))
    taken = rng.integers(gains.shape[1], size=count)
    spend = rows.age / 4 + gains.to_numpy()[range(count), taken] + rng.normal(0, noise, count)
    return rows.assign(offer=gains.columns[taken], spend=spend)


def true_gain(rows, actions):
    gains = pd.DataFrame(varied(rows))
    return gains.to_numpy()[range(len(rows)), gains.columns.get_indexer(actions)].sum()


@pytest.fixture(scope="module")
def priced():
    return vf.fit(trial(varied), cost=COSTS, **TRIAL)


def test_uplifts_follow_the_effects_and_values_average_to_their_arms(priced):
    log, new = trial(varied), people(2000, 9)
    answers = vf.predict(priced.model, new)
    for action in COSTS:
        assert np.mean((answers[f"uplift_{action}"] - varied(new)[action]) ** 2) < 0.6
        assert answers[f"uplift_{action}"].to_numpy() == pytest.approx(
            answers[f"value_{action}"] - answers["value_none"]
        )
    arms = log.groupby("offer").spend.agg(["mean", "sem"]).loc[[*priced.model.actions]]
    assert (abs(priced.model.action_values(log).mean(axis=0) - arms["mean"]) < 1.5 * arms["sem"]).all()
    assert (priced.control, priced.verdict, priced.targeting["verdict"]) == ("none", "better", "better")


def test_a_budget_goes_where_it_gains_the_most(priced):
    new = people(1000, 9)
    answers = vf.predict(priced.model, new, budget=250)
    assert answers.best_action_cost.tolist() == [COSTS.get(action, 0) for action in answers.best_action]
    assert 249 <= answers.best_action_cost.sum() <= 250
    assert true_gain(new, answers.best_action) >= 0.97 * 4 * 250  # all of it on letters to the young
    assert set(priced.model.best_actions(new, budget=0)) == {"none"}
    assert (priced.model.best_actions(new, budget=1e9) == priced.model.best_actions(new)).all()
    with pytest.raises(vf.InputError, match="budget"):
        vf.predict(priced.model, new, budget=-1)


def test_the_estimate_and_the_curve_hold_the_true_gain(priced):
    new = people(20_000, 9)
    advice = vf.predict(priced.model, new)
    worth = new.age.mean() / 4 + (true_gain(new, advice.best_action) - advice.best_action_cost.sum()) / len(
        new
    )
    assert priced.interval[0] < worth < priced.interval[1]
    assert advice.value.mean() == pytest.approx(worth, abs=0.3)
    point = priced.targeting["curve"][4]
    gain = true_gain(new, priced.model.best_actions(new, budget=point["spent"] * len(new))) / len(new)
    assert point["random_interval"][1] < point["gain_interval"][0] < gain < point["gain_interval"][1]


def test_a_stored_fit_and_its_graph_give_the_same_advice(priced):
    new = people(300, 9)
    priced.save("fit")
    vf.export("fit", "fit.onnx")
    answers = vf.predict("fit", new)
    pd.testing.assert_frame_equal(answers, vf.predict(priced.model, new))
    inputs = {"age": new.age.to_numpy(), "region": new.region.to_numpy(object)}
    value, action, uplifts = onnxruntime.InferenceSession("fit.onnx").run(
        ["value", "action", "uplifts"], inputs
    )
    assert action.tolist() == answers.best_action.tolist()
    assert value == pytest.approx(answers.value, abs=1e-4)
    assert uplifts == pytest.approx(priced.model.uplifts(new), abs=1e-4)
    assert vf.evaluate_log("fit", trial(varied)).estimate == pytest.approx(priced.estimate, abs=0.05)


def test_a_loss_to_make_small_mirrors_a_reward(priced):
    log, new = trial(varied), people(500, 9)
    mirrored = vf.fit(log.assign(spend=-log.spend), cost=COSTS, goal="min", **TRIAL)
    assert mirrored.estimate == pytest.approx(-priced.estimate)
    assert mirrored.targeting["verdict"] == "better"
    assert (mirrored.model.best_actions(new, budget=200) == priced.model.best_actions(new, budget=200)).all()


def test_a_constant_gain_stays_constant_and_targeting_is_not_claimed():
    fits = [vf.fit(trial(constant, 3000, seed), control="none", **TRIAL) for seed in range(4)]
    uplifts = np.array([vf.predict(fit.model, people(500, 9)).uplift_letter for fit in fits])
    assert uplifts.min() > 0 and uplifts.std(axis=1).mean() < 0.1
    assert uplifts.mean() == pytest.approx(1.5, abs=0.25)
    assert "better" not in {fit.targeting["verdict"] for fit in fits}
    assert "cannot show that choosing whom to treat" in str(fits[0])


@pytest.mark.parametrize("hidden", [False, True])
def test_an_action_that_went_to_the_best_customers_is_not_credited_with_them(hidden):
    """The cause is either in the state, or known only through the logged propensities."""
    rng, log = np.random.default_rng(0), people(8000, 0)
    keen = rng.random(8000) < 0.5 if hidden else log.age > 50
    chance = np.where(keen, 0.85, 0.15)
    treated = rng.random(8000) < chance
    log = log.assign(offer=1 * treated, spend=6 * keen - treated + rng.normal(size=8000))
    if hidden:
        log["propensity"] = np.where(treated, chance, 1 - chance)
    fit = vf.fit(log, control=0, **TRIAL)
    assert fit.model.uplifts(log)[:, 1].mean() == pytest.approx(-1, abs=0.3)
    assert fit.model.best_actions(log).mean() < 0.02


@pytest.mark.parametrize("control", [None, 0])
def test_propensities_and_later_rewards_shape_a_policy_of_two_decisions(control):
    """A gift costs 1 now and brings 3 later. It mostly went to those who, unseen, spend little."""
    rng, count = np.random.default_rng(0), 4000
    poor = rng.random(count) < 0.5
    chance = np.where(poor, 0.85, 0.15)
    gift, idle = rng.random(count) < chance, rng.integers(2, size=count)
    first = {"stage": "new", "action": 1 * gift, "reward": -1.0 * gift - 6 * poor + rng.normal(size=count)}
    first["propensity"] = np.where(gift, chance, 1 - chance)
    second = {"stage": np.where(gift, "pleased", "cool"), "action": idle, "reward": 3.0 * gift - idle}
    log = pd.concat([pd.DataFrame(first), pd.DataFrame(second | {"propensity": 0.5})]).sort_index(
        kind="stable"
    )
    fit = vf.fit(log.assign(episode=log.index), state="stage", action="action", control=control)
    assert fit.model.best_actions(["new", "pleased", "cool"]).tolist() == [1, 0, 0]
    assert np.diff(fit.model.action_values(["new", "cool"])).ravel() == pytest.approx([2, -1], abs=0.4)


def test_each_form_of_a_cost():
    log, new = trial(constant, 2000), people(200, 9)
    sent, rng = log.offer == "letter", np.random.default_rng(0)

    def costs(log, new, **options):
        model = vf.fit(log, **TRIAL | options).model
        answers = vf.predict(model, new)
        return answers.best_action_cost.where(answers.best_action == "letter")

    assert set(costs(log, new, cost=" Letter = 0.5; none=0")) == {0.5}
    assert set(costs(log, new, cost=0.5, control="none")) == {0.5}
    assert set(costs(log.assign(paid=np.where(sent, 0.5, np.nan)), new, cost="paid")) == {0.5}
    redeemed = costs(
        log.assign(paid=sent * (rng.random(2000) < np.where(log.age < 40, 0.9, 0.1)) * 1.0), new, cost="paid"
    )
    assert np.abs(redeemed.to_numpy() - np.where(new.age < 40, 0.9, 0.1)).mean() < 0.06
    prices = np.tile([0.2, 3.0], 100)
    priced = costs(
        log.assign(price=rng.uniform(0, 3, 2000)), new.assign(price=prices), cost="price", control="none"
    )
    assert priced.fillna(3.0).tolist() == prices.tolist() and priced[1::2].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "nothing"}, "--control action 'nothing'"),
        ({"cost": "leter=1"}, "letter"),
        ({"cost": "letter=-1"}, "at least 0"),
        ({"cost": "letter=1,5"}, "such as 1.5"),
        ({"cost": 2}, "--control"),
        ({"cost": "muddled"}, "add it to --state"),
        ({"cost": "paid", "state": "age,paid"}, "gives the action away"),
        ({"cost": "letter=1", "reward": None, "outcome": "region=west", "state": "age"}, "can never pay"),
        ({"cost": 2, "action": None}, "needs --action"),
        ({"cluster": "gappy"}, "Every row needs its --cluster"),
    ],
)
def test_bad_settings_are_named(options, message):
    log = trial(constant, 400)
    log = log.assign(muddled=log.age / 80 + 5 * (log.offer == "letter"), gappy=log.region.where(log.age > 20))
    log["paid"] = log.age * (log.offer == "letter")
    with pytest.raises(vf.InputError, match=message):
        vf.fit(log, **TRIAL | options)


def test_stores_that_were_randomised_are_the_observations():
    rng, log = np.random.default_rng(0), people(3000, 0)
    store = rng.integers(20, size=3000)
    log = log.assign(store=store, offer=store % 2, spend=rng.normal(size=20)[store] + rng.normal(size=3000))
    options = TRIAL | {"state": "age,store", "control": 0}
    with pytest.raises(vf.InputError, match="--cluster store"):
        vf.fit(log, **options)
    fit = vf.fit(log, cluster="store", **options)
    means = log.groupby("store").spend.mean()
    error = np.hypot(means[::2].sem(), means[1::2].sem())
    assert 1.7 * error < np.ptp(fit.effects[0]["interval"]) / 2 < 3.5 * error
    assert fit.verdict == "cannot tell" and fit.columns["state"] == ["age"]
    assert vf.fit(log[store < 6], cluster="store", **options).effects == []


def test_allowed_actions_are_sets_in_predict_and_in_a_graph():
    log = trial(lambda rows: constant(rows) | {"call": 0 * rows.age + 4}, 1500, noise=1)
    log["may"] = np.where((log.offer == "call") | (log.person % 2 == 0), "none,letter,call", "none,letter")
    fit = vf.fit(log, allowed="may", **TRIAL)
    best = {
        "letter|none": "letter",
        "['NONE', 'Call']": "call",
        " none ": "none",
        "fax; letter": "letter",
        "": "call",
    }
    new = people(len(best), 9).assign(may=[*best])
    assert vf.predict(fit.model, new).best_action.tolist() == [*best.values()]
    assert [fit.model.act(row) for row in new.to_dict("records")] == [*best.values()]
    vf.export(fit.model, "fit.onnx")
    inputs = {"age": new.age.to_numpy()} | {name: new[name].to_numpy(object) for name in ("region", "may")}
    assert onnxruntime.InferenceSession("fit.onnx").run(["action"], inputs)[0].tolist() == [*best.values()]
    with pytest.raises(vf.InputError, match="names none of the model's actions"):
        vf.predict(fit.model, new.assign(may="fax"))


def test_a_horizon_allows_for_customers_who_leave_unannounced():
    """Members and guests buy every 10 days until they leave, which a member does a third as fast."""
    rng, rows, lives = np.random.default_rng(0), [], {"guest": 40, "member": 120}
    for customer in range(1500):
        plan, at = rng.choice([*lives]), rng.uniform(0, 300)
        end = min(at + rng.exponential(lives[plan]), 300)
        while at < end:
            rows.append((customer, day(at), plan, 10.0))
            at += rng.exponential(10)
    log = pd.DataFrame(rows, columns=["id", "at", "plan", "paid"])
    fit = vf.fit(
        log, episode="id", time="at", reward="paid", action="plan", control="guest", horizon="90days"
    )
    worth = {plan: life * (1 - np.exp(-90 / life)) for plan, life in lives.items()}
    assert fit.effects[0]["estimate"] == pytest.approx(worth["member"] - worth["guest"], rel=0.15)
    assert fit.verdict == "better"


def test_no_money_goes_to_customers_who_have_left():
    rng, rows = np.random.default_rng(0), []
    for customer in range(1000):
        offer, at = rng.choice(["none", "coupon"]), rng.uniform(0, 300)
        end = min(at + rng.exponential(150), 400)
        while at < end:
            rows.append((customer, day(at), offer, 30.0 if offer == "coupon" else 20.0))
            at += rng.exponential(15)
    log = pd.DataFrame(rows, columns=["id", "at", "offer", "paid"])
    fit = vf.fit(
        log, episode="id", time="at", reward="paid", action="offer", cost="coupon=5", horizon="90days"
    )
    for budget in (None, 250):
        advice = vf.predict(fit.model, log, as_of=str(day(400)), budget=budget)
        treated = advice.best_action == "coupon"
        assert treated.sum() >= 50 and advice.idle[treated].max() < 100
        assert advice.uplift_coupon[treated].min() >= max(5, advice.uplift_coupon[~treated].max())


@pytest.mark.parametrize("options", [{"holdout": 0}, {"holdout": 0.3}, {"method": "lspi"}])
def test_a_thin_control_is_still_there_for_a_budget_and_effects_are_before_costs(options):
    log, new = trial(varied, 3000, noise=1), people(300, 9)
    fit = vf.fit(log[(log.offer != "none") | (log.person % 8 == 0)], cost=COSTS, **TRIAL | options)
    assert fit.method == options.get("method", "uplift")
    assert 90 < vf.predict(fit.model, new, budget=100).best_action_cost.sum() <= 100
    assert fit.effects[0]["action"] == "call" and fit.effects[0]["estimate"] == pytest.approx(3, abs=0.8)
