"""Off-policy evaluation beyond tables, simple policies, effects, and limits on actions."""

import numpy as np
import pandas as pd
import pytest
from decisions import Toy, bandit

import valuefn as vf
from valuefn.batch.empirical_mdp import EmpiricalMDP
from valuefn.batch.rules import Rules
from valuefn.core.intervals import Estimate
from valuefn.core.transitions import Variable
from valuefn.features.columns.table import StateTable
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling
from valuefn.ope import allowances, fqe
from valuefn.ope.effects import effects, own_step_scores
from valuefn.ope.marginal import LeafMDP
from valuefn.ope.propensities import estimate_propensities


def steps_of(log, **columns):
    read = read_log(log, Columns(action="action", **columns), Spelling())
    return read.with_actions(read.actions)[0]


def one_step(rng, count, reward, chance=lambda x: 0.5):
    """Two numbers, and an action of 0 or 1."""
    x = rng.uniform(-1, 1, (2, count))
    action = 1 * (rng.random(count) < chance(x))
    rows = {"episode": range(count), "state_0": x[0], "state_1": x[1], "action": action}
    return pd.DataFrame(rows | {"reward": rng.normal(reward(x, action), 0.5)})


def test_leaves_that_are_states_give_the_table_and_its_exact_weights():
    data = steps_of(Toy().log(500))
    cells = data.states.columns[0].astype(int)
    table, pi = (
        EmpiricalMDP(data.among(data.states.take(np.arange(4)), cells)),
        np.full((4, 3), [0.6, 0.4, 0]),
    )
    ratios = (pi / table.behaviour)[cells[data.state], data.action]
    mdp, starts = (
        LeafMDP(data, np.array([cells, cells + 4]), ratios),
        np.bincount(data.first, None, len(cells)) / 500,
    )
    values = fqe.evaluate(table, pi).values
    assert mdp.values(data.reward) == pytest.approx(values[cells], abs=2e-3)
    weights = mdp.visits(starts)[data.state] * ratios
    assert np.bincount(cells[data.state], weights) == pytest.approx(
        table.visits(pi, np.bincount(cells, starts))[0], rel=1e-3
    )
    wrong = np.array([5.0, -3, 0, 9])[cells]  # exact weights mend any values
    mended = starts @ wrong + weights @ (data.targets(wrong) - wrong[data.state])
    assert mended == pytest.approx(starts @ values[cells], abs=0.01)


def test_a_policy_that_steers_near_an_edge_is_valued_rightly():
    def play(count, policy, steps, rng):
        episode, x, rows = np.arange(count), rng.uniform(0.2, 0.8, count), []
        for step in range(steps):
            action = policy(x)
            y = (x + 0.04 * (2 * action - 1) + rng.normal(0, 0.003, len(x))).clip(0, 1)
            own = {"episode": episode, "step": step, "state": x, "next_state": y, "action": action}
            rows.append(pd.DataFrame(own | {"reward": x, "terminated": y > 0.9}))
            episode, x = episode[y <= 0.9], y[y <= 0.9]
        return pd.concat(rows)

    rng = np.random.default_rng(0)
    log, own = (
        play(300, lambda x: rng.integers(2, size=len(x)), 50, rng),
        play(2000, lambda x: x < 0.85, 150, rng),
    )
    truth, found = (
        0.95**own.step @ own.reward / 2000,
        vf.evaluate_log(lambda x: int(x < 0.85), log, gamma=0.95),
    )
    assert found.interval[0] < truth < found.interval[1] and np.ptp(found.interval) < 0.15 * truth
    assert found.verdict == "better"


def test_a_policy_that_leaves_the_log_gets_no_verdict_and_its_states_are_named():
    log = one_step(np.random.default_rng(0), 4000, lambda x, a: a * 1.0, lambda x: 0.5 * (x[0] < 0.3))
    found = vf.evaluate_log(lambda state: 1, log)
    assert found.verdict == "cannot tell" and found.unsupported_share == pytest.approx(0.35, abs=0.07)
    assert all(state["state_0"] > 0.3 for state in found.unsupported) and "as at: state_0=" in str(found)
    assert vf.evaluate_log(lambda state: int(state[0] < 0.25), log).verdict == "better"
    table = pd.concat([bandit({"a": (0, 200), "b": (1, 200)}), bandit({"a": (0, 100)}).assign(state="t")])
    assert vf.evaluate_log(lambda state: "b", table).unsupported == [{"state": "t"}]


