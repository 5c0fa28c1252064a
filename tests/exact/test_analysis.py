import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import optimize, sparse
from toys import random_mdp

import valuefn as vf
from valuefn.core import linalg
from valuefn.envs.source import Source
from valuefn.exact import system
from valuefn.exact.chains import Chain

seeds, lams = st.integers(0, 10**6), st.sampled_from([0.0, 0.4, 0.9, 1.0])
W2W, BAIRD, SPLIT = (f"valuefn/{name}-v0" for name in ("WTo2W", "BairdStar", "Split"))


def dense(mdp):
    chain, rows = Chain(mdp, mdp.target), mdp.features
    return chain.P.toarray(), chain.r, sparse.csr_array(rows[:3], shape=(mdp.states, rows.columns)).toarray()


def td_system(mdp, d, lam):
    P, r, X = dense(mdp)
    left = X.T * d @ np.linalg.inv(np.eye(len(P)) - mdp.gamma * lam * P)
    return left @ (X - mdp.gamma * P @ X), left @ r


def skewed(seed):
    """A problem whose updates are far from on-policy. About one in three is unstable."""
    rng = np.random.default_rng(seed)
    mdp = random_mdp(seed, gamma=0.99, ending=0)
    features = rng.normal(size=(5, 2)) + rng.normal(size=2) * rng.lognormal(size=(5, 1))
    return mdp.with_(features=features, weighting=rng.dirichlet(np.full(5, 0.3)) + 0.01)


@pytest.mark.parametrize(
    ("env", "gamma", "best"),
    [
        ("FrozenLake-v1", 0.99, 0.542026),
        ("FrozenLake8x8-v1", 0.99, 0.414640),
        ("Taxi-v4", 0.99, 6.327464),
        ("CliffWalking-v1", 1, -13),
    ],
)
def test_optimal_values(env, gamma, best):
    for plan in (vf.policy_iteration, vf.value_iteration):
        found = plan(Source(env).mdp, gamma)
        assert found.start_value == pytest.approx(best, abs=1e-6)
        np.testing.assert_allclose(
            vf.policy_values(Source(env).mdp, found.policy, gamma), found.values, atol=1e-6
        )


def test_walks_and_boyans_chain():
    np.testing.assert_allclose(vf.analyze("valuefn/RandomWalk5-v0").values, np.arange(1, 6) / 6)
    walk = vf.analyze("valuefn/RandomWalk19-v0")
    np.testing.assert_allclose(walk.values, np.arange(1, 20) / 10 - 1, atol=1e-12)
    assert walk.max_alpha == pytest.approx(11.5, abs=0.05) and "can blow up well below" in str(walk).replace(
        "\n", " "
    )
    statuses = [
        vf.train("valuefn/RandomWalk19-v0", alpha=a, initial=1).status for a in (1.5, walk.recommended_alpha)
    ]
    assert statuses == ["diverged", "finished"]
    np.testing.assert_allclose(vf.analyze("valuefn/BoyanChain-v0").td_weights, [-24, -16, -8, 0], atol=1e-9)


@pytest.mark.parametrize(("lam", "error"), [(0, 0.116735), (0.5, 0.079824), (1, 0.054377)])
def test_the_thousand_state_walk(lam, error):
    found = vf.analyze("valuefn/RandomWalk1000-v0", "aggregate:cells=10", lam=lam)
    assert found.values[0] == pytest.approx(-0.921960, abs=1e-6)
    assert found.solutions["td"].value_error == pytest.approx(error, abs=1e-6)
    assert found.solutions["mc"].value_error == pytest.approx(0.054377, abs=1e-6)


@pytest.mark.parametrize(("gamma", "lam"), [(0.9, 0), (0.9, 0.4), (0.9, 0.5), (0.45, 0), (0.55, 0)])
def test_w_to_2w(gamma, lam):
    growth = 2 * gamma * (1 - lam) - 1
    found = vf.analyze(W2W, gamma=gamma, lam=lam)
    assert found.stable == (growth < 0) and found.eigenvalues == pytest.approx([-growth])
    assert found.min_stable_lam == pytest.approx(max(1 - 1 / (2 * gamma), 0), abs=1e-8)
    run = vf.train(W2W, "lambda-return", gamma=gamma, lam=lam, alpha=0.1, episodes=20)
    assert run.model.weights == pytest.approx([(1 + 0.1 * growth) ** 20])


@pytest.mark.parametrize("problem", [W2W, BAIRD])
def test_each_remedy_listed_does_work(problem):
    assert vf.train(problem, "td").status == "diverged"
    remedies = vf.analyze(problem).remedies
    assert len(remedies) == 6
    assert [remedy.noisy for remedy in remedies] == [problem == BAIRD and k in (1, 4, 5) for k in range(6)]
    for remedy in (each for each in remedies if not each.noisy):
        name, _, value = remedy.flags.removeprefix("--").replace("-", "_").partition(" ")
        assert vf.train(problem, **{"method": "td", name: value or True}).status == "finished", remedy


