"""Each compiled rule against its equation in plain NumPy, and the identities between rules.

The discount varies from step to step.
"""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import valuefn as vf
from valuefn.compiled import stepping_kernel
from valuefn.core.returns import lambda_returns
from valuefn.features.sparse import sparse
from valuefn.online.rule import Step, Task
from valuefn.online.weights import weights

SIZE, ALPHA = 6, 0.05
seeds, lams = st.integers(0, 10**6), st.sampled_from([0.0, 0.3, 0.9, 1.0])


@stepping_kernel
def _feed(rule, w, discounts, X, rewards, ends, ratios, interests, x, x_next):
    for t in range(len(rewards)):
        x.clear()
        x_next.clear()
        going = t + 1 < len(rewards) or not ends
        for i in range(X.shape[1]):
            if X[t, i]:
                x.put(i, X[t, i])
            if going and X[t + 1, i]:
                x_next.put(i, X[t + 1, i])
        discount = discounts[t] if going else 0.0
        facts = ratios[t], interests[t], 1.0, t, discounts[t - 1]
        rule.update(w, Step(x, rewards[t], discount, x_next, w.value(x_next), *facts))
    rule.conclude(w)


class Episode:
    def __init__(self, rng, off_policy=False, longest=30, ends=None):
        steps = rng.integers(1, longest)
        self.X = rng.normal(size=(steps + 1, SIZE)) * (rng.random((steps + 1, SIZE)) < 0.5)
        self.rewards, self.ends = rng.normal(size=steps), bool(rng.integers(2)) if ends is None else ends
        self.X[-1] *= not self.ends
        self.ratios = rng.choice([0, 0.5, 1, 1.5], steps) if off_policy else np.ones(steps)
        self.interests = rng.random(steps) if off_policy else np.ones(steps)
        self.discounts = rng.choice([0.2, 0.7, 0.9, 1.0], steps)

    def __iter__(self):
        """x, r, γ'x', ρ, i, and the discount of the step before."""
        onward, before = self.discounts[:, None] * self.X[1:], np.append(0, self.discounts)
        return zip(self.X, self.rewards, onward, self.ratios, self.interests, before, strict=False)

    def n_step(self, t, n, w):
        rewards = self.rewards[t : t + n]
        terms = np.append(rewards, self.X[t + len(rewards)] @ w)
        return terms @ np.append(1, self.discounts[t : t + len(rewards)]).cumprod()


def problem(seed, **options):
    rng = np.random.default_rng(seed)
    return rng.normal(size=SIZE), [Episode(rng, **options) for _ in range(3)]


def compiled(method, w0, episodes, off_policy=False):
    rule = method.fill(alpha=ALPHA).rule(Task(w0, len(w0), 1.0, longest=2000, off_policy=off_policy))
    w = weights(w0)
    for e in episodes:
        _feed(
            rule,
            w,
            e.discounts,
            e.X,
            e.rewards,
            e.ends,
            e.ratios,
            e.interests,
            sparse(len(w0)),
            sparse(len(w0)),
        )
    return w.dense()


