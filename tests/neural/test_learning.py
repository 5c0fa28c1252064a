"""DQN reaches known answers."""

import equinox as eqx
import gymnasium as gym
import numpy as np
import pytest
from neural.problems import FOR_EVER, Casino, Cue, Cut, Masked, Signs, Spot, score, trained, trainer
from toys import Beacon

from valuefn.errors import InputError
from valuefn.features.spaces import flatten
from valuefn.models.env_model import EnvModel
from valuefn.neural.methods import CNN, MLP, OwnNetwork

SETTLING = {"alpha": "1e-2..1e-4@6000@geometric"}


def test_action_values_reach_the_exact_ones(tmp_path):
    random = np.random.default_rng(0)
    moves, rewards = random.dirichlet(np.ones(4), (4, 2)), random.normal(size=(4, 2))
    np.savez(tmp_path / "mdp.npz", P=moves, R=rewards, start=np.full(4, 0.25), gamma=0.8)
    exact = np.zeros((4, 2))
    for _ in range(200):
        exact = rewards + 0.8 * moves @ exact.max(axis=1)
    model = trained(
        tmp_path / "mdp.npz", 30_000, {"alpha": "1e-2..2e-5@30000@geometric", "epsilon": 0.5, "persist": 1}
    )
    np.testing.assert_allclose(model.action_values(np.arange(4)), exact, atol=0.08)


@pytest.mark.parametrize(
    "method",
    [
        {"n": 1, "loss": "huber", "optimiser": "rmsprop"},
        {"replay": 0, "target": 0, "envs": 1, "every": 1, "updates": 1},
    ],
)
def test_a_time_limit_bootstraps_from_the_last_observation(method):
    model = trained(Cut, 6000, SETTLING | method, gamma=0.9)
    np.testing.assert_allclose(model.predict([0, 1]), [9, 10], atol=0.05)


def test_masks_limit_both_the_action_and_the_target():
    learner = trainer(Masked, SETTLING | {"n": 1}, gamma=0.5)
    # The forbidden action is never tried, so make it look splendid.
    saved = learner.checkpoint()
    saved.arrays["learner/optimiser/weights/head.bias"][-1] += 20
    learner.restore(saved)
    learner.advance(6000, FOR_EVER)
    model = learner.model(None)
    np.testing.assert_allclose(model.action_values([Masked.seen(5)]), 0.5, atol=0.03)
    np.testing.assert_allclose(model.predict([Masked.seen(6)]), 1, atol=0.03)
    assert model.action_values([Masked.seen(6)], [[1, 1, 1]]).argmax() == 2
    assert model.action_values([Masked.seen(6)])[0, 2] == -np.inf
    assert model.act(Masked.seen(6)) == 0
    assert model.act(Masked.seen(6), mask=[1, 0, 0]) == -1


def test_double_q_learning_overestimates_less():
    def bias(double):
        method = {
            "double": double,
            "dueling": False,
            "n": 1,
            "epsilon": 1,
            "alpha": 0.05,
            "target": 800,
            "replay": 400,
        }
        learner = trainer(Casino, method, MLP(hidden=()), gamma=1)
        values = []
        for steps in range(1600, 16_000, 800):
            learner.advance(steps, FOR_EVER)
            values.append(learner.model(None).action_values([0]).mean())
        return np.mean(values)

    assert abs(bias(True)) < 0.5 * bias(False)


@pytest.mark.parametrize("prize", [1e-6, 1e6])
def test_inputs_and_rewards_of_any_scale(prize):
    model = trained(lambda: Signs(prize), 4000, {"epsilon": 0.5, "alpha": 3e-3})
    points = [[1e12 + 1e3 * a, 1e-9 * b] for a, b in [(1, 1), (1, -1), (-1, 1), (-1, -1)]]
    assert [model.act(point) for point in points] == [1, 0, 0, 0]
    np.testing.assert_allclose(model.predict(points), prize, rtol=0.25)
    assert np.isfinite(model.predict([[3e38, -3e38]])).all()


@pytest.mark.parametrize(
    ("shape", "network"),
    [pytest.param((40, 44, 1), CNN(precision="bfloat16"), marks=pytest.mark.slow), ((12, 16, 3), None)],
)
def test_an_image_and_a_vector_together(shape, network):
    learner = trainer(lambda: Spot(shape), {"alpha": 2e-3}, network)
    learner.advance(1200, FOR_EVER)
    assert score(learner) == 1
    model, env = EnvModel.open(learner.model(None).bundle()), Spot(shape)
    for seed in range(8):
        assert model.act(env.reset(seed=seed)[0]) == env.answer
    with pytest.raises(InputError, match="uint8"):
        model.act({"flag": 0, "view": np.full(shape, 0.5)})


def test_memory_carries_a_cue_until_it_is_needed():
    model = EnvModel.open(trained(Cue, 2000, SETTLING, memory="stack=2,actions=1").bundle())
    for cue in (0, 1, 0):
        model.reset()
        model.act(cue)
        assert model.act(2) == cue


@pytest.mark.parametrize(
    ("env", "memory"),
    [(Beacon, "stack=3"), (lambda: gym.make("FrozenLake-v1"), "stack=2,actions=1,rewards=1,averages=0.5")],
)
def test_a_model_remembers_what_the_network_was_trained_on(env, memory):
    learner, space = trainer(env, memory=memory), env().observation_space
    space.seed(0)
    observations, recall = [space.sample() for _ in range(4)], learner.model(None).last.recall.fresh()
    states = list(map(recall.see, observations, [None, 1, 0, 1], [0, 0.5, 2, 1]))
    inputs = learner.network.inputs
    outputs = learner.network(learner.weights(), inputs.state(inputs.split(flatten(recall.space, states))))
    values = learner.model(None).action_values(observations, actions=[1, 0, 1], rewards=[0.5, 2, 1])
    np.testing.assert_allclose(values, outputs * learner.hp.reward_unit, atol=1e-5)


def test_your_own_network():
    def build(key, shape, outputs):
        return eqx.nn.MLP(shape[0], outputs, 16, 1, key=key)

    model = trained(Cut, 6000, SETTLING, features=OwnNetwork(build), gamma=0.9)
    np.testing.assert_allclose(EnvModel.open(model.bundle(), build).predict([0, 1]), [9, 10], atol=0.05)
    with pytest.raises(InputError, match="Pass it again"):
        EnvModel.open(model.bundle())
    with pytest.raises(InputError, match="should give 2 numbers"):
        trainer(Cut, features=OwnNetwork(lambda key, shape, _: build(key, shape, 7)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"replay": 10**12}}, "GB is free"),
        ({"features": "cnn"}, "needs images"),
        ({"features": "tiles"}, "needs a network"),
        ({"preset": "natural"}, "Did you mean 'nature'"),
        ({"settings": {"n": 0}}, "at least 1"),
        ({"features": MLP(hidden=(20_000, 20_000))}, "limit is"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        trainer(Cut, **options)
