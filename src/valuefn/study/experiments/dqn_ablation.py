"""DQN with and without replay and a target network.

Mnih et al. (2015) found on Atari that each helps, and replay the most. Here a plain DQN plays CartPole, with
an update every 4 steps: on 32 replayed steps, or without replay on the latest 4. Only replay's gain in early
learning is checked. It comes from using each step many times, and on so small a problem it can vanish in a
longer run that goes over its latest steps as often.
"""

from typing import Any

import valuefn as vf
from valuefn.study.experiments import Outcome, best, curves, less, panels

PLAIN: dict[str, Any] = {
    "method": "dqn:n=1,double=false,dueling=false,persist=1,envs=1,every=4,batch=32,updates=1,alpha=0.001",
    "features": "mlp:hidden=64/64,layer_norm=false",
    "epsilon": "1..0.05@2000",
    "steps": 8_000,
}
REPLAY, TARGET = 8_000, 100


def run() -> Outcome:
    study = vf.sweep("CartPole-v1", {"replay": [REPLAY, 0], "target": [TARGET, 0]}, runs=4, **PLAIN)
    figure, (panel,) = panels()
    curves(panel, study)
    both, replay = (best(study, replay=REPLAY, target=every) for every in (TARGET, 0))
    target, neither = (best(study, replay=0, target=every) for every in (TARGET, 0))
    return figure, [
        less("with neither, the mean return is lower than with both", neither, both),
        less("with a target network, it is lower without replay", target, both),
        less("with no target network, it is lower without replay", neither, replay),
    ]
