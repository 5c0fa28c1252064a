"""Writes one small run folder of each kind into `format-N`, with what each gives.

Run it with the names of new kinds, and of those that a new format version changes.
Folders that exist are never changed.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import shops
from exports import CASES, SHOP, customers, day, reviews, until, waits
from toys import SHOP as STOCK, Beacon, own_features, stop_at

import valuefn as vf
from valuefn.store.migrate import FORMAT

HERE = Path(__file__).parent / f"format-{FORMAT}"
CAR, POLE = [[-0.5, 0.0], [-0.45, 0.01]], [[0.0, 0.0, 0.05, 0.1], [0.01, 0.2, -0.05, -0.3]]
SWING = [[1.0, 0.0, 0.5], [0.0, 1.0, -2.0]]
DQN, PQN = "dqn:replay=100,warmup=50,batch=8", "pqn:envs=2,every=64,batch=32"
PARTS = "head=quantile:count=3;cvar=0.5,backup=munchausen,sampler=prioritised,exploration=softmax,tau=0.1"
SCREENS = [Beacon().reset(seed=seed)[0].tolist() for seed in range(2)]
TRAINED = {
    "sarsa": ("MountainCar-v0", "sarsa", "tiles:tilings=4,tiles=4", CAR),
    "q-in-python": ("Blackjack-v1", "q", "table", [[20, 10, 0], [13, 10, 0]]),
    "td": ("valuefn/BoyanChain-v0", "td:lam=0.5", None, [12, 4]),
    "dqn": ("CartPole-v1", DQN, "mlp:hidden=8", POLE),
    "pqn": ("CartPole-v1", PQN, "gru:width=4,hidden=4", POLE),
    "lspi": ("valuefn/Chain-v0", "lspi", None, [2, 19]),
    "lspi-rbf": ("MountainCar-v0", "lspi", "rbf:centres=3", CAR),
    "n-step": ("MountainCar-v0", "sarsa:n=4", "fourier:order=2", CAR),
    "double-q": ("valuefn/Chain-v0", "double-q", None, [2, 19]),
    "masks": ("Taxi-v4", "expected-sarsa", "aggregate:cells=20", [26, 314]),
    "tdc": ("valuefn/BoyanChain-v0", "tdc", None, [12, 4]),
    "emphatic": ("valuefn/BoyanChain-v0", "emphatic", None, [12, 4]),
    "lstd": ("valuefn/BoyanChain-v0", "lstd", None, [12, 4]),
    "memory": ("MountainCar-v0", "q", "raw", CAR, {"memory": "stack=2,averages=0.5"}),
    "action-in": ("Pendulum-v1", "sarsa", "polynomial:degree=2", SWING),
    "matrix": ("valuefn/RandomWalk5-v0", "td", own_features("matrix"), [1, 3]),
    "function": ("MountainCar-v0", "sarsa", own_features("function"), CAR),
    "cnn": (Beacon, "dqn:replay=40,warmup=20,batch=4", "cnn:size=small,hidden=4", SCREENS),
    "dqn-masks": ("Taxi-v4", DQN, "mlp:hidden=2", [26, 314]),
    "dqn-action-in": ("Pendulum-v1", DQN, "mlp:hidden=4", SWING, {"form": "action-in"}),
    "td-mlp": ("valuefn/RandomWalk5-v0", "td:envs=2,every=64,batch=32", "mlp:hidden=4", [1, 3]),
    "traces-mlp": ("valuefn/RandomWalk5-v0", "td:envs=2,trace=accumulating", "mlp:hidden=4", [1, 3]),
    "hashed": ("Taxi-v4", "differential-q", "hashed:size=64", [26, 314]),
    "swift": ("MountainCar-v0", "swift-sarsa", "tiles:tilings=2,tiles=2", CAR),
    "stream-q": ("CartPole-v1", "stream-q", "mlp:hidden=4", POLE),
    "parts": ("CartPole-v1", f"{DQN},{PARTS}", "mlp:hidden=4", POLE),
    "cnn-norm": (Beacon, f"{PQN},shift=1", "cnn:size=small,hidden=4", SCREENS),
    "per-axis": ("Pendulum-v1", f"{PQN},centring=true", "mlp:hidden=4", SWING, {"form": "per-axis"}),
    "simulator-table": (STOCK, "q", "table", [0, 2]),
    "simulator-pqn": (STOCK, "pqn:envs=4,every=32,pilot=64", "mlp:hidden=4", [0, 2]),
    "simulator-dqn": (STOCK, DQN, "mlp:hidden=4", [0, 2]),
    "simulator-race": (STOCK, None, None, [0, 2]),
    "simulator-rollout": (STOCK, "rollout:blocks=1", "mlp:hidden=4", [0, 2], {"steps": 4000}),
    "mc-control": ("valuefn/Chain-v0", "mc-control", None, [2, 19]),
    "lambda-return": ("valuefn/BoyanChain-v0", "lambda-return", None, [12, 4]),
    "swift-td": ("valuefn/BoyanChain-v0", "swift-td", None, [12, 4]),
    "endless": ("valuefn/Chain-v0", "differential-sarsa", None, [2, 19]),
    "coarse": ("MountainCar-v0", "sarsa", "coarse", CAR),
}
TICKETS = {"episode": "ticket", "time": "at", "time_to_go": "days", "terminal": "stage=closed"}
STAGES, AGED = [["new", "urgent"], ["waiting", "normal"]], [["new", 0.0], ["waiting", 4.5]]
PLACES = [[0.1, 0.9], [0.8, 0.3], [0.5, 0.5]]


def tickets(state, **options):
    return {"log": vf.example_log(60), "state": state, **TICKETS, **options}


def places(**options):
    """Episodes of three steps through two numbers, in which the better move depends on the first."""
    rng = np.random.default_rng(0)
    (x, y, noise), move = rng.random((3, 300)), rng.integers(2, size=300)
    reward = y + (2 * move - 1) * (x - 0.5) + noise / 10
    log = {"episode": np.arange(300) // 3, "x": x, "y": y, "move": move, "reward": reward}
    return {"log": log, "state": "x,y", **options}


def corners():
    """A chance that is partly a slope and partly a corner, for which splines and trees are blended."""
    x, y, luck = np.random.default_rng(0).random((3, 2500))
    won = luck < 0.02 + 0.3 * y**2 + 0.65 * ((abs(x - 0.4) < 0.17) & (y > 0.3))
    return {"log": {"x": x, "y": y, "won": won}, "state": "x,y", "outcome": "won"}


def moves():
    log = [{"episode": k, "state": k % 3, "move": k % 2, "reward": k % 6 + k % 5 / 10} for k in range(300)]
    return {"log": log, "episode": "episode", "state": "state", "action": "move"}


FITTED = {
    "fit": (tickets("stage,priority"), STAGES),
    "fit-mlp": (tickets("stage,priority", features="mlp:hidden=4", steps=2000), STAGES),
    "fit-gru": (tickets("stage,@elapsed", features="gru:width=4,hidden=4", steps=2000), AGED),
    "fit-splines": (tickets("stage,@elapsed"), AGED),
    "fit-tiles": (tickets("stage,@elapsed", features="tiles:tilings=2,tiles=3"), AGED),
    "fit-counts": (tickets("stage,priority", method="certainty-equivalence"), STAGES),
    "fit-td": (tickets("stage,priority", method="td", alpha=0.1), STAGES),
    "fit-function": (places(features=own_features("function")), PLACES),
    "fit-action": (moves(), [[0], [1], [2]]),
    "fit-action-rbf": (places(action="move"), PLACES),
    "fit-action-in": (places(action="move", features="polynomial:degree=2", form="action-in"), PLACES),
    "fit-action-mlp": (places(action="move", features="mlp:hidden=4", steps=500), PLACES),
    "fit-history": ({"log": reviews(600), **CASES}, ["review"]),
    "fit-rules": (
        moves() | {"log": [row | {"may": "0|1"} for row in moves()["log"]], "allowed": "may"},
        [[0, "0|1"]],
    ),
    "fit-action-forest": (places(action="move", method="lspi"), PLACES),
    "fit-trees": (places(features="trees:rounds=3,leaves=3"), PLACES),
    "fit-action-trees": (places(action="move", features="trees:rounds=3,leaves=3"), PLACES),
    "fit-outcome": (corners(), PLACES),
    "fit-horizon": ({"log": customers(60, 200, 50), **SHOP, "horizon": 60}, ["retail"]),
}


def deals(count=400):
    """Deals that pass through stages. Those that came from a fair are won more often."""
    rng, rows = np.random.default_rng(0), []
    for deal in range(count):
        at, first, size = rng.uniform(0, 200), rng.choice(["ad", "fair"]), rng.choice(["small", "large"])
        last = "won" if rng.random() < (0.8 if first == "fair" else 0.2) else "lost"
        for stage in (first, "demo", last):
            paid = (stage == "won") * (100 if size == "small" else 1000)
            rows.append((deal, day(at), stage, size, paid, rng.choice(["call", "mail"]), rng.random()))
            at += rng.exponential(10)
    return until(pd.DataFrame(rows, columns=["id", "at", "stage", "size", "paid", "move", "dose"]), 200)


def pumps(count=300):
    """One row a spell, by age and by date."""
    rng = np.random.default_rng(0)
    make, age, began = rng.choice(["a", "b"], count), rng.uniform(0, 50, count), rng.uniform(0, 200, count)
    life = rng.exponential(np.where(make == "a", 30, 60))
    days, failed = np.minimum(life, 200 - began), life < 200 - began
    ages = {"age": age, "end": age + days, "days": days, "failed": failed}
    dates = {"at": day(began), "closed": day(began + life).where(failed)}
    return pd.DataFrame({"id": range(count), "make": make, **ages, **dates})


def stores():
    """Numbers that are codes."""
    rng = np.random.default_rng(0)
    store, x = rng.integers(60, size=3000), rng.random(3000)
    reward = rng.normal(size=60)[store] + x + rng.normal(size=3000) / 5
    return pd.DataFrame({"id": range(3000), "store": store, "x": x, "reward": reward})


def offers(count=600):
    """A trial by stores, in which a call has a price for each row, and gains most in one corner."""
    rng = np.random.default_rng(0)
    (x, y, price, noise), store = rng.random((4, count)), rng.integers(30, size=count)
    rows = {"id": range(count), "x": x, "y": y, "price": price, "store": store, "may": "call|none"}
    rows["move"] = np.where(store % 2, "call", "none")
    return pd.DataFrame(rows | {"reward": y + noise + (store % 2) * 2 * (x > 0.5) * (y > 0.3)})


OFFERS = {"episode": "id", "state": "x,y", "action": "move", "control": "none", "cost": "price"}
DEAL = {"episode": "id", "time": "at", "state": "stage,size", "terminal": "stage=won,lost"}
YEARLY = {"gamma": 0.5, "gamma_per": "year"}
NAMED = "stage,@previous:stage,@since,@weekday,@hour,@count:stage=demo"
ANSWERED = {
    "fit-time-horizon": (until(waits(300, 100, mean=150), 100), CASES),
    "fit-time-discount": (deals(150), DEAL | YEARLY | {"time_to_go": "days"}),
    "fit-reward-discount": (customers(150, 200, 50, life=80), SHOP | YEARLY),
    "fit-horizon-history": (customers(300, 200, 50), SHOP | {"horizon": 60}),
    "fit-horizon-ends": (deals(150), DEAL | {"reward": "paid", "horizon": 60}),
    "fit-arrival": (deals(150), DEAL | {"reward": "paid", "reward_on": "arrival"}),
    "fit-outcome-history": (deals(), DEAL | {"outcome": "stage=won"}),
    "fit-named-history": (deals(150), DEAL | {"time_to_go": "days", "state": NAMED}),
    "fit-last-row": (deals(150), DEAL | {"time_to_go": "days", "as_of": "last-row"}),
    "fit-action-calendar": (deals(150), DEAL | YEARLY | {"reward": "paid", "action": "move"}),
    "fit-action-continuous": (deals(150), DEAL | {"reward": "paid", "action": "dose"}),
    "fit-action-replay": (deals(150), DEAL | {"reward": "paid", "action": "move", "method": "replay"}),
    "fit-durations": (pumps(), {"state": "make", "duration": "days", "terminal": "failed"}),
    "fit-spells": (pumps(), {"episode": "id", "time": "at", "until": "closed", "state": "make"}),
    "fit-late-entry": (pumps(), {"time": "age", "until": "end", "state": "make", "terminal": "failed"}),
    "fit-rates": (
        pumps(),
        {"episode": "id", "time": "at", "until": "closed", "state": "make", "reward": "days"},
    ),
    "fit-uplift": (offers(), OFFERS | {"allowed": "may", "cluster": "store"}),
    "fit-action-horizon": (deals(150), DEAL | {"reward": "paid", "action": "move", "horizon": 60}),
    "fit-codes": (stores(), {"episode": "id", "state": "store,x"}),
}
"""Fits whose whole answer is kept, for some episodes' rows and, with dates, for those open on a day."""
RUNNING = {"id": [1, 1], "at": ["2025-01-01", "2025-01-03"], "stage": ["post", "review"]}
RUNNING |= {"kind": ["retail"] * 2, "paid": [20, 50]}


