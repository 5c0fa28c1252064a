"""The chances that the search finds, against closed forms."""

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import valuefn as vf
from valuefn.envs.source import Source
from valuefn.features.actions import Actions
from valuefn.solver.tabulation import NotSmall, Tabulation

TOP = 39
WEIGHTS = np.array([0.1, 0.0, 0.25, 0.65])


def draw(state, kind, rng):
    """From state 0, each action makes another kind of draw. Every other state leads back."""
    if state[0]:
        count = 0
    elif kind == 0:
        count = rng.poisson(6.5)
    elif kind == 1:
        count = rng.geometric(0.3)
    elif kind == 2:
        count = rng.binomial(12, 0.8)
    elif kind == 3:
        count = rng.negative_binomial(2.5, 0.4)
    elif kind == 4:
        count = rng.integers(1, 7) + rng.integers(1, 7)
    elif kind == 5:
        count = rng.choice(4, p=WEIGHTS)
    elif kind == 6:  # both ends of each draw give the same result
        count = 1 + (rng.random() < 0.001) - (rng.random() < 0.002)
    elif kind == 7:  # and here, so do both ends of the one draw
        count = 1 * (0.4 < rng.random() < 0.403)
    else:
        count = rng.poisson(2.0 if rng.uniform(-1, 1) > 0.5 else 0.0)
    return np.array([min(count, TOP)]), 1.0 * count, False


def capped(distribution):
    return np.append(distribution.pmf(np.arange(TOP)), distribution.sf(TOP - 1))


def padded(chances):
    return np.pad(chances, (0, TOP + 1 - len(chances)))


EXPECTED = [
    capped(stats.poisson(6.5)),
    capped(stats.geom(0.3)),
    capped(stats.binom(12, 0.8)),
    capped(stats.nbinom(2.5, 0.4)),
    padded(np.convolve([0, *[1 / 6] * 6], [0, *[1 / 6] * 6])),
    padded(WEIGHTS),
    padded([0.999 * 0.002, 0.999 * 0.998 + 0.001 * 0.002, 0.001 * 0.998]),
    padded([0.997, 0.003]),
    0.25 * capped(stats.poisson(2.0)) + padded([0.75]),
]


def tabulated(simulator, expected=10, steps=10**7):
    twin = Source(simulator).twins(Actions(simulator.action_space), needed=True)(0)
    return Tabulation.of(twin, 1.0, steps, expected)


def test_every_kind_of_discrete_draw_has_its_own_distribution():
    table = tabulated(
        vf.Simulator(lambda rng: np.array([0]), draw, spaces.Discrete(TOP + 1), spaces.Discrete(9))
    )
    found = np.zeros((9, TOP + 1))
    found[:, table.states.states[:, 0].astype(int)] = table.moves[:9].toarray()
    assert table.samples == 0
    assert found == pytest.approx(np.array(EXPECTED), abs=2e-9)
    assert table.means[0, :4, 0] == pytest.approx([6.5, 1 / 0.3, 9.6, 2.5 * 0.6 / 0.4], rel=1e-7)


def creep(state, hurry, rng):
    """The threshold depends on the state. Hurrying draws a continuous number too."""
    up = rng.random() < 1 / (2 + state[0])
    if hurry:
        up = rng.normal() > 1
    return np.minimum(state + up, 30), 0.0, False, {"up": 1.0 * up}


@pytest.mark.parametrize("actions", [1, 2])
def test_thresholds_that_move_are_found_and_continuous_draws_are_sampled(actions):
    simulator = vf.Simulator(
        lambda rng: np.array([rng.integers(2)]), creep, spaces.Discrete(31), spaces.Discrete(actions)
    )
    table = tabulated(simulator, expected=31)
    exact = np.column_stack([1 / (2 + table.states.states[:, 0]), np.full(31, stats.norm.sf(1))])
    assert bool(table.samples) == (actions == 2)
    assert table.means[..., 2] == pytest.approx(exact[:, :actions], abs=0.01 if table.samples else 1e-12)
    assert table.start[:2] == pytest.approx(0.5, abs=0.01)
    with pytest.raises(NotSmall, match="too many"):
        tabulated(simulator, expected=31, steps=1000)
