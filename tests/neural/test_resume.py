"""One seed gives one result, however the run is paused, scored or stored."""

import gymnasium as gym
import numpy as np
import pytest
from neural.problems import FOR_EVER, assert_same, score, through_a_file, trainer

from valuefn.core.bundle import under
from valuefn.store import files

METHOD = {"replay": 300, "epsilon": "1..0.2@500", "alpha": "1e-2..1e-3@900"}


@pytest.mark.parametrize(
    "env", [lambda: "Taxi-v4", lambda: gym.make("CartPole-v1")], ids=["envs", "instance"]
)
def test_pausing_scoring_and_resuming_change_nothing(env, tmp_path):
    straight, paused, resumed = (trainer(env(), METHOD) for _ in range(3))
    straight.advance(1000, FOR_EVER)
    for steps in (7, 333, 610):
        paused.advance(steps, FOR_EVER)
        assert score(paused) == score(paused)
    resumed.restore(through_a_file(paused.checkpoint(), tmp_path))
    resumed.advance(1000, FOR_EVER)
    assert_same(straight.checkpoint(), resumed.checkpoint())


def test_neighbouring_seeds_share_no_episode():
    starts = [trainer("CartPole-v1", seed=seed).checkpoint().arrays["envs/observations"] for seed in (0, 1)]
    assert len(np.unique(np.vstack(starts), axis=0)) == 8


def test_an_environment_that_ignores_its_seed_begins_anew():
    class Unseeded(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset()

    first, second = (trainer(lambda: Unseeded(gym.make("MountainCar-v0"))) for _ in range(2))
    first.advance(40, FOR_EVER)
    second.restore(first.checkpoint())
    after = second.checkpoint().arrays
    assert after["learner/replay/ring/ended"].tolist() == [False] * 36 + [True] * 4
    np.testing.assert_equal(under("scales", after), under("scales", first.checkpoint().arrays))


def test_on_atari_the_games_are_cut_and_nothing_else_changes(tmp_path):
    method, network = {"envs": 2, "batch": 4, "reward_unit": 1}, "mlp:hidden=4,standardise=false"
    first, second = (trainer("ALE/Pong-v5", method, network) for _ in range(2))
    first.advance(100, FOR_EVER)
    expected = through_a_file(first.checkpoint(), tmp_path)
    second.restore(files.read_bundle(tmp_path / "checkpoint"))
    expected.arrays["learner/replay/ring/ended"][-2:] = True
    expected.arrays["returns"][:] = expected.arrays["lengths"][:] = 0
    expected.data["explorer"]["left"] = [0, 0]
    assert_same(second.checkpoint(), expected)
    second.advance(120, FOR_EVER)
    assert not np.array_equal(second.weights()["head.bias"], first.weights()["head.bias"])
