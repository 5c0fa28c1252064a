"""Writes one small run folder of each kind into `format-N`, with what each gives.

Run it once for each new format version. The folders of a released version are never changed.
"""

import json
from pathlib import Path

import valuefn as vf
from valuefn.store.files import FORMAT

HERE = Path(__file__).parent / f"format-{FORMAT}"
CAR, POLE = [[-0.5, 0.0], [-0.45, 0.01]], [[0.0, 0.0, 0.05, 0.1], [0.01, 0.2, -0.05, -0.3]]
TRAINED = {
    "sarsa": ("MountainCar-v0", "sarsa", "tiles:tilings=4,tiles=4", CAR),
    "q-in-python": ("Blackjack-v1", "q", "table", [[20, 10, 0], [13, 10, 0]]),
    "td": ("valuefn/BoyanChain-v0", "td:lam=0.5", None, [12, 4]),
    "dqn": ("CartPole-v1", "dqn:replay=100,warmup=50,batch=8", "mlp:hidden=8", POLE),
    "pqn": ("CartPole-v1", "pqn:envs=2,every=64,batch=32", "gru:width=4,hidden=4", POLE),
    "lspi": ("valuefn/Chain-v0", "lspi", None, [2, 19]),
}


def facts(model, states):
    actions = {"actions": [int(model.act(state)) for state in states]} if model.control else {}
    return {"states": states, "values": model.predict(states).tolist(), **actions}


def main():
    expected = {"analyze": {}}
    for name, (env, method, features, states) in TRAINED.items():
        model = vf.train(env, method, features, steps=256, out=HERE / name, score=False).model
        longer = vf.train(env, method, features, steps=512, score=False).model
        expected[name] = facts(model, states) | {"steps": 512, "resumed": longer.predict(states).tolist()}
    columns = {"episode": "ticket", "time": "at", "time_to_go": "days", "terminal": "stage=closed"}
    fit = vf.fit(vf.example_log(60), state="stage,priority", out=HERE / "fit", **columns)
    expected["fit"] = facts(fit.model, [["new", "urgent"], ["waiting", "normal"]])
    fit = vf.fit(
        vf.example_log(60),
        features="mlp:hidden=4",
        steps=2000,
        state="stage,priority",
        out=HERE / "fit-mlp",
        **columns,
    )
    expected["fit-mlp"] = facts(fit.model, expected["fit"]["states"])
    log = [{"episode": k, "state": k % 3, "move": k % 2, "reward": k % 6 + k % 5 / 10} for k in range(300)]
    fit = vf.fit(log, episode="episode", state="state", action="move", out=HERE / "fit-action")
    expected["fit-action"] = facts(fit.model, [[0], [1], [2]])
    vf.analyze("valuefn/WTo2W-v0", out=HERE / "analyze")
    study = vf.sweep("valuefn/RandomWalk5-v0", {"alpha": [0.1, 0.3]}, runs=2, episodes=3, out=HERE / "sweep")
    expected["sweep"] = {"means": [setting.mean for setting in study.settings]}
    (HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
