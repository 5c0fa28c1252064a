"""The trainer of `rollout`: a round of play on every core, and then one update of each network."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import loky
import numpy as np

from valuefn.compiled import arrays_of, constant
from valuefn.compiled.simd import padded
from valuefn.core.arrays import Arrays, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import derive
from valuefn.envs.snapshots import blank_snapshots
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.methods.plan import Plan
from valuefn.methods.training import Totals
from valuefn.models.env_model import EnvModel
from valuefn.neural.dense.perceptron import ROWS
from valuefn.neural.dense.player import Scales
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import VECTOR, NetworkInputs
from valuefn.neural.model import TrainedNetwork
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import imitation
from valuefn.online.experience import Experience
from valuefn.online.probe import Probe
from valuefn.rollout.defaults import completed
from valuefn.rollout.lanes import COUNTS, PACE, WALKERS, blank_lanes
from valuefn.rollout.method import Rollout
from valuefn.rollout.networks import Rescalable
from valuefn.rollout.pacing import PERIOD, Pacer
from valuefn.rollout.play import Task, Worker, play
from valuefn.rollout.prices import Prices
from valuefn.rollout.regression import blank_finished

_UNKNOWN_LENGTH = 1000
_PRICED_EPISODES = 32
"""In a task that ends, the prices wait for this many episodes."""


class RolloutTrainer:
    """The policy's network ranks actions, and the critic's values states. Neither knows the values' level."""

    def __init__(self, plan: Plan, source: Source) -> None:
        experience = Experience(plan.replace(twin=True), source, control=True)
        self._source, self._actions = source, experience.actions
        self.plan = plan = completed(plan, len(self._actions)).replace(candidates=self._actions.candidates)
        assert isinstance(plan.method, Rollout) and plan.method.alpha and plan.method.blocks
        self._alpha = plan.method.alpha
        self._blocks = plan.method.blocks
        probe, inputs = Probe.of(experience), NetworkInputs(source.observation_space)
        inputs.measure(inputs.split(probe.observations), squash=False)
        self._policy = self._network(inputs, "policy", len(self._actions))
        self._critic = self._network(inputs, "critic", 1)
        for network in (self._policy, self._critic):
            network.mark_bounds(probe.observations)

        assert experience.twins
        twin, reward = experience.twins(0), float(np.abs(probe.rewards).mean()) or 1.0
        self._lanes = blank_lanes(twin, [derive(plan.seed, "block", k) for k in range(self._blocks)])
        self._prices = Prices.of(plan.requirements, source.named, reward)
        self._unpriced = np.zeros(1)
        """The time or the episodes over which the lanes have summed the measures."""
        starts, share = experience.starts
        self._task = Task(
            scales=_own_scales(inputs),
            limit=experience.limit,
            gamma=1.0 if plan.gamma is None else float(plan.gamma),
            starts=starts or blank_snapshots(twin, 0),
            practising=min(int(share * WALKERS), WALKERS // 2),
            prices=self._prices.charged,
            pace=np.zeros(1, PACE),
        )
        centred = plan.objective == "rate"
        self._pacer = Pacer(plan.method, self._lanes, self._task, self._policy, self._critic, centred)
        length = (plan.profile or {}).get("length") or source.limit or _UNKNOWN_LENGTH
        self._pacer.begin(reward, None if plan.endless else length)

        threads = min(loky.cpu_count(), self._blocks)
        edges = np.linspace(0, self._blocks, threads + 1).round().astype(int).tolist()
        self._jobs = [(self._worker(experience.twins(0)), *blocks) for blocks in pairwise(edges)]
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), "valuefn-rollout")

    def totals(self) -> Totals:
        sums = {name: self._lanes.counts[name].sum().item() for name in COUNTS.names or ()}
        sound = np.isfinite(self._policy.flat).all() and np.isfinite(self._task.pace["unit"]).all()
        return Totals(**sums, diverged=None if sound else "The networks blew up. Lower --alpha.")

    def advance(self, steps: int, episodes: int) -> None:
        counts = self._lanes.counts
        pace = self._task.pace[0]
        began = int(counts["steps"].sum())
        play(self._lanes, self._task, self._jobs[0][0], 0, 0)  # which compiles, even if no step is wanted
        with np.errstate(all="ignore"):  # weights that blow up are reported by `totals`
            while (done := int(counts["steps"].sum())) < steps and counts["episodes"].sum() < episodes:
                self._play()
                alpha = self._alpha.at(done)
                self._policy.descend(alpha)
                self._critic.descend(alpha)
                pace["rounds"] += 1
                if pace["rounds"] % PERIOD == 0:
                    self._adjust_prices(alpha / (self._alpha.largest or 1.0))
                    self._pacer.retune()
        self._source.calls.count[0] += done - began

    def weights(self) -> Arrays:
        return self._policy.exported(self._task.scales, self._task.pace[0]["unit"])

    def lending(self, most: int) -> AbstractContextManager[None]:
        return nullcontext()

    def fitted(self, states: Floats, values: Floats) -> Arrays:
        """They are fitted in standard units, for the inputs' present scales."""
        network, unit = self._policy.network, float(values.std()) or 1.0
        fitted = Rescalable(network, 1)
        fitted.begin(imitation(network, self._scaled(states), values / unit))
        return fitted.exported(self._task.scales, unit)

    def start_from(self, model: Any, examples: Callable[[], tuple[Floats, Floats]]) -> None:
        """The policy takes the examples' ranking of the actions. Their gaps are learned afresh."""
        states, values = examples()
        gaps = values.max(axis=1, keepdims=True) - values
        runners_up = np.sort(gaps, axis=1)[:, min(1, gaps.shape[1] - 1)]
        ranks = -np.log1p(gaps / (np.median(runners_up) or 1.0))
        self._policy.begin(imitation(self._policy.network, self._scaled(states), ranks))

    def measures(self) -> dict[str, float]:
        pace = self._task.pace[0]
        prices = {
            f"price_{each.name}": abs(float(self._prices.charged[column]))
            for each, column in zip(self._prices.requirements, self._prices.columns, strict=True)
        }
        return {"loss": float(pace["loss"]), "horizon": int(pace["horizon"])} | prices

    def model(self, best: Arrays | None) -> EnvModel:
        """Its `last` function is the critic, with the same output for every action."""
        critic = self._critic.exported(self._task.scales, self._task.pace[0]["critic_unit"])
        for name in ("head.weight", "head.bias"):
            critic[name] = critic[name].repeat(len(self._actions), axis=-1)
        function = TrainedNetwork(self._policy.network, {}, 1.0, self._actions, None)
        unmasked = np.zeros((0, 0), bool)
        return function.model(Hyperparameters(control=True), unmasked, None, critic, best or self.weights())

    def checkpoint(self) -> Bundle:
        own = Bundle({}, {name: array.copy() for name, array in self._state().items()})
        return own.joined(policy=self._policy.save(), critic=self._critic.save())

    def restore(self, checkpoint: Bundle) -> None:
        for name, array in self._state().items():
            array[...] = checkpoint.arrays[name]
        self._policy.restore(checkpoint.part("policy"))
        self._critic.restore(checkpoint.part("critic"))

    def close(self) -> None:
        self._pool.shutdown()

    def _network(self, inputs: NetworkInputs, name: str, outputs: int) -> Rescalable:
        spec: Any = self.plan.features
        network = QNetwork(spec, inputs, outputs, False, derive(self.plan.seed, name))
        if not network.layout or not spec.hidden:
            raise InputError("rollout needs an mlp that is small enough to compile, with no images. Use pqn.")
        return Rescalable(network, self._blocks)

    def _worker(self, twin: Any) -> Worker:
        choices = WALKERS * len(self._actions)
        return Worker(
            twin=twin._replace(calls=padded(1, np.int64)),  # a shared count would bounce between the cores
            policy=self._policy.fit(),
            critic=self._critic.fit(),
            done=blank_finished(len(twin.seen.observation)),
            actions=np.zeros(ROWS, np.int64),
            gaps=np.zeros(choices, np.float32),
            chances=np.zeros(choices),
        )

    def _play(self) -> None:
        own, *rest = self._jobs
        others = [self._pool.submit(play, self._lanes, self._task, *job) for job in rest]
        try:
            play(self._lanes, self._task, *own)
        except BaseException:
            wait(others)
            raise
        for each in others:
            each.result()

    def _adjust_prices(self, pace: float) -> None:
        lanes, endless = self._lanes, self.plan.endless
        self._unpriced += lanes.signs["time" if endless else "episodes"].sum()
        if self._prices.requirements and self._unpriced[0] > (0 if endless else _PRICED_EPISODES):
            self._prices.adjust(lanes.measures.sum(axis=0) / self._unpriced[0], pace)
            lanes.measures[:] = self._unpriced[:] = 0

    def _scaled(self, states: Floats) -> Arrays:
        scales = self._task.scales
        return {VECTOR: ((states - scales.centre) / scales.unit).astype(np.float32)}

    def _state(self) -> Arrays:
        """All that changes, but for the networks."""
        parts = {
            "lanes": self._lanes,
            "scales": self._task.scales,
            "pace": self._task.pace,
            "prices": self._prices,
            "unpriced": self._unpriced,
        }
        return {path: array for name, part in parts.items() for path, array in arrays_of(part, name).items()}


def _own_scales(inputs: NetworkInputs) -> Scales:
    """A copy of the inputs' scales, which the pacer may change."""
    centre, unit = (inputs.scales[f"{VECTOR}/{name}"].copy() for name in ("centre", "unit"))
    levels = constant([axis.levels * axis.category for axis in inputs.axes], np.int64)
    return Scales(centre, unit, levels, bend=False)
