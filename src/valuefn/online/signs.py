"""Signs in random play: of hidden state, of states that recur, cannot or linger, and of a rare reward."""

import numpy as np

from valuefn.compiled.rng import fingerprints
from valuefn.core.arrays import Floats
from valuefn.core.seeds import generator
from valuefn.features.memory import Memory
from valuefn.features.spaces import axes_of
from valuefn.online.probe import Probe

FIRST = Memory(averages=(0.99999,))
"""An average this slow stays at the episode's first observation."""
_DEPTHS = (2, 3, 4, 5, 6, 8, 12, 16)
_MOST_COLUMNS, _MOST_SEPARATE, _UNITS = 24, 8, 64
_UNEXPLAINED, _REMAINING = 0.2, 0.5
"""State is hidden if the present leaves this share of some outcome's variance, and the past halves that."""
_FEW = 30
"""An outcome that departs from its commonest value fewer times than this shows nothing."""


def recur(states: Floats) -> bool:
    """Whether the next state is unlikely to be new, by Good and Turing: the share seen just once."""
    counts = np.unique(fingerprints(states), return_counts=True)[1]
    return bool(np.sum(counts == 1) < 0.1 * len(states))


def reward_is_rare(probe: Probe) -> bool:
    """Whether many steps earn nothing, and hardly any earn more."""
    return bool(np.mean(probe.rewards > 0) < 0.01 and np.mean(probe.rewards == 0) > 0.2)


def is_acyclic(probe: Probe) -> bool:
    """Whether some input moves the same way at every step, as a clock does, so that no state comes twice."""
    changes = np.diff(probe.observations, axis=0)[~probe.first[1:]]
    return bool(((changes > 0).all(axis=0) | (changes < 0).all(axis=0)).any())


def persistence(probe: Probe) -> float:
    """For how many steps the quickest input remembers its value: twice its variance over that of a change."""
    changes = np.diff(probe.observations, axis=0)[~probe.first[1:]]
    moving = changes.any(axis=0)
    if not moving.any():
        return 1.0
    times = 2 * probe.observations[:, moving].var(axis=0) / np.square(changes[:, moving]).mean(axis=0)
    return float(f"{times.min():.2g}")


def memory_needed(probe: Probe) -> Memory | None:
    """The least memory with which rewards and changes can be foreseen. None if nothing is hidden."""
    seen = _columns(probe, probe.observations)
    if seen.shape[1] > _MOST_COLUMNS:
        return None
    changes = np.diff(probe.observations, axis=0) * ~probe.first[1:, None]
    smooth = [not axis.category for axis in axes_of(probe.experience.source.observation_space)]
    outcomes = np.column_stack([probe.rewards, changes[:, smooth]])
    outcomes = outcomes[:, (outcomes != np.median(outcomes, axis=0)).sum(axis=0) >= _FEW]
    if not outcomes.size:
        return None
    base = _errors(probe, _with_units(seen[:-1], seen[:-1]), outcomes)
    if not (open_ := base > _UNEXPLAINED * outcomes.var(axis=0)).any():
        return None
    stack = probe.states(Memory(stack=_DEPTHS[-1]))[:-1]
    lags = [_columns(probe, each) for each in np.split(stack, _DEPTHS[-1], axis=1)]
    options = {
        Memory(stack=depth): lags[:depth] for depth in _DEPTHS if depth * seen.shape[1] <= 8 * _MOST_COLUMNS
    }
    first = probe.first[:-1]
    options[FIRST] = [lags[0], lags[0][first][first.cumsum() - 1]]
    left = {}
    for memory, own in options.items():
        design = _with_units(np.hstack(own), np.hstack([own[0], own[-1]]))
        left[memory] = float((_errors(probe, design, outcomes) / base.clip(1e-300))[open_].min())
    least = min(left.values())
    return (
        None if least > _REMAINING else next(memory for memory, share in left.items() if share < least + 0.1)
    )


def _columns(probe: Probe, observations: Floats) -> Floats:
    """Numbers as standard scores, and categories one-hot."""
    axes, columns = axes_of(probe.experience.source.observation_space), []
    for axis, values, usual in zip(axes, observations.T, probe.observations.T, strict=True):
        levels = axis.low + np.arange(min(axis.levels, _MOST_COLUMNS + 1))
        columns += (
            [*(values == levels[:, None])]
            if axis.category
            else [(values - usual.mean()) / (usual.std() or 1)]
        )
    return np.column_stack(columns).astype(float)


def _with_units(linear: Floats, inputs: Floats) -> Floats:
    """A constant, these columns, and random rectified units of those inputs."""
    weights = generator(0, "units").normal(size=(inputs.shape[1] + 1, _UNITS))
    units = np.maximum(inputs @ weights[1:] + weights[0], 0) / np.sqrt(len(weights))
    return np.column_stack([np.ones(len(linear)), linear, units])


def _errors(probe: Probe, design: Floats, outcomes: Floats) -> Floats:
    """Each outcome's cross-validated squared error under ridge regression, with a fit for each action."""
    action, actions = probe.actions[1:], probe.experience.actions
    if len(actions) > _MOST_SEPARATE:
        design, action = np.hstack([design, actions.coordinates[action]]), 0 * action
    errors, half = np.zeros_like(outcomes), np.arange(len(design)) // 50 % 2
    for own in (action == each for each in np.unique(action)):
        for held in (0, 1):
            x, y, test = design[own & (half != held)], outcomes[own & (half != held)], own & (half == held)
            weights = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
            errors[test] = design[test] @ weights - outcomes[test]
    return np.square(errors).mean(axis=0)