def test_estimated_propensities_follow_a_sharp_rule():
    data = steps_of(
        one_step(np.random.default_rng(0), 6000, lambda x, a: a, lambda x: np.where(x[1] > 0.2, 0.9, 0.2))
    )
    found, truth = (
        estimate_propensities(data, tabular=False),
        np.where(data.states.columns[1] > 0.2, 0.9, 0.2),
    )
    assert np.abs(found[:, 1] - truth).mean() < 0.04 and found.sum(axis=1) == pytest.approx(1)


def test_each_allowance_has_its_size():
    assert 1.96 * allowances.unseen_outcome(1.0, 1000) ** 0.5 == pytest.approx(2 / 1000, rel=0.03)
    corrected = Estimate(10.0, np.array([0.3, -0.4]))  # a standard error of 0.5
    found = [allowances.remaining_bias(corrected, *each) for each in ((7, 10.2), (10.1, 10.6), (10.1, 50))]
    assert found == pytest.approx([3, 0.6, 1])
    assert allowances.shared_training(corrected.widened(9)) == pytest.approx(0.25)
    assert [allowances.beyond_the_log(visits, np.array([-1.0, 3])) for visits in (0, 0.25, 7)] == [0, 1, 4]


def test_no_estimate_leaves_the_range_of_a_few_users():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(400, 6)), columns=[f"state_{k}" for k in range(6)])
    log = log.assign(
        episode=np.arange(400) // 45, action=rng.integers(2, size=400), reward=1 * (rng.random(400) < 0.1)
    )
    fit = vf.fit(log.assign(terminated=False), action="action", gamma=0.9)
    assert all(
        0 <= x <= 10 + 1e-9 for x in (fit.estimate, fit.logged_return, *fit.interval, *fit.logged_interval)
    )


@pytest.mark.parametrize(
    ("effect", "count"),
    [(lambda x: 0.4, 1), (lambda x: np.sign(x[0] - 0.3), 2), (lambda x: 2 * np.sin(2 * x[0] + 3 * x[1]), 0)],
)
def test_the_simplest_policy_that_does_as_well_is_kept(effect, count):
    rng = np.random.default_rng(0)
    fit = vf.fit(one_step(rng, 6000, lambda x, a: a * effect(x)), action="action", out="run")
    x, model = rng.uniform(-1, 1, (2, 4000)), vf.load("run")
    truth = np.mean(model.best_actions(x.T) * effect(x))
    assert len(fit.rules) == count and fit.verdict == "better" and fit.judged_episodes == 6000
    assert truth > 0.95 * np.mean(np.maximum(effect(x), 0)) and truth == pytest.approx(fit.estimate, abs=0.05)
    assert model.predict(x.T).mean() == pytest.approx(truth, abs=0.06)
    assert sum(rule["rows"] for rule in fit.rules) == 6000 * bool(count)
    assert ("state_0 ≤ 0.3" in str(fit) or "state_0 ≤ 0.2" in str(fit)) >= (count == 2)
    assert "data:image/png" in vf.write_report("run").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(4))
def test_exactly_one_rule_covers_each_state(seed):
    rng = np.random.default_rng(seed)
    states = np.column_stack(
        [rng.integers(4, size=900), np.where(rng.random(900) < 0.1, np.nan, rng.normal(size=900))]
    )
    scores = rng.normal(size=(4, 5, 3))[states[:, 0].astype(int), np.digitize(states[:, 1], [-1, 0, 1, 9])]
    rules = Rules.grown([Variable("kind", tuple("abcd")), Variable("x")], states, scores, 6)
    assert (np.sum([rule.covers(states) for rule in rules.rules], axis=0) == 1).all() and len(rules.rules) > 2
    assert scores[range(900), rules(states)].sum() > scores.sum(axis=0).max()
    assert Rules.from_json(rules.to_json()) == rules


