"""From a plan to a trainer: fill in the defaults, probe the environment, and build the parts."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
import psutil

from valuefn.core import seeds
from valuefn.core.arrays import Array, Arrays, Floats
from valuefn.core.returns import lambda_returns
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.scoring import Scoring
from valuefn.envs.source import Source
from valuefn.envs.vector import Outcome, VectorEnv
from valuefn.errors import InputError
from valuefn.features.masks import seen_masks
from valuefn.methods.base import Method
from valuefn.methods.plan import Plan
from valuefn.methods.training import Trainer
from valuefn.neural import defaults, support
from valuefn.neural.dqn import DQNLearner
from valuefn.neural.environments import VectorEnvFactory
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.layers import Params
from valuefn.neural.methods import DQN, Network
from valuefn.neural.model import OFFSET, TrainedNetwork
from valuefn.neural.network import QNetwork
from valuefn.neural.replay import bytes_a_transition
from valuefn.neural.rollouts import RolloutLearner
from valuefn.neural.trainer import Evaluator, NeuralTrainer

_PROBE_STEPS, _PROBE_BYTES, _PROBE_ENVS = 2_000, 50e6, 4
_MOST_ENVS = 100_000
_DEFAULT_REPLAY_BYTES = 2e9
_LONGEST_EVALUATION = 2_000
"""Steps in a scoring episode, where the environment sets no limit."""


def prepare(plan: Plan, source: Source) -> tuple[Plan, Trainer]:
    """The plan with its defaults filled in, and its trainer."""
    given: Method = plan.method or DQN()
    support.check(given, plan.features)
    factory = VectorEnvFactory(plan, source, given)
    inputs = NetworkInputs(factory.recall.space if factory.recall else source.observation_space)
    plan, method, spec = _filled(plan, given, source, factory, inputs)
    hp, gamma, replays = Hyperparameters.of(method), plan.gamma or 0.0, isinstance(method, DQN)
    actions, seed = factory.experience.actions, plan.seed

    with ExitStack() as opened:

        def make_envs(count: int, closing: ExitStack = opened) -> VectorEnv:
            envs = factory.make(count, plan.env_args)
            closing.callback(envs.close)
            return envs

        with ExitStack() as probing:
            probed = make_envs(hp.envs) if replays else make_envs(_PROBE_ENVS, probing)
            measuring = spec.standardise or method.values()["reward_unit"] is None
            leaves, steps = _probe(probed, seed, _PROBE_STEPS if measuring else 1)
        if spec.standardise:
            inputs.measure(leaves)
        method = method.fill(reward_unit=_unit(steps, hp.clip_reward, 0.0 if replays else gamma))
        action_in, sample = actions if plan.form == "action-in" else None, inputs.state(leaves)
        network = QNetwork(spec, inputs, len(factory.actions), hp.dueling, seed, action_in)
        if isinstance(given, DQN):
            each, default = bytes_a_transition(inputs, len(actions), sample), given.replay is None
            method = method.replace(replay=_replay_size(hp.replay, each, default and not plan.preset))
        else:
            method = method.replace(**_rollout_sizes(hp, network, sample))
        hp = Hyperparameters.of(method)
        learner = DQNLearner(hp, network, seed) if replays else RolloutLearner(hp, network, gamma, seed)
        envs, evaluator = probed if replays else make_envs(hp.envs), None
        if hp.control:
            episodes, scoring = 4 if factory.game else 16, Scoring.of(source, gamma, _LONGEST_EVALUATION)
            evaluator = Evaluator(make_envs(episodes), episodes, scoring, shared=factory.single)
        masks = seen_masks(tuple(inputs.axes) if hp.control and not inputs.images else (), network.actions)
        mdp = None if factory.recall or network.width else factory.experience.mdp
        true_values, error = _truth(mdp, network, hp.reward_unit, gamma) if mdp else (None, None)
        function = TrainedNetwork(network, network.initial, hp.reward_unit, actions, factory.recall)
        model = partial(function.model, hp, masks.allowed, true_values)
        trainer = NeuralTrainer(hp, gamma, seed, network, learner, envs, masks, model, evaluator, error)
        opened.pop_all()
    return plan.replace(method=method), trainer


def _filled(
    plan: Plan, method: Method, source: Source, factory: VectorEnvFactory, inputs: NetworkInputs
) -> tuple[Plan, Method, Network]:
    """The plan, its method and its network, with every choice made that needs no experience."""
    recipe, given = defaults.recipe_for(method, plan.preset, inputs, factory.game), Hyperparameters.of(method)
    spec = defaults.network_for(plan.features, recipe, inputs)
    if factory.single and given.envs > 1:
        source.check_repeatable("So only one copy of it is played. Leave out envs, or fix what is drawn.")
        raise InputError(
            "One environment instance, or one policy with memory, cannot be played as several. "
            "Leave out envs, or pass an id or a factory."
        )
    if given.envs > _MOST_ENVS:
        raise InputError(f"At most {_MOST_ENVS:,} environments are played at once. Lower envs.")
    if plan.form == "action-in" or (plan.form and not method.control):
        support.check_action_in(given, spec, len(factory.actions))
        method = method.fill(dueling=False)
    method = method.fill(envs=1 if factory.single else None).fill(**recipe)
    if factory.game:
        plan = plan.replace(env_args={**recipe.get("game", {}), **source.args})
    plan = plan.replace(features=spec, candidates=factory.experience.actions.candidates)
    plan = plan.fill(gamma=source.gamma, twin=factory.experience.twin)
    return plan.fill(**recipe | ({"steps": None} if plan.episodes else {})), method, spec


def _probe(envs: VectorEnv, seed: int, count: int) -> tuple[list[Array], list[Outcome]]:
    """Random play: its observations, leaf by leaf, and its steps. They serve only to set scales."""
    rng = seeds.generator(seed, "probe", "actions")
    envs.start(seeds.derive(seed, "probe"))
    (first, allowed), steps = envs.current, []
    for _ in range(max(1, int(min(count / len(allowed), _PROBE_BYTES / sum(leaf.nbytes for leaf in first))))):
        steps.append(envs.step((envs.current.allowed * (1 + rng.random(allowed.shape))).argmax(axis=1)))
    seen = [first, *(step.reached.leaves for step in steps)]
    return [np.concatenate(leaf) for leaf in zip(*seen, strict=True)], steps


def _unit(steps: list[Outcome], clip: float, gamma: float) -> float:
    """The size of a typical reward or, if that is larger, of a return with this discount. To two digits."""
    rewards = np.array([step.reward for step in steps]).clip(-(clip or np.inf), clip or np.inf).T.ravel()
    discount = gamma * ~np.array([step.ended for step in steps])
    discount[-1] = 0
    returns = lambda_returns(rewards, discount.T.ravel(), np.zeros(len(rewards)), np.ones(len(rewards)))
    return float(f"{max(_typical(rewards), _typical(returns)):.2g}")


def _typical(numbers: Floats) -> float:
    """The root mean square of those that are not zero."""
    return float(np.sqrt(np.mean(numbers[numbers != 0] ** 2))) if numbers.any() else 1.0


def _truth(
    mdp: FiniteMDP, network: QNetwork, unit: float, gamma: float
) -> tuple[Floats, Callable[[Params], float]]:
    """A known MDP's true values, and a function that gives the error of some weights."""
    from scipy import sparse  # SciPy loads slowly, and most runs do not need it

    from valuefn.exact.truth import Truth

    truth = Truth.of(mdp, sparse.eye_array(mdp.states), gamma)
    states = network.inputs.state([np.arange(mdp.states) + mdp.first_state])

    def error(weights: Params) -> float:
        with np.errstate(all="ignore"):
            return truth.value_error(
                (network.in_bulk(weights, states).ravel() + np.float64(weights.get(OFFSET, 0))) * unit
            )

    return truth.values, error


