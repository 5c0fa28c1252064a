"""Each part against its definition in plain NumPy, and against what theory says that it learns."""

import itertools

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st
from neural.problems import FOR_EVER, Masked, Spot, assert_same, through_a_file, trained, trainer
from scipy import special, stats

import valuefn as vf
from valuefn.core.bundle import under
from valuefn.core.sum_tree import SumTree
from valuefn.neural.batches import Batch, shifted
from valuefn.neural.explorer import Explorer
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.network import QNetwork
from valuefn.neural.replay import ReplayBuffer

RNG = np.random.default_rng(0)
PLAIN_LOSSES = {
    vf.Squared(): lambda u: u * u / 2,
    vf.Absolute(): abs,
    vf.Huber(): lambda u: special.huber(1, u),
    vf.Huber(0.3): lambda u: special.huber(0.3, u),
}


class Bets(gym.Env):
    """A free step, and then a choice: a sure 1, or a normal draw with mean 2 and deviation 3."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inside = False
        return 0, {}

    def step(self, action):
        betting, self.inside = self.inside, True
        return 1, betting * (self.np_random.normal(2, 3) if action else 1.0), betting, False, {}


class Screen(gym.ObservationWrapper):
    """`Spot`'s picture alone."""

    def __init__(self, shape=(40, 40, 1)):
        super().__init__(Spot(shape))
        self.observation_space = self.env.observation_space["view"]

    def step(self, action):
        _, reward, *rest = self.env.step(action ^ self.flag)
        return self.view, reward, *rest

    def observation(self, observation):
        self.flag, self.view = observation["flag"], observation["view"]
        return self.view


@pytest.mark.parametrize("loss", PLAIN_LOSSES, ids=str)
def test_losses_and_the_quantile_loss(loss):
    outputs, targets, plain = RNG.normal(size=(4, 6)), RNG.normal(size=(3, 6)), PLAIN_LOSSES[loss]
    assert vf.Mean().losses(loss, jnp.array(outputs[:1]), targets[:1]) == pytest.approx(
        plain(targets[0] - outputs[0]), abs=1e-5
    )
    expected = np.zeros(6)
    for i, j, row in itertools.product(range(4), range(3), range(6)):
        error, level = targets[j, row] - outputs[i, row], (2 * i + 1) / 8
        expected[row] += 2 * (level if error > 0 else 1 - level) * plain(error) / 12
    assert vf.Quantile(4).losses(loss, jnp.array(outputs), targets) == pytest.approx(expected, abs=1e-5)


def steps_with(values, head, double=False):
    allowed = RNG.permuted(np.tile([True, True, False], (2, 20, 1)), axis=2)
    action = (allowed[0] * RNG.random((20, 3))).argmax(axis=1)
    return vf.Steps(action, RNG.normal(size=20), RNG.choice([0, 0.9], 20), *allowed, head, double, values.get)


@pytest.mark.parametrize("double", [False, True])
def test_the_max_backup_follows_the_heads_preference(double):
    values = {name: np.sort(RNG.normal(size=(4, 20, 3)), axis=0) for name in ("next_q", "next_target_q")}
    steps = steps_with(values, vf.Quantile(4, cvar=0.375), double)
    for row, found in enumerate(vf.Max()(steps).T):
        z = values["next_q" if double else "next_target_q"][:, row]
        best = max(np.flatnonzero(steps.next_allowed[row]), key=lambda a: z[0, a] + z[1, a] / 2)
        assert found == pytest.approx(
            steps.reward[row] + steps.discount[row] * steps.next_target_q[:, row, best]
        )


def test_munchausen_equals_its_log_sum_exp_form():
    values = {name: RNG.normal(size=(1, 20, 3)) for name in ("target_q", "next_target_q")}
    steps, tau = steps_with(values, vf.Mean()), 0.5
    for row, found in enumerate(vf.Munchausen(tau)(steps)[0]):
        now, after = steps.target_q[0, row], steps.next_target_q[0, row, steps.next_allowed[row]]
        bonus = now[steps.action[row]] - tau * special.logsumexp(now[steps.allowed[row]] / tau)
        soft = tau * special.logsumexp(after / tau)
        assert found == pytest.approx(steps.reward[row] + 0.9 * max(bonus, -1) + steps.discount[row] * soft)


def test_munchausen_widens_the_gap_between_actions_and_ignores_forbidden_ones():
    # The worse of the two allowed actions pays 1 less, which is the clip, and so loses 0.9 more.
    method = {"backup": "munchausen", "n": 1, "reward_unit": 1, "epsilon": 0.5, "alpha": "1e-2..1e-4@4000"}
    q = trained(Masked, 4000, method).action_values([Masked.seen(6)])[0]
    assert q[:2] == pytest.approx([-0.9, 1], abs=0.03)