def test_tdrc_diverges_on_w_to_2w_as_its_expected_update_does():
    A, C = -0.8 / 2, 1 / 2  # the first state is updated on every other step
    assert np.linalg.eigvals([[-A, A - C], [-A, -C - 1]]).real.max() > 0
    assert "--method gtd2" in vf.train(W2W, "tdrc").message


def test_bairds_star():
    found = vf.analyze(BAIRD)
    np.testing.assert_allclose(found.eigenvalues.real, [-0.239250, -0.022178, 0, *[0.571429] * 5], atol=1e-6)
    np.testing.assert_allclose(found.weighting, 1 / 7)
    assert not found.stable and found.max_alpha == 0 and "unstable" in found.to_json()["verdict"]


@pytest.mark.parametrize("method", ["gtd2", "tdc", "tdrc", "residual-gradient", "bellman-error"])
def test_gradient_methods_drive_the_projected_error_down_on_bairds_star(method):
    errors = vf.train(BAIRD, method).curve["projected_error"]
    assert errors[0] > 1 and errors[-1] < 0.01


def test_the_split():
    found = vf.analyze(SPLIT)
    for method, values in (("residual-gradient", [0.5, 0.75, 0.25]), ("bellman-error", [0.5, 1, 0])):
        np.testing.assert_allclose(found.solutions[method].weights, values, atol=1e-12)
        np.testing.assert_allclose(vf.train(SPLIT, method).model.weights, values, atol=0.03)
    with pytest.raises(vf.InputError, match="samples each transition twice"):
        vf.train(SPLIT, "bellman-error", twin=False)


@pytest.mark.parametrize(
    ("method", "solution"),
    [
        *((name, name) for name in ("mc", "td", "emphatic", "residual-gradient", "bellman-error")),
        *((name, "gradient-td") for name in ("gtd2", "tdc", "tdrc")),
        ("lstd", "td"),
    ],
)
@settings(max_examples=6)
@given(seeds, st.sampled_from([0.0, 0.6]), st.booleans(), st.booleans())
@pytest.mark.slow
def test_each_sampled_method_goes_where_the_analysis_says(method, solution, seed, lam, off_policy, weighted):
    mdp = random_mdp(seed, gamma=0.5 if method == "emphatic" else 0.7, off_policy=off_policy)
    mdp = mdp.with_(weighting=[1, 2, 1, 2, 1] if weighted else None)
    options = {"lam": lam} if method in ("td", "emphatic", "lstd") else {}
    options |= {} if method == "lstd" else {"alpha": "0.05..0.0001@2e6@geometric"}
    found = vf.analyze(mdp, lam=lam).solutions[solution].weights
    learned = vf.train(mdp, method, steps=2_000_000, **options).model.weights
    np.testing.assert_allclose(learned, found, atol=0.04 * max(1, np.abs(found).max()))


@given(seeds, lams)
def test_solutions_match_their_definitions(seed, lam):
    mdp = random_mdp(seed, off_policy=True)
    found, (P, r, X) = vf.analyze(mdp, lam=lam), dense(mdp)
    v, d = np.linalg.solve(np.eye(5) - 0.8 * P, r), found.weighting
    visits = np.linalg.solve(np.eye(5) - Chain(mdp, mdp.behaviour).P.toarray().T, mdp.start)
    np.testing.assert_allclose(d, visits / visits.sum())
    np.testing.assert_allclose(found.mc_weights, np.linalg.solve(X.T * d @ X, X.T @ (d * v)))
    np.testing.assert_allclose(found.td_weights, np.linalg.solve(*td_system(mdp, d, lam)))
    emphasis = lam * d + (1 - lam) * np.linalg.solve(np.eye(5) - 0.8 * P.T, d)
    np.testing.assert_allclose(
        found.solutions["emphatic"].weights, np.linalg.solve(*td_system(mdp, emphasis, lam))
    )
    least = optimize.least_squares(lambda w: np.sqrt(d) * (r + 0.8 * P @ X @ w - X @ w), np.zeros(3)).x
    np.testing.assert_allclose(found.solutions["bellman-error"].weights, least, atol=1e-5)
    winners = {"value_error": "mc", "bellman_error": "bellman-error", "td_error": "residual-gradient"}
    for error, name in (winners | {"projected_error": "gradient-td"}).items():
        assert (
            getattr(found.solutions[name], error)
            <= min(getattr(s, error) for s in found.solutions.values()) + 1e-9
        )


@given(seeds, lams, st.sampled_from([0.0, 0.2]))
def test_on_policy_td_is_stable_and_within_its_bound(seed, lam, ending):
    mdp = random_mdp(seed, ending=ending)
    found = vf.analyze(mdp, lam=lam)
    td, mc = (found.solutions[name].value_error for name in ("td", "mc"))
    assert found.on_policy and np.linalg.eigvals(td_system(mdp, found.weighting, lam)[0]).real.min() > 0
    assert mc - 1e-12 <= td <= found.bound + 1e-12 and found.bound**2 <= mc**2 / (1 - 0.8) + 1e-12


