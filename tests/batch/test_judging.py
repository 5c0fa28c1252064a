"""Off-policy evaluation: against plain formulas, against the truth, and on bad input."""

import numpy as np
import pandas as pd
import pytest
from decisions import Toy, bandit

import valuefn as vf

POLICY = np.array([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8], [0.0, 1.0, 0.0], [0.3, 0.3, 0.4]])
NEAR = 0.3 * POLICY + 0.7 * Toy().behaviour
LOGGED = {"action": "action", "propensity": "propensity"}


def test_importance_sampling_is_the_plain_formula():
    log, gamma = Toy().log(200), 0.9
    log = log.assign(
        t=log.groupby("episode").cumcount(), ratio=POLICY[log.state, log.action] / log.propensity
    )
    weights = log.pivot(index="episode", columns="t", values="ratio").fillna(1).cumprod(axis=1)
    rewards = log.pivot(index="episode", columns="t", values="reward").fillna(0)
    expected = ((weights * rewards).sum() / weights.sum()) @ gamma ** np.arange(weights.shape[1])
    found, last = vf.evaluate_log(POLICY, log, gamma=gamma), weights.iloc[:, -1]
    assert found.estimates["importance-sampling"]["estimate"] == pytest.approx(expected)
    assert found.effective_sample_size == pytest.approx(last.sum() ** 2 / (last**2).sum())
    assert found.logged_return == pytest.approx((rewards @ gamma ** np.arange(weights.shape[1])).mean())


def test_the_intervals_are_those_of_resampling_whole_episodes():
    log, rng = Toy().log(600), np.random.default_rng(0)
    rows = list(log.groupby("episode").indices.values())

    def resampled():
        drawn = [rows[each] for each in rng.integers(600, size=600)]
        again = log.iloc[np.concatenate(drawn)].assign(episode=np.repeat(range(600), [len(e) for e in drawn]))
        return [each["estimate"] for each in vf.evaluate_log(NEAR, again).estimates.values()]

    widths = [np.ptp(each["interval"]) for each in vf.evaluate_log(NEAR, log).estimates.values()]
    assert widths == pytest.approx(2 * 1.96 * np.std([resampled() for _ in range(30)], axis=0), rel=0.35)


@pytest.mark.parametrize("limit", [1000, 3])
@pytest.mark.parametrize("propensity", ["propensity", "none"])
def test_every_estimator_finds_the_true_value(limit, propensity):
    toy = Toy()
    found = vf.evaluate_log(NEAR, toy.log(20_000, 1, limit), action="action", propensity=propensity)
    for each in found.estimates.values():
        assert each["estimate"] == pytest.approx(toy.worth(NEAR), abs=0.75 * np.ptp(each["interval"]))
        assert np.ptp(each["interval"]) < 0.25 < abs(toy.worth(NEAR) - found.logged_return)
    assert found.logged_return == pytest.approx(toy.worth(toy.behaviour), abs=0.08)
    assert found.propensities == ("estimated" if propensity == "none" else "logged")
    assert ("are estimated" in str(found)) == (propensity == "none")


def test_intervals_cover_and_useless_actions_are_not_called_better():
    covered = better = 0
    for seed in range(40):
        toy = Toy(seed, effect=seed % 2)
        fit = vf.fit(toy.log(150, seed), **LOGGED)
        covered += (
            fit.interval[0] <= toy.worth(np.eye(3)[fit.model.best_actions(range(4))]) <= fit.interval[1]
        )
        better += fit.verdict == "better" and not seed % 2
    assert covered >= 35 and better <= 2


def test_the_estimate_and_the_values_do_not_share_the_winners_luck():
    log = bandit({f"arm {k}": (0.0, 10) for k in range(100)})
    hopeful = vf.fit(log, action="action", caution=0, holdout=0)
    assert hopeful.predict(["s"])[0] > 0.5 and hopeful.estimate is None
    fits = [vf.fit(log, action="action", caution=0, seed=seed) for seed in range(10)]
    assert np.mean([fit.estimates["fitted-q"]["estimate"] for fit in fits]) < 0.5
    assert fits[0].predict(["s"])[0] == pytest.approx(fits[0].estimates["fitted-q"]["estimate"])


