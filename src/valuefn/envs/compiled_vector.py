"""Vector environments as compiled code steps them: copies of a twin, or any other through a callback."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space

from valuefn.compiled import call_host, copy_into, host, inline, part, stepping_kernel
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Arrays, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import derive
from valuefn.envs.snapshots import PRACTICE_STEPS, Snapshots, blank_snapshots
from valuefn.envs.vector import Observations, Outcome, VectorEnv
from valuefn.envs.world import StepResult, TimeLimit, Twin
from valuefn.features import spaces

REWARD, DURATION, SIGN, TERMINATED, TRUNCATED, RATIO, INTEREST, VOID, PRACTICE, RESULTS = range(10)
"""The rows of `Flat.results`, and their number."""


def results_of(results: Floats) -> StepResult:
    """The steps that rows such as `Flat.results` describe."""
    reward, duration, sign, terminated, truncated = results[: TRUNCATED + 1]
    return StepResult(reward, duration, sign, terminated > 0, truncated > 0)


def outcome_of(reached: Observations, results: Floats) -> Outcome:
    return Outcome(
        reached,
        results_of(results),
        ratio=results[RATIO],
        interest=results[INTEREST],
        void=results[VOID] > 0,
        practice=results[PRACTICE] > 0,
    )


@inline
def write_result(results: Floats, column: int, step: StepResult) -> None:
    results[REWARD, column] = step.reward
    results[DURATION, column] = step.duration
    results[SIGN, column] = step.sign
    results[TERMINATED, column] = step.terminated
    results[TRUNCATED, column] = step.truncated


@inline
def read_result(results: Floats, column: int) -> StepResult:
    own = results[:, column]
    return StepResult(own[REWARD], own[DURATION], own[SIGN], own[TERMINATED] > 0, own[TRUNCATED] > 0)


class Flat(NamedTuple):
    """What each copy must act on, its action, and the `Outcome`. Observations are flat vectors."""

    observations: Floats
    masks: Bools
    actions: Ints
    reached: Floats
    reached_masks: Bools
    results: Floats


def _flat(count: int, inputs: int, actions: int) -> Flat:
    seen, masks, results = (
        np.zeros((2, count, inputs)),
        np.ones((2, count, actions), bool),
        np.zeros((RESULTS, count)),
    )
    results[[DURATION, SIGN, RATIO, INTEREST]] = 1
    return Flat(seen[0], masks[0], np.zeros(count, np.int64), seen[1], masks[1], results)


class Copies(Protocol):
    @property
    def now(self) -> Flat: ...

    def advance(self) -> None:
        """Take `now.actions`."""


@part
class _Twins(NamedTuple):
    """A snapshot for each copy. One twin serves them all, in turn. With a `policy`, they follow it."""

    now: Flat
    twin: Twin
    policy: Any
    rng: Rng
    limit: TimeLimit
    cuts: Ints
    """The length at which each copy's episodes are cut."""
    snapshots: Snapshots
    """Their masks are the twin's own, which with a policy are not the agent's."""
    episodes: Ints
    starts: Snapshots
    practising: int
    """How many of the copies begin at one of the `starts`."""

    def advance(self) -> None:
        """Step each copy that has an episode, and then begin one in each that has none."""
        now, twin, lengths = self.now, self.twin, self.snapshots.lengths
        for k in range(len(now.actions)):
            self.snapshots.restore(k, twin)
            if lengths[k] >= 0:
                lengths[k] += 1
                step = self.limit.applied(twin.step(_follow(self.policy, self, k)), lengths[k])
                cut = lengths[k] % PRACTICE_STEPS == 0 if k < self.practising else lengths[k] >= self.cuts[k]
                write_result(now.results, k, step)
                if step.terminated or step.truncated or cut:
                    now.results[TRUNCATED, k], lengths[k] = True, -1
            copy_into(now.reached[k], twin.seen.observation)
            _show_mask(self.policy, now.reached_masks[k], twin.seen.mask)
            if lengths[k] < 0:
                twin.reset(self.episodes[k] * len(now.actions) + k)
                self.episodes[k] += 1
                lengths[k] = self.starts.place_any(twin) if k < self.practising else 0
            self.snapshots.save(k, twin)


@inline
def _follow(policy: Any, copies: _Twins, k: int) -> int:
    """A copy's action: the agent's, or else the policy's, whose importance ratio and interest are noted."""
    if policy is None:
        return copies.now.actions[k]
    seen, results = copies.twin.seen, copies.now.results
    action: int = policy.choose(seen, seen.ratio, 0, copies.rng)
    backup = policy.backup(seen, seen.ratio, 0, action)
    results[RATIO, k], results[INTEREST, k] = backup.ratio, backup.interest
    return action


