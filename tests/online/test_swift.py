"""SwiftTD against its equations, and many predictions against as many learners."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from online.test_rules import close, compiled, lams, problem, seeds

import valuefn as vf


@given(seeds, lams)
def test_with_no_meta_step_and_a_loose_bound_it_is_true_online_td(seed, lam):
    w0, episodes = problem(seed, longest=300)
    close(compiled(vf.SwiftTD(lam=lam, theta=0, eta=1e9), w0, episodes), compiled(vf.TD(lam), w0, episodes))


@pytest.mark.parametrize(("eta", "anneal"), [(9.0, 0.0), (0.25, 0.0), (9.0, 0.5)])
@given(seeds)
def test_it_follows_its_equations(eta, anneal, seed):
    (w0, (episode, *_)), lam, theta = problem(seed, longest=16, ends=False), 0.9, 2e-4
    w, alpha, old = w0.copy(), np.full(len(w0), 0.05), None
    z, p, z_bar, h, h_old, h_temp = np.zeros((6, len(w0)))
    for t, (x, r, after, _, _, gamma) in enumerate(episode):
        z, p, z_bar = gamma * lam * np.array([z, p, z_bar])
        old = w @ x if old is None else old
        tau, kept, v_delta, delta = alpha @ x**2, 1 - z @ x, w @ x - old, r + w @ after - old
        z_delta = alpha * x * min(1, eta / (tau or 1))
        z, p, z_bar = z + kept * z_delta, p + h_old * x, z_bar + z_delta * (kept - z_bar * x)
        h_temp = h - h_old * x * (z - z_delta) - h * z_delta * x
        alpha = alpha / (1 + anneal * z_delta * x)
        if tau > eta:
            alpha, (h, h_temp, z_bar) = alpha * 0.9 ** (x**2), np.array([h, h_temp, z_bar]) * (x == 0)
        old, w = w @ episode.X[t + 1], w + delta * z - v_delta * z_delta
        alpha = np.minimum(alpha * np.exp(theta / (alpha + 1e-8) * (delta - v_delta) * p), eta)
        h_old, h = h, h_temp + delta * z_bar - z_delta * v_delta
    method = vf.SwiftTD(lam=lam, theta=theta, eta=eta, decay=0.9, anneal=anneal)
    np.testing.assert_allclose(compiled(method, w0, [episode]), w, rtol=1e-5, atol=1e-7)


def test_its_default_does_not_depend_on_the_rewards_unit():
    walk = gym.make("valuefn/RandomWalk19-v0")
    paid = (gym.wrappers.TransformReward(walk, lambda r, unit=unit: unit * r) for unit in (1, 1024))
    small, large = (vf.train(env, "swift-td", steps=3000).model.weights for env in paid)
    np.testing.assert_allclose(1024 * small, large, rtol=1e-6)
    assert np.corrcoef(small, np.arange(19))[0, 1] > 0.9


@pytest.mark.parametrize("method", ["td", "td:trace=accumulating", "swift-td"])
@pytest.mark.slow
def test_many_predictions_equal_as_many_learners(method):
    rng, count, off = np.random.default_rng(0), 35, method.endswith("accumulating")
    settings = gym.spaces.Box(0, 1, (2,), float), gym.spaces.Discrete(1), method, "tiles:tilings=3,tiles=3"
    many = vf.Learner(*settings, predictions=count, off_policy=off)
    singles = {k: vf.Learner(*settings, off_policy=off) for k in (0, 31, 34)}
    x = rng.random((301, 2))
    for t in range(300):
        reward, discount, ratio = (
            rng.normal(size=count),
            rng.choice([0, 0.5, 1], count),
            rng.random(count) ** off,
        )
        many.update(x[t], None, reward, x[t + 1], t % 70 == 69, discount=discount, ratio=ratio)
        for k, single in singles.items():
            single.update(x[t], None, reward[k], x[t + 1], t % 70 == 69, discount=discount[k], ratio=ratio[k])
    assert many.predict(x).shape == (301, count)
    for k, single in singles.items():
        close(many.predict(x)[:, k], single.predict(x))
        close(many.model_of(k).predict(x), single.predict(x))
    with pytest.raises(vf.InputError, match=r"shape \(35,\)"):
        many.update(x[0], None, np.ones(3), x[1])


def test_each_step_and_each_prediction_may_have_a_discount():
    space, one = gym.spaces.Discrete(2), gym.spaces.Discrete(1)
    learner = vf.Learner(space, one, "td:lam=0.5,alpha=0.1")
    many = vf.Learner(space, one, gamma=[0, 0.5, 0.9], predictions=3, alpha=0.5)
    for t in range(2000):
        learner.update(t % 2, None, 1.0, 1 - t % 2, discount=(0.5, 0.8)[t % 2])
        many.update(t % 2, None, 1.0, 1 - t % 2)
    assert learner.predict([0, 1]) == pytest.approx([2.5, 3]) and many.predict([0])[0] == pytest.approx(
        [1, 2, 10]
    )
    with pytest.raises(vf.InputError, match="from 0 to 1"):
        learner.update(0, None, 1.0, 1, discount=2)
