"""From a plan to a trainer: fill in the defaults, probe the environment, and build the parts."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
import psutil

from valuefn.core.arrays import NEVER, Arrays, Floats
from valuefn.envs.budget import spaced
from valuefn.envs.mdp import FiniteMDP
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.features.masks import seen_masks
from valuefn.methods.base import Method
from valuefn.methods.plan import Plan
from valuefn.methods.training import Trainer
from valuefn.neural import defaults, support
from valuefn.neural.dense.stream import StreamLearner
from valuefn.neural.dqn import DQNLearner
from valuefn.neural.environments import VectorEnvFactory
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.layers import Params
from valuefn.neural.methods import DQN, GRU, Network, StreamQ
from valuefn.neural.model import OFFSET, TrainedNetwork, same_network
from valuefn.neural.network import QNetwork
from valuefn.neural.replay import bytes_a_transition
from valuefn.neural.rollouts import RolloutLearner
from valuefn.neural.scales import Sample, reward_unit, sample_of
from valuefn.neural.trainer import NeuralTrainer

_PROBE_STEPS, _PROBE_ENVS = 2_000, 4
_PILOT_STEPS, _LONGEST_PILOT = 200, 2_000
"""The least and the most that each copy plays after a pilot run. Between them, it plays a whole episode."""
_PILOT_RUNS = 2
"""Random play can spread a queue or a stock so widely that the first pilot learns little."""
_PILOTS = 13
"""A pilot has the step sizes of a run that is this many times as long."""
_MOST_ENVS = 100_000
_DEFAULT_REPLAY_BYTES = 2e9


def prepare(plan: Plan, source: Source, resuming: bool = False) -> tuple[Plan, Trainer]:
    """The plan with its defaults filled in, and its trainer. One that is `resuming` has those, and scales."""
    given: Method = plan.method or DQN()
    support.check(given, plan.features)
    factory = VectorEnvFactory(plan, source, given)
    _check_copies(given, source, factory)
    plan = plan if resuming else _filled(plan, given, source, factory)
    hp = Hyperparameters.of(plan.method or given)
    support.check_parts(hp, NetworkInputs(factory.space))
    if hp.centring and plan.gamma == 1:
        raise InputError("Reward centring needs a discount below 1. Give --gamma 0.99, or centring=false.")
    default_replay = (
        isinstance(given, DQN)
        and given.replay is None
        and not (plan.preset and (factory.game or plan.preset == "nature"))
    )
    measuring = not resuming and (
        getattr(plan.features, "standardise", False) or given.values()["reward_unit"] is None
    )
    affordable = _PROBE_STEPS if factory.game else factory.experience.affordable(_PROBE_STEPS)
    with closing(factory.make(_PROBE_ENVS, plan.env_args, hp.restart)) as envs:
        sample = sample_of(envs, plan.seed, affordable if measuring else 1)
    if measuring and hp.pilot and hp.control and not isinstance(plan.features, GRU):
        trial = plan.replace(method=_shortened(plan.method or given, hp))
        for _ in range(_PILOT_RUNS):
            sample = _piloted(trial, factory, sample, default_replay)
    return _assemble(plan, factory, sample, default_replay)


def _piloted(plan: Plan, factory: VectorEnvFactory, sample: Sample, default_replay: bool) -> Sample:
    """A sample of the play of a short run, which takes its own scales from the given sample."""
    with closing(_assemble(plan, factory, sample, default_replay)[1]) as pilot:
        pilot.advance(pilot.hp.pilot, pilot.hp.pilot)
        if pilot.totals().diverged:
            return sample
        episode = (factory.simulated and factory.simulated.length) or 0
        length = int(np.clip(episode, _PILOT_STEPS, _LONGEST_PILOT))
        return sample_of(pilot.envs, plan.seed, length * pilot.hp.envs, pilot.act)


def _shortened(method: Method, hp: Hyperparameters) -> Method:
    """The method, with an exploration that is over within its pilot run."""
    return method.spanning(_PILOTS * hp.pilot).replace(epsilon=hp.epsilon.replace(steps=hp.pilot // 2 or 1))


def _assemble(
    plan: Plan, factory: VectorEnvFactory, sample: Sample, default_replay: bool
) -> tuple[Plan, NeuralTrainer]:
    method, spec, (leaves, steps) = plan.method, plan.features, sample
    assert method and isinstance(spec, Network)
    hp, gamma, replays = Hyperparameters.of(method), plan.gamma or 0.0, isinstance(method, DQN)
    actions, seed, inputs = factory.experience.actions, plan.seed, NetworkInputs(factory.space)
    if inherited := same_network(plan.init, spec, len(factory.actions)):
        inputs.scales = dict(inherited.network.inputs.scales)
    elif spec.standardise:
        inputs.measure(leaves, spec.squash is not False)
    method = method.fill(
        reward_unit=reward_unit(steps, hp.clip_reward, 0.0 if replays or hp.centring else gamma)
    )
    action_in, states = actions if plan.form == "action-in" else None, inputs.state(leaves)
    network = QNetwork(
        spec,
        inputs,
        len(factory.actions),
        hp.dueling,
        seed,
        action_in,
        hp.head,
        axes=actions.counts if plan.form == "per-axis" else (),
    )
    learner: Any
    if isinstance(method, StreamQ):
        support.check_streaming(network)
        learner = StreamLearner(hp, network, gamma, seed)
    elif replays:
        each = bytes_a_transition(inputs, len(actions), states)
        method = method.replace(replay=_replay_size(hp.replay, each, default_replay))
        learner = DQNLearner(Hyperparameters.of(method), network, seed, bool(factory.batched))
    else:
        method = method.replace(**_rollout_sizes(hp, network, states))
        learner = RolloutLearner(Hyperparameters.of(method), network, gamma, seed)
    hp = Hyperparameters.of(method)
    masks = seen_masks(tuple(inputs.axes) if hp.control and not inputs.images else (), network.actions)
    mdp = None if factory.recall or network.width else factory.experience.mdp
    true_values, error = _truth(mdp, network, hp.reward_unit, gamma) if mdp else (None, None)
    function = TrainedNetwork(network, network.initial, hp.reward_unit, actions, factory.recall)
    model = partial(function.model, hp, masks.allowed, true_values)
    whole = (factory.experience.source.limit or NEVER) if hp.restart and not plan.endless else 0
    with ExitStack() as opened:
        envs = opened.enter_context(closing(factory.make(hp.envs, plan.env_args, hp.restart)))
        trainer = NeuralTrainer(
            hp, gamma, seed, network, learner, envs, masks, model, error, whole, factory.practising(hp.envs)
        )
        opened.pop_all()
    return plan.replace(method=method), trainer


def _check_copies(method: Method, source: Source, factory: VectorEnvFactory) -> None:
    given = Hyperparameters.of(method)
    if factory.batched and method.values()["envs"] not in (None, factory.batched):
        raise InputError(f"The vector environment has {factory.batched} copies. Leave out envs.")
    if factory.single and given.envs > 1 and not factory.batched:
        source.check_repeatable("So only one copy of it is played. Leave out envs, or fix what is drawn.")
        raise InputError(
            "One environment instance, or one policy with memory, cannot be played as several. "
            "Leave out envs, or pass an id or a factory."
        )
    if given.envs > _MOST_ENVS:
        raise InputError(f"At most {_MOST_ENVS:,} environments are played at once. Lower envs.")


def _filled(plan: Plan, method: Method, source: Source, factory: VectorEnvFactory) -> Plan:
    """The plan, with every choice made that needs no scales."""
    inputs, given = NetworkInputs(factory.space), Hyperparameters.of(method)
    recipe = defaults.recipe_for(method, plan.preset, inputs, factory.game, factory.simulated)
    recipe = recipe | defaults.adjustments(plan, method, inputs, factory.cheap)
    if method.control and not (factory.cheap or plan.preset == "nature"):
        recipe = recipe | {"eval_every": spaced(recipe["eval_every"], source)}
    recipe = defaults.warmed(recipe) if plan.warm else recipe
    recipe = recipe if plan.preset else defaults.stretchable(recipe)
    if same_network(plan.init, plan.features, len(factory.actions)):
        recipe = recipe | {"conv_norm": None}
    spec = defaults.network_for(plan.features, recipe, inputs)
    if inherited := same_network(plan.init, spec, len(factory.actions)):
        recipe = recipe | support.inherited(plan, method, inherited)
    if plan.form == "action-in" or (plan.form and not method.control):
        support.check_action_in(given, spec, len(factory.actions))
        method = method.fill(dueling=False)
    method = method.fill(
        envs=factory.batched or (1 if factory.single else None),
        centring=False if plan.gamma == 1 and not isinstance(method, StreamQ) else None,
    ).fill(**defaults.for_parts(method, recipe))
    if factory.game:
        plan = plan.replace(env_args={**recipe.get("game", {}), **source.args})
    method = method.spanning(plan.steps or recipe["steps"])
    plan = plan.replace(method=method, features=spec, candidates=factory.experience.actions.candidates)
    plan = plan.fill(gamma=source.gamma, twin=factory.experience.twin)
    return plan.fill(**recipe | ({"steps": None} if plan.episodes else {}))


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
