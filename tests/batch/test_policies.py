"""Choosing actions from a log: identities, known answers, and caution."""

import numpy as np
import pandas as pd
import pytest
from decisions import Toy, bandit, chain_log
from toys import transitions

import valuefn as vf
from valuefn.batch.lstdq import Ridge
from valuefn.features.columns.basis import Basis
from valuefn.features.columns.state_action import StateAction

PLAIN = {"action": "action", "caution": 0, "holdout": 0}


def counted_optimum(log, gamma):
    """Value iteration on the counted model."""
    q = np.zeros((log.state.max() + 1, log.action.max() + 1))
    for _ in range(300):
        targets = log.reward + gamma * ~log.terminated * q.max(axis=1)[log.next_state]
        q = targets.groupby([log.state, log.action]).mean().unstack().to_numpy()
    return q


def one_hot(state, action=None):
    return np.eye(4)[int(state[0])] if action is None else np.eye(12)[int(3 * state[0] + action)]


@pytest.mark.parametrize("method", ["lspi", "fitted-q", "replay", "q"])
@pytest.mark.parametrize("features, form", [(None, None), (one_hot, "action-out"), (one_hot, "action-in")])
def test_every_method_and_form_finds_the_optimum_of_the_counted_model(method, features, form):
    log = Toy(seed=3).log(300)
    fit = vf.fit(log, method, features, form=form, gamma=0.8, **PLAIN)
    q = counted_optimum(log, 0.8)
    own = fit.model.decisions.policy.q.values(np.arange(4.0)[:, None])
    assert own == pytest.approx(q, abs=0.15 if fit.method == "replay" else 1e-3)
    assert list(fit.model.best_actions(range(4))) == list(q.argmax(axis=1))
    assert fit.model.action_values(range(4)) == pytest.approx(q)
    if fit.method != "replay":
        assert fit.converged


@pytest.mark.parametrize("joint", [False, True])
def test_lstdq_solves_its_equation(joint):
    rng = np.random.default_rng(0)
    here, there, actions = rng.integers(30, size=200), rng.integers(30, size=200), rng.integers(3, size=200)
    rewards, goes_on, states = rng.normal(size=200), rng.random(200) < 0.8, rng.normal(size=(30, 4))
    data = transitions(states, here, there, rewards, 0.9 * goes_on, action=actions, actions=3)

    class Tanh(Basis):
        size, matrix = 4 + joint, staticmethod(np.tanh)

    features = StateAction(Tanh(), 3, np.arange(3.0)[:, None] if joint else None)
    chances = rng.dirichlet(np.ones(3), 30)

    def phi(s, a):
        return np.tanh([*states[s], a]) if joint else np.kron(np.eye(3)[a], np.tanh(states[s]))

    x = np.array([phi(s, a) for s, a in zip(here, actions, strict=True)])
    after = np.array([sum(chances[s, a] * phi(s, a) for a in range(3)) for s in there]) * goes_on[:, None]
    expected = np.linalg.solve(x.T @ (x - 0.9 * after) + 0.5 * np.eye(x.shape[1]), x.T @ rewards)
    assert Ridge(data, features, 0.5).solve(chances) == pytest.approx(expected)


def test_the_default_policy_is_optimal_on_the_chain():
    fit = vf.fit(chain_log(), action="action", gamma=0.9)
    assert [fit.model.act(state) for state in range(1, 21)] == [0] * 10 + [1] * 10
    assert fit.converged and fit.verdict == "better"


