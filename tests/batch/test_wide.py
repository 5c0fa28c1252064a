"""Logs with hundreds of state columns."""

import numpy as np
import pytest
from toys import transitions

from valuefn import InputError
from valuefn.batch import defaults
from valuefn.batch.equations import is_dense
from valuefn.batch.sums import Target, sums_of
from valuefn.core.validation import Folds


def single_steps(states, rewards=0.0):
    rows = np.arange(len(states))
    return Folds(transitions(states, rows, rows, rewards, 0.0), rows)


def test_each_of_many_numbers_takes_one_feature_and_one_more_for_its_gaps():
    states = np.random.default_rng(0).normal(size=(600, 300))
    states[::7, 1] = np.nan
    rewards = 3 + 2 * states[:, 0] + np.nan_to_num(-states[:, 1], nan=9.0)
    encoder = defaults.additive(log := single_steps(states, rewards))
    assert (encoder.size, encoder.width) == (302, 301)
    sums = sums_of(log.data, encoder, Target(0.0))
    weights = np.linalg.solve(sums.a + 1e-9 * encoder.penalty(), sums.b)
    assert encoder.times(states, weights) == pytest.approx(rewards, abs=1e-5)
    states[0, :2], states[1, :2] = [np.nan, 0], [(states[:, 0].min() + states[:, 0].max()) / 2, 0]
    new_gap, middle = encoder.times(states[:2], weights)
    assert new_gap == pytest.approx(middle)


def test_the_most_columns_are_solved_directly_and_more_are_refused():
    states = np.random.default_rng(0).normal(size=(1000, 2001))
    states[0] = np.nan
    assert is_dense(defaults.additive(single_steps(states[:, 1:])))
    with pytest.raises(InputError, match=r"2,001 columns.*2,000"):
        defaults.candidates(single_steps(states), textbook=False)
