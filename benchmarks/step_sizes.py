"""SwiftTD beside its authors' packages and a swept TD(λ), and the speed of many predictions at once.

The peers: pip install swifttd==0.1.8 swiftsarsa
"""

import argparse
import time

import gymnasium as gym
import numpy as np

import valuefn as vf

ONE_ACTION = gym.spaces.Discrete(1)


def agreement(steps=3000, size=20):
    """The largest gap between the two's predictions, as a share of their size, with and without the bound."""
    import swifttd

    rng, space = np.random.default_rng(0), gym.spaces.Box(0, 1, (size,), float)
    x = rng.random((steps + 1, size)) ** 4
    rewards = x[:-1, 0] + rng.normal(0, 0.1, steps)
    for alpha, theta in ((0.003, 0), (0.003, 1e-3), (0.05, 1e-3)):
        theirs = swifttd.SwiftTDNonSparse(size, 0.9, alpha, 0.95, 1e-5, 0.1, 0.999, theta, 1e-10)
        method = vf.SwiftTD(lam=0.9, alpha=alpha, theta=theta, eta=0.1, decay=0.999)
        ours, pairs = vf.Learner(space, ONE_ACTION, method, lambda s: s, gamma=0.95), []
        theirs.step(x[0], 0)
        for t, reward in enumerate(rewards):
            pairs.append((ours.predict(x[t + 1 : t + 2])[0], theirs.step(x[t + 1], reward)))
            ours.update(x[t], None, reward, x[t + 1])
        print(f"alpha {alpha}, theta {theta}: {np.abs(np.diff(pairs)).max() / np.abs(pairs).max():.1e}")


def speed(steps=100_000):
    """Theirs is given ready-made features, of a policy that swings, and never steps the environment."""
    import swiftsarsa

    env, features, rng = gym.make("MountainCar-v0"), [], np.random.default_rng(0)
    (seen, _), shifts = env.reset(seed=0), np.outer(np.arange(8), [1, 3]) % 8 / 8
    for _ in range(steps):
        action = 2 * int(seen[1] > 0) if rng.random() > 0.05 else int(rng.integers(3))
        cells = ((seen + np.array([1.2, 0.07])) / [1.8, 0.14] * 7.999 + shifts).astype(int)
        seen, _, terminated, truncated, _ = env.step(action)
        features.append(((81 * np.arange(8) + cells @ [9, 1]).tolist(), action, terminated or truncated))
        seen = env.reset()[0] if terminated or truncated else seen
    method, rates = vf.SwiftSarsa(lam=0.9, alpha=0.01, theta=1e-3, eta=0.1, epsilon=0.05), []
    for _ in range(5):
        theirs = swiftsarsa.SwiftSarsaBinaryFeatures(648, 3, 0.9, 0.01, 1e-3, 0.1, 0.999, 1e-5, 1e-10)
        began = time.perf_counter()
        for active, action, over in features:
            theirs.get_action_values(active)
            theirs.learn(active, -1.0, 0.0 if over else 0.99, action)
        took = time.perf_counter() - began
        run = vf.train("MountainCar-v0", method, vf.Tiles(8, 8), steps=10**6, eval_every=10**6, score=False)
        rates.append((10**6 / run.seconds, steps / took))
    ours, theirs = np.max(rates, axis=0)
    print(f"swift-sarsa {ours:,.0f} steps/s, theirs {theirs:,.0f}: {ours / theirs:.1f}×")


def noisy_walk(seed):
    """A 19-state walk whose state is one-hot, among nine times as many features that are noise."""

    def reset(rng):
        return step(np.eye(190)[9], 0, rng, 0)[0]

    def step(state, action, rng, jump=1):
        place = np.argmax(state[:19]) + jump * (2 * rng.integers(2) - 1)
        state[:19], state[19:] = 0, rng.random(171) < 0.1
        state[min(max(place, 0), 18)] = 1
        return state, np.sign(place) if not 0 <= place < 19 else 0, not 0 <= place < 19

    rng = np.random.default_rng(seed)
    states = np.hstack([np.tile(np.eye(19), (20, 1)), rng.random((380, 171)) < 0.1])
    truth = np.tile(np.linspace(-0.9, 0.9, 19), 20)
    walk = vf.Simulator(reset, step, gym.spaces.Box(0, 1, (190,)), ONE_ACTION)
    return walk, lambda run: np.sqrt(np.mean((run.model.predict(states) - truth) ** 2))


def known(run):
    return run.curve["true_error"][-1]


def problems():
    walk, error = noisy_walk(0)
    return {
        "19-state walk, table": ("valuefn/RandomWalk19-v0", "table", 20_000, known),
        "1,000-state walk, tiles": ("valuefn/RandomWalk1000-v0", "tiles:tilings=8,tiles=5", 50_000, known),
        "Boyan's chain": ("valuefn/BoyanChain-v0", None, 5_000, known),
        "19-state walk, 90% noise": (walk, "raw:low=-1,high=1", 30_000, error),
    }


def accuracy(seeds, methods=("swift-td", "td")):
    """The mean error at the end. TD(λ) has the best of a grid of constant step sizes and of λ."""
    for name, (env, features, steps, error) in problems().items():

        def mean(method, env=env, features=features, steps=steps, error=error):
            runs = [vf.train(env, method, features, steps=steps, seed=seed, gamma=1) for seed in seeds]
            return np.mean([error(run) for run in runs])

        swept = {
            (lam, a): mean(f"td:lam={lam},alpha={a}")
            for lam in (0, 0.5, 0.8, 0.9)
            for a in 0.5 ** np.arange(1, 10)
        }
        (lam, alpha), least = min(swept.items(), key=lambda item: item[1])
        ratios = ", ".join(f"{method} {mean(method) / least:.2f}×" for method in methods)
        print(
            f"{name}: TD({lam}) with alpha {alpha:.2g} has {least:.4f}; with defaults, {ratios}", flush=True
        )


def many(count=1000, steps=3000):
    """Updates a second of so many predictions, with discounts from 0.5 to 0.99, over 100 active features."""
    rng, gammas = np.random.default_rng(0), np.linspace(0.5, 0.99, count)
    wandering = np.sin(np.cumsum(rng.normal(0, 0.05, (steps + 1, 99)), axis=0))
    for features, x in (("tiles:tilings=100,tiles=8", wandering[:, :2]), ("raw", wandering)):
        space = gym.spaces.Box(-1, 1, x.shape[1:], float)
        learner = vf.Learner(space, ONE_ACTION, "td", features, gamma=gammas, predictions=count)
        rewards = np.outer(x[:, 0], rng.normal(size=count))
        learner.update(x[0], None, rewards[0], x[1])
        began = time.perf_counter()
        for t in range(1, steps):
            learner.update(x[t], None, rewards[t], x[t + 1])
        print(f"{features}: {(steps - 1) / (time.perf_counter() - began):,.0f} updates a second")


if __name__ == "__main__":
    jobs = {"agreement": agreement, "speed": speed, "accuracy": lambda: accuracy(range(20)), "many": many}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(jobs)}; by default all")
    for name in parser.parse_args().names or jobs:
        jobs[name]()
