"""Simulators as users write them: compiled as Python would run them, and clear about what goes wrong."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from toys import ENVIRONMENT, SHOP, stop_at, twin_of

import valuefn as vf
from valuefn.compiled import stepping_kernel
from valuefn.compiled.numpy_internals import as_generator
from valuefn.envs import classic
from valuefn.envs.source import Source

THREE = spaces.Box(-9, 9, (3,)), spaces.Discrete(2)
RATES, SHARES, COSTS = [1, 2.5, 3], np.array([0.2, 0.3, 0.5]), {"order": 2.0}
QUICK = {"method": "sarsa", "features": "tiles:tilings=2,tiles=2", "score": False}


@stepping_kernel
def ask(twin, request):
    twin.ask(request)


def ones(rng):
    return np.ones(3)


def scaled(x, by=2):
    return x * by if by < 3 else scaled(x, by - 1)


def draws(state, action, rng):
    single = rng.poisson(5) + rng.integers(3) + rng.binomial(40, 0.3) + rng.normal(loc=1, scale=2)
    picked = rng.choice([1, 2, 8], p=SHARES) + rng.choice(5, 2, replace=False)[0] + rng.gamma(2, 2)
    return rng.poisson(RATES) + rng.multinomial(7, SHARES) + rng.permutation(3), single + picked, False


def idioms(state, action, rng):
    state[1:] = state[:-1]
    state = np.concatenate([state[1:], [action + rng.random()]])
    whole = np.array(state).astype(int)
    return state, scaled(RATES[whole[2]], by=4) + np.clip(state[0], 0, 1) * COSTS["order"], state[2] > 1.9


@pytest.mark.parametrize("step", [draws, idioms])
def test_compiled_code_gives_what_python_does_draw_for_draw(step):
    simulator = vf.Simulator(ones, step, *THREE)
    twin, other = (twin_of(Source(simulator)) for _ in range(2))
    simulator.np_random = as_generator(other.bit_generator)
    ask(twin, -1)
    simulator.reset()
    for t in range(500):
        observation, reward, terminated, _, _ = simulator.step(t % 2)
        ask(twin, t % 2)
        np.testing.assert_allclose(
            [*twin.seen.observation, *twin.work[:2]], [*observation, reward, terminated]
        )
    assert twin.rng.state == other.rng.state


def test_it_is_an_ordinary_gymnasium_environment():
    check_env(vf.Simulator(ones, idioms, *THREE, max_episode_steps=5), skip_render_check=True)
    env = SHOP.replace(max_episode_steps=2)
    assert env.reset(seed=0)[0] == 0 and [env.step([0, 0])[3] for _ in range(2)] == [False, True]


@pytest.mark.parametrize("twin", [True, False])
@pytest.mark.slow
def test_observations_masks_and_parameters_reach_the_learner(twin):
    # At this price no order pays. An observation of 4 would be an error, and only the mask prevents it.
    cheap, dear = (
        vf.train(SHOP, "q", alpha=0.02, gamma=0.8, steps=9000, env_args={"price": p}, twin=twin)
        for p in (0.5, 9)
    )
    assert cheap.score.mean_return == 0 and dear.score.mean_return > 20 and dear.plan.twin == twin


@pytest.mark.parametrize("method", ["sarsa", "pqn:envs=4,every=32,pilot=64", "dqn:warmup=50"])
def test_resuming_is_exact(method):
    whole = vf.train(SHOP, method, steps=1600, score=False)
    vf.train(SHOP, method, steps=1600, score=False, out="run", callback=stop_at(700))
    resumed = vf.resume("run", steps=1600, env=SHOP, score=False)
    np.testing.assert_array_equal(*(run.model.action_values(range(4)) for run in (whole, resumed)))


def test_it_can_be_recorded_and_studied_on_any_number_of_cores():
    vf.record(SHOP, episodes=3, out="log.csv")
    assert len(Path("log.csv").read_text().splitlines()) >= 25
    settings = {
        "method": "pqn:envs=4,every=32,pilot=0",
        "steps": 640,
        "runs": 2,
        "vary": {"price": [1.0, 9.0]},
    }
    one, two = ([each.mean for each in vf.sweep(SHOP, workers=n, **settings).settings] for n in (1, 2))
    assert one == two and one[0] < one[1]


def rarely(rng):
    return rng.random() < 0.001


def beyond(state, action, rng):
    return state, state[3 if rarely(rng) else 0], False


def not_a_number(state, action, rng):
    state[0] = np.log(-1.0 if rarely(rng) else 2.0)
    return state, 0.0, False


def too_short(state, action, rng):
    state += np.zeros(2 if rarely(rng) else 3)
    return state, 0.0, False


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (beyond, r"IndexError in test_simulator.py, line \d+:\n    return state, state\[3 if"),
        (not_a_number, r"state\[0\] = np.log.*\ninvalid value"),
        (too_short, r"state \+= np.zeros.*\n.*broadcast"),
        (lambda s, a, rng: (np.ones(2 if rarely(rng) else 3), 0, False), r"shape \(2,\), and reset \(3,\)"),
        (lambda s, a, rng: (s, 0.0), "must return state, reward, terminated"),
        (lambda s, a, rng: (s, np.inf, False), "reward inf"),
        (lambda s, a, rng: (None, 0, False), "not all numbers"),
        (lambda s, a: (s, 0, False), "takes 2 positional"),
    ],
)
def test_a_mistake_is_an_error_that_says_where(step, message):
    with pytest.raises(vf.InputError, match=message):
        vf.train(vf.Simulator(ones, step, *THREE), steps=20_000, twin=True, **QUICK)


def test_a_category_outside_its_space_is_an_error():
    walk = vf.Simulator(
        lambda rng: 0.0, lambda s, a, rng: (s + rarely(rng), a, False), spaces.Discrete(2), THREE[1]
    )
    with pytest.raises(vf.InputError, match=r"observation 2.0, which is not in Discrete\(2\)"):
        vf.train(walk, "q", steps=50_000)


SEEN = []


def logging(state, action, rng):
    SEEN.append(action)
    return state, 0.0, True


def unseeded(state, action, rng):
    return state, np.random.poisson(3), True  # noqa: NPY002


def overflowing(state, action, rng):
    return state, float((int(state[0]) << 70) > 1000), True


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (logging, r"SEEN.append\(action\)\n.*Keep it in the state"),
        (unseeded, r"np.random.poisson.*\nDraw from the argument rng"),
        (overflowing, r"<< 70.*\nA whole number outgrows its type"),
    ],
)
def test_what_cannot_be_compiled_says_why_and_runs_in_python(step, message):
    simulator = vf.Simulator(ones, step, *THREE)
    with pytest.warns(vf.NotCompiled, match=message):
        run = vf.train(simulator, steps=100, **QUICK)
    assert run.episodes == 100 and not run.plan.twin
    with pytest.raises(vf.InputError, match=message):
        vf.train(simulator, steps=100, twin=True, **QUICK)


def test_a_changed_constant_is_seen_in_the_same_process(monkeypatch):
    simulator = vf.Simulator(ones, lambda s, a, rng: (s, COSTS["order"], True), *THREE)
    for cost in (2.0, 5.0):
        monkeypatch.setitem(COSTS, "order", cost)
        assert vf.train(simulator, steps=100, **QUICK).curve["mean_return"][-1] == cost


MODULE = """
import numpy as np, valuefn as vf, helpers
from gymnasium import spaces
def step(state, action, rng):
    return state, helpers.pay(), True
