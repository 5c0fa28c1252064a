"""Compiled code means what its Python means, on paths that a trial misses too."""

import math
from pathlib import Path

import numpy as np
import pytest
import random_steps
from gymnasium import spaces

import valuefn as vf
from valuefn.envs import simulated
from valuefn.envs.replaying import Request

ROWS, GRID = [0, 1], np.arange(9.0).reshape(3, 3)
KNOWN = {
    "v[0] = 100 * 2 ** -j": 12.5,
    "v[0] = 2 ** (25 * j) / 2**60": 2**15,
    "v[0] = (1 << 30 * j) / 2**80": 2**10,
    "v[0] = (x > 0) + (x > 0.5)": 1,
    "v[0] = (y > 0) + (i > 0)": 2,
    "v[0] = ((v > 0) + (v > 0.5)).sum()": 4,
    "v[0] = GRID[ROWS].sum()": 44,
    "v[0] = GRID[ROWS[:1] + ROWS[1:], j].sum()": 14,
    "v[1:] += v[:-1]|v[0] = v[3]": 5,
    "v[0] = (n >> (n * 32))[2] + 1": 1,
    "v[0] = max(1.0, x * np.nan)": 1,
    "v[0] = SMALL[0] + SMALL[0]": -56,
    "v[0] = (BYTES - 4)[1]": 255,
    "v[0] = int(SINGLE[0] * 10)": 7,
    "v[0] = SINGLE[0] >= 0.7": 1,
    "b = [0, 1]|b[0] += 0.5|v[0] = b[0]": 0.5,
    "v[0] = round(y * 2.675, 2)": 2.67,
    "v[0] = min(x / (j - 3), 5)": 5,
    "v[0] = rng.integers(0, np.array([1, 1])).sum()": 0,
    "v[0] = rng.dirichlet([0.05, 0.05]).sum()": 1,
}
"""Lines on which Numba differs from Python, and what Python makes of them from the state 1, 1, 2, 3."""


def test_each_known_difference_has_the_value_that_python_gives():
    python = random_steps.replayer_of([[*case.split("|"), "n[:] = 0"] for case in KNOWN])
    compiled = simulated.CompiledSimulator(
        python, simulated.Program(python.simulator, python.actions, python.start, python.names)
    )
    twin, state = compiled.twin(np.zeros(1, np.int64), 0), np.array([1.0, 1, 2, 3])
    for action, (case, value) in enumerate(KNOWN.items(), 1):
        twin.state[:] = state
        if simulated._call(twin.entry, twin, action) == simulated.FAILED:
            twin.state[:] = python.answer(Request(state, action, 0)).state
        assert twin.state[0] == pytest.approx(value), case


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_random_step_functions_equal_python_or_are_left_to_it(seed):
    found = random_steps.tried(seed)
    assert found.keys() <= {"equal", "python", "refused"} and found["equal"] > 0.7 * found.total()


def corridor(prize):
    """The prize comes at step 300, beyond the trial."""

    def step(state, action, rng):
        state[0] += 1
        if state[0] == 300:
            return state, prize(state) * 1.0, True
        return state, 0.0, False

    return vf.Simulator(lambda rng: np.zeros(1), step, spaces.Discrete(301), spaces.Discrete(2))


def train(simulator, **options):
    return vf.train(simulator, "mc", "table", policy="uniform", steps=3000, gamma=1, **options)


def test_python_takes_the_step_that_is_in_doubt():
    def prize(state, *, scale=100):
        return scale * 2 ** -int(state[0] // 100)

    run = train(corridor(prize), twin=True)
    assert run.model.predict([0])[0] == pytest.approx(12.5)


@pytest.mark.parametrize(
    ("prize", "message"),
    [
        (lambda state: max(0.0, math.sqrt(200 - state[0])), "ValueError in test_meaning.py"),
        (lambda state: GRID[0][GRID[0, :2] > 0].sum(), "IndexError in test_meaning.py"),
    ],
)
def test_pythons_error_is_raised_where_numba_would_carry_on(prize, message):
    with pytest.raises(vf.InputError, match=message):
        train(corridor(prize))


def unforeseen(state):
    bonus = state[0] / 100
    bonus *= 1 - (ROWS == (0, 1))  # a list never equals a tuple, but compiled code has only tuples
    return bonus


def test_an_unknown_difference_is_named_and_nothing_learned_from_it_is_kept():
    line = r"line \d+:\n    bonus \*= 1 - \(ROWS.*\nThis gives another result.*state \[299"
    with pytest.raises(vf.InputError, match=line):
        train(corridor(unforeseen), twin=True, out="run", checkpoint_every=100)
    assert not list(Path().rglob("*.safetensors"))
    with pytest.warns(vf.NotCompiled, match=line):
        run = train(corridor(unforeseen))
    assert run.model.predict([0])[0] == pytest.approx(3) and not run.plan.twin


def test_a_rare_branch_is_checked_although_its_reward_is_the_usual_one():
    def step(state, action, rng):
        return state, unforeseen(state) if rng.random() < 2e-5 else 0.0, False

    simulator = vf.Simulator(lambda rng: np.ones(1), step, spaces.Discrete(2), spaces.Discrete(2), 10)
    with pytest.raises(vf.InputError, match="another result"):
        vf.train(simulator, "td", "table", policy="uniform", steps=500_000, twin=True)


PRICE = 5.0


def test_a_global_that_a_callback_changes_is_followed(monkeypatch):
    def lower(now):
        monkeypatch.setitem(globals(), "PRICE", 1.0)

    once = vf.Simulator(
        lambda rng: np.zeros(1), lambda s, a, rng: (s, PRICE, True), *[spaces.Discrete(2)] * 2
    )
    with pytest.warns(vf.NotCompiled, match="global value"):
        run = train(once, callback=lower)
    assert list(run.curve["mean_return"][:3]) == [5, 1, 1]


def test_a_handler_of_errors_runs_in_python():
    def prize(state):
        try:
            return 1 / int(state[0] - 300)
        except ZeroDivisionError:
            return 7

    with pytest.warns(vf.NotCompiled, match="handles errors"):
        assert train(corridor(prize)).model.predict([0])[0] == pytest.approx(7)


def test_observe_cannot_change_the_state():
    def observe(state):
        state[0] = 0
        return state

    def step(state, action, rng):
        return state + 1, state[0], state[0] == 3

    simulator = vf.Simulator(lambda rng: np.zeros(1), step, *[spaces.Discrete(2)] * 2, observe=observe)
    assert train(simulator, twin=True).curve["mean_return"][-1] == 6
