"""Putting an agent together from a plan, for `train` and for the streaming learner alike."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from valuefn.compiled.rng import make_rng
from valuefn.compiled.simd import padded
from valuefn.core.arrays import Floats
from valuefn.core.seeds import generator
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.world import Observation
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.features.base import as_features
from valuefn.features.custom import Matrix
from valuefn.features.inputs import Axes, Axis, count_states
from valuefn.features.masks import mask_inputs, seen_masks
from valuefn.features.memory import Memory
from valuefn.features.spaces import axes_of, size_of
from valuefn.features.sparse import sparse
from valuefn.features.table import Table, all_states
from valuefn.methods.networks import NetworkControl
from valuefn.methods.online import Control, Incremental, OnlineMethod
from valuefn.methods.plan import Plan
from valuefn.online import defaults, methods
from valuefn.online.agent import Agent, clock
from valuefn.online.design import Design
from valuefn.online.differential import Centred, centred
from valuefn.online.policies import EpsilonGreedy, FixedPolicy
from valuefn.online.rule import AgentContext, Task
from valuefn.online.weights import weights

MOST_INPUTS = 5_000
_SAMPLE = 2000
"""How many typical states a model keeps."""
Sampler = Callable[[Memory], Floats | None]
"""Gives some states of an agent with this memory, if it can."""


def linear_method(plan: Plan) -> OnlineMethod | None:
    """The plan's method, if it names one. A method with no compiled rule is refused."""
    if plan.neural or not isinstance(plan.method, OnlineMethod | None):
        raise InputError(
            "Only linear methods and stream-q learn from single steps. For others, use train or fit."
        )
    return plan.method


def make_design(
    plan: Plan, space: Space[Any], actions: Actions, control: bool, mdp: FiniteMDP | None, explore: Sampler
) -> Design:
    """The plan's features, or the default ones, fitted to the ranges of the states."""
    if (count := size_of(space)) > MOST_INPUTS:
        raise InputError(
            f"The observation has {count:,} numbers, and linear features take at most {MOST_INPUTS:,}. "
            "Use --method dqn."
        )
    if plan.form and not control:
        raise InputError(f"{plan.form} is a form of action values, and this method learns state values.")
    form = plan.form or ("action-in" if actions.continuous else "action-out") if control else None
    memory = plan.memory or Memory()
    axes = memory.axes(axes_of(space), len(actions))
    seen = None if all(axis.category for axis in axes) else explore(memory)
    if seen is not None:
        axes = tuple(map(Axis.widened, axes, seen.T))
    small = 0 < count_states(axes) <= _SAMPLE
    if seen is None or small or (count_states(axes) and isinstance(plan.features, Table)):
        sample = _even_sample(axes)
    else:
        axes = tuple(map(Axis.measured, axes, seen.T))
        sample = np.ascontiguousarray(seen[:: -(-len(seen) // _SAMPLE)])
    design = Design(space, actions, memory, form, axes, sample, Table())
    mask = mask_inputs(space, actions.space)
    features = plan.features or defaults.features(design.inputs, plan.method, mdp, mask)
    if mdp and mdp.features:
        own = Matrix(mdp.features, own=True)
        features = as_features([own if isinstance(k, Matrix) and not k.rows else k for k in features.parts])
    return replace(design, features=features.resolve(design.inputs))


def _even_sample(axes: Axes) -> Floats:
    """States spread evenly over the space."""
    if 0 < count_states(axes) <= _SAMPLE:
        return all_states(axes)
    rng = generator(0, "spread")
    columns = [
        axis.low + rng.integers(axis.levels, size=_SAMPLE)
        if axis.levels
        else rng.uniform(axis.low if axis.bounded else -1, axis.high if axis.bounded else 1, _SAMPLE)
        for axis in axes
    ]
    return np.column_stack(columns)


def make_task(plan: Plan, design: Design, mdp: FiniteMDP | None, given: FixedPolicy) -> Task:
    """The starting weights and the scales that a rule needs."""
    value = plan.method.initial if isinstance(plan.method, Incremental) else None
    initial = np.repeat(design.map.constant_weights(value or 0.0, design.inputs.sample), design.outputs)
    if mdp and mdp.initial_weights is not None and value is None and len(design.inputs.axes) == 1:
        kind = design.features
        own = isinstance(kind, Matrix) and kind.own if mdp.features else isinstance(kind, Table)
        initial = np.repeat(mdp.initial_weights, design.outputs) if own else initial
    usual = 1.0 if plan.method and plan.method.differential else defaults.GAMMA
    gamma = usual if plan.gamma is None else plan.gamma
    norm = design.map.typical_norm(design.inputs.sample)
    return Task(initial, design.map.most_active, gamma, norm, weighted=bool((given.interest != 1).any()))


def make_agent(
    method: OnlineMethod, design: Design, task: Task, seen: Observation, given: FixedPolicy, seed: int
) -> Agent:
    """An agent that reads its observations from `seen`. For prediction, it follows the `given` policy."""
    policy: FixedPolicy | EpsilonGreedy = given
    if isinstance(method, Control | NetworkControl):
        assert method.epsilon
        sampled, greedy = method.bootstrap == "sampled", method.bootstrap == "greedy"
        policy = EpsilonGreedy(method.epsilon.ramp(), sampled, greedy)
    context = AgentContext(seen, design.function(), policy, make_rng(seed, "actions"))
    masks = seen_masks(design.observed if method.control else (), design.values)
    largest = np.abs(task.initial).max()
    if largest:
        largest *= task.most_active * np.abs(design.map.rows(design.inputs.sample)[0]).max(initial=1)
    rule, room = method.rule(replace(task, context=context)), task.most_active
    if task.rate and not isinstance(rule, Centred):
        rule = centred(rule, task)
    scratch = padded(design.values), sparse(room), sparse(room), clock(largest)
    return Agent(context, design.recent(), rule, weights(task.initial), masks, float(task.gamma), *scratch)


def weights_of(agent: Agent, design: Design) -> Floats:
    """A copy of the weights, with whatever reward centring has taken from the values put back."""
    if not isinstance(agent.rule, Centred) or agent.gamma == 1:
        return agent.w.dense()
    offset = design.map.constant_weights(agent.rule.rate[0] / (1 - agent.gamma), design.inputs.sample)
    return agent.w.dense() + np.repeat(offset, design.outputs)


def divergence(method: OnlineMethod, task: Task, steps: int) -> str:
    """The message for weights that have blown up, with what to change."""
    first = f"a smaller --alpha than {method.alpha}" if isinstance(method, Incremental) else "a larger ridge"
    remedies = [first]
    if defaults.accumulates(method) and not task.corrected:
        remedies.append("trace=true-online")
    if isinstance(method, methods.TD | methods.LambdaReturn) and task.corrected:
        remedies += ["a higher --lam", "--features table", "--method gtd2, which is stable off-policy"]
        remedies[-1] += " (`valuefn analyze` tells which of these work)"
    if isinstance(method, methods.TDC | methods.TDRC):
        remedies.append("--method gtd2, which is stable whatever its two step sizes' ratio")
    if isinstance(method, Control | NetworkControl) and method.bootstrap == "greedy":
        remedies.append("--method sarsa, which learns on-policy")
    return f"The weights diverged at step {steps:,}. Try {', or '.join(remedies)}."
