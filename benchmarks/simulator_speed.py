"""Steps a second in users' simulators: beside a twin, with a network, and in a study on one core and on two.

--before takes the source folder of another version of valuefn, whose linear step is timed too.
"""

import argparse
import os
import subprocess
import sys
import time

import psutil

import valuefn as vf

PQN = {"method": "pqn:envs=128,every=2048,batch=128,epochs=1,pilot=0", "features": "mlp:hidden=64/64"}


def rate(env, steps, **settings):
    return steps / vf.train(env, steps=steps, eval_every=10**12, score=False, **settings).seconds


def linear(env):
    return rate(env, 10**6, method=vf.Sarsa(0.9, alpha=0.3, epsilon=0.05), features=vf.Tiles(8, 8))


def linear_in(source):
    output = subprocess.check_output(
        [sys.executable, __file__, "step"], env=os.environ | {"PYTHONPATH": source}
    )
    return float(output)


def study(workers):
    began = time.perf_counter()
    found = vf.sweep("simulators:stock", {"lam": [0.8, 0.9]}, runs=50, steps=200_000, workers=workers, **PQN)
    return time.perf_counter() - began, [setting.mean for setting in found.settings]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", metavar="FOLDER")
    args = parser.parse_args()
    names = "MountainCar-v0", "simulators:car", "simulators:car_in_place"
    twin, new, in_place = map(max, zip(*([*map(linear, names)] for _ in range(15)), strict=True))
    print(f"Twin {twin:,.0f}; a new array each step {new / twin:.0%}; in place {in_place / twin:.0%}")
    if args.before:
        here = os.path.dirname(os.path.dirname(vf.__file__))  # noqa: PTH120
        now, then = map(max, zip(*([*map(linear_in, (here, args.before))] for _ in range(3)), strict=True))
        print(f"The linear step: {1e9 / now:.0f} ns, and before {1e9 / then:.0f} ns: {now / then:.2f}×")
    cores = psutil.Process().cpu_affinity()
    for some in (cores[:1], cores):
        psutil.Process().cpu_affinity(some)
        best = max(rate("simulators:stock", 2 * 10**6, **PQN) for _ in range(3))
        print(f"pqn on stock, {len(some)} core(s): {best:,.0f}")
    (one, alone), (two, shared) = study(1), study(2)
    print(
        f"100 runs: one core {one:.1f} s, two {two:.1f} s: {one / two:.2f}×. Same results: {alone == shared}"
    )


if __name__ == "__main__":
    print(max(linear("MountainCar-v0") for _ in range(10))) if sys.argv[1:] == ["step"] else main()
