"""`fit`: learn values from a log."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from valuefn.api.fit_text import describe
from valuefn.arrays import Floats
from valuefn.batch import methods  # noqa: F401 (they join the family)
from valuefn.batch.learn import discount, learn
from valuefn.batch.model import LogModel
from valuefn.batch.summary import profiles, summarise
from valuefn.errors import InputError, require, unknown
from valuefn.features.base import as_features
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.sources import is_path
from valuefn.neural import methods as networks  # noqa: F401
from valuefn.online.learner import Diverged
from valuefn.online.methods import LSTD
from valuefn.settings import Count, Method, Natural, Share, convert
from valuefn.store import files
from valuefn.store.folder import MODEL, RESULT, Folder


@dataclass(frozen=True)
class Fit:
    """A model and the account of how it was fitted. The summary's keys are also attributes."""

    learned: LogModel | None
    """None if an incremental method diverged."""
    summary: dict[str, Any]

    @property
    def model(self) -> LogModel:
        if self.learned is None:
            raise Diverged(self.summary["message"])
        return self.learned

    def predict(self, observations: Any, **spelling: Any) -> Floats:
        return self.model.predict(observations, **spelling)

    def to_json(self) -> dict[str, Any]:
        return dict(self.summary)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("summary", ()):
            raise AttributeError(name)
        return self.summary[name]

    def __repr__(self) -> str:
        return describe(self.summary) if self.learned else self.summary["message"]


def fit(
    log: Any,
    method: Any = None,
    features: Any = None,
    *,
    gamma: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Fit:
    """Learn the reward or the time still to come from each row of a log.

    `log` is a path, a glob, a pandas, Polars or Arrow table, or a Minari data set. The options say

    - what its columns mean: `episode`, `time`, `state`, `reward` or `time_to_go`, `terminal`, `truncated`,
      `next_state`, `reward_on` and `categorical`;
    - how a file is written, where that cannot be told: `sep`, `decimal`, `dates`, `encoding` and `header`;
    - settings of the method, such as `lam`, `ridge` or `alpha`. `steps` is how many updates an incremental
    one makes.

    By default the method is LSTD, and its features, λ and ridge are chosen on held-out episodes.
    With `out`, the model is stored there for `load`, `predict` and `report`.
    """
    began = time.perf_counter()
    options = {name: value for name, value in options.items() if value is not None}
    columns = Columns(**{name: options.pop(name) for name in Columns().values() if name in options})
    spelling = Spelling(**{name: options.pop(name) for name in Spelling().values() if name in options})
    features = (
        None
        if features is None or (isinstance(features, str) and features == "auto")
        else as_features(features)
    )
    neural = features is not None and any(kind.neural for kind in features.parts)
    chosen = _method(method or ("td" if neural else "lstd"), options)
    gamma, seed = convert("gamma", gamma, Share | None), convert("seed", seed, Natural)
    steps = convert("steps", steps, Count | None)
    if out is not None:
        Folder.check_free(out, overwrite)
    read = read_log(log, columns, spelling).at_fixed_cut(
        even=neural or (isinstance(chosen, LSTD) and chosen.lam is None)
    )
    try:
        learner = require("valuefn.api.fit_neural", "neural").fit_network if neural else learn
        learned = learner(read, chosen, features, discount(read, gamma), seed, steps)
    except Diverged as error:
        counts = {"rows": read.rows, "episodes": read.count, "unfinished": read.unfinished}
        return Fit(None, {"status": "diverged", "message": str(error), **counts})
    summary = summarise(read, chosen, learned)
    if out is not None:
        settings = {
            "log": [str(each) for each in (log if isinstance(log, list) else [log])[:100] if is_path(each)],
            **read.columns.to_json(),
            "spelling": spelling.to_json(),
            "method": chosen.to_json(),
            **{
                name: summary[name]
                for name in ("features", "gamma", "lam", "ridge", *learned.solution.chosen)
            },
            "seed": seed,
        }
        by_column = profiles(learned)
        folder = Folder.create(out, "fit", settings, overwrite=overwrite, libraries=("duckdb", "scipy"))
        files.write_bundle(folder / MODEL, learned.model.bundle())
        files.write_json(folder / RESULT, summary | {"by_column": by_column})
    return Fit(learned.model, summary | {"seconds": time.perf_counter() - began})


def _method(given: Any, settings: dict[str, Any]) -> Method:
    method = Method.parse(given)
    if method.control:
        raise InputError(f"{method.name} learns to act, and fit learns values. Use lstd, mc or td.")
    for name in settings.keys() - method.values().keys():
        if any(name in kind.__dataclass_fields__ for kind in Method.members.values()):  # type: ignore[attr-defined]
            raise InputError(
                f"The method {method.name} has no {name}. Leave it out, or choose another --method."
            )
        raise unknown("option", name, [*Columns().values(), *Spelling().values(), *method.values()])
    return method.replace(**settings)