shop = vf.Simulator(lambda rng: np.ones(1), step, spaces.Box(0, 1), spaces.Discrete(2))
"""


@pytest.mark.slow
def test_compiled_code_is_cached_and_an_edited_helper_is_never_stale():
    def run(pay):
        Path("helpers.py").write_text(f"def pay():\n    return {pay}\n")
        flags = ["mine:shop", "--method", "sarsa", "--steps", "100", "--out", "run", "--overwrite"]
        command = [sys.executable, "-B", "-m", "valuefn", "train", *flags, "--json"]
        done = subprocess.run(
            command, capture_output=True, text=True, env=ENVIRONMENT | {"NUMBA_DEBUG_CACHE": "1"}
        )
        assert json.loads(done.stdout)["settings"]["twin"]
        return Path("run/curve.csv").read_text().splitlines()[-1].split(",")[2], "data saved" in done.stderr

    Path("mine.py").write_text(MODULE)
    assert [run(3)[0], run(3), run(4)[0]] == ["3", ("3", False), "4"]


CAR = spaces.Box(np.float32([-1.2, -0.07]), np.float32([0.6, 0.07])), spaces.Discrete(3), 200


def test_a_true_copy_passes_its_check_and_a_slip_is_shown():
    reset, step = classic.MOUNTAIN_CAR.values()
    assert vf.check_simulator(vf.Simulator(reset, step, *CAR), "MountainCar-v0", 600)
    found = vf.check_simulator(
        vf.Simulator(reset, lambda s, a, rng: step(s, 1.1 * a, rng), *CAR), "MountainCar-v0", 600
    )
    assert not found and "with the action" in str(found) and "observation[1] is" in str(found)
    elsewhere = vf.Simulator(lambda rng: (-0.3, 0.0), step, *CAR[:2], 10)
    short = vf.check_simulator(elsewhere, "MountainCar-v0", 600, env_args={"max_episode_steps": 10})
    assert "At the start, observation[0]" in str(short)


@pytest.mark.parametrize("observe", [None, lambda state: state])
def test_the_check_compares_distributions(observe):
    def queue(rate, wasted):
        def step(state, action, rng):
            rng.random(wasted)  # so that the two draw different numbers
            return np.maximum(state + rng.poisson(rate) - action, 0), 0.0, False

        return vf.Simulator(ones, step, *THREE, max_episode_steps=10, observe=observe)

    real = gym.Wrapper(queue(0.5, 0))
    assert vf.check_simulator(queue(0.5, 1), real, 1500) and not vf.check_simulator(queue(0.9, 1), real, 1500)