def test_a_state_that_hides_something_is_caught_by_the_weights():
    """The first action decides the last reward, and the state between does not show it."""
    first = np.random.default_rng(0).integers(2, size=2000)
    log = {"episode": np.arange(4000) // 2, "state": ["start", "later"] * 2000, "propensity": [0.5] * 4000}
    log |= {"action": np.ravel([first, first[::-1]], "F"), "reward": np.ravel([0 * first, first], "F")}
    found = vf.evaluate_log(lambda state: 1, log)
    assert found.estimates["fitted-q"]["estimate"] == pytest.approx(0.5, abs=0.05)
    assert (found.estimator, found.estimate) == ("doubly-robust", pytest.approx(1, abs=0.01))


def test_what_features_cannot_express_is_not_taken_for_an_effect():
    """Each action is usual in its own narrow stripes, which differ in reward. The action changes nothing."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 6000)
    chance = np.where(x % 2 < 1, 0.8, 0.2)
    action = rng.random(6000) < chance
    log = {"state": x, "action": 1 * action, "propensity": np.where(action, chance, 1 - chance)}
    log |= {"reward": 1.0 * (x % 2 < 1), "episode": np.arange(6000) // 20}
    found = vf.evaluate_log(lambda state: 1, log)
    assert found.estimator == "marginal-doubly-robust"
    assert found.interval[0] < 10 < found.interval[1] < 13  # the action's own rows would say 16


def test_a_rare_reward_is_covered():
    vf.record("FrozenLake-v1", "log.csv", episodes=500)
    fit = vf.fit("log.csv", **LOGGED)
    truth = vf.evaluate(fit, 1000, env="FrozenLake-v1").mean_return
    assert fit.interval[0] < truth < fit.interval[1]


@pytest.mark.parametrize(("holdout", "judges"), [(None, 300), (0.3, 90)])
def test_episodes_that_chose_the_policy_never_judge_it(holdout, judges):
    toy = Toy()
    fit = vf.fit(log := toy.log(300), **LOGGED, holdout=holdout, out="run")
    again = vf.evaluate_log("run", log)
    assert again.judged_episodes == fit.judged_episodes == judges
    assert again.interval == pytest.approx(fit.interval, abs=0.05)
    assert again.estimate == pytest.approx(fit.estimate)
    fresh = vf.evaluate_log("run", toy.log(300, seed=1).drop(columns="propensity"))
    assert (fresh.judged_episodes, fresh.propensities) == (300, "estimated")
    with pytest.raises(vf.InputError, match="did not choose it"):
        vf.evaluate_log(vf.fit(log, **LOGGED, holdout=0), log)


@pytest.mark.parametrize("grown", [0.2, 1.0])
def test_episodes_that_have_grown_since_never_judge_it(grown):
    later = Toy().log(300)
    growing = later.episode < 300 * grown
    earlier = later[~growing | (later.groupby("episode").cumcount() < 3)]
    fit = vf.fit(earlier, **LOGGED, gamma=0.9, holdout=0.3)
    assert vf.evaluate_log(fit, later).judged_episodes == fit.judged_episodes
    assert "300 of the episodes chose" in str(vf.evaluate_log(vf.fit(earlier, **LOGGED, gamma=0.9), later))


def test_a_column_named_propensity_is_used_unless_declined():
    log = Toy().log(100)
    assert vf.fit(log, action="action").propensities == vf.fit(log, **LOGGED).propensities != "estimated"
    assert vf.fit(log, action="action", propensity="none").propensities == "estimated"


def test_a_mistyped_terminal_value_is_refused():
    with pytest.raises(vf.InputError, match="Unknown --terminal value 'clsed'"):
        vf.evaluate_log("uniform", Toy().log(100).assign(stage="closed"), terminal="stage=clsed")


def test_a_bad_policy_is_worse():
    log = bandit({"good": (1.0, 200), "bad": (0.0, 200)})
    assert vf.evaluate_log({"s": "bad"}, log).verdict == "worse"
    assert vf.evaluate_log({"s": "bad"}, log, goal="min").verdict == "better"
    assert vf.evaluate_log("uniform", log).verdict == "cannot tell"
    with pytest.raises(vf.InputError, match="'best', which is never seen"):
        vf.evaluate_log(lambda state: "best", log)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda log: log.assign(propensity=log.propensity.where(log.index != 7, 0)), "has 0 on row 8"),
        (lambda log: log.assign(propensity=log.propensity.where(log.index != 7)), "is empty on row 8"),
        (lambda log: log.assign(propensity=100 * log.propensity), "not a percentage"),
        (lambda log: log.assign(propensity=0.05), "times as often"),
        (lambda log: log.assign(action=log.action.where(log.index != 7)), "Every step needs its --action"),
        (lambda log: log.assign(action=1, propensity=1), "holds only the action 1"),
    ],
)
def test_bad_actions_and_propensities_are_refused(change, message):
    with pytest.raises(vf.InputError, match=message):
        vf.fit(change(Toy().log(200)), **LOGGED)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"method": "lspi"}, "needs --action"),
        ({"caution": 2}, "needs --action"),
        ({"action": "action", "method": "sarsa"}, "lspi, fitted-q or replay"),
        ({"action": "action", "steps": 10}, "no --steps"),
        ({"action": "action", "time_to_go": "steps"}, "--goal min"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(vf.InputError, match=message):
        vf.fit(Toy().log(20), **options)


def test_action_names_stay_text_in_a_spreadsheet_and_a_page():
    log = bandit({"=1+1": (1.0, 100), '<script>"': (0.0, 100)})
    vf.fit(log, action="action", out="run")
    vf.predict("run", log[["state"]], "out.csv")
    row = pd.read_csv("out.csv").iloc[0]
    assert (row.best_action, row.value, row.support) == ("'=1+1", row["value_=1+1"], row["support_=1+1"])
    assert row['value_<script>"'] < row.value
    assert "<script>" not in vf.write_report("run").read_text()


def test_held_out_actions_have_no_say_in_the_policy():
    """No action matters, and states seen once pay best. To copy their actions would double their weight."""
    rng, count = np.random.default_rng(0), 3000
    rare = rng.random(count) < 0.3
    log = pd.DataFrame({"episode": range(count), "action": rng.integers(2, size=count), "propensity": 0.5})
    log["state"] = np.where(rare, [f"once {i}" for i in range(count)], "often")
    log["reward"] = 5.0 * rare + rng.normal(size=count)
    found = vf.fit(log, action="action", propensity="propensity")
    assert found.verdict == "cannot tell"
    for each in found.estimates.values():
        assert each["estimate"] == pytest.approx(found.logged_return, abs=0.25)