BETTING = {"n": 1, "epsilon": 1, "persist": 1, "batch": 128, "alpha": "1e-2..1e-4@30000@geometric"}


@pytest.mark.slow
def test_quantiles_match_a_known_distribution(tmp_path):
    method = vf.DQN(head="quantile:count=20", **BETTING)
    run = vf.train(Bets, method, "mlp:hidden=16", steps=30_000, gamma=0.5, score=False, out=tmp_path / "run")
    model, levels = vf.load(tmp_path / "run"), [0.1, 0.3, 0.5, 0.9]
    truth = stats.norm(2, 3).ppf(levels)
    assert model.quantiles([0, 1], levels) == pytest.approx(np.array([truth / 2, truth]), abs=0.25)
    assert model.quantiles([1], levels, action=0) == pytest.approx(np.ones((1, 4)), abs=0.05)
    assert model.quantiles([1], levels, masks=[[1, 0]]) == pytest.approx(np.ones((1, 4)), abs=0.05)
    assert model.predict([0, 1]) == pytest.approx([1, 2], abs=0.15)
    np.testing.assert_equal(model.quantiles([0, 1]), run.model.quantiles([0, 1]))
    assert model.quantiles([]).shape == (0, 3)
    with pytest.raises(vf.InputError, match="levels"):
        model.quantiles([0], [10, 50])


@pytest.mark.slow
def test_a_risk_averse_head_takes_the_sure_thing_and_predicts_its_mean():
    model = trained(Bets, 30_000, {"head": "quantile:count=20,cvar=0.25", **BETTING}, gamma=0.5)
    assert model.act(1) == 0 and model.action_values([1])[0] == pytest.approx([1, 2], abs=0.15)
    assert model.predict([0, 1]) == pytest.approx([0.5, 1], abs=0.05)


def test_a_model_without_a_distribution_says_so():
    with pytest.raises(vf.InputError, match="head=quantile"):
        trained(Bets, 8).quantiles([0])


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=40).filter(any), st.integers(0, 100))
def test_a_sum_tree_is_a_cumulative_sum(weights, first):
    tree, numbers = SumTree(len(weights)), first + np.arange(len(weights))
    tree[numbers] = 7.0
    tree[numbers] = weights
    found = tree.find((np.arange(sum(weights)) + 0.5) / sum(weights), first)
    assert sorted(found) == numbers.repeat(weights).tolist()
    assert tree[tree.find(np.array([0.0, 1.0]), first)].all()


def test_prioritised_draws_match_their_probabilities_and_their_weights_remove_the_bias():
    inputs, rng = NetworkInputs(spaces.Box(0, 99, (1,))), np.random.default_rng(0)
    replay, no = ReplayBuffer(inputs, 1, 1, 10, sampler=vf.Prioritised(beta=1)), np.zeros(1, bool)

    def add(k):
        replay.add(Batch({"vector": [[k]]}, [0], [k], [0], ~no, no, no, next_state={"vector": [[k]]}))

    for k in range(13):
        add(k)
    errors = np.geomspace(0.1, 20, 10)
    replay.prioritise(np.arange(3, 13), errors)
    add(13)  # which takes the place of the oldest, and has the highest priority
    chances = (np.append(errors[1:], 20) + 1e-3) ** 0.6
    numbers, weights = replay.draw(rng, (20_000, 4))
    assert np.bincount(numbers.ravel() - 4) / numbers.size == pytest.approx(
        chances / chances.sum(), abs=0.003
    )
    rewards = replay.read(numbers).reward
    assert rewards.mean() > 10 and (weights * rewards).mean() == pytest.approx(8.5, rel=0.01)


class Lottery(Bets):
    def step(self, action):
        return 0, 10.0 * (self.np_random.random() < 0.1), True, False, {}


@pytest.mark.parametrize(("beta", "low", "high"), [(1, 0.85, 1.15), (0, 1.8, 4)])
def test_only_weighted_priorities_learn_the_mean_of_a_lottery(beta, low, high):
    model = trained(
        Lottery, 12_000, BETTING | {"sampler": vf.Prioritised(beta=beta), "alpha": "3e-3..1e-5@12000"}
    )
    assert low < model.action_values([0]).mean() < high


def test_softmax_chooses_in_proportion_and_marks_what_is_not_greedy():
    values, allowed = np.array([0.0, 1.0, 0.5, 9.0]), np.tile([True, True, True, False], (40_000, 1))
    explorer = Explorer(len(allowed), 1, np.random.default_rng(0), rule=vf.Softmax(0.5))
    actions = explorer.choose(lambda: values, allowed, 0.0)
    assert np.bincount(actions) / len(actions) == pytest.approx(special.softmax(values[:3] / 0.5), abs=0.01)
    np.testing.assert_array_equal(explorer.explored, actions != 1)


