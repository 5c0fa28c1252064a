"""Stream Q(λ) against its equations, in the user's loop and under `train`."""

import gymnasium as gym
import numpy as np
import pytest
from neural.problems import FOR_EVER, assert_same, score, through_a_file, trainer

import valuefn as vf


def test_it_follows_its_equations():
    rng, space = np.random.default_rng(0), gym.spaces.Box(-99, 99, (3,), float)
    learner = vf.Learner(space, gym.spaces.Discrete(2), "stream-q:alpha=0.3", "mlp:hidden=[]", gamma=0.9)
    start = learner.model.last.params
    w, z, sums = np.vstack([start["head.weight"], start["head.bias"]]).astype(float), 0, []
    x, rewards = rng.normal(5, 3, (41, 3)), rng.normal(size=40)
    for t, reward in enumerate(rewards):
        action, greedy = int(rng.integers(2)), learner.model.act(x[t])
        learner.update(x[t], action, reward, x[t + 1], terminated=t == 19)
        sums.append(reward + (0.9 * sums[-1] if t not in (0, 20) else 0))
        centre, spread, unit = (
            x[: t + 1].mean(0),
            *(np.std(s, 0, ddof=1) if t else 1 for s in (x[: t + 1], sums)),
        )
        now, after = (np.append((x[k] - centre) / spread, 1) for k in (t, t + 1))
        delta = reward / unit + 0.9 * (t != 19) * (after @ w).max() - now @ w[:, action]
        z = 0.9 * 0.8 * z * (action == greedy and t != 20) + np.outer(now, np.arange(2) == action)
        w += 0.3 * delta * z / max(1, 0.3 * 2 * max(1, abs(delta)) * np.abs(z).sum())
    np.testing.assert_allclose(learner.model.action_values(x[-1:])[0], unit * after @ w, rtol=1e-3)


def test_it_learns_under_train_and_resumes_exactly(tmp_path):
    straight, paused, resumed = (trainer("CartPole-v1", features=None, method="stream-q") for _ in range(3))
    straight.advance(80_000, FOR_EVER)
    paused.advance(12_345, FOR_EVER)
    score(paused)
    resumed.restore(through_a_file(paused.checkpoint(), tmp_path))
    resumed.advance(80_000, FOR_EVER)
    assert_same(straight.checkpoint(), resumed.checkpoint())
    assert score(straight) > 100


@pytest.mark.parametrize(
    ("settings", "message"), [({"batch": 8}, "Leave out batch"), ({"features": "gru"}, "small mlp")]
)
def test_refusals(settings, message):
    with pytest.raises(vf.InputError, match=message):
        vf.train("CartPole-v1", "stream-q", steps=10, **settings)
