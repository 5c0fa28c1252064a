import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st

from valuefn.neural import frames
from valuefn.neural.inputs import Inputs
from valuefn.neural.replay import Replay, Transitions

SPACE = spaces.Tuple([spaces.Box(0, 255, (3, 20, 20), np.uint8), spaces.Box(-9, 9, (2,))])


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "_BLOCK", 8)
        yield


def experience(random, lanes, rounds):
    """Steps with stacked frames. Episodes begin with padding of either kind, and some screens stand still."""

    def frame():
        return random.integers(0, 256, (1, 20, 20), dtype=np.uint8)

    def first():
        start = frame()
        return np.concatenate([start * np.uint8(random.integers(2))] * 2 + [start])

    def state(stacks):
        return {"image0": np.array(stacks), "vector": random.normal(size=(lanes, 2)).astype(np.float32)}

    before = state([first() for _ in range(lanes)])
    for _ in range(rounds):
        after = state(
            [np.concatenate([s[1:], frame() if random.random() < 0.8 else s[-1:]]) for s in before["image0"]]
        )
        stops, explored, cut = random.random((3, lanes)) < 0.15
        ended = cut | (
            stops & (random.random(lanes) < 0.7)
        )  # a lost life stops the return, and not the episode
        reward, allowed = random.normal(size=lanes), random.random((lanes, 4)) < 0.5
        yield (
            Transitions(before, random.integers(4, size=lanes), reward, 0.9 * ~stops, after, allowed),
            explored,
            ended,
        )
        stacks = [first() if new else stack for new, stack in zip(ended, after["image0"], strict=True)]
        before = {"image0": np.array(stacks), "vector": np.where(ended[:, None], 7, after["vector"])}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 3),
    st.integers(1, 25),
    st.integers(1, 40),
    st.integers(1, 6),
    st.booleans(),
    st.integers(0, 99),
)
def test_it_returns_exactly_what_went_in(lanes, capacity, rounds, n, greedy_only, seed):
    random = np.random.default_rng(seed)
    log = list(experience(random, lanes, rounds))
    replay, reopened_at = Replay(Inputs(SPACE), 4, lanes, capacity), random.integers(rounds)
    for time, entry in enumerate(log):
        if time == reopened_at:
            saved, replay = replay.save(), Replay(Inputs(SPACE), 4, lanes, capacity)
            replay.restore(saved)
        replay.add(*entry)

    numbers = np.unique(replay.draw(random, (2000,)))
    assert numbers.tolist() == list(range(rounds * lanes))[-capacity - (-capacity % lanes) :]
    batch = replay.read(numbers, n, greedy_only)
    for row, number in enumerate(numbers):
        start, lane = divmod(number, lanes)
        reward, discount, time = 0.0, 1.0, start
        while True:
            step, _, ended = log[time]
            reward, discount = reward + discount * step.reward[lane], discount * step.discount[lane]
            if ended[lane] or time + 1 in (rounds, start + n) or (greedy_only and log[time + 1][1][lane]):
                break
            time += 1
        assert batch.action[row] == log[start][0].action[lane]
        assert (batch.reward[row], batch.discount[row]) == pytest.approx((reward, discount), abs=1e-5)
        assert np.array_equal(batch.allowed[row], step.allowed[lane])
        for name in ("image0", "vector"):
            assert np.array_equal(batch.before[name][row], log[start][0].before[name][lane])
            assert np.array_equal(batch.after[name][row], step.after[name][lane])


def test_each_frame_is_stored_once_and_old_ones_are_freed():
    replay = Replay(Inputs(SPACE), 4, 2, 100)
    for entry in experience(np.random.default_rng(0), 2, 500):
        replay.add(*entry)
    # Noise does not compress. A frame is 400 bytes, and a quarter of these steps begin a new stack.
    assert 400 < replay.nbytes / len(replay) < 900


def test_a_cut_stops_returns_in_its_lanes_alone():
    inputs = Inputs(spaces.Box(0, 1, (1,)))
    replay, state, no = Replay(inputs, 1, 2, 10), {"vector": np.zeros((2, 1))}, np.zeros(2, bool)
    step = Transitions(state, np.zeros(2), np.ones(2), np.ones(2), state, np.ones((2, 1)))
    replay.add(step, no, no)
    replay.cut(np.array([False, True]))
    replay.add(step, no, no)
    assert replay.read(np.arange(2), n=2).reward.tolist() == [2, 1]
