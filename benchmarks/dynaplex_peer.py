"""DynaPlex's Deep Controlled Learning on the README's stock. It prints each generation's seconds and cost."""

import json
import sys
import tempfile
import time

import dynaplex as dp
from dynaplex.modelling import DiscreteDist
from dynaplex.models.lost_sales import BaseStockPolicy, LostSalesFeaturizer, LostSalesMDP


def main(generations):
    mdp = LostSalesMDP(p=9.0, h=1.0, leadtime=10, demand_dist=DiscreteDist.poisson(5.0))
    comparer = dp.PolicyComparer(mdp, number_of_trajectories=1000, warmup_time=100, horizon=5000, seed=0)
    with tempfile.TemporaryDirectory() as root:
        learner = dp.DCL(
            mdp,
            BaseStockPolicy(mdp),
            features=LostSalesFeaturizer,
            h=40,
            network=dp.MLP(hidden=[64, 64]),
            machine="laptop",
            root=root,
            verbose=False,
        )
        seconds = 0.0
        for generation in range(1, generations + 1):
            began = time.perf_counter()
            agent = learner.run(generations=generation)[-1]
            seconds += time.perf_counter() - began
            print(json.dumps({"seconds": seconds, "cost": comparer.assess(agent).mean}), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