def grows(A, alpha):
    with np.errstate(all="ignore"):
        return not np.abs(np.linalg.matrix_power(np.eye(len(A)) - alpha * A, 2**40)).max() < 1


def test_the_verdict_and_the_limits_agree_with_iterating_the_expected_update():
    verdicts = []
    for seed in range(40):
        mdp = skewed(seed)
        found = vf.analyze(mdp)
        A = td_system(mdp, mdp.weighting, 0)[0]
        verdicts.append(found.stable)
        if found.stable:
            assert not grows(A, 0.99 * found.max_alpha) and grows(A, 1.01 * found.max_alpha)
        else:
            below, above = (td_system(mdp, mdp.weighting, found.min_stable_lam + h)[0] for h in (-1e-3, 1e-3))
            assert grows(A, 1e-4) and grows(below, 1e-4) and not grows(above, 1e-4)
    assert 5 <= sum(verdicts) <= 35


def test_redundant_features_and_states_never_updated_keep_their_initial_weights():
    mdp = random_mdp(0).with_(
        features=np.eye(5)[:, [0, 0, 1, 2, 3, 4]], initial_weights=range(6), weighting=[1, 1, 1, 1, 0]
    )
    found, (A, b), w = vf.analyze(mdp), td_system(mdp, mdp.weighting, 0), np.arange(6.0)
    for _ in range(5000):
        w += b - A @ w
    assert found.stable and found.td_weights[5] == 5
    np.testing.assert_allclose(found.td_weights, w, atol=1e-9)


def test_visit_frequencies_of_a_chain_that_splits_into_closed_groups():
    P = [[[0, 0.25, 0, 0.75, 0]], [[0, 0, 1, 0, 0]], [[0, 1, 0, 0, 0]], [[0, 0, 0, 1, 0]], [[0, 0, 0, 0, 1]]]
    mdp = vf.FiniteMDP.from_arrays(P, np.ones((5, 1)), [1, 0, 0, 0, 0], 0.5)
    np.testing.assert_allclose(vf.analyze(mdp).weighting, [0, 0.125, 0.125, 0.75, 0])


@pytest.mark.parametrize("fill", [0, 1e9], ids=["iterated", "factored"])
@pytest.mark.parametrize("terms", [0, 100], ids=["solved", "summed"])
def test_the_methods_for_large_problems_agree_with_the_dense_ones(monkeypatch, fill, terms):
    mdp = random_mdp(1, states=40, features=6, off_policy=True, ending=0).with_(weighting=np.arange(40) ** 3)
    expected = vf.analyze(mdp, lam=0.7)
    for module, name, value in [
        (linalg, "_DENSE_CHAIN", 0),
        (linalg, "_MOST_FILL", fill),
        (system, "_SMALL", 0),
    ]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(system, "_MOST_TERMS", terms)
    monkeypatch.setattr(system, "_BLOCK", 4)
    for name, solution in vf.analyze(mdp, lam=0.7).solutions.items():
        np.testing.assert_allclose(solution.weights, expected.solutions[name].weights, atol=1e-7)


def test_a_large_table_needs_no_dense_algebra(monkeypatch):
    mdp = random_mdp(2, features=0).with_(weighting=[1, 0, 1, 0, 1], initial_weights=range(5))
    expected = vf.analyze(mdp, lam=0.5)
    for limit in ("MOST_FEATURES", "_LARGE_TABLE"):
        monkeypatch.setattr(f"valuefn.exact.analysis.{limit}", 2)
    found = vf.analyze(mdp, lam=0.5)
    assert found.max_alpha is None
    np.testing.assert_allclose(
        [found.td_weights, found.mc_weights], [expected.td_weights, expected.mc_weights]
    )
    with pytest.raises(vf.InputError, match="at most 2"):
        vf.analyze(random_mdp(2))


def test_a_few_thousand_states_that_mix_fast_are_neither_factored_nor_made_dense(monkeypatch):
    rng, states = np.random.default_rng(0), 3000
    places = np.arange(states).repeat(3), rng.integers(states, size=3 * states)
    P, R = sparse.csr_array((np.full(3 * states, 1 / 3), places), (states, states)), rng.random((states, 1))
    monkeypatch.setattr(linalg, "splu", lambda *_, **__: pytest.fail("it was factored"))
    monkeypatch.setattr(system.TDSystem, "eigenvalues", None)
    values = vf.analyze(vf.FiniteMDP.from_arrays(P, R, np.full(states, 1 / states), 0.95)).values
    np.testing.assert_allclose(values, R[:, 0] + 0.95 * P @ values, atol=1e-9)


def test_what_has_no_answer_is_refused():
    with pytest.raises(vf.InputError, match="from state 0 it never does"):
        vf.analyze(random_mdp(0, gamma=1, ending=0))
    with pytest.raises(vf.InputError, match="not known"):
        vf.analyze("MountainCar-v0")
    with pytest.raises(vf.InputError, match="the behaviour never does"):
        vf.analyze(BAIRD, behaviour=[0] * 7)
    assert vf.analyze(vf.FiniteMDP.from_arrays([[[1], [0]]], [[1, 0]], [1], 1)).optimal_start_value is None
