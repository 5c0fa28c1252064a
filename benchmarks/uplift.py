"""Whom to treat: `fit --control --cost` beside EconML's causal forest and a LightGBM T-learner.

Each method learns from the same simulated trial, and spends a budget on 20,000 new people. The score is the
true gain. `coverage` tests the intervals of the gain curve, `stores` the verdict on a trial by stores with no
effect, and `mail` the action values on halves of Hillstrom's e-mail trial.
"""

import argparse
import json
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import uplift_families as families

import valuefn as vf


def fitted(log, new):
    costs = dict(enumerate(new.costs))
    return vf.fit(log, episode="person", state=[*new.people], action="action", reward="reward", cost=costs)


def ours(name, size, seed):
    log, new = families.drawn(name, size, seed)
    began = time.perf_counter()
    fit = fitted(log, new)
    seconds = time.perf_counter() - began
    return {"gains": families.gains(new, fit.model.uplifts(new.people)[:, 1:]), "seconds": seconds}


def theirs(python, *case):
    script = Path(__file__).with_name("uplift_peers.py")
    return json.loads(subprocess.check_output([python, script, *map(str, case)]))


def compare(args):
    ours("step", 2000, 0)  # which compiles
    print("Gains at 10% and 30%, as shares of the most that can be gained; then seconds")
    for name in args.families:
        runs = []
        for seed in args.seeds:
            new = families.drawn(name, args.size, seed)[1]
            best = np.array(families.gains(new, new.means[:, 1:] - new.means[:, :1]))
            found = {"valuefn": ours(name, args.size, seed)}
            found |= theirs(args.peer_python, name, args.size, seed) if args.peer_python else {}
            shares = {
                k: np.divide(x["gains"], best, out=np.ones(2), where=best > 0) for k, x in found.items()
            }
            runs.append([[*shares[k], x["seconds"]] for k, x in found.items()])
        means = zip(found, np.mean(runs, axis=0), strict=True)
        print(f"{name:<20}", *(f"{k} {a:.3f} {b:.3f} {s:.2f} s;" for k, (a, b, s) in means), flush=True)


def coverage(args):
    for name in args.families:
        held, verdicts = [], []
        for seed in args.seeds:
            log, new = families.drawn(name, args.size, seed)
            fit = fitted(log, new)
            points = [point for point in fit.targeting["curve"] if point["share"] in families.SHARES]
            shares = [point["spent"] / max(new.costs) for point in points]
            gains = families.gains(new, fit.model.uplifts(new.people)[:, 1:], shares)
            intervals = (point["gain_interval"] for point in points)
            held += [low <= gain <= high for gain, (low, high) in zip(gains, intervals, strict=True)]
            verdicts.append(fit.targeting["verdict"] == "better")
        print(f"{name:<20} covered {np.mean(held):.1%}; beats random in {np.mean(verdicts):.0%}", flush=True)


def stores(args):
    verdicts = []
    for rng in map(np.random.default_rng, args.seeds):
        store, treated = rng.integers(20, size=args.size), rng.permutation(20) % 2
        log = {"person": np.arange(args.size), "store": store, "age": rng.integers(18, 80, args.size)}
        log |= {"floor": rng.lognormal(size=20)[store], "action": treated[store]}
        log["reward"] = 10 + rng.normal(size=20)[store] + log["age"] / 40 + rng.normal(0, 2, args.size)
        fit = vf.fit(log, episode="person", state="store,age,floor", action="action", cluster="store")
        verdicts.append(fit.verdict)
    print(f"better in {verdicts.count('better')} of {len(verdicts)} trials")


def mail(args):
    whole = pd.read_csv(args.data / "hillstrom.csv.gz").rename_axis("person").reset_index()
    state = [name for name in whole if name not in ("person", "treatment", "spend")]
    for seed in args.seeds:
        half = whole.sample(frac=0.5, random_state=seed)
        fit = vf.fit(half, episode="person", state=state, action="treatment", reward="spend")
        arms = half.groupby("treatment").spend.agg(["mean", "sem"]).loc[[*fit.model.actions]]
        gaps = (fit.model.action_values(half).mean(axis=0) - arms["mean"]) / arms["sem"]
        print(f"half {seed}: values less arms, in standard errors:", gaps.round(2).tolist(), flush=True)


def main():
    studies = {study.__name__: study for study in (compare, coverage, stores, mail)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=studies, default="compare")
    parser.add_argument("--families", nargs="+", choices=families.FAMILIES, default=[*families.FAMILIES])
    parser.add_argument("--size", type=int, default=20_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1, help="tuning used 100 and up")
    parser.add_argument("--peer-python", help="one that has econml and lightgbm")
    parser.add_argument("--data", type=Path, help="the folder of hillstrom.csv.gz")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "In [0-9,]+ rows?, ")
    args.seeds = range(args.first_seed, args.first_seed + args.runs)
    studies[args.study](args)


if __name__ == "__main__":
    main()