def facts(model, states):
    found = {"states": states, "values": model.predict(states).tolist()}
    if model.control:
        model.reset()
        found["actions"] = [np.asarray(model.act(state)).tolist() for state in states]
    if hasattr(model, "intervals"):
        found["intervals"] = model.intervals(states).tolist()
    if getattr(model, "outlook", None) and model.has_quantiles:
        found["quantiles"] = model.quantiles(states).tolist()
    return found


def trained(out, env, method, features, states, options=None):
    """A run that is stopped half way, and what it would have come to."""

    def model(**more):
        return vf.train(env, method, features, score=False, **more, **options).model

    options = {"steps": 512} | (options or {})
    stopped = model(out=out, callback=stop_at(options["steps"] // 2))
    return facts(stopped, states) | {"steps": options["steps"], "resumed": model().predict(states).tolist()}


def solved(out):
    return facts(vf.train(shops.shop, out=out).model, [[0, 0], [4, 4], [9, 2]])


def fitted(out, options, states):
    model = vf.fit(**options, out=out).model
    if options.get("episode") != "id":
        return facts(model, states)
    values = [*model.predict(RUNNING), *model.predict(RUNNING, as_of="2025-01-09")]
    return facts(model, states) | {"running": {"rows": RUNNING, "as_of": "2025-01-09", "values": values}}


def answered(out, log, options):
    model = vf.fit(log, **options, out=out).model
    dated = options.get("time") == "at"
    moment = day(90) if dated else None
    ends = log.groupby("id")["at"].agg(["min", "max"]) if dated else None
    running = ends.index[(ends["min"] < moment) & (ends["max"] > moment)][:4] if dated else []
    rows = log[log["id"].isin([*running, *range(4)])]
    rows = json.loads(rows.to_json(orient="records", date_format="iso", date_unit="s"))
    found = {"rows": rows, "answers": _numbers(vf.predict(model, pd.DataFrame(rows)))}
    if dated:
        found["as_of"] = str(moment)
        found["open"] = _numbers(vf.predict(model, pd.DataFrame(rows), as_of=found["as_of"]))
    return found


def _numbers(answers):
    return json.loads(answers.filter(regex=r"^(value|uplift|q\d|idle)").to_json(orient="split"))


def analyzed(out):
    vf.analyze("valuefn/WTo2W-v0", out=out)
    return {}


def swept(out):
    study = vf.sweep("valuefn/RandomWalk5-v0", {"alpha": [0.1, 0.3]}, runs=2, episodes=3, out=out)
    return {"means": [setting.mean for setting in study.settings]}


def main():
    HERE.mkdir(exist_ok=True)
    path = HERE / "expected.json"
    expected = json.loads(path.read_text()) if path.exists() else {}
    jobs = {name: (trained, *each) for name, each in TRAINED.items()}
    jobs |= {name: (fitted, *each) for name, each in FITTED.items()}
    jobs |= {name: (answered, *each) for name, each in ANSWERED.items()}
    jobs |= {"analyze": (analyzed,), "sweep": (swept,), "exact": (solved,)}
    for name, (job, *arguments) in jobs.items():
        if name not in expected and name in sys.argv[1:]:
            expected[name] = job(HERE / name, *arguments)
            rows = (f" {json.dumps(name)}: {json.dumps(each)}" for name, each in expected.items())
            path.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