def _rollout_sizes(hp: Hyperparameters, network: QNetwork, sample: Arrays) -> dict[str, int]:
    """`every` in whole spans for each copy, and the batches that fit it. It is refused if memory is short."""
    every = hp.every + -hp.every % (hp.envs * network.span)
    state = sum(each[0].nbytes for each in sample.values()) + 4 * network.width + network.actions + 64
    need = every * state * (6 + hp.epochs) + (12 * hp.envs * network.size if hp.trace else 0)
    if need > (free := psutil.virtual_memory().available):
        raise InputError(
            f"A round of {every:,} steps in {hp.envs:,} environments needs about "
            f"{need / 1e9:,.1f} GB, and {free / 1e9:.1f} GB is free. Lower every or envs."
        )
    batches = {"batch": hp.envs, "epochs": 1} if hp.trace else {"batch": min(hp.batch, every)}
    return {"every": every} | batches


def _replay_size(size: int, each: float, default: bool) -> int:
    """The replay buffer's size. A default shrinks to a modest one, and one that cannot fit is refused."""
    if default:
        size = min(size, max(1_000, int(_DEFAULT_REPLAY_BYTES / each)))
    if size * each > (free := psutil.virtual_memory().available):
        raise InputError(
            f"A replay of {size:,} steps needs about {size * each / 1e9:,.1f} GB, "
            f"and {free / 1e9:.1f} GB is free. Use --set replay={int(free / each / 2)} or less."
        )
    return size
