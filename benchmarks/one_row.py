"""How long one row takes to score, beside scikit-learn's gradient boosting, and under onnxruntime."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import valuefn as vf

NUMBERS, ROWS, CALLS = [*"abcdefghi"], 5000, 300
CASES = {
    "table": ("kind,size", {"features": "table"}),
    "splines": (",".join([*NUMBERS, "kind"]), {"method": "lstd"}),
    "trees": (",".join([*NUMBERS, "kind"]), {"features": "trees"}),
}


def milliseconds(function, *given) -> float:
    return min(timeit.repeat(lambda: function(*given), number=CALLS, repeat=3)) / CALLS * 1e3


def main() -> None:
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(ROWS, len(NUMBERS))), columns=NUMBERS)
    log = log.assign(kind=rng.choice([*"xyz"], ROWS), size=rng.integers(5, size=ROWS), case=range(ROWS))
    log["paid"] = log.a * log.b + np.sin(2 * log.c) + (log.kind == "x") + rng.normal(0, 0.3, ROWS)
    for name, (state, settings) in CASES.items():
        model = vf.fit(log, episode="case", state=state, reward="paid", **settings).model
        row = log.iloc[0][state.split(",")]
        with tempfile.TemporaryDirectory() as folder:
            session = onnxruntime.InferenceSession(vf.export(model, Path(folder, "m.onnx"))["path"])
        inputs = {key: np.array([x], object if isinstance(x, str) else float) for key, x in row.items()}
        times = (milliseconds(model.predict, given) for given in (tuple(row), row.to_dict(), row))
        print(
            "{}: {:.3f} ms as a tuple, {:.3f} as a dictionary, {:.3f} as a Series".format(name, *times),
            f"and {milliseconds(session.run, None, inputs):.3f} in onnxruntime",
        )
    peer = HistGradientBoostingRegressor().fit(x := log[NUMBERS].to_numpy(), log.paid)
    print(f"scikit-learn's 100 trees: {milliseconds(peer.predict, x[:1]):.3f} ms")


if __name__ == "__main__":
    main()
