"""`fit`: learn values from a log."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from valuefn.api.fit_answer import answer
from valuefn.api.fit_request import AUTOMATIC, Request
from valuefn.api.fit_text import describe
from valuefn.api.result import Result
from valuefn.core.arrays import Floats
from valuefn.errors import Diverged, InputError
from valuefn.fitting.engine import Engine
from valuefn.fitting.summary import profiles, some_states, summarise
from valuefn.logs.read import read_log
from valuefn.logs.sources import files_of, is_minari, is_path
from valuefn.models.log_model import LogModel
from valuefn.store import files
from valuefn.store.folder import MODEL, RESULT
from valuefn.store.inputs import files_named
from valuefn.store.writer import Writer, writing


@dataclass(frozen=True)
class Fit(Result):
    """A model and the account of how it was fitted. The summary's keys are also attributes."""

    job: ClassVar[str] = "fit"
    learned: LogModel | None
    """None if the method diverged."""
    summary: dict[str, Any]
    path: Path | None = None
    """The run folder, if it was stored."""
    settings: dict[str, Any] = field(default_factory=dict)
    sample: Floats | None = None
    """Some coded states, over which a report shows each column's effect."""

    @property
    def model(self) -> LogModel:
        if self.learned is None:
            raise Diverged(self.summary["message"])
        return self.learned

    def predict(self, observations: Any, **spelling: Any) -> Floats:
        return self.model.predict(observations, **spelling)

    def answer(self) -> list[str]:
        return answer(self.summary)

    def save(self, out: str | Path, overwrite: bool = False) -> Path:
        """Write the run folder that `out=` would have."""
        with writing(out) as writer:
            assert writer
            writer.claim("fit", overwrite, inputs=files_named(self.settings["log"]))
            return self._write(writer)

    def _write(self, writer: Writer) -> Path:
        bundle = self.model.bundle()
        writer.draft(self.settings)
        files.write_bundle(writer / MODEL, bundle)
        files.write_json(writer / RESULT, self.stored_summary())
        writer.publish()
        return writer.path

    def stored_summary(self) -> dict[str, Any]:
        """With what only a report needs, and without the time taken."""
        summary = {name: value for name, value in self.summary.items() if name != "seconds"}
        return summary | {"by_column": [] if self.sample is None else profiles(self.model, self.sample)}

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
    gamma_per: str | None = None,
    horizon: str | float | None = None,
    steps: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
    ray: str | None = None,
    progress: Callable[[int, int, str], None] | None = None,
    **options: Any,
) -> Fit:
    """Learn the reward or the time still to come from each row of a log or, given `action`, a better policy.

    `log` is a path, a glob, a pandas, Polars or Arrow table, or a Minari data set. The options say

    - what its columns mean: `episode`, `time`, `state`, `reward`, `time_to_go` or `outcome`, `terminal`,
      `truncated`, `next_state`, `reward_on`, `reward_per`, `end_at`, `duration` or `until`, `categorical`,
      `numeric`, `action`, `allowed`, `propensity` and `cluster`;
    - whom to treat: the `control` action, and the `cost` of the others;
    - up to which moment it is known: `as_of`;
    - how a policy is chosen: `goal`, `form`, `caution`, `least_support`, `lookahead` and `holdout`;
    - how a file is written, where that cannot be told: `sep`, `decimal`, `dates`, `encoding` and `header`;
    - settings of the method, such as `lam`, `ridge` or `alpha`. `steps` is how many updates an incremental
    one makes.

    `horizon` counts only what comes within that time, such as `"90days"`, and with `gamma_per`, such as
    `"year"`, `gamma` discounts time and not rows.

    By default, held-out episodes choose among a table, splines, trees and a blend, and set λ and the ridge.
    `progress` is told how many stages are done, out of how many, and which begins.
    With `out`, the model is stored there for `load`, `predict` and `report`. With `ray`, the address of a
    cluster or `local`, the log's files are read there, one a task.
    """
    began = time.perf_counter()
    asked = {"gamma": gamma, "gamma_per": gamma_per, "horizon": horizon, "steps": steps, "seed": seed}
    columns, spelling, plan, needs, chosen = Request.of(method, features, asked | options, spread=bool(ray))
    plan = replace(plan, watch=progress)
    if out and plan.features and plan.features.name == "estimator":
        from valuefn.batch.estimators import NOT_STORED  # scikit-learn loads slowly

        raise InputError(NOT_STORED)
    with writing(out) as writer:
        paths = [] if is_minari(log) or not (writer or ray) else files_of(log)
        if writer:
            writer.claim("fit", overwrite, inputs=paths)
        if ray:
            from valuefn.fitting.distributed import DistributedEngine

            engine: Engine = DistributedEngine(plan, paths, columns, spelling, needs, ray)
        else:
            engine = Engine(plan, lambda: read_log(log, columns, spelling, needs=needs))
        try:
            solution = chosen.solve(engine)
        except Diverged as error:
            counts = {
                "rows": engine.log.rows,
                "episodes": engine.log.count,
                "unfinished": engine.log.unfinished,
            }
            return Fit(None, {"status": "diverged", "message": str(error), **counts})
        summary = summarise(solution, chosen.name)
        settings = {
            "log": [str(each) for each in (log if isinstance(log, list) else [log])[:100] if is_path(each)],
            **solution.log.columns.to_json(),
            **spelling.to_json(),
            **(plan.choosing.to_json() if plan.choosing else {}),
            "method": AUTOMATIC if plan.automatic else chosen.to_json(),
            "features": plan.features.to_json() if plan.features else AUTOMATIC,
            **{name: summary[name] for name in ("gamma", "gamma_per", "horizon")},
            "steps": plan.steps,
            "seed": plan.seed,
        }
        result = Fit(solution.model, summary, None, settings, some_states(solution))
        path = result._write(writer) if writer else None
    return replace(result, summary=summary | {"seconds": time.perf_counter() - began}, path=path)