@pytest.mark.parametrize("method", ["lspi", "fitted-q", "replay"])
def test_a_time_limit_is_not_the_end(method):
    log = {"episode": np.arange(200) // 5, "state": [0] * 200, "next_state": [0] * 200, "reward": [1] * 200}
    log |= {"action": np.arange(200) % 2, "truncated": np.arange(200) % 5 == 4}
    fit = vf.fit(log, method, action="action", gamma=0.9)
    assert [fit.estimate, fit.logged_return, *fit.predict([0])] == pytest.approx([10, 10, 10])
    assert fit.verdict == "cannot tell"


def test_a_lucky_rare_action_is_recommended_only_without_caution():
    log = bandit({"usual": (0.5, 1000), "good": (1.0, 300), "lucky": (4.0, 5)})
    assert vf.fit(log, **PLAIN).model.act("s") == "lucky"
    model = vf.fit(log, action="action").model
    assert model.act("s") == "good"
    assert model.act("s", mask=[action != "good" for action in model.actions]) == "usual"
    assert vf.fit(log, "lspi", action="action").model.act("a new state") == "usual"
    assert model.support(["s"]).sum() == len(log)


def test_features_do_not_recommend_an_action_far_from_where_it_was_tried():
    """The bold action does ever better up to 0, which is as far as it is ever taken."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 4000)
    bold = (x < 0) & (rng.random(4000) < 0.5)
    log = {"state": x, "action": bold * 1, "reward": bold * (x + 2) + rng.normal(size=4000), "done": x == x}
    assert list(vf.fit(log, action="action").model.best_actions([-2.9, -0.5, 2.0, 50.0])) == [0, 1, 0, 0]


def test_less_can_be_better():
    log = bandit({"cheap": (1.0, 200), "dear": (2.0, 200)})
    fit = vf.fit(log, action="action", goal="min")
    assert (fit.model.act("s"), fit.verdict) == ("cheap", "better")
    assert fit.interval[0] < 1 < fit.interval[1] < fit.logged_return


def test_a_continuous_action_is_chosen_among_candidates():
    rng = np.random.default_rng(0)
    x, dose = rng.uniform(-1, 1, (2, 4000))
    fit = vf.fit({"state": x, "dose": dose, "reward": -((x - dose) ** 2), "done": x == x}, action="dose")
    assert fit.model.best_actions([-0.5, 0.0, 0.75]) == pytest.approx([-0.5, 0, 0.75], abs=0.01)
    assert (fit.form, fit.verdict) == ("action-in", "better")


def test_with_no_discount_a_policy_still_gets_to_the_goal():
    """Every safe action is then worth 1, standing still included."""
    lake = {"env_args": {"is_slippery": False}}
    vf.record("FrozenLake-v1", "log.csv", episodes=600, **lake)
    fit = vf.fit("log.csv", action="action")
    assert fit.gamma == 1
    assert vf.evaluate(fit, 1, env="FrozenLake-v1", **lake).mean_return == 1


def test_divergence_and_failure_to_settle_are_told():
    """w → 2w, where only the first state is ever left."""
    log = {"episode": range(40), "state": [1.0] * 40, "next_state": [2.0] * 40, "action": [0, 1] * 20}
    log |= {"reward": [1] * 40, "truncated": [True] * 40}
    fit = vf.fit(log, "fitted-q", lambda state: state, gamma=0.9, out="run", **PLAIN)
    assert fit.status == "diverged" and "diverged" in fit.message
    fit = vf.fit(chain_log(), iterations=1, action="action")
    assert not fit.converged and "did not converge" in str(fit)


def test_a_cycle_is_told():
    """A small log on which each of two policies has values that favour the other."""
    rng = np.random.default_rng(39)
    log = pd.DataFrame({"state": rng.normal(size=8), "next_state": rng.normal(size=8), "action": [0, 1] * 4})
    log = log.assign(reward=rng.normal(size=8), episode=range(8), truncated=True)
    fit = vf.fit(log, "lspi", lambda state: [1, state[0]], gamma=0.9, **PLAIN)
    assert fit.outcome == "cycles" and "The policy cycles" in str(fit)


@pytest.mark.slow
def test_a_network_learns_a_policy_and_is_stored():
    pytest.importorskip("jax")
    rng = np.random.default_rng(0)
    x, action = rng.uniform(-2, 2, 2000), rng.integers(2, size=2000)
    log = {"state": x, "action": action, "reward": action * (1 - x**2), "done": x == x}
    fit = vf.fit(
        log, features="mlp:hidden=16", action="action", steps=1500, iterations=5, lookahead=0, out="run"
    )
    assert (fit.method, fit.verdict) == ("fitted-q", "better")
    assert list(vf.load("run").best_actions([-1.6, 0.0, 1.6])) == [0, 1, 0]


def test_lspi_under_train_is_optimal_on_the_chain_and_resumes_exactly():
    settings = {"method": "lspi", "eval_every": 10**6, "epsilon": 1, "score": False}
    whole = vf.train("valuefn/Chain-v0", steps=4000, **settings)
    assert whole.steps == 4000
    assert [whole.model.act(state) for state in range(1, 21)] == [0] * 10 + [1] * 10
    settings["epsilon"] = 0.5
    vf.train("valuefn/Chain-v0", steps=450, out="run", **settings)
    resumed, straight = vf.resume("run", steps=900), vf.train("valuefn/Chain-v0", steps=900, **settings)
    assert np.array_equal(resumed.model.weights, straight.model.weights)


def test_lspi_counts_the_rewards_of_an_episode_that_has_not_ended():
    mdp = vf.FiniteMDP.from_arrays(P=[[[1.0], [1.0]]], R=[[1.0, 2.0]], start=[1.0])
    run = vf.train(mdp, "lspi", steps=1500, endless=True, score=False)
    assert len(rates := run.curve["reward_rate"]) > 2 and np.all((rates >= 1) & (rates <= 2))


def test_rules_do_not_follow_the_thin_cells_of_a_table():
    rng, count = np.random.default_rng(0), 4000
    age, segment, offer = (
        rng.integers(18, 80, count),
        rng.choice([*"nlp"], count),
        rng.integers(2, size=count),
    )
    log = {"id": np.arange(count), "age": age, "segment": segment, "offer": offer}
    log["spend"] = 20 + rng.normal(0, 6, count) + offer * np.where(age < 40, 4, -2)
    result = vf.fit(log, episode="id", state="age,segment", action="offer", reward="spend")
    assert [rule["action"] for rule in result.rules] == [1, 0]
