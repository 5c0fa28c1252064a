"""What every kind of model promises, whichever engine learned it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import pytest
from neural.conftest import quick_compiling  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from shops import ORDERS, shop
from toys import own_features

import valuefn as vf

CELLS, POINTS = [0, 1, 2, 3], [[-0.5, 0.0], [-0.45, 0.01], [-0.55, -0.01]]
ALLOWED = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]], bool)
NETWORK, ROLLOUTS = "mlp:hidden=4", "envs=2,every=32,batch=16"


@dataclass(frozen=True)
class Kind:
    learn: Callable[..., Any]
    """From a seed, a folder, and a function that is shown each array that the learner was given."""
    states: list[Any]
    control: bool = False
    seeded: bool = True
    """Whether another seed gives other values."""
    masked: bool = False
    """Whether it learned from a problem that has the masks `ALLOWED`."""
    features: Any = None
    actions: int = 3


def trained(method, features, control=True, env=None):
    def learn(seed, out, given):
        rng = np.random.default_rng(0)
        P, R, mask = 0.9 * rng.dirichlet(np.ones(4), (4, 3)), rng.random((4, 3)) - 2, ALLOWED.copy()
        problem = env or vf.FiniteMDP.from_arrays(P, R, np.full(4, 0.25), 0.8, mask=mask)
        model = vf.train(problem, method, features, steps=256, seed=seed, out=out, score=False).model
        given(P, R, mask)
        return model

    return Kind(learn, POINTS if env else CELLS, control, masked=control and not env)


def planned(method, **settings):
    def learn(seed, out, given):
        return vf.train(shop, method, seed=seed, out=out, score=False, **settings).model

    return Kind(learn, [[0, 0], [4, 4], [9, 2]], control=True, seeded=method == "rollout", actions=ORDERS)


def fitted(method, features, state="x,v", action=None, seeded=False, **options):
    def learn(seed, out, given):
        rng = np.random.default_rng(0)
        log = {"episode": np.arange(600) // 3, "cell": rng.integers(4, size=600)}
        log |= {"x": rng.uniform(-0.6, -0.4, 600), "v": rng.uniform(-0.02, 0.02, 600)}
        log |= {"move": rng.integers(3, size=600), "terminated": np.arange(600) % 3 == 2}
        log["reward"] = log["cell"] + 10 * log["x"] * log["move"] + rng.normal(size=600)
        fit = vf.fit(log, method, features, state=state, action=action, seed=seed, out=out, **options)
        given(*log.values())
        return fit.model

    states, own = CELLS if state == "cell" else POINTS, features if callable(features) else None
    return Kind(learn, states, bool(action), seeded or bool(action), features=own)


def streamed(seed, out, given, meanwhile=lambda learner: None):
    env = gym.make("MountainCar-v0")
    learner = vf.Learner(env.observation_space, env.action_space, "sarsa", "tiles", seed=seed)
    observation, _ = env.reset(seed=0)
    for _ in range(100):
        action = learner.act(observation)
        meanwhile(learner)
        arrived, reward, *_ = env.step(action)
        learner.update(observation, action, reward, arrived)
        given(observation)
        observation = arrived
    return learner.model


KINDS = {
    "table": trained("q", "table"),
    "tiles": trained("sarsa", "tiles", env="MountainCar-v0"),
    "hashed": trained("q", "hashed:size=64"),
    "differential": trained("differential-q", "table"),
    "swift-sarsa": trained("swift-sarsa", "tiles", env="MountainCar-v0"),
    "swift-td": trained("swift-td", "table", control=False),
    "stream-q": trained("stream-q", NETWORK),
    "lspi": trained("lspi", "table"),
    "prediction": trained("td", "table", control=False),
    "dqn": trained("dqn:replay=100,warmup=50,batch=8", NETWORK),
    "pqn-gru": trained(f"pqn:{ROLLOUTS}", "gru:width=4,hidden=4,span=4"),
    "network-prediction": trained(f"td:{ROLLOUTS}", NETWORK, control=False),
    "rollout": planned("rollout", steps=20_000),
    "exact": planned("exact"),
    "fit-table": fitted(None, "table", "cell"),
    "fit-splines": fitted(None, None),
    "fit-named": fitted(None, "rbf+raw"),
    "fit-function": fitted(None, own_features("function")),
    "fit-incremental": fitted("td", "tiles", alpha=0.1),
    "fit-network": fitted(None, NETWORK, seeded=True, steps=600),
    "policy-table": fitted(None, "table", "cell", "move"),
    "policy-rbf": fitted(None, None, action="move"),
    "policy-network": fitted(None, NETWORK, action="move", steps=50, iterations=2),
    "learner": Kind(streamed, POINTS, control=True),
}


def kinds(wanted=lambda name, kind: True):
    return pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if wanted(name, kind)])


def overwrite(*arrays):
    for array in arrays:
        array[...] = 1


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """Gives a kind's model for seed 0, and its folder."""

    @functools.cache
    def model_and_folder(name):
        folder = tmp_path_factory.mktemp(name)
        return KINDS[name].learn(0, folder, lambda *_: None), folder

    return model_and_folder