@pytest.mark.parametrize("head", ["mean", "quantile:count=2"], ids=["compiled", "jax"])
def test_an_averaged_target_moves_by_tau_for_each_period(head):
    learner = trainer("CartPole-v1", {"tau": 0.1, "target": 16, "every": 32, "head": head})
    learner.advance(132, FOR_EVER)
    before = learner.checkpoint().arrays
    learner.advance(164, FOR_EVER)
    for name, after in under("learner/target", learner.checkpoint().arrays).items():
        target, online = before[f"learner/target/{name}"], before[f"learner/optimiser/weights/{name}"]
        assert after == pytest.approx(online + 0.81 * (target - online), abs=1e-6)
        assert after != pytest.approx(target, abs=1e-6)


def test_weight_decay_shrinks_what_has_no_gradient():
    method = {"weight_decay": 2, "alpha": 0.01, "every": 4, "updates": 1, "warmup": 0}
    learner = trainer(Lottery, method)
    before = learner.weights()["hidden.0.weight"][1]  # of the state that is never met
    learner.advance(44, FOR_EVER)
    assert learner.weights()["hidden.0.weight"][1] == pytest.approx(before * 0.98**10, rel=1e-4)


def test_a_shifted_image_is_a_crop_of_one_whose_edges_are_repeated():
    inputs, rng = NetworkInputs(spaces.Box(0, 255, (9, 8, 2), np.uint8)), np.random.default_rng(0)
    q, images = QNetwork(vf.MLP(hidden=4), inputs, 2, False, 0), rng.integers(256, size=(200, 9, 8, 2))
    state = shifted(Batch({"image0": images}, np.zeros(200), None), 2, rng).state
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge")
    crops = np.array([x[i : i + 9, j : j + 8] for x, (i, j) in zip(padded, state["shift"] + 2, strict=True)])
    assert len(np.unique(state["shift"], axis=0)) == 25
    assert q(q.initial, state) == pytest.approx(q(q.initial, {"image0": crops}))


EVERY_PART = {"head": "quantile:count=5,cvar=0.5", "backup": "munchausen", "loss": "huber:threshold=0.1"}
COMPILED_PARTS = {"sampler": "prioritised", "exploration": "softmax", "tau": 0.1, "weight_decay": 0.1}


@pytest.mark.parametrize(
    ("env", "features", "method", "parts"),
    [
        ("CartPole-v1", "mlp:hidden=8", "dqn:warmup=64,replay=150", COMPILED_PARTS),
        (Masked, "mlp:hidden=8", "dqn:warmup=64,replay=150", COMPILED_PARTS | EVERY_PART),
        (
            Screen,
            "cnn:hidden=8,conv_norm=true",
            "dqn:warmup=64,replay=150,shift=2",
            COMPILED_PARTS | EVERY_PART,
        ),
        (
            Screen,
            "cnn:hidden=8",
            "pqn:envs=4,every=32,shift=2",
            {"exploration": "softmax", "weight_decay": 0.1},
        ),
    ],
)
def test_resuming_is_exact_with_every_part(env, features, method, parts, tmp_path):
    straight, paused, resumed = (trainer(env, parts | {"batch": 8}, features, method) for _ in range(3))
    straight.advance(400, FOR_EVER)
    paused.advance(210, FOR_EVER)
    resumed.restore(through_a_file(paused.checkpoint(), tmp_path))
    resumed.advance(400, FOR_EVER)
    assert_same(straight.checkpoint(), resumed.checkpoint())


@pytest.mark.parametrize("preset", ["rainbow", "data-efficient"])
@pytest.mark.parametrize("env", [Screen, Masked])
def test_presets_learn_outside_atari(env, preset):
    features = "cnn:hidden=16" if env is Screen else "mlp:hidden=16"
    run = vf.train(env, features=features, preset=preset, steps=1_200, warmup=100)
    assert run.score.mean_return == 1 and run.learned


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("dqn:head=quantile,loss=squared", "expectiles"),
        ("dqn:shift=2", "have none"),
        ("dqn:tau=0.5,target=0", "target=0"),
        ("dqn:sampler=prioritised,replay=0", "nothing to sample"),
        ("dqn:sampler=prioritized", "Did you mean 'prioritised'"),
        ("dqn:head=quantile:cvar=0", "cvar"),
        ("dqn:backup=no_such_module:Mine", "Cannot find the backup"),
        ("dqn:backup=valuefn:Huber", "subclass of valuefn.Backup"),
        ("pqn:head=quantile", "Unknown pqn setting"),
    ],
)
def test_refusals(method, message):
    with pytest.raises(vf.InputError, match=message):
        vf.train(Bets, method, steps=10)
