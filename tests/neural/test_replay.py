import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st

from valuefn.neural import frames
from valuefn.neural.batches import Batch
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.replay import ReplayBuffer

SPACE = spaces.Tuple([spaces.Box(0, 255, (3, 20, 20), np.uint8), spaces.Box(-9, 9, (2,))])


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "_BLOCK", 8)
        yield


def experience(random, envs, rounds):
    """Steps with stacked frames. Episodes begin with padding of either kind, and some screens stand still."""

    def frame():
        return random.integers(0, 256, (1, 20, 20), dtype=np.uint8)

    def first():
        start = frame()
        return np.concatenate([start * np.uint8(random.integers(2))] * 2 + [start])

    def state(stacks):
        return {"image0": np.array(stacks), "vector": random.normal(size=(envs, 2)).astype(np.float32)}

    before = state([first() for _ in range(envs)])
    for _ in range(rounds):
        after = state(
            [np.concatenate([s[1:], frame() if random.random() < 0.8 else s[-1:]]) for s in before["image0"]]
        )
        stops, explored, cut = random.random((3, envs)) < 0.15
        ended = cut | (
            stops & (random.random(envs) < 0.7)
        )  # a lost life stops the return, and not the episode
        reward, allowed = random.normal(size=envs), random.random((envs, 4)) < 0.5
        action = random.integers(4, size=envs)
        yield Batch(before, action, reward, 0.9 * ~stops, allowed, ended, explored, next_state=after)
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
def test_it_returns_exactly_what_went_in(envs, capacity, rounds, n, greedy_only, seed):
    random = np.random.default_rng(seed)
    log = list(experience(random, envs, rounds))
    replay, reopened_at = ReplayBuffer(NetworkInputs(SPACE), 4, envs, capacity), random.integers(rounds)
    for time, entry in enumerate(log):
        if time == reopened_at:
            saved, replay = replay.save(), ReplayBuffer(NetworkInputs(SPACE), 4, envs, capacity)
            replay.restore(saved)
        replay.add(entry)

    numbers = np.unique(replay.draw(random, (1, 2000))[0])
    assert numbers.tolist() == list(range(rounds * envs))[-capacity - (-capacity % envs) :]
    batch = replay.read(numbers, n, greedy_only)
    for row, number in enumerate(numbers):
        start, k = divmod(number, envs)
        reward, discount, time = 0.0, 1.0, start
        while True:
            step = log[time]
            reward, discount = reward + discount * step.reward[k], discount * step.discount[k]
            if (
                step.ended[k]
                or time + 1 in (rounds, start + n)
                or (greedy_only and log[time + 1].explored[k])
            ):
                break
            time += 1
        assert batch.action[row] == log[start].action[k]
        assert (batch.reward[row], batch.discount[row]) == pytest.approx((reward, discount), abs=1e-5)
        assert np.array_equal(batch.allowed[row], step.allowed[k])
        for name in ("image0", "vector"):
            assert np.array_equal(batch.state[name][row], log[start].state[name][k])
            assert np.array_equal(batch.next_state[name][row], step.next_state[name][k])


def test_each_frame_is_stored_once_and_old_ones_are_freed():
    replay = ReplayBuffer(NetworkInputs(SPACE), 4, 2, 100)
    for entry in experience(np.random.default_rng(0), 2, 500):
        replay.add(entry)
    # Noise does not compress. A frame is 400 bytes, and a quarter of these steps begin a new stack.
    assert 400 < sum(array.nbytes for array in replay.save().arrays.values()) / len(replay) < 900


def test_a_cut_stops_returns_in_its_copies_alone():
    inputs = NetworkInputs(spaces.Box(0, 1, (1,)))
    replay, state, no = ReplayBuffer(inputs, 1, 2, 10), {"vector": np.zeros((2, 1))}, np.zeros(2, bool)
    step = Batch(state, np.zeros(2), np.ones(2), np.ones(2), np.ones((2, 1)), no, no, next_state=state)
    replay.add(step)
    replay.cut(np.array([False, True]))
    replay.add(step)
    assert replay.read(np.arange(2), n=2).reward.tolist() == [2, 1]
