"""Which kind of vector environment a run plays in."""

from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit

from valuefn.core.arrays import NEVER
from valuefn.envs import atari
from valuefn.envs.batched import BatchedEnv
from valuefn.envs.compiled_vector import CompiledVectorEnv
from valuefn.envs.recall import Recall, Recalling
from valuefn.envs.registry import is_atari
from valuefn.envs.source import Source
from valuefn.envs.vector import GymVectorEnv, VectorEnv
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.methods.base import Method
from valuefn.methods.plan import Plan
from valuefn.online.experience import Experience
from valuefn.online.probe import Probe


class VectorEnvFactory:
    """Makes vector environments of Atari emulators, of a twin, or of Python environments.

    For prediction, they follow the behaviour by themselves, and the agent has one action: carry on.
    """

    def __init__(self, plan: Plan, source: Source, method: Method) -> None:
        self._source, self._control = source, method.control
        if plan.memory:
            if plan.twin:
                raise InputError("A network with --memory plays the environment, not a twin.")
            plan = plan.replace(twin=False)
        self.experience = experience = Experience(plan, source, method.control)
        self.game = method.control and is_atari(source.id) and atari.from_pixels(str(source.id), source.args)
        self.cheap = experience.twin or self.game
        """Whether steps run in compiled code, so that evaluations need no limit on theirs."""
        self.actions = experience.actions if method.control else Actions(Discrete(1))
        space, mdp = source.observation_space, experience.mdp
        self.recall = Recall(plan.memory, space, len(experience.actions)) if plan.memory else None
        self._policies = (mdp.target, mdp.behaviour) if mdp else (plan.policy, plan.behaviour)
        # A user's policy with `act` may have memory, unless it says otherwise.
        remembers = any(getattr(each, "remembers", hasattr(each, "act")) for each in self._policies)
        self.single = remembers or (source.single and not experience.twin)
        """Whether there is only one copy of the environment, or of a policy with memory."""
        self.space = self.recall.space if self.recall else space
        self.batched = (
            source.copies if method.control and not plan.memory and method.name != "stream-q" else 0
        )
        """How many copies the user's own vector environment has, if it is played as one."""
        self.simulated = Probe.of(experience) if source.simulated and experience.twin else None
        """Random play, in the user's own compiled simulator."""
        if self.game and plan.memory:
            raise InputError("Atari stacks its own frames. In place of --memory, use --env-arg stack_num=N.")
        if plan.memory and plan.memory.actions and not method.control:
            raise InputError("A network that predicts does not see the actions. Leave them out of --memory.")
        if mdp and mdp.weighting is not None and not experience.twin:
            raise InputError("A network follows an MDP's weighting only in its twin, which has no --memory.")

    def make(self, count: int, env_args: dict[str, Any], restart: int = 0) -> VectorEnv:
        source = self._source
        cuts = restart * np.geomspace(1, 16, count) if restart else np.inf
        limits = np.minimum(np.full(count, NEVER), cuts).astype(np.int64)
        if self.game:
            return atari.GameVectorEnv(str(source.id), env_args, count, source.calls.add)
        if self.batched:
            return BatchedEnv(source.open(), self.actions, source.release, source.calls.add)
        if twins := self.experience.twins:
            policy = None if self._control else self.experience.given
            starts, _ = self.experience.starts
            space, limit = source.observation_space, self.experience.limit
            return CompiledVectorEnv(twins(0), space, limit, limits, policy, starts, self.practising(count))
        envs = [self._env() for _ in range(1 if self.single else count)]
        envs = (
            [TimeLimit(env, int(most)) for env, most in zip(envs, limits, strict=False)] if restart else envs
        )
        return GymVectorEnv(envs, self.actions, source.release)

    def practising(self, count: int) -> int:
        """How many of this many copies begin at exploring starts."""
        return int(self.experience.starts[1] * count)

    def _env(self) -> Env[Any, Any]:
        env = self.experience.env()
        env = env if self._control else self.experience.following(env, *self._policies)
        return Recalling(env, self.recall.fresh(), self.actions) if self.recall else env
