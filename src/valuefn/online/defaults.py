"""What is chosen for the user.

The schedules of control follow the run's length. The numbers are tuned, not derived:
`benchmarks/control.py` measures the scores that they reach.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from valuefn.core.schedules import Schedule, as_schedule, following
from valuefn.envs.mdp import FiniteMDP
from valuefn.features.base import Features, Inputs
from valuefn.features.custom import Matrix
from valuefn.features.inputs import count_states
from valuefn.features.table import Table
from valuefn.features.tiles import Tiles
from valuefn.methods.base import Method
from valuefn.methods.online import Incremental, OnlineMethod
from valuefn.online import methods
from valuefn.online.design import Design
from valuefn.online.rule import Task

GAMMA = 0.99
LARGEST_TABLE = 20_000
_LONGEST_HORIZON = 200


def features(
    inputs: Inputs, method: Method | None, mdp: FiniteMDP | None, mask: Collection[int] = ()
) -> Features:
    """The problem's own features, a table where the states are few, and otherwise tiles.

    Tiles leave out the inputs that hold an action `mask`, whose combinations would swamp the others.
    """
    if mdp and mdp.features and len(inputs.axes) == 1:
        return Matrix(mdp.features, own=True)
    states, recursive = count_states(inputs.axes), isinstance(method, methods.LSTD)
    labels = len(inputs.axes) == 1 and inputs.axes[0].category
    if states and (labels or states <= (methods.MOST_RECURSIVE if recursive else LARGEST_TABLE)):
        return Table()
    if mask and (rest := [j for j in range(len(inputs.axes)) if j not in mask]):
        return _tiles_over(rest, inputs, method)
    return Tiles(tilings=4, size=512) if recursive else Tiles()


def _tiles_over(chosen: list[int], inputs: Inputs, method: Method | None) -> Tiles:
    """The features that these inputs would get alone, as tiles. A table is a single tiling."""
    alone = Inputs(tuple(inputs.axes[j] for j in chosen), inputs.sample[:, chosen])
    tiles = features(alone, method, None).resolve(alone)
    if not isinstance(tiles, Tiles):
        tiles = Tiles(tilings=1, tiles=tuple(axis.levels for axis in alone.axes))
    counts = dict(zip(chosen, tiles.tiles or (), strict=True))
    over = [[chosen[k] for k in group] for group in tiles.over or [range(len(chosen))]]
    return tiles.replace(tiles=tuple(counts.get(j, 1) for j in range(len(inputs.axes))), over=over)


def control_method(design: Design) -> OnlineMethod:
    return methods.Q() if design.tabular else methods.Sarsa()


def steps(design: Design, method: Method, twin: bool) -> int:
    """The default number of steps: as many as take some seconds, to one significant digit."""
    work = design.map.most_active * (design.values + 8) * (4 if design.form == "action-in" else 1)
    if isinstance(method, methods.LSTD):
        work = design.map.size**2 // 4
    if twin:
        most = 3_000_000 if method.control else 1_000_000
    else:
        most = {"table": 200_000, "hashed": 1_000_000}.get(design.features.name, 500_000)
    affordable = min(most, 2 * 10**9 // (work + 1))
    return int(float(f"{max(affordable, 10_000):.0e}"))


def evaluations(design: Design, twin: bool, simulated: bool) -> int:
    """Evaluations in a run: 5 for a table in Python, 10 in the user's simulator, and otherwise 50.

    The fewer they are, the longer and less noisy each is. A table improves steadily, so it needs few.
    """
    return 5 if isinstance(design.features, Table) and not twin else 10 if twin and simulated else 50


@dataclass(frozen=True)
class Pace:
    """The mean episode under random play."""

    length: float = 1.0
    ending: float = 0.0
    """The chance that a step terminates."""


def method(
    chosen: OnlineMethod,
    design: Design,
    task: Task,
    budget: int,
    pace: Callable[[], Pace] = Pace,
    warm: bool = False,
) -> OnlineMethod:
    """The method with each of its open settings filled. `pace` is asked only if a table needs a step size.

    Weights that start `warm` get the gentler step sizes and ε of a run's second half.
    """
    if warm and isinstance(chosen, Incremental):
        gentle = _by_steps(chosen, design, task, budget)
        alpha = None if chosen.tunes_itself else gentle.replace(start=gentle.start / 3)
        epsilon = following(Schedule(0.1, 0.1 * design.tabular, budget * 4 // 5), budget)
        chosen = chosen.fill(alpha=alpha, epsilon=epsilon)
    table, lam = design.tabular, _lam(chosen, design, task)
    if isinstance(chosen, Incremental) and chosen.alpha is None and not chosen.tunes_itself:
        averages = chosen.control or isinstance(chosen, methods.MC | methods.TD | methods.LambdaReturn)
        if table and averages and not task.corrected and not accumulates(chosen):
            chosen = chosen.replace(alpha=_by_visits(chosen, task, pace()))
        else:
            chosen = chosen.replace(alpha=_by_steps(chosen, design, task, budget))
    trace = "accumulating" if task.corrected else "true-online"
    epsilon = following(_epsilon(chosen, table, budget), budget)
    return chosen.fill(lam=lam, trace=trace, epsilon=epsilon, ridge=0.01)


def accumulates(chosen: Method) -> bool:
    """Whether the method has an accumulating trace, which needs a smaller step size."""
    return isinstance(chosen, methods.TD | methods.TDControl) and chosen.trace == "accumulating"


def _lam(chosen: Method, design: Design, task: Task) -> float:
    """The default λ: 0 on a table, off-policy, or to predict on discrete states, and otherwise 0.9."""
    if isinstance(chosen, methods.LambdaReturn):
        return 0.9
    if isinstance(chosen, methods.SwiftTD):
        return 0.7
    discrete = count_states(design.axes) > 0
    return 0.0 if design.tabular or task.off_policy or (discrete and not chosen.control) else 0.9


def _epsilon(chosen: Method, table: bool, budget: int) -> Schedule:
    """The default ε. For a table it starts at 1, unless optimistic initial values do the exploring.

    On 40 random 8×8 lakes, with initial values of 1, 200,000 steps reached the optimal value with ε = 0.1,
    and three quarters of it with ε falling from 1.
    """
    if not table:
        return Schedule(0.1, 0, budget * 4 // 5)
    return as_schedule(0.1) if _is_optimistic(chosen) else Schedule(1, 0.1, budget // 2)


def _is_optimistic(chosen: Method) -> bool:
    return isinstance(chosen, Incremental) and (chosen.initial or 0) > 0


def _by_visits(chosen: Method, task: Task, pace: Pace) -> str:
    """A table's default step size, (H/N)^p, for the horizon H.

    A value that bootstraps through H others is H times as slow to settle, so α stays at 1 for H visits.
    """
    ending = 0 if _is_optimistic(chosen) else pace.ending  # optimism soon avoids the endings of random play
    horizon = 1 / max(1 - task.discount * (1 - ending), 1 / _LONGEST_HORIZON)
    if isinstance(chosen, methods.MC | methods.MCControl):
        horizon = max(horizon / pace.length, 1)
    power = 0.7 if chosen.control else 0.85
    return f"{round(horizon**power, 1):g}/N^{power}"


def _by_steps(chosen: Method, design: Design, task: Task, budget: int) -> Schedule:
    """The default step size for other features: a schedule that starts well below divergence."""
    largest_ratio = task.largest_ratio or (4.0 if task.off_policy else 1.0)
    # Dense features all pull on the same few directions, and a problem's own are not rescaled.
    start = 0.3 if design.map.bias is None else 0.03
    start *= task.norm / max(_largest_norm(design), task.norm) / largest_ratio
    if accumulates(chosen) or isinstance(chosen, methods.MC | methods.MCControl):
        start /= 5
    if isinstance(chosen, methods.Emphatic):
        start *= max(1 - task.discount, 0.03)
    start = float(f"{start:.2g}")
    if chosen.control:  # a short run is still far from its goal, so it keeps the larger steps
        return following(Schedule(start, start / 10, budget, "geometric", least=budget), budget)
    patience = 30 * max(design.map.size // design.map.most_active, 100)
    return Schedule(start, start / 10_000, 10_000 * patience, "harmonic")


def _largest_norm(design: Design) -> float:
    value, _, first = design.map.rows(design.inputs.sample)
    running = np.concatenate([[0], np.square(value).cumsum()])
    return float(np.diff(running[first]).max())