@inline
def _show_mask(policy: Any, shown: Bools, mask: Bools) -> None:
    if policy is None:
        copy_into(shown, mask)


@stepping_kernel
def _advance(copies: _Twins) -> None:
    copies.advance()


class CompiledVectorEnv:
    """A `VectorEnv`. A single copy plays the episodes that a linear learner with the same seed does.

    With a compiled `policy`, the copies follow it, and the agent has one action: carry on.
    """

    def __init__(
        self,
        twin: Any,
        space: Space[Any],
        limit: TimeLimit,
        cuts: Ints,
        policy: Any = None,
        starts: Snapshots | None = None,
        practising: int = 0,
    ) -> None:
        """There is a copy for each of the `cuts`."""
        self._space, count = space, len(cuts)
        now = _flat(count, len(twin.seen.observation), len(twin.seen.mask) if policy is None else 1)
        now.results[PRACTICE, :practising] = 1
        snapshots = blank_snapshots(twin, count)._replace(observations=now.observations)
        self.copies = _Twins(
            now=now,
            twin=twin,
            policy=policy,
            rng=make_rng(0),
            limit=limit,
            cuts=cuts,
            snapshots=snapshots._replace(masks=now.masks) if policy is None else snapshots,
            episodes=np.zeros(count, np.int64),
            starts=starts or blank_snapshots(twin, 0),
            practising=practising,
        )

    @property
    def current(self) -> Observations:
        return self._observed(self.copies.now.observations, self.copies.now.masks)

    def start(self, seed: int) -> None:
        twin = self.copies.twin._replace(seed=derive(seed, "episodes"))  # type: ignore[attr-defined]
        self.copies = copies = self.copies._replace(twin=twin, rng=make_rng(seed, "actions"))
        copies.episodes[:] = 0
        copies.snapshots.lengths[:] = -1
        _advance(copies)

    def step(self, actions: Ints) -> Outcome:
        now = self.copies.now
        now.actions[:] = actions
        _advance(self.copies)
        return outcome_of(self._observed(now.reached, now.reached_masks), now.results.copy())

    def refresh(self) -> None:
        """`copies` is always up to date."""

    def save(self) -> Bundle:
        return Bundle({}, {name: array.copy() for name, array in self._state().items()})

    def restore(self, saved: Bundle, seed: int, most: int) -> Bools:
        self.start(seed)
        for name, array in self._state().items():
            array[...] = saved.arrays[name]
        return np.zeros(len(self.copies.cuts), dtype=bool)

    def close(self) -> None:
        """A twin holds nothing to release."""

    def _state(self) -> Arrays:
        own = self.copies.snapshots._asdict()
        own["rngs"] = own.pop("bits")
        return own | {"episodes": self.copies.episodes, "policy_rng": self.copies.rng.state}

    def _observed(self, flat: Floats, masks: Bools) -> Observations:
        return Observations(spaces.split_typed(self._space, flat), masks.copy())


@part
class _Hosted(NamedTuple):
    now: Flat
    handle: int

    def advance(self) -> None:
        call_host(self.handle, 0)


class HostedCopies:
    """Serves a vector environment in Python to compiled code, which has its `copies`."""

    def __init__(self, envs: VectorEnv) -> None:
        leaves, (count, actions) = envs.current.leaves, envs.current.allowed.shape
        ends = np.cumsum([0, *(leaf[0].size for leaf in leaves)])
        self._envs, self.copies = envs, _Hosted(now := _flat(count, ends[-1], actions), host(self))
        self._current, self._reached = (
            [
                flat[:, start:stop].reshape(leaf.shape)
                for leaf, start, stop in zip(leaves, ends, ends[1:], strict=False)
            ]
            for flat in (now.observations, now.reached)
        )
        self._results = [*now.results[:PRACTICE]]

    def refresh(self) -> None:
        """Show what the copies must act on, after they have been started or restored."""
        _show(self._envs.current, self._current, self.copies.now.masks)

    def __call__(self, _: int) -> float:
        now = self.copies.now
        outcome = self._envs.step(now.actions)
        columns = *outcome.result, outcome.ratio, outcome.interest, outcome.void
        for row, column in zip(self._results, columns, strict=True):
            row[...] = column
        _show(outcome.reached, self._reached, now.reached_masks)
        self.refresh()
        return 0.0


def _show(observations: Observations, views: list[Floats], masks: Bools) -> None:
    masks[...] = observations.allowed
    for view, leaf in zip(views, observations.leaves, strict=True):
        view[...] = leaf


def copies_of(envs: VectorEnv) -> CompiledVectorEnv | HostedCopies:
    """What holds the compiled `copies` of a vector environment."""
    return envs if isinstance(envs, CompiledVectorEnv) else HostedCopies(envs)
