"""What the rows of a log mean."""

import numpy as np
import pytest
from toys import GOES_ON, STOPS, TERMINATES, visits_of

from valuefn import InputError
from valuefn.logs.order import sort_rows
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling

LOG = {"id": [1, 1, 1, 2, 2], "state": [0, 1, 2, 3, 4], "reward": [1, 2, 3, 4, 5], "end": [0, 0, 1, 0, 0]}


def read(log, **columns):
    return read_log(log, Columns(**columns), Spelling())


def visits(log, **columns):
    return [(state[0], *rest) for episode in visits_of(read(log, **columns)) for state, *rest in episode]


def test_a_reward_is_earned_on_leaving():
    expected = [(0, 1, GOES_ON), (1, 2, GOES_ON), (2, 3, TERMINATES), (3, 4, GOES_ON), (4, 0, STOPS)]
    assert visits(LOG, episode="id", terminal="end") == expected
    assert visits(LOG, terminal="end") == expected
    log = read(LOG, episode="id", terminal="state=2")
    assert (log.rows, log.count, log.unfinished, log.reward_left_out) == (5, 2, 1, 5)


def test_a_reward_on_arrival_belongs_to_the_row_before():
    log = LOG | {"reward": [None, 2, 3, None, 5]}
    expected = [(0, 2, GOES_ON), (1, 3, TERMINATES), (3, 5, GOES_ON), (4, 0, STOPS)]
    assert visits(log, episode="id", terminal="end", reward_on="arrival") == expected


@pytest.mark.parametrize("times", [[0, 1, 4, 2, 2.5], [1.7e9 + 3600 * t for t in (0, 1, 4, 2, 2.5)]])
def test_time_to_go_counts_the_silence_and_does_not_score_the_end(times):
    found = visits(LOG | {"at": times}, episode="id", time="at", terminal="end", time_to_go="hours")
    assert found == [(0, 1, GOES_ON), (1, 3, TERMINATES), (3, 0.5, GOES_ON), (4, 1.5, GOES_ON), (4, 0, STOPS)]


def test_next_states_are_bootstrapped_from():
    log = LOG | {"next_state": [7, 2, None, 4, 9]}
    expected = [(0, 1, GOES_ON), (7, 0, STOPS), (1, 2, GOES_ON), (2, 3, TERMINATES)]
    expected += [(3, 4, GOES_ON), (4, 5, GOES_ON), (9, 0, STOPS)]
    assert visits(log, episode="id", terminal="end") == visits(log, terminal="end") == expected
    assert list(read(log, episode="id", terminal="end").data.starts) == [0, 3, 5]


@pytest.mark.parametrize(
    ("flags", "unfinished"),
    [
        ({}, 0),
        ({"terminals": [0, 0, 1, 0, 0], "timeouts": [0, 0, 1, 0, 1]}, 1),
        ({"done": [0, 0, 1, 0, 1], "truncated": [0, 0, 0, 0, 1]}, 1),
        ({"terminated": [False] * 5}, 2),
    ],
)
def test_usual_flags(flags, unfinished):
    log = read(LOG | flags, episode="id")
    assert log.unfinished == unfinished
    assert any("counts as finished" in note for note in log.notes) == (not flags)


def test_a_flag_may_have_an_equals_sign_in_its_name():
    one_hot = LOG | {"stage=closed": LOG["end"]}
    assert visits(one_hot, episode="id", terminal="stage=closed") == visits(LOG, episode="id", terminal="end")


def test_history_goes_on_into_a_next_state():
    log = {"episode": [1, 1, 1, 2, 2, 2], "s": list("abacca"), "next_s": list("baccab")}
    log |= {"reward": [-1, -2, -3, -4, -5, -6], "truncated": [0, 0, 1, 0, 0, 1]}
    found = read(log, state="s,@previous:s,@last:s,@total,@step")
    stops = found.data.states[found.data.next_state[found.data.censored]]
    shown = [list(found.schema.describe(state).values()) for state in stops]
    assert shown == [["c", "a", "a", -6, 3], ["b", "a", "a", -15, 3]]


def test_next_states_in_single_precision_still_lead_to_the_following_row():
    x, log = np.array([0.1, 0.2, 0.3, 0.7]), {"episode": [1] * 3, "reward": [1] * 3, "done": [0, 0, 1]}
    schema = read(log | {"x": x[:-1], "next_x": x[1:]}).schema
    x = x.astype(np.float32)
    again = read_log(log | {"x": x[:-1], "next_x": x[1:]}, schema.columns, Spelling(), schema)
    assert again.data.boundary.tolist() == [False, False, True]


def test_a_key_of_several_columns_keeps_them_apart():
    log = {"a": ["1", "11", "1"], "b": ["11", "1", "11"], "state": [0, 1, 2], "reward": [0, 0, 0]}
    assert [step for step, *_ in visits(log, episode="a,b", state="@step")] == [0, 1, 0]


@pytest.mark.parametrize("episodes", [3, 300])
def test_rows_are_sorted_by_time_and_ties_keep_their_order(episodes):
    rng = np.random.default_rng(0)
    key, times = rng.integers(episodes, size=3000, dtype=np.int32), rng.integers(5, size=3000).astype(float)
    assert np.array_equal(sort_rows(key, times)[0], np.lexsort((times, key)))


def test_mistakes_are_named():
    with pytest.raises(InputError, match="--terminal value"):
        read(LOG, terminal="state=closed")
    with pytest.raises(InputError, match="neither true nor false"):
        read(LOG, terminal="state")
    with pytest.raises(InputError, match="give away the future"):
        read({"x": [1], "reward": [1]})


def test_minari(tmp_path, monkeypatch):
    minari, gymnasium = pytest.importorskip("minari"), pytest.importorskip("gymnasium")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps = {"observations": np.arange(3), "actions": np.zeros(2, int), "rewards": [1.0, 2.0]}
    buffers = [
        EpisodeBuffer(**steps, terminations=[False, end], truncations=[False, not end])
        for end in (True, False)
    ]
    spaces = {"observation_space": gymnasium.spaces.Discrete(3), "action_space": gymnasium.spaces.Discrete(2)}
    with pytest.warns(UserWarning):
        dataset = minari.create_dataset_from_buffers("walk-v0", buffers, **spaces)
    expected = [(0, 1, GOES_ON), (1, 2, TERMINATES), (0, 1, GOES_ON), (1, 2, GOES_ON), (2, 0, STOPS)]
    assert visits(dataset) == visits("minari:walk-v0") == visits(tmp_path / "walk-v0") == expected


def test_minari_with_text_and_a_key_named_reward(tmp_path, monkeypatch):
    minari, spaces = pytest.importorskip("minari"), pytest.importorskip("gymnasium.spaces")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"mission": ["go"] * 3, "reward": np.array([7, 8, 9])}
    flags = {"terminations": [False, True], "truncations": [False, False]}
    buffer = EpisodeBuffer(observations=seen, actions=np.zeros(2, int), rewards=[1.0, 2.0], **flags)
    space = spaces.Dict(mission=spaces.Text(5), reward=spaces.Discrete(10))
    with pytest.warns(UserWarning):
        dataset = minari.create_dataset_from_buffers(
            "talk-v0", [buffer], observation_space=space, action_space=spaces.Discrete(2)
        )
    assert visits(dataset) == [(7, 1, GOES_ON), (8, 2, TERMINATES)]
    assert "mission" in read(dataset).notes[0]
