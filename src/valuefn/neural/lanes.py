"""Which kind of lanes a run plays in."""

from typing import Any

from gymnasium import Env
from gymnasium.spaces import Discrete

from valuefn.envs import atari
from valuefn.envs.acting import Actor, Following
from valuefn.envs.fleet import TwinLanes
from valuefn.envs.recall import Recall, Recalling
from valuefn.envs.registry import is_atari
from valuefn.envs.source import Source
from valuefn.envs.vector import GymLanes, Lanes
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.methods.plan import Plan
from valuefn.online.experience import Experience


class Opener:
    """Opens lanes of emulators, of a twin, or of Python environments.

    For prediction, the lanes follow the behaviour by themselves, and the agent has one action: carry on.
    """

    def __init__(self, plan: Plan, source: Source, method: Any) -> None:
        self._source, self._control = source, method.control
        if plan.memory or method.name == "dqn":
            if plan.twin:
                raise InputError(f"{'--memory' if plan.memory else 'dqn'} plays the environment, not a twin.")
            plan = plan.replace(twin=False)
        self.experience = experience = Experience(plan, source, method.control)
        self.game = method.control and is_atari(source.id) and atari.from_pixels(str(source.id), source.args)
        self.actions = experience.actions if method.control else Actions(Discrete(1))
        self.recall = (
            Recall(plan.memory, source.observation_space, len(experience.actions)) if plan.memory else None
        )
        mdp = experience.mdp
        self._policy = mdp.target if mdp else plan.policy
        self._behaviour = mdp.behaviour if mdp else plan.behaviour
        self.single = source.single and not experience.twin
        """Whether there is only one copy of the environment, or of a policy with memory."""
        self.single |= any(
            getattr(p, "remembers", hasattr(p, "act")) for p in (self._policy, self._behaviour)
        )
        if self.game and plan.memory:
            raise InputError(
                "An Atari game stacks its own frames. In place of --memory, use --env-arg stack_num=N."
            )
        if plan.memory and plan.memory.actions and not method.control:
            raise InputError("A network that predicts does not see the actions. Leave them out of --memory.")
        if mdp and mdp.weighting is not None and not experience.twin:
            raise InputError("A network follows an MDP's weighting only in its twin, which has no --memory.")

    def open(self, count: int, env_args: dict[str, Any]) -> Lanes:
        source, experience = self._source, self.experience
        if self.game:
            return atari.GameLanes(str(source.id), env_args, count)
        if experience.twin:
            policy = None if self._control else experience.given
            return TwinLanes(source.twin(0), source.observation_space, count, source.limit, policy)
        return GymLanes(
            [self._env() for _ in range(1 if self.single else count)], self.actions, source.release
        )

    def _env(self) -> Env[Any, Any]:
        env = self._source.open()
        if not self._control:
            behaviour = None if self._behaviour is None else self._actor(self._behaviour)
            env = Following(env, self._actor(self._policy), behaviour)
        return Recalling(env, self.recall.fresh(), self.actions) if self.recall else env

    def _actor(self, policy: Any) -> Actor:
        uniform = isinstance(policy, str)
        return Actor(None if uniform else policy, self._source.observation_space, self.experience.actions)
