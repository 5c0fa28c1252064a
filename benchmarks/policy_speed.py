"""Time and error of fitted Q evaluation, beside d3rlpy's DiscreteFQE, on one log and one core.

The log has 500 CartPole episodes of a simple controller that acts at random half the time. The policy to
judge is that controller alone, under γ = 0.95. The reward is how upright the pole is, since under a constant
one any policy that lasts is worth about 20. Errors are against the policy's simulated returns.

d3rlpy lives apart: pip install d3rlpy, and give that Python as --peer-python.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import gymnasium as gym
import numpy as np

GAMMA, EPISODES = 0.95, 500
GAINS = np.array([0.0, 0.0, 1.0, 0.05])


def policy(state):
    return int(state @ GAINS > 0)


def play(episodes, epsilon, seed):
    env, rng, rows = gym.make("CartPole-v1"), np.random.default_rng(seed), []
    for episode in range(episodes):
        state, over = env.reset(seed=int(rng.integers(2**31)))[0], False
        while not over:
            action = int(rng.integers(2)) if rng.random() < epsilon else policy(state)
            after, _, terminated, truncated, _ = env.step(action)
            chance = epsilon / 2 + (1 - epsilon) * (action == policy(state))
            rows.append((episode, action, chance, 1 - abs(state[2]) / 0.21, terminated, truncated, *state))
            state, over = after, terminated or truncated
    names = ["episode", "action", "propensity", "reward", "terminated", "truncated"]
    names += [f"state_{k}" for k in range(4)]
    return dict(zip(names, np.array(rows).T, strict=True))


def ours(log):
    import valuefn as vf

    times = []
    for _ in range(3):
        began = time.perf_counter()
        found = vf.evaluate_log(policy, log, gamma=GAMMA)
        times.append(time.perf_counter() - began)
    return found.to_json(), times


def peer(path, updates, step_size):
    """With d3rlpy's defaults, but for the step size if one is given. It prints its estimate as it goes."""
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(0)
    log = np.load(path)
    states = np.column_stack([log[f"state_{k}"] for k in range(4)]).astype(np.float32)
    first = states[np.unique(log["episode"], return_index=True)[1]]
    timeouts = log["truncated"] * (1 - log["terminated"])
    data = d3rlpy.dataset.MDPDataset(
        states, log["action"].astype(int), log["reward"], log["terminated"], timeouts
    )
    given = d3rlpy.algos.DQNConfig().create()
    given.build_with_dataset(data)
    gains = torch.tensor(GAINS, dtype=torch.float32)
    given.impl.predict_best_action = lambda x: (x @ gains > 0).long()
    config = d3rlpy.ope.FQEConfig(
        gamma=GAMMA, **({"learning_rate": float(step_size)} if float(step_size) else {})
    )
    fqe, began, curve = d3rlpy.ope.DiscreteFQE(algo=given, config=config), time.perf_counter(), []
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for epoch, _ in fqe.fitter(data, int(updates), 1000, **quiet):
        value = fqe.predict_value(first, (first @ GAINS > 0).astype(int)).mean()
        curve.append((1000 * epoch, time.perf_counter() - began, float(value)))
    print(json.dumps([metadata.version("d3rlpy"), curve]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    parser.add_argument("--updates", type=int, default=12_000)
    parser.add_argument("--peer-step-size", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    log, own = play(EPISODES, 0.5, args.seed), play(3000, 0.0, 0)
    times = np.arange(len(own["episode"])) - np.searchsorted(own["episode"], own["episode"])
    returns = np.bincount(own["episode"].astype(int), GAMMA**times * own["reward"])
    truth = returns.mean()
    print(f"{len(log['episode']):,} rows. The true value is {truth:.3f} ± {returns.std() / 3000**0.5:.3f}.")
    found, seconds = ours(log)
    error = abs(found["estimate"] - truth)
    print(f"valuefn: error {error:.3f} in {min(seconds):.2f} s, with reading, intervals and other estimators")
    print(f"  Its interval is {found['interval'][0]:.3f} to {found['interval'][1]:.3f}.")
    print(f"  Its first call, with imports, took {seconds[0]:.2f} s.")
    if args.peer_python:
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(path := Path(scratch, "log.npz"), **log)
            command = [args.peer_python, __file__, "peer", path, str(args.updates), str(args.peer_step_size)]
            version, curve = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
        for updates, took, value in curve:
            print(
                f"d3rlpy {version}, {updates:>6,} updates: error {abs(value - truth):6.3f} in {took:5.1f} s, "
                f"{took / min(seconds):.0f}× as long"
            )


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
