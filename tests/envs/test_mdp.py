"""How an MDP's episodes end, and what it may leave out."""

import numpy as np
import pytest

import valuefn as vf


def ladder(goal, gamma=1):
    """Three rungs that cost 2 each, climbed half the time. `goal` is the matrix of moves at the top."""
    size = 3 + len(goal)
    P, R = np.zeros((size, 1, size)), np.zeros((size, 1))
    P[range(3), 0, range(3)] = P[range(3), 0, range(1, 4)] = 0.5
    P[3:, 0, 3:], R[:3] = goal, -2
    return vf.FiniteMDP.from_arrays(P, R, np.eye(size)[0], gamma)


@pytest.mark.parametrize("goal", [[[1]], [[0, 1], [1, 0]]], ids=["loop", "cycle"])
def test_an_absorbing_goal_ends_the_episode(goal):
    values = [-12, -8, -4] + [0] * len(goal)
    vf.write_mdp(ladder(goal), "ladder.json")
    assert vf.analyze("ladder.json").values == pytest.approx(values)
    assert vf.value_iteration(ladder(goal)).values == pytest.approx(values)
    for twin in (True, False):
        run = vf.train(ladder(goal), steps=20_000, twin=twin)
        assert run.episodes == pytest.approx(20_000 / 6, rel=0.05)
        assert run.model.predict(range(len(values))) == pytest.approx(values, abs=0.6)


def test_a_discounted_goal_takes_none_of_the_visits():
    assert vf.analyze(ladder([[1]], 0.9)).weighting == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0])


def test_a_loop_that_can_be_left_is_no_goal_unless_leaving_is_forbidden():
    arrays = [[[0, 1], [0, 1]], [[0, 1], [1, 0]]], [[3, 3], [0, 0]], [1, 0], 0.5
    assert vf.policy_iteration(vf.FiniteMDP.from_arrays(*arrays)).values == pytest.approx([4, 2])
    held = vf.FiniteMDP.from_arrays(*arrays, mask=[[1, 1], [1, 0]])
    assert vf.policy_iteration(held, gamma=1).values == pytest.approx([3, 0])


@pytest.mark.parametrize("row", [[1 - 1e-8, 0, 0], [0.5, 0.4999999, 0], (1 - 1e-9) * np.r_[0.3, 0.3, 0.4]])
def test_a_rare_ending_counts(row):
    mdp = vf.FiniteMDP.from_arrays([[row]] * 3, np.ones((3, 1)), [1, 0, 0], 1)
    assert vf.policy_values(mdp) == pytest.approx([1 / (1 - sum(row))] * 3, rel=1e-4)


@pytest.mark.parametrize("row", [[0.3333333] * 3, np.float32([0.7, 0.2, 0.1]), [0.7, 0.2, 0.1]])
def test_rounding_is_no_ending(row):
    assert np.sum(row, dtype=float) < 1
    assert not vf.FiniteMDP.from_arrays([[row]] * 3, np.ones((3, 1)), [1, 0, 0], 1).terminal.any()


SHOP = {
    "state": [0, 0, 1],
    "action": [1, 1, 0],
    "probability": [0.5, 0.5, 1],
    "successor": [1, 2, 2],
    "reward": [1, 1, 6],
    "terminal": [0, 0, 0],
    "start": [1, 0, 0],
    "gamma": 1,
    "mask": [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
}


def test_what_is_forbidden_needs_no_outcomes():
    vf.write_mdp(vf.FiniteMDP.from_outcomes(**SHOP), "shop.npz")
    for solve in (vf.policy_iteration, vf.value_iteration):
        assert solve(vf.read_mdp("shop.npz")).values == pytest.approx([4, 6, 0])
    for twin in (True, False):
        model = vf.train("shop.npz", alpha="1/N", steps=10_000, twin=twin, score=False).model
        assert model.predict([0, 1]) == pytest.approx([4, 6], abs=0.4)


@pytest.mark.parametrize("change", [{"mask": None}, {"policy": [0, 0, 0]}])
def test_what_may_be_taken_needs_outcomes(change):
    with pytest.raises(vf.InputError, match="State 0, action 0 has no outcomes"):
        vf.FiniteMDP.from_outcomes(**SHOP | change)


def test_a_state_that_is_only_ended_in_needs_no_outcomes():
    mdp = vf.FiniteMDP.from_outcomes([0], [0], [1], [1], [5], [True], [1, 0], 1)
    assert vf.policy_values(mdp) == pytest.approx([5, 0])


def test_a_reward_of_minus_infinity_forbids_its_action():
    moves = [[[1, 0], [0, 1]], [[1, 0], [0, 1]]]
    mdp = vf.FiniteMDP.from_arrays(P=moves, R=[[1, -np.inf], [5, 2]], start=[0, 1], gamma=0.9)
    assert vf.policy_iteration(mdp).values == pytest.approx([10, 20])
