"""What an analyst would otherwise use for uplift. It runs apart from valuefn: pip install econml lightgbm"""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
import uplift_families as families
from econml.dml import CausalForestDML
from lightgbm import LGBMClassifier, LGBMRegressor


def causal_forest(x, actions, rewards, new):
    """With its defaults, but for LightGBM as the first stage, which is several times as fast."""
    first = {"n_estimators": 100, "num_leaves": 15, "learning_rate": 0.07, "verbose": -1}
    forest = CausalForestDML(
        model_y=LGBMRegressor(**first),
        model_t=LGBMClassifier(**first),
        discrete_treatment=True,
        random_state=0,
    )
    forest.fit(rewards, actions, X=x)
    return lambda: forest.const_marginal_effect(new)


def t_learner(x, actions, rewards, new):
    arms = [LGBMRegressor(verbose=-1).fit(x[actions == a], rewards[actions == a]) for a in np.unique(actions)]
    return lambda: np.column_stack([arm.predict(new) - arms[0].predict(new) for arm in arms[1:]])


def main():
    warnings.simplefilter("ignore")
    name, size, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    log, new = families.drawn(name, size, seed)
    x = pd.get_dummies(pd.concat([pd.DataFrame(log)[[*new.people]], pd.DataFrame(new.people)])).to_numpy(
        float
    )
    found = {}
    for peer in (causal_forest, t_learner):
        began = time.perf_counter()
        uplifts = peer(x[:size], log["action"], log["reward"], x[size:])
        seconds = time.perf_counter() - began
        found[peer.__name__] = {"gains": families.gains(new, uplifts()), "seconds": seconds}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