def close(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("trace", ["accumulating", "replacing", "true-online"])
@given(seeds, lams, st.sampled_from([30, 1000]))
def test_traces(trace, seed, lam, longest):
    w0, episodes = problem(seed, longest=longest)
    w = w0.copy()
    for episode in episodes:
        z, old = np.zeros(SIZE), 0.0
        for t, (x, r, after, _, _, gamma) in enumerate(episode):
            v, ahead = w @ x, w @ episode.X[t + 1]
            delta = r + w @ after - v
            if trace == "true-online":
                z = gamma * lam * z + (1 - ALPHA * gamma * lam * (z @ x)) * x
                w += ALPHA * (delta + v - old) * z - ALPHA * (v - old) * x
                old = ahead
            else:
                z = np.where(x != 0, x, gamma * lam * z) if trace == "replacing" else gamma * lam * z + x
                w += ALPHA * delta * z
    close(compiled(vf.TD(lam, trace=trace), w0, episodes), w)


@pytest.mark.parametrize("name", ["td", "mc", "emphatic"])
@given(seeds, lams)
def test_off_policy_traces(name, seed, lam):
    (w0, episodes), lam = problem(seed, off_policy=True), 1.0 if name == "mc" else lam
    w = w0.copy()
    for episode in episodes:
        z, followon, previous = np.zeros(SIZE), 0.0, 0.0
        for x, r, after, rho, i, gamma in episode:
            followon, previous = gamma * previous * followon + i, rho
            z = rho * (gamma * lam * z + (lam * i + (1 - lam) * followon if name == "emphatic" else i) * x)
            w += ALPHA * (r + w @ after - w @ x) * z
    method = {"td": vf.TD(lam), "mc": vf.MC(), "emphatic": vf.Emphatic(lam)}[name]
    close(compiled(method, w0, episodes, off_policy=True), w)


@pytest.mark.parametrize("method", [vf.ResidualGradient(), vf.GTD2(0.1), vf.TDC(0.1), vf.TDRC()], ids=str)
@given(seeds)
def test_gradient_rules(method, seed):
    w0, episodes = problem(seed, off_policy=True)
    w, h = w0.copy(), np.zeros(SIZE)
    for x, r, after, rho, i, _ in (step for episode in episodes for step in episode):
        delta = r + w @ after - w @ x
        if method.name == "residual-gradient":
            w += ALPHA * i * rho * delta * (x - after)
        elif method.name == "gtd2":
            w += ALPHA * i * rho * (x - after) * (h @ x)
        else:
            w += ALPHA * i * rho * (delta * x - after * (h @ x))
        change = i * (rho * delta - h @ x) * x
        h += ALPHA * (change - h) if method.name == "tdrc" else 0.1 * change
    close(compiled(method, w0, episodes, off_policy=True), w)


@given(seeds, st.integers(1, 8))
def test_n_step(seed, n):
    w0, episodes = problem(seed)
    w = w0.copy()
    for episode in episodes:
        steps = len(episode.rewards)
        for t in range(steps):
            # The last steps all bootstrap from the final state's value as it stood on arrival.
            known = w.copy() if t <= max(steps - n, 0) else known  # noqa: F821
            w += ALPHA * (episode.n_step(t, n, known) - w @ episode.X[t]) * episode.X[t]
    close(compiled(vf.TD(n=n), w0, episodes), w)


@given(seeds, lams, st.booleans())
def test_forward_view(seed, lam, mixed):
    w0, episodes = problem(seed)
    shares = (
        {2: 0.5, 4: 0.5} if mixed else {n: (1 - lam) * lam ** (n - 1) for n in range(1, 40)} | {40: lam**39}
    )
    w = w0.copy()
    for episode in episodes:
        before = w.copy()
        for t, x in enumerate(episode.X[:-1]):
            w += (
                ALPHA * (sum(share * episode.n_step(t, n, before) for n, share in shares.items()) - w @ x) * x
            )
    close(
        compiled(vf.LambdaReturn(mixture="2:0.5/4:0.5") if mixed else vf.LambdaReturn(lam), w0, episodes), w
    )


@given(seeds, lams)
def test_true_online_is_the_online_lambda_return_algorithm_at_every_step(seed, lam):
    w0, (episode, *_) = problem(seed, longest=12, ends=False)
    X, rewards, history = episode.X, episode.rewards, [w0]
    for horizon in range(1, len(rewards) + 1):
        w = w0.copy()
        for t in range(horizon):
            returns = [episode.n_step(t, n, history[t + n - 1]) for n in range(1, horizon - t + 1)]
            shares = lam ** np.arange(len(returns)) * np.append(np.full(len(returns) - 1, 1 - lam), 1)
            w += ALPHA * (shares @ returns - w @ X[t]) * X[t]
        history.append(w)
    for horizon in range(len(rewards), 0, -1):
        episode.X, episode.rewards = X[: horizon + 1], rewards[:horizon]
        close(compiled(vf.TD(lam), w0, [episode]), history[horizon])


@given(seeds)
def test_the_ends_of_lambda_and_n(seed):
    w0, episodes = problem(seed, ends=True)
    for method in (vf.TD(0), vf.TD(0, trace="accumulating"), vf.TD(0, trace="replacing")):
        close(compiled(method, w0, episodes), compiled(vf.TD(n=1), w0, episodes))
    for method in (vf.TD(1), vf.TD(n=1000), vf.LambdaReturn(1)):
        close(compiled(method, w0, episodes), compiled(vf.MC(), w0, episodes))


@given(seeds, lams)
def test_with_weights_held_fixed_the_updates_sum_to_those_toward_the_lambda_returns(seed, lam):
    w0, episodes = problem(seed)
    forward = 0
    for e in episodes:
        carry = np.append(np.full(len(e.rewards) - 1, lam), 0)
        forward += (lambda_returns(e.rewards, e.discounts, e.X[1:] @ w0, carry) - e.X[:-1] @ w0) @ e.X[:-1]
    for method in (vf.TD(lam, trace="accumulating"), vf.TD(lam), vf.LambdaReturn(lam)):
        total = (compiled(method.replace(alpha=1e-7), w0, episodes) - w0) / 1e-7
        np.testing.assert_allclose(total, forward, atol=1e-4 * np.abs(forward).max() + 1e-6)


@given(seeds, lams)
def test_recursive_lstd_equals_the_batch_solution(seed, lam):
    _, episodes = problem(seed)
    A, b = 0.5 * np.eye(SIZE), np.zeros(SIZE)
    for episode in episodes:
        z = np.zeros(SIZE)
        for x, r, after, _, _, gamma in episode:
            z = gamma * lam * z + x
            A, b = A + np.outer(z, x - after), b + z * r
    np.testing.assert_allclose(
        compiled(vf.LSTD(lam, 0.5), np.zeros(SIZE), episodes), np.linalg.solve(A, b), 1e-6, 1e-9
    )


def tabular(states, rewards, size):
    episode = Episode(np.random.default_rng(0), ends=True)
    episode.X = np.vstack([np.eye(size)[states], np.zeros(size)])
    episode.rewards = np.array(rewards, float)
    episode.ratios, episode.interests, episode.discounts = np.ones((3, len(rewards)))
    return episode


@pytest.mark.parametrize(
    ("method", "changes"), [(vf.MC(), [13, 3, 8, 3, 0]), (vf.TD(0), [10, -5, 5, 3, 0])], ids=str
)
def test_driving_home(method, changes):
    predicted, trip = np.array([30.0, 35, 15, 10, 3]), tabular(range(5), np.diff([0, 5, 20, 30, 40, 43]), 5)
    close(compiled(method.replace(alpha=1), predicted, [trip]) - predicted, changes)


@pytest.mark.parametrize(
    ("first_visit", "means"), [(False, [(7 + 4 + 10) / 3, 6]), (True, [(7 + 10) / 2, 6])]
)
def test_a_step_size_of_one_over_n_averages_the_returns(first_visit, means):
    episodes = [tabular([0, 1, 0], [1, 2, 4], 2), tabular([0], [10], 2)]
    close(compiled(vf.MC(first_visit, alpha="1/N"), np.ones(2), episodes), means)


def test_lambda_n_and_alpha_follow_their_schedules():
    episode, zeros = tabular(range(6), [0, 0, 0, 0, 0, 1], 6), np.zeros(6)
    close(
        compiled(vf.TD("0..1@4", trace="accumulating", alpha=1), zeros, [episode]),
        np.array([3, 12, 24, 32, 32, 32]) / 32,
    )
    close(compiled(vf.TD(n="1..3@4", alpha=1), zeros, [episode]), [0, 0, 0, 1, 1, 1])
    for shape, middle in (("linear", 0.625), ("geometric", 0.5), ("harmonic", 0.4)):
        learned = compiled(vf.MC(alpha=f"1..0.25@4@{shape}"), zeros, [episode])
        close(learned[[0, 2, 4, 5]], [1, middle, 0.25, 0.25])
