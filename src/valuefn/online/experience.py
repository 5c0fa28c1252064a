"""Where a linear learner's steps come from, and whose actions they follow."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import Env

from valuefn.compiled import constant
from valuefn.core.arrays import NEVER, Floats
from valuefn.envs.acting import Actor, Following, as_table, runs_in_python
from valuefn.envs.adapter import Adapter
from valuefn.envs.budget import affordable
from valuefn.envs.mdp import FiniteMDP, importance_ratios
from valuefn.envs.snapshots import Snapshots
from valuefn.envs.source import Source
from valuefn.envs.world import TimeLimit, Twin, World
from valuefn.envs.wrappers import FinalLimit
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.features.inputs import Axes
from valuefn.features.spaces import axes_of
from valuefn.features.table import numbering
from valuefn.methods.plan import Plan
from valuefn.online.policies import FixedPolicy
from valuefn.online.starts import reachable


@dataclass(frozen=True)
class Stage:
    """A world, which is either a twin or a Python environment that an adapter runs."""

    world: World
    twin: Twin | None = None
    adapter: Adapter | None = None


def fixed_policy(
    axes: Axes, policy: Floats, behaviour: Floats | None = None, interest: Floats | None = None
) -> FixedPolicy:
    """The compiled form of a target policy's table and a behaviour's."""
    behaviour = policy if behaviour is None else behaviour
    interest = np.ones(len(policy)) if interest is None else interest
    tables = policy.cumsum(axis=1), behaviour.cumsum(axis=1), importance_ratios(policy, behaviour), interest
    return FixedPolicy(numbering(axes), *map(constant, tables))


UNIFORM = fixed_policy((), np.zeros((0, 1)))


class Experience:
    """Opens worlds for a plan. For prediction, it also knows the policy to evaluate and the one to follow."""

    def __init__(self, plan: Plan, source: Source, control: bool, tabulate: bool = False) -> None:
        """With `tabulate`, a function is asked once about each state of a known MDP, and becomes a table."""
        self.source, self._tabulate_functions, self._steps = source, tabulate, plan.steps
        self.actions = Actions(source.action_space, plan.candidates)
        self.policy, self.behaviour, self._on_policy = plan.policy, plan.behaviour, plan.on_policy
        self.mdp: FiniteMDP | None = None
        """For prediction on a known MDP: that MDP, with this plan's policy and behaviour."""
        self.given = UNIFORM
        self.limit = TimeLimit(source.limit or NEVER, final=plan.objective == "total" and plan.gamma == 1)
        self._exploring_starts = plan.exploring_starts or 0.0
        if control and (plan.policy is not None or plan.behaviour is not None):
            raise InputError("A control method finds its own policy. To evaluate one, use td or mc.")
        if self.actions.continuous and plan.behaviour is not None:
            raise InputError("Off-policy prediction needs discrete actions.")
        self.in_python = not control and (self.actions.continuous or not self._tabulate())
        wanted = plan.twin is not False and not self.in_python
        self.twins = source.twins(self.actions, bool(plan.twin)) if wanted else None
        self.twin = self.twins is not None
        if plan.twin and not self.twin:
            raise InputError(f"{source.name} has no compiled twin with these options and this policy.")

    def _tabulate(self) -> bool:
        """Whether the policy and the behaviour can be tables. If so, it sets `given`, and any `mdp`."""
        source, mdp = self.source, self.source.mdp
        policy, behaviour = self._table("policy", self.policy), self._table("behaviour", self.behaviour)
        if runs_in_python(policy) or runs_in_python(behaviour):
            if mdp and not self._on_policy and (mdp.weighting is not None or mdp.behaviour is not None):
                raise InputError("This MDP has a weighting or a behaviour, so its policies must be tables.")
            return False
        axes = axes_of(source.observation_space)
        if mdp:
            mdp = replace(mdp, behaviour=None, weighting=None) if self._on_policy else mdp
            self.mdp = mdp = mdp.with_(policy=policy, behaviour=behaviour)
            self.given = fixed_policy(axes, mdp.target, mdp.followed, _interest(mdp))
        elif policy is not None and not _is_uniform(policy) and not _is_uniform(behaviour):
            self.given = fixed_policy(axes, policy, behaviour)
        elif behaviour is not None or not (policy is None or _is_uniform(policy)):
            return False  # what is uniform depends on masks, which only the environment knows
        return True

    def _table(self, name: str, policy: Any) -> Any:
        mdp = self.source.mdp
        if _is_uniform(policy) and mdp:
            return mdp.uniform
        if mdp and runs_in_python(policy) and not getattr(policy, "remembers", not self._tabulate_functions):
            actor, first = self._actor(policy), mdp.first_state
            policy = [actor.probabilities(first + s, mdp.allowed[s], 0.0) for s in range(mdp.states)]
        if policy is None or _is_uniform(policy) or runs_in_python(policy):
            return policy
        return as_table(name, policy, self.source.observation_space, self.actions)

    @property
    def off_policy(self) -> bool:
        if self.in_python:
            return self.behaviour is not None
        return not np.allclose(self.given.policy, self.given.behaviour, rtol=0, atol=1e-12)

    def affordable(self, steps: int) -> int:
        """How many of these steps a probe may take: all in a twin, and in Python a share of the run's."""
        return steps if self.twin else min(steps, affordable(self._steps))

    @property
    def starts(self) -> tuple[Snapshots | None, float]:
        """Any exploring starts, and the share of the steps that are played from them."""
        if not (self._exploring_starts and self.twins):
            return None, 0.0
        key = "starts", self.actions.candidates
        if key not in self.source.probes:
            self.source.probes[key] = reachable(self.twins(0), self.source)
        starts = self.source.probes[key]
        return starts, self._exploring_starts if starts else 0.0

    def env(self) -> Env[Any, Any]:
        """The environment to learn in."""
        env = self.source.open()
        return FinalLimit(env) if self.limit.final and self.source.limit else env

    def open(self, seed: int, learning: bool = True) -> Stage:
        if self.twins:
            twin = self.twins(seed)
            return Stage(twin, twin)
        env, actions = self.env() if learning else self.source.open(), self.actions
        if self.in_python:
            env = self.following(env, self.policy, self.behaviour)
            actions = Actions(env.action_space)
        adapter = Adapter(env, actions, seed)
        return Stage(adapter.world, adapter=adapter)

    def following(self, env: Env[Any, Any], policy: Any, behaviour: Any) -> Following:
        """The environment, playing the behaviour or else the policy by itself."""
        return Following(env, self._actor(policy), None if behaviour is None else self._actor(behaviour))

    def release(self, stage: Stage) -> None:
        if stage.adapter:
            self.source.release(stage.adapter.env)

    def _actor(self, policy: Any) -> Actor:
        return Actor(None if _is_uniform(policy) else policy, self.source.observation_space, self.actions)


def _is_uniform(policy: Any) -> bool:
    return isinstance(policy, str) and policy == "uniform"


def _interest(mdp: FiniteMDP) -> Floats | None:
    if mdp.weighting is None:
        return None
    from valuefn.exact.chains import interest  # SciPy loads slowly, and most runs do not need it

    return interest(mdp)
