"""From a plan to a trainer."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import psutil

from valuefn import seeds
from valuefn.arrays import Array, Floats
from valuefn.envs import atari
from valuefn.envs.recall import Recall, Recalling
from valuefn.envs.source import Source, is_atari
from valuefn.envs.vector import GymLanes, Lanes
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.neural import defaults, dqn
from valuefn.neural.function import Function
from valuefn.neural.inputs import Inputs
from valuefn.neural.methods import DQN
from valuefn.neural.model import Blueprint
from valuefn.neural.replay import bytes_a_transition
from valuefn.neural.trainer import NeuralTrainer, Trial
from valuefn.plan import Plan
from valuefn.training import Trainer

_PROBE_STEPS = 2_000
_PROBE_BYTES = 50e6
_DEFAULT_REPLAY_BYTES = 2e9
_LONGEST_TRIAL = 2_000
"""Steps in a scoring episode, where the environment sets no limit."""
_LONGEST_GAME = 27_000


def prepare(plan: Plan, source: Source) -> tuple[Plan, Trainer]:
    """The plan with its defaults filled in, and its trainer."""
    given = plan.method or DQN()
    if not isinstance(given, DQN):
        raise InputError(f"Networks and presets work with --method dqn, and not with {given.name}.")
    if plan.form == "action-in":
        raise InputError("dqn has one output an action. Leave out --form, or use a linear method.")
    if plan.policy is not None or plan.behaviour is not None:
        raise InputError("dqn learns its own policy. Leave out --policy and --behaviour.")
    game = is_atari(source.id) and atari.from_pixels(source.args)
    if game and plan.memory:
        raise InputError(
            "An Atari game stacks its own frames. In place of --memory, use --env-arg stack_num=N."
        )
    actions = Actions(source.action_space, plan.candidates)
    recall = Recall(plan.memory, source.observation_space, len(actions)) if plan.memory else None
    inputs = Inputs(recall.space if recall else source.observation_space)
    recipe = defaults.recipe_for(plan.preset, inputs, game)
    network = defaults.network_for(plan.features, recipe, inputs)
    if source.single and given.envs not in (None, 1):
        raise InputError("One environment instance cannot be played as several. Pass its id or a factory.")
    method: Any = given.fill(envs=1 if source.single else None).fill(**recipe.method)
    if game:
        plan = plan.replace(env_args={**recipe.game, **source.args})
    plan = plan.fill(gamma=source.gamma)
    plan = plan.fill(**{**recipe.plan, **({"steps": None} if plan.episodes else {})})

    with ExitStack() as opened:

        def open_lanes(count: int) -> Lanes:
            if game:
                lanes: Lanes = atari.GameLanes(str(source.id), plan.env_args, count)
            else:
                envs = [source.open() for _ in range(1 if source.single else count)]
                lanes = GymLanes(
                    [Recalling(env, recall.fresh(), actions) for env in envs] if recall else envs,
                    actions,
                    source.release,
                )
            opened.callback(lanes.close)
            return lanes

        lanes, episodes = open_lanes(method.envs), 4 if game else 16
        measuring = network.standardise or method.reward_unit is None
        parts, rewards = _probe(lanes, plan.seed, _PROBE_STEPS if measuring else 1)
        if network.standardise:
            inputs.measured(parts)
        method = method.fill(reward_unit=_typical(rewards, method.clip_reward))
        method = _fit_replay(
            method, given, bytes_a_transition(inputs, len(actions), inputs.state(parts)), plan
        )
        plan = plan.replace(method=method, features=network, candidates=actions.candidates)
        function = Function(network, inputs, len(actions), bool(method.dueling), plan.seed)
        blueprint = Blueprint(function, actions, recall, method.reward_unit, method.eval_epsilon)
        limit = source.limit or (_LONGEST_GAME if game else _LONGEST_TRIAL)
        trial = Trial(open_lanes(episodes), episodes, limit, shared=source.single)
        trainer = NeuralTrainer(plan, blueprint, dqn.Learner(method, function, plan.seed), lanes, trial)
        opened.pop_all()
    return plan, trainer


def _probe(lanes: Lanes, seed: int, steps: int) -> tuple[list[Array], Floats]:
    """A random policy's observations, leaf by leaf, and its rewards. They serve only to set scales."""
    random = seeds.generator(seed, "probe", "actions")
    lanes.start(seeds.derive(seed, "probe"))
    width, size = len(lanes.seen.allowed), sum(part.nbytes for part in lanes.seen.parts)
    seen, rewards = [lanes.seen.parts], []
    for _ in range(max(1, int(min(steps / width, _PROBE_BYTES / size)))):
        step = lanes.step((lanes.seen.allowed * (1 + random.random(lanes.seen.allowed.shape))).argmax(axis=1))
        seen.append(step.reached.parts)
        rewards.append(step.reward)
    return [np.concatenate(leaf) for leaf in zip(*seen, strict=True)], np.concatenate(rewards)


def _typical(rewards: Floats, clip: float | None) -> float:
    """The root mean square of the rewards that are not zero, to two digits."""
    sizes = np.abs(rewards[rewards != 0]).clip(max=clip or None)
    return float(f"{np.sqrt(np.mean(sizes**2)):.2g}") if len(sizes) else 1.0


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
