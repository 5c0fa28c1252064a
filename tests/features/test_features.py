"""Each compiled encoder against its definition in plain NumPy."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, strategies as st
from scipy.sparse import csr_array

import valuefn as vf
from valuefn.features import spaces as flat
from valuefn.features.base import Inputs, as_features
from valuefn.features.inputs import Axis

AXES = Axis("a", -2.0, 6.0), Axis("b", 0.0, 0.01)
UNIT = np.random.default_rng(0).random((300, 2))
STATES = UNIT * [8, 0.01] + [-2, 0]


def encode(features, states=STATES, axes=AXES):
    inputs = Inputs(axes, states)
    built = as_features(features).resolve(inputs).build(inputs)
    return csr_array(built.rows(states), shape=(len(states), built.size)).toarray()


def same_columns(found, expected):
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-6)
    assert found.shape == expected.shape


def test_aggregation():
    cells = (UNIT * [3, 5]).astype(int) @ [5, 1]
    np.testing.assert_array_equal(encode("aggregate:cells=3/5"), np.eye(15)[cells])


def test_tiles_have_asymmetric_offsets():
    cells = [(UNIT * 4 + np.array([t, 3 * t]) % 8 / 8).astype(int) @ [1, 5] for t in range(8)]
    np.testing.assert_array_equal(
        encode("tiles:tilings=8,tiles=4"), np.hstack([np.eye(25)[c] for c in cells])
    )


def test_tiles_over_subsets_see_only_their_inputs():
    X = encode("tiles:tilings=4,tiles=4,over=0;1", np.array([[0, 0.0], [0, 0.01], [5, 0.0]]))
    np.testing.assert_array_equal(X @ X.T, [[8, 4, 4], [4, 8, 0], [4, 0, 8]])


def test_hashed_tiles_fit_their_size_and_seldom_collide():
    exact, hashed = encode("tiles:tilings=4,tiles=60"), encode("tiles:tilings=4,tiles=60,size=8192")
    assert hashed.shape[1] == 8192 and (hashed.sum(axis=1) == 4).all()
    assert 0 <= (hashed @ hashed.T - exact @ exact.T).mean() < 0.004


@pytest.mark.parametrize("width", [(0.8, 0.8), (3.0, 3.0), (0.8, 4.0)], ids=["narrow", "broad", "stretched"])
def test_bumps(width):
    centres = np.array(list(itertools.product(range(9), range(7))))
    distance = (((UNIT * [8, 6])[:, None] - centres) ** 2 / np.square(width)).sum(axis=2)
    np.testing.assert_array_equal(encode(vf.Coarse((9, 7), width)), distance <= 1)
    gaussians = np.column_stack([np.exp(-distance / 2), np.ones(300)])
    np.testing.assert_allclose(encode(vf.RBF((9, 7), width)), gaussians, atol=2e-8)


def test_bases():
    same_columns(encode("fourier:order=3"), np.cos(np.pi * UNIT @ np.array(list(np.ndindex(4, 4))).T))
    a, b = 2 * UNIT.T - 1
    same_columns(encode("polynomial:degree=2"), np.column_stack([a**0, a, b, a * a, a * b, b * b]))
    np.testing.assert_allclose(encode("raw"), np.column_stack([a**0, a, b]), atol=1e-12)
    np.testing.assert_array_equal(encode("raw:scaled=false")[:, 1:], STATES)


def test_features_side_by_side():
    np.testing.assert_array_equal(encode(vf.Raw() + np.square), np.hstack([encode("raw"), STATES**2]))


def test_ranges_come_from_experience_where_bounds_say_nothing():
    seen = np.random.default_rng(0).normal(5000, 0.01, (1000, 4))
    declared = [Axis("x", -bound, bound) for bound in (np.inf, 3.4e38, 1e6)] + [Axis("x", 4999.9, 5000.1)]
    *estimated, kept = map(Axis.measured, declared, seen.T)
    assert kept == declared[-1]
    for axis in estimated:
        assert axis.open and (axis.low, axis.high) == pytest.approx((4999.98, 5000.02), abs=0.003)
    far = np.array([[5000.0], [5000.05], [5000.3], [1e300]])
    X = encode("tiles", far, tuple(estimated[:1]))
    assert (X.sum(axis=1) == 16).all() and len(np.unique(X, axis=0)) == 4


def test_many_inputs_are_tiled_in_small_groups():
    axes = tuple(Axis(f"x{k}", 0, 1) for k in range(40))
    X = encode("tiles", np.random.default_rng(0).random((3, 40)), axes)
    assert X.shape[1] < 100_000 and X[0].sum() < 600


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("table", "needs discrete states"),
        ("tiles:tiles=3/4/5", "3 values, and there are 2 inputs"),
        ("tiles:over=0/2", "input 2"),
        ("tiles:tilings=0", "tilings"),
        ("tiles:low=0", "both low and high"),
        ("tile", "Did you mean 'tiles'"),
        ("fourier:order=1000", "limit is 100,000"),
        ("aggregate:cells=100000", "limit is 50,000,000"),
        (lambda s: [np.nan], "finite"),
    ],
)
def test_bad_features_are_refused(features, message):
    with pytest.raises(vf.InputError, match=message):
        encode(features)


def test_memory_holds_the_recent_past():
    recent = vf.Memory(stack=2, actions=2, rewards=1, averages=0.5).build(AXES[:1], 3)
    recent.restart(np.array([4.0]))
    assert list(recent.state) == [4, 4, 3, 3, 0, 4, 3, 0]
    recent.remember(np.array([6.0]), 1, -2.0)
    assert list(recent.state) == [6, 4, 1, 3, -2, 5, 2, -1]


LEAVES = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(-np.inf, np.inf, (2, 2)),
        spaces.Box(np.array([0, -5]), np.array([9, 5]), dtype=np.int32),
        spaces.MultiDiscrete([2, 4], start=[1, -2]),
        spaces.MultiBinary(3),
    ]
)
NESTED = st.recursive(
    LEAVES,
    lambda inner: st.tuples(inner, inner).map(spaces.Tuple) | st.builds(spaces.Dict, z=inner, a=inner),
    max_leaves=4,
)


@given(NESTED)
def test_spaces_survive_flattening_and_json(space):
    assert flat.from_json(flat.to_json(space)) == space
    space.seed(0)
    observation, written = space.sample(), np.zeros(len(flat.axes_of(space)))
    flat.writer(space, written)(observation)
    np.testing.assert_array_equal(flat.flatten(space, [observation]), [written])
    np.testing.assert_equal(flat.unflatten(space, written), observation)
