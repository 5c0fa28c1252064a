"""From a plan to a trainer."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import psutil

from valuefn.core import seeds
from valuefn.core.arrays import Array, Arrays, Floats
from valuefn.core.returns import lambda_returns
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.scoring import Scoring
from valuefn.envs.source import Source
from valuefn.envs.vector import Lanes, Step
from valuefn.errors import InputError
from valuefn.methods.plan import Plan
from valuefn.methods.training import Trainer
from valuefn.neural import defaults, dqn, rollouts, support
from valuefn.neural.function import Function, Weights
from valuefn.neural.inputs import Inputs
from valuefn.neural.lanes import Opener
from valuefn.neural.methods import DQN
from valuefn.neural.model import Blueprint
from valuefn.neural.replay import bytes_a_transition
from valuefn.neural.trainer import ControlTrainer, Learner, PredictionTrainer, Trial

_PROBE_STEPS = 2_000
_PROBE_BYTES = 50e6
_PROBE_LANES = 4
_MOST_LANES = 100_000
_DEFAULT_REPLAY_BYTES = 2e9
_LONGEST_TRIAL = 2_000
"""Steps in a scoring episode, where the environment sets no limit."""


def prepare(plan: Plan, source: Source) -> tuple[Plan, Trainer]:
    """The plan with its defaults filled in, and its trainer."""
    given: Any = plan.method or DQN()
    support.check(given, plan.features)
    opener = Opener(plan, source, given)
    inputs = Inputs(opener.recall.space if opener.recall else source.observation_space)
    plan = _filled(plan.replace(method=given), source, opener, inputs)
    method: Any = plan.method
    network: Any = plan.features
    actions, replays = opener.experience.actions, isinstance(given, DQN)

    with ExitStack() as opened:

        def open_lanes(count: int) -> Lanes:
            lanes = opener.open(count, plan.env_args)
            opened.callback(lanes.close)
            return lanes

        with ExitStack() as probing:
            probed = opener.open(method.envs if replays else _PROBE_LANES, plan.env_args)
            (opened if replays else probing).callback(probed.close)
            measuring = network.standardise or method.reward_unit is None
            parts, steps = _probe(probed, plan.seed, _PROBE_STEPS if measuring else 1)
        if network.standardise:
            inputs.measured(parts)
        method = method.fill(reward_unit=_unit(steps, method.clip_reward, 0.0 if replays else plan.gamma))
        paired = actions if plan.form == "action-in" else None
        dueling = method.control and method.dueling
        function = Function(network, inputs, len(opener.actions), dueling, plan.seed, paired)
        sample = inputs.state(parts)
        learner: Learner
        if replays:
            method = _fit_replay(method, given, bytes_a_transition(inputs, len(actions), sample), plan)
            learner = dqn.Learner(method, function, plan.seed)
        else:
            method = _fit_rollout(method, function, sample)
            learner = rollouts.Learner(method, function, plan.gamma or 0.0, plan.seed)
        plan, lanes = plan.replace(method=method), probed if replays else open_lanes(method.envs)
        wandering = method.control and method.eval_epsilon
        blueprint = Blueprint(
            function, actions, opener.recall, method.reward_unit, wandering or 0, method.control
        )
        trainer: Trainer
        if method.control:
            episodes = 4 if opener.game else 16
            scoring = Scoring.of(source, plan.gamma, _LONGEST_TRIAL)
            trial = Trial(open_lanes(episodes), episodes, scoring, shared=opener.single)
            trainer = ControlTrainer(plan, blueprint, learner, lanes, trial)
        else:
            error = _true_error(opener.experience.mdp, blueprint, plan.gamma or 0.0)
            trainer = PredictionTrainer(plan, blueprint, learner, lanes, error)
        opened.pop_all()
    return plan, trainer


def _filled(plan: Plan, source: Source, opener: Opener, inputs: Inputs) -> Plan:
    """The plan with every choice made that needs no experience."""
    given: Any = plan.method
    recipe = defaults.recipe_for(given, plan.preset, inputs, opener.game)
    network = defaults.network_for(plan.features, recipe, inputs)
    if opener.single and given.envs not in (None, 1):
        source.check_repeatable("So only one copy of it is played. Leave out envs, or fix what is drawn.")
        raise InputError(
            "One environment instance, or one policy with memory, cannot be played as several. "
            "Leave out envs, or pass an id or a factory."
        )
    if (given.envs or 1) > _MOST_LANES:
        raise InputError(f"At most {_MOST_LANES:,} environments are played at once. Lower envs.")
    if plan.form == "action-in" or (plan.form and not given.control):
        support.check_action_in(given, network, len(opener.actions))
        given = given.fill(dueling=False)
    method = given.fill(envs=1 if opener.single else None).fill(**recipe.method)
    if opener.game:
        plan = plan.replace(env_args={**recipe.game, **source.args})
    plan = plan.replace(method=method, features=network, candidates=opener.experience.actions.candidates)
    plan = plan.fill(gamma=source.gamma, twin=opener.experience.twin)
    return plan.fill(**{**recipe.plan, **({"steps": None} if plan.episodes else {})})


def _probe(lanes: Lanes, seed: int, count: int) -> tuple[list[Array], list[Step]]:
    """Random play: its observations, leaf by leaf, and its steps. They serve only to set scales."""
    random = seeds.generator(seed, "probe", "actions")
    lanes.start(seeds.derive(seed, "probe"))
    width, size = len(lanes.seen.allowed), sum(part.nbytes for part in lanes.seen.parts)
    first, steps = lanes.seen.parts, []
    for _ in range(max(1, int(min(count / width, _PROBE_BYTES / size)))):
        allowed = lanes.seen.allowed
        steps.append(lanes.step((allowed * (1 + random.random(allowed.shape))).argmax(axis=1)))
    seen = [first, *(step.reached.parts for step in steps)]
    return [np.concatenate(leaf) for leaf in zip(*seen, strict=True)], steps


def _unit(steps: list[Step], clip: float | None, gamma: Any) -> float:
    """The size of a typical reward or, if that is larger, of a return with this discount. To two digits."""
    rewards = np.array([step.reward for step in steps]).clip(-(clip or np.inf), clip or np.inf)
    onward = gamma * ~np.array([step.ended for step in steps])
    onward[-1] = 0
    returns = lambda_returns(1.0 * rewards, onward, 0 * onward, np.ones(len(steps)))
    return float(f"{max(_typical(rewards), _typical(returns)):.2g}")


def _typical(numbers: Floats) -> float:
    """The root mean square of those that are not zero."""
    return float(np.sqrt(np.mean(numbers[numbers != 0] ** 2))) if numbers.any() else 1.0


def _true_error(
    mdp: FiniteMDP | None, blueprint: Blueprint, gamma: float
) -> Callable[[Weights], float] | None:
    """Where a known MDP's values are a function of the state alone, tell the blueprint of them."""
    function = blueprint.function
    if mdp is None or blueprint.recall or function.width:
        return None
    from scipy import sparse  # SciPy loads slowly, and most runs do not need it

    from valuefn.exact.truth import Truth

    truth = Truth.of(mdp, sparse.eye_array(mdp.states), gamma)
    states = function.inputs.state([np.arange(mdp.states) + mdp.first_state])
    blueprint.true_values = truth.values

    def error(weights: Weights) -> float:
        with np.errstate(all="ignore"):
            return truth.value_error(function.in_bulk(weights, states)[:, 0].astype(float) * blueprint.unit)

    return error


