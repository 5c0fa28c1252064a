"""A linear agent in its environment, as `train` drives it."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from valuefn.core.arrays import NEVER, Array, Arrays, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import derive
from valuefn.envs.budget import spaced
from valuefn.envs.snapshots import blank_snapshots
from valuefn.envs.source import LONGEST_EPISODE, Source
from valuefn.envs.world import DURATION, TimeLimit, Twin
from valuefn.errors import InputError
from valuefn.features.memory import Memory
from valuefn.methods.plan import Plan
from valuefn.methods.training import Totals
from valuefn.models.env_model import EnvModel
from valuefn.online import assembly, defaults, methods
from valuefn.online.checkpoint import state_of
from valuefn.online.design import Design
from valuefn.online.differential import Centred
from valuefn.online.experience import Experience
from valuefn.online.loop import Practice, Rewinding, cut, play
from valuefn.online.predictor import LinearPredictor, fitted_weights, linear_model
from valuefn.online.probe import Probe
from valuefn.online.weights import Frozen

if TYPE_CHECKING:
    from valuefn.exact.truth import Truth

_GLANCE = 1000
"""Steps of random play, which show how long steps and episodes are."""


class LinearTrainer:
    def __init__(self, plan: Plan, source: Source, settings: dict[str, Any], stored: Bundle | None) -> None:
        """`settings` are for the default method, and `stored` is a checkpoint about to be restored."""
        self.source, mdp = source, source.mdp
        plan = plan if plan.method and plan.method.differential else plan.fill(gamma=source.gamma)
        named = assembly.linear_method(plan)
        control = named is None or named.control
        self.experience = experience = Experience(plan, source, control)
        if experience.in_python and plan.memory and plan.memory.actions:
            raise InputError("Memory of actions needs a policy that is uniform or a table.")
        space, actions = source.observation_space, experience.actions
        self.design = design = self._inherited(plan, control, stored) or assembly.make_design(
            plan, space, actions, control, mdp, self._typical
        )
        method = named or defaults.control_method(design).replace(**settings)
        task = assembly.make_task(plan.replace(method=method), design, mdp, experience.given)
        ratio = None if experience.in_python else experience.given.ratio.max(initial=1)
        task = replace(task, longest=source.limit, off_policy=experience.off_policy, largest_ratio=ratio)
        task = replace(task, rate=plan.objective == "rate")
        if DURATION in source.named:
            task = replace(task, duration=Probe.of(experience, _GLANCE).duration)
        budget = defaults.steps(design, method, experience.twin)
        self.task = task
        method = defaults.method(method, design, task, budget, self._pace, plan.warm)
        self.method = method.spanning(plan.steps or budget)
        steps = None if plan.episodes else budget
        eval_every = (
            budget // defaults.evaluations(design, experience.twin, source.simulated) if control else None
        )
        eval_every = eval_every and (eval_every if experience.twin else spaced(eval_every, source))
        plan = plan.fill(form=design.form, candidates=actions.candidates, gamma=task.gamma)
        plan = plan.fill(steps=steps, eval_every=eval_every, twin=experience.twin)
        self.plan = plan.replace(method=self.method, features=design.features)
        self.start(plan.seed)
        self.truth: Truth | None = None
        if experience.mdp and not plan.memory:
            from valuefn.exact import truth  # SciPy loads slowly, and most runs do not need it

            features = truth.feature_matrix(experience.mdp, design.map)
            self.truth = truth.Truth.of(experience.mdp, features, task.gamma)

    def start(self, seed: int) -> None:
        """Begin from nothing with this seed. Doing so again, after `close`, costs little."""
        experience, self.seed = self.experience, seed
        self.stage = experience.open(derive(seed, "episodes"))
        self.world = self.stage.world
        self._spare: Twin | None = None
        if isinstance(self.method, methods.BellmanError) and self.stage.twin and not self.plan.memory:
            self._spare = spare = experience.open(derive(seed, "spare")).twin
            assert spare
            self.world = Rewinding(self.world.seen, self.stage.twin, spare)
        self._limit, self._practice = experience.limit, None
        if self.stage.twin and not self._spare:
            starts, share = experience.starts
            self._practice = Practice(starts or blank_snapshots(self.stage.twin, 0), share)
            if share and self.plan.endless:  # exploring starts come between episodes
                self._limit = TimeLimit(LONGEST_EPISODE, final=False)
        task, seen = replace(self.task, spare=self._spare), self.world.seen
        self.agent = assembly.make_agent(self.method, self.design, task, seen, experience.given, seed)

    def _inherited(self, plan: Plan, control: bool, stored: Bundle | None) -> Design | None:
        """The checkpoint's design, or that of the model to start from if it has the same features."""
        if stored and "design" in stored.data:
            return Design.open(stored.part("design"), plan.features)
        last = getattr(plan.init, "last", None)
        if (
            not isinstance(last, LinearPredictor)
            or plan.init.control != control
            or plan.features != last.design.features
        ):
            return None
        same = plan.form, plan.memory or Memory(), plan.candidates
        return (
            last.design
            if same == (last.design.form, last.design.memory, last.design.actions.candidates)
            else None
        )

    def start_from(self, model: Any, examples: Callable[[], tuple[Floats, Floats]]) -> None:
        own = isinstance(model, EnvModel) and getattr(model.last, "design", None) is self.design
        weights = model.acting.weights.ravel() if own else self.fitted(*examples())["weights"]
        self.task = replace(self.task, initial=weights.copy())
        self.close()
        self.start(self.seed)

    def fitted(self, states: Floats, values: Floats) -> Arrays:
        return {"weights": fitted_weights(self.design, states, values)}

    def _typical(self, memory: Memory) -> Floats:
        return Probe.of(self.experience).states(memory)

    def _pace(self) -> defaults.Pace:
        probe = Probe.of(self.experience, _GLANCE)
        return defaults.Pace(1 / probe.first.mean(), probe.steps.terminated.mean())

    def totals(self) -> Totals:
        now = self.agent.clock[0]
        steps, total = int(now["steps"]), float(now["total_return"])
        return Totals(
            steps=steps,
            episodes=int(now["episodes"]),
            total_return=total,
            total_length=int(now["total_length"]),
            diverged=assembly.divergence(self.method, self.task, steps) if now["diverged"] else None,
            total_reward=total + float(now["earned"] * now["playing"]),
            total_time=float(now["time"]),
        )

    def advance(self, steps: int, episodes: int) -> None:
        play(self.world, self.agent, self._limit, self._practice, steps, episodes)

    def weights(self) -> Arrays:
        agent = self.agent
        return {"weights": agent.w.dense() if self.task.rate else assembly.weights_of(agent, self.design)}

    @contextmanager
    def lending(self, most: int) -> Iterator[None]:
        try:
            yield
        finally:
            if adapter := self.stage.adapter:
                self._return_to(adapter.episode, adapter.history, most)

    def measures(self) -> dict[str, float]:
        rule = self.agent.rule
        rate = (
            {"estimated_rate": float(rule.rate[0])}
            if isinstance(rule, Centred) and self.task.gamma == 1
            else {}
        )
        return self.truth.errors(self.agent.w.dense()) if self.truth else rate

    def model(self, best: Arrays | None) -> EnvModel:
        last, acting = Frozen(self.weights()["weights"]), best["weights"] if best else None
        model = linear_model(self.design, last, acting, self.agent.masks.kept())
        return replace(model, true_values=self.truth.values) if self.truth else model

    def checkpoint(self) -> Bundle:
        arrays = state_of(self.agent, self.stage.twin, self._spare)
        if self.stage.adapter:
            arrays["history"] = np.array(self.stage.adapter.history, np.int32)
        return Bundle({"problem": self._fingerprint()}, arrays).joined(design=self.design.bundle())

    def restore(self, checkpoint: Bundle) -> None:
        state = state_of(self.agent, self.stage.twin, self._spare)
        # A new kind of step size has counted no visits.
        state = {k: array for k, array in state.items() if k in checkpoint.arrays or "visits" not in k}
        fits = all(np.shape(checkpoint.arrays.get(name, ())) == array.shape for name, array in state.items())
        if not fits or checkpoint.data["problem"] != self._fingerprint():
            raise InputError("The checkpoint belongs to other settings, or the problem has changed since.")
        for name, array in state.items():
            array[...] = checkpoint.arrays[name]
        if self.stage.adapter:
            self._return_to(int(self.agent.clock[0]["episodes"]), checkpoint.arrays["history"].tolist())

    def _return_to(self, episode: int, history: Sequence[int], most: float = NEVER) -> None:
        """Replay the episode's actions, to bring the Python environment back to where the agent is.

        The episode is cut instead if that takes more than `most` steps, or leads to another observation.
        """
        adapter, now = self.stage.adapter, self.agent.clock
        assert adapter
        seen = self.world.seen.observation.copy()
        if now[0]["playing"] and (len(history) > most or not adapter.replay(episode, history, seen)):
            cut(self.agent)

    def _fingerprint(self) -> int:
        """A checksum of the tables that describe a finite problem and its policy."""
        mdp, given = self.source.mdp, self.experience.given
        tables: list[Array] = [given.policy, given.behaviour]
        tables += [mdp.probability, mdp.successor, mdp.reward] if mdp else []
        return zlib.crc32(b"".join(table.astype(np.float32).tobytes() for table in tables))

    def close(self) -> None:
        self.experience.release(self.stage)