def actions(model, states, meanwhile=lambda: None):
    model.reset()
    return [(meanwhile(), model.act(state))[1] for state in states]


def answers(model, states):
    """Every array that a model gives for these states."""
    found = [model.predict(states)]
    if model.control:
        return [*found, model.action_values(states), np.array(actions(model, states))]
    return [*found, model.intervals(states)] if hasattr(model, "intervals") else found


@kinds()
def test_there_is_one_finite_value_a_state(name, learned):
    (model, _), kind = learned(name), KINDS[name]
    values = model.predict(kind.states)
    assert values.shape == (len(kind.states),) and np.isfinite(values).all() and np.ptp(values) > 0
    assert model.predict([]).shape == (0,)
    assert_allclose(model.predict(kind.states[:2]), values[:2], rtol=1e-5)
    assert model.control == kind.control
    if kind.masked:
        with pytest.raises(vf.InputError, match="does not belong"):
            model.predict([4])
    if kind.control:
        assert model.action_values(kind.states).shape == (len(kind.states), kind.actions)


@kinds(lambda name, kind: name != "learner")
def test_a_stored_model_gives_the_same_answers(name, learned):
    (model, folder), kind = learned(name), KINDS[name]
    assert_equal(answers(vf.load(folder, features=kind.features), kind.states), answers(model, kind.states))


@kinds()
def test_one_seed_gives_one_model_which_keeps_none_of_its_inputs(name, learned):
    (model, _), kind = learned(name), KINDS[name]
    assert_equal(answers(kind.learn(0, None, overwrite), kind.states), answers(model, kind.states))


@kinds(lambda name, kind: kind.seeded)
def test_another_seed_gives_another_model(name, learned):
    (model, _), kind = learned(name), KINDS[name]
    assert (kind.learn(1, None, overwrite).predict(kind.states) != model.predict(kind.states)).any()


@kinds(lambda name, kind: kind.control)
def test_a_mask_limits_the_action_and_is_not_kept(name, learned):
    (model, _), states = learned(name), KINDS[name].states
    before = answers(model, states)
    masks = np.eye(KINDS[name].actions, dtype=bool)
    assert [model.act(states[-1], mask=mask) for mask in masks] == [*range(len(masks))]
    assert_equal(answers(model, states), before)
    with pytest.raises(vf.InputError, match="mask"):
        model.act(states[0], mask=[1, 1])


@kinds(lambda name, kind: kind.masked)
def test_the_masks_seen_while_learning_limit_actions_and_values(name, learned):
    model, _ = learned(name)
    assert ALLOWED[CELLS, actions(model, CELLS)].all()
    assert_array_equal(
        model.predict(CELLS), np.where(ALLOWED, model.action_values(CELLS), -np.inf).max(axis=1)
    )


@kinds()
def test_predicting_changes_neither_the_model_nor_its_inputs(name, learned):
    (model, _), states = learned(name), np.array(KINDS[name].states)
    first = answers(model, states)
    before = [array.copy() for array in first]
    assert_array_equal(states, KINDS[name].states)
    overwrite(*first, states, model.predict(states[::-1]))
    states = KINDS[name].states
    assert_equal(answers(model, states), before)
    if model.control:
        assert actions(model, states * 3, lambda: model.predict(states)) == actions(model, states * 3)


def test_predicting_does_not_disturb_a_learner(learned):
    model = streamed(
        0, None, overwrite, lambda learner: (learner.predict(POINTS), learner.model.act(POINTS[0]))
    )
    assert_equal(answers(model, POINTS), answers(learned("learner")[0], POINTS))