def _fit_rollout(method: Any, function: Function, sample: Arrays) -> Any:
    """Round a rollout up to whole spans in every lane, and refuse one that cannot fit in memory."""
    whole = method.envs * function.span
    method = method.replace(every=-(-method.every // whole) * whole)
    state = sum(each[0].nbytes for each in sample.values()) + 4 * function.width + function.outputs + 64
    need = method.every * state * (6 + method.epochs)
    if getattr(method, "trace", None):
        method = method.replace(batch=method.envs, epochs=1)
        need += 3 * method.envs * sum(w.nbytes for w in function.initial.values())
    if need > (free := psutil.virtual_memory().available):
        raise InputError(
            f"A round of {method.every:,} steps in {method.envs:,} environments needs about "
            f"{need / 1e9:,.1f} GB, and {free / 1e9:.1f} GB is free. Lower every or envs."
        )
    return method.replace(batch=min(method.batch, method.every))


def _fit_replay(method: Any, given: DQN, each: float, plan: Plan) -> DQN:
    """Shrink a default replay memory to a modest size, and refuse one that was asked for and cannot fit."""
    if given.replay is None and plan.preset is None:
        method = method.replace(replay=min(method.replay, max(1_000, int(_DEFAULT_REPLAY_BYTES / each))))
    free = psutil.virtual_memory().available
    if method.replay * each > free:
        raise InputError(
            f"A replay of {method.replay:,} steps needs about {method.replay * each / 1e9:,.1f} GB, "
            f"and {free / 1e9:.1f} GB is free. Use --set replay={int(free / each / 2)} or less."
        )
    return method