@pytest.mark.parametrize("propensity", [True, False])
def test_effects_are_not_confounded_and_name_what_changes_them(propensity):
    def chance(x):
        return 0.4 + 0.3 * x[1]

    log = one_step(np.random.default_rng(0), 8000, lambda x, a: 4 + 3 * x[1] + a * (1 + (x[0] > 0)), chance)
    ones = chance([0, log.state_1])
    log = log.assign(propensity=np.where(log.action, ones, 1 - ones)) if propensity else log
    zero, one = (fit := vf.fit(log, action="action", holdout=0)).effects
    assert one["interval"][0] < 1.5 < one["interval"][1] and zero["estimate"] == pytest.approx(
        -one["estimate"]
    )
    assert one["ratio"] == pytest.approx(5.5 / 4, abs=0.02) and "1 over 0" in str(fit)
    assert [each["column"] for each in one["modifiers"]] == ["state_0"]


@pytest.mark.parametrize(
    ("column", "cut"),
    [
        (lambda x: x, 0.9),
        (lambda x: 1 * (x > 0.15), 0),
        (lambda x: np.where(np.arange(len(x)) % 5, np.nan, 20 + 60 * x), 50),
    ],
    ids=["a tail", "a flag that is mostly set", "mostly gaps"],
)
def test_an_effect_is_split_where_it_changes(column, cut):
    rng, count = np.random.default_rng(0), 5000
    state, action = column(rng.random(count)), rng.integers(2, size=count)
    reward = rng.normal(action * np.where(state <= cut, -0.3, 2), 0.5)
    log = {"episode": range(count), "state": state, "action": action, "reward": reward}
    (found,) = vf.fit(log, action="action", holdout=0).effects[1]["modifiers"]
    assert float(found["where"].removeprefix("≤ ")) == pytest.approx(cut, rel=0.04)
    assert [found["estimate"], found["elsewhere"]] == pytest.approx([-0.3, 2], abs=0.25)


def test_rare_rewards_do_not_seem_to_change_an_effect():
    named = 0
    for rng in map(np.random.default_rng, range(20)):
        action = rng.integers(2, size=3000)
        log = {"episode": range(3000), "state": rng.integers(40, size=3000), "action": action}
        data = steps_of(log | {"reward": 1.0 * (rng.random(3000) < 0.04 * action)})
        table = EmpiricalMDP(StateTable.whole(data).numbered(data))
        named += len(effects(table.data, *own_step_scores(table), [0, 1], None)[1]["modifiers"])
    assert named <= 1


def test_an_effects_interval_respects_episodes():
    rng = np.random.default_rng(0)
    own, action = np.repeat(rng.normal(size=50), 100), rng.integers(2, size=5000)
    log = {"episode": np.arange(5000) // 100, "state": ["s"] * 5000, "action": action, "reward": own * action}
    assert np.ptp(vf.fit(log, action="action").effects[1]["interval"]) == pytest.approx(
        4 * own.std() / 50**0.5, rel=0.15
    )


def test_only_allowed_actions_are_recommended_and_counted_on():
    """Going on is worth it only if the best action will then be allowed, and it never is."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(600):
        go, last = rng.choice(["go", "stop", "best"]), rng.choice(["go", "stop"])
        rows.append((episode, "first", "go; stop; best", go, {"go": 0, "stop": 1, "best": 0.5}[go]))
        rows += [(episode, "second", "stop|go", last, 0.2)] * (go == "go")
        rows.append(
            (episode + 600, "second", "", (any_one := rng.choice(["best", "stop"])), 9 * (any_one == "best"))
        )
    log = pd.DataFrame(rows, columns=["episode", "state", "may", "action", "reward"])
    vf.fit(log, action="action", allowed="may", out="run")
    found = log.assign(best=vf.load("run").best_actions(log)).groupby("may").best.agg(set)
    assert found[""] == {"best"} and found["go; stop; best"] == {"stop"} and "best" not in found["stop|go"]
    with pytest.raises(vf.InputError, match=r"'best' on row .* is not among"):
        vf.fit(log.replace({"may": {"": "stop"}}), action="action", allowed="may")


def test_an_action_may_have_several_columns():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"channel": rng.choice(["mail", "call"], 800), "offer": rng.choice([0, 10], 800)})
    log = log.assign(
        episode=range(800), state="s", reward=rng.normal((log.channel == "mail") * log.offer / 10)
    )
    fit = vf.fit(log, action=["channel", "offer"], out="run")
    assert fit.model.act("s") == "mail + 10" and len(fit.effects) == 4
    assert vf.evaluate_log("run", log).estimate == pytest.approx(fit.estimate)
