import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
from neural.problems import Cut

import valuefn as vf
from valuefn.api.video import save_video
from valuefn.core.bundle import under
from valuefn.envs import atari
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.methods.plan import Plan
from valuefn.neural.methods import DQN
from valuefn.neural.setup import prepare


def test_an_id_keeps_its_meaning():
    assert atari.is_sticky("ALE/Pong-v5", {})
    assert not atari.is_sticky("ALE/Pong-v5", {"repeat_action_probability": 0})
    assert not atari.is_sticky("PongNoFrameskip-v4", {})
    assert atari.open_game("ALE/Pong-v5", obs_type="ram").observation_space.shape == (128,)
    with pytest.raises(InputError, match="Did you mean: `Pong`"):
        Source("ALE/Pongg-v5")
    with pytest.raises(InputError, match="frameskip"):
        atari.open_game("ALE/Pong-v5", frame_skip=2)


@pytest.mark.parametrize("id", ["Pong-v4", "ale_py:Pong-v4", "ALE/Pong"])
def test_the_registry_says_what_is_a_game(id):
    assert Source(id).observation_space.shape == (4, 84, 84)


def test_a_name_does_not_make_a_game(monkeypatch):
    spec = gym.envs.registration.EnvSpec("SALE/NoFrameskip-v0", Cut)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert Source(spec.id).observation_space == Cut.observation_space


def test_a_cut_game_gives_its_last_screen_and_not_the_next_games_first():
    short, long = (
        atari.GameVectorEnv("ALE/Pong-v5", {"max_num_frames_per_episode": n}, 2) for n in (400, 4000)
    )
    short.start(0), long.start(0)
    while not (step := short.step(np.zeros(2, int))).result.ended.any():
        previous = long.step(np.zeros(2, int))
    k = step.result.ended.argmax()
    assert not step.result.terminated.any()
    assert np.array_equal(step.reached.leaves[0][k, :-1], previous.reached.leaves[0][k, 1:])
    assert not short.current.leaves[0][k, :-1].any()


def test_the_nature_preset_clips_and_ends_lives_for_learning_but_scores_whole_games():
    plan, learner = prepare(Plan(preset="nature", method=DQN(replay=5000)), Source("ALE/SpaceInvaders-v5"))
    assert not atari.is_sticky("ALE/SpaceInvaders-v5", plan.env_args)
    assert sum(w.size for w in learner.weights().values()) == 1_684_128 + 513 * 6
    assert learner.model(None).eval_epsilon == 0.05
    learner.advance(5000, 1)
    ring, totals = under("learner/replay/ring", learner.checkpoint().arrays), learner.totals()
    assert ring["ended"].sum() == totals.episodes == 1
    assert (ring["discount"] == 0).sum() == 3
    assert ring["reward"].max() == 1
    assert totals.total_return >= 5 * ring["reward"].sum()
    frames = under("learner/replay/image0/packed", learner.checkpoint().arrays)
    assert sum(block.nbytes for block in frames.values()) / totals.steps < 1900


class Still:
    def reset(self):
        pass

    def act(self, observation, mask=None, reward=0.0):
        return 0


@pytest.mark.parametrize("name", ["game.gif", "game.mp4", "game.webm"])
def test_a_video_shows_the_game_in_colour(name, tmp_path):
    save_video(Still(), Source("ALE/Pong-v5", {"max_num_frames_per_episode": 200}), tmp_path / name, 0)
    frames = imageio.mimread(tmp_path / name)
    assert 20 < len(frames) <= 52
    assert frames[-1].shape[:2] == (210, 160)
    assert not np.array_equal(frames[-1][..., 0], frames[-1][..., 2])


class Lamp(gym.Env):
    """Three steps that each make an odd-sized picture brighter, in one array."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.picture = np.zeros((33, 35, 3), np.uint8)

    def reset(self, seed=None, options=None):
        self.picture[:] = 0
        return 0, {}

    def step(self, action):
        self.picture += 80
        return 0, 1.0, self.picture.max() == 240, False, {}

    def render(self):
        return self.picture


@pytest.mark.parametrize(("policy", "name"), [("uniform", "a.gif"), (lambda _: 1, "a.webm"), ([0], "a.MP4")])
def test_any_policy_can_be_filmed(policy, name):
    assert vf.evaluate(policy, 2, env=Lamp, video=name).mean_return == 3
    assert [frame[..., :3].mean() for frame in imageio.mimread(name)] == pytest.approx(
        [0, 80, 160, 240], abs=4
    )


def test_what_cannot_be_filmed_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be filmed"):
        save_video(Still(), Source(Cut), tmp_path / "cut.gif", 0)
    with pytest.raises(InputError, match="should end in"):
        save_video(Still(), Source(Cut), tmp_path / "cut.txt", 0)
    assert not list(tmp_path.iterdir())
