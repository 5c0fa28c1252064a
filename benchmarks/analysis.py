"""`analyze` on a sparse MDP of 100,000 states and 1,000 features, and on ICU-Sepsis."""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
from scipy import sparse

import valuefn as vf

STATES, ACTIONS, SUCCESSORS, FEATURES, ACTIVE = 100_000, 2, 4, 1_000, 4


def large(off_policy):
    """Each action leads to a few random states, and each state has a few random features."""
    rng, pairs = np.random.default_rng(0), STATES * ACTIONS

    def scattered(values, columns):
        rows = np.arange(len(values)).repeat(values.shape[1])
        return sparse.csr_array((values.ravel(), (rows, rng.integers(columns, size=values.size))))

    return vf.FiniteMDP.from_arrays(
        scattered(rng.dirichlet(np.ones(SUCCESSORS), pairs), STATES),
        rng.normal(size=(STATES, ACTIONS)),
        np.full(STATES, 1 / STATES),
        0.99,
        features=scattered(rng.random((STATES, ACTIVE)), FEATURES),
        policy=np.tile([0.7, 0.3], (STATES, 1)),
        behaviour=np.tile([0.3, 0.7], (STATES, 1)) if off_policy else None,
    )


def sepsis(folder):
    data = np.load(folder / "icu_sepsis" / "dynamics.npz")
    P, R, clinicians = data["tx_mat"][:713], data["r_mat"][:713], data["expert_policy"][:713]
    # Reaching death or survival ends the episode, so their share of each row is left out.
    mdp = vf.FiniteMDP.from_arrays(P[:, :, :713], (P * R).sum(axis=2), data["d_0"][:713], 1)
    theirs, uniform = vf.analyze(mdp, policy=clinicians), vf.analyze(mdp)
    print(
        f"ICU-Sepsis survival: clinicians {theirs.start_value:.4f}, uniform {uniform.start_value:.4f}, "
        f"optimal {uniform.optimal_start_value:.4f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with icu_sepsis/dynamics.npz")
    args = parser.parse_args()
    for off_policy in (False, True):
        mdp, began = large(off_policy), time.perf_counter()
        found = vf.analyze(mdp)
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        kind = "On-policy" if found.on_policy else "Off-policy"
        print(
            f"{kind}: {seconds:.1f} s, peak {peak:.2f} GB, {len(found.by_lam)} values of λ tried", flush=True
        )
    if args.data:
        sepsis(args.data)


if __name__ == "__main__":
    main()
