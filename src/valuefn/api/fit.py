"""`fit`: learn values from a log."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from valuefn.api.fit_text import describe
from valuefn.batch.control.decide import decide
from valuefn.batch.control.model import PolicyModel
from valuefn.batch.learn import discount, learn
from valuefn.batch.methods import LSPI, Choosing, FittedQ, Replay
from valuefn.batch.model import LogModel
from valuefn.batch.summary import profiles, summarise
from valuefn.core.arrays import Floats
from valuefn.core.settings import Count, Natural, Share, convert
from valuefn.errors import InputError, require, unknown
from valuefn.features.base import as_features
from valuefn.logs.read import read_log
from valuefn.logs.settings import Columns, Spelling
from valuefn.logs.sources import files_of, is_minari, is_path
from valuefn.methods.base import Method
from valuefn.neural import methods as networks  # noqa: F401 (they join the family)
from valuefn.online.learner import Diverged
from valuefn.online.methods import LSTD, Q
from valuefn.store import files
from valuefn.store.folder import MODEL, RESULT
from valuefn.store.writer import writing


@dataclass(frozen=True)
class Fit:
    """A model and the account of how it was fitted. The summary's keys are also attributes."""

    learned: LogModel | PolicyModel | None
    """None if the method diverged."""
    summary: dict[str, Any]
    path: Path | None = None
    """The run folder, if it was stored."""

    @property
    def model(self) -> Any:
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
    ray: str | None = None,
    **options: Any,
) -> Fit:
    """Learn the reward or the time still to come from each row of a log or, given `action`, a better policy.

    `log` is a path, a glob, a pandas, Polars or Arrow table, or a Minari data set. The options say

    - what its columns mean: `episode`, `time`, `state`, `reward` or `time_to_go`, `terminal`, `truncated`,
      `next_state`, `reward_on`, `categorical`, `action` and `propensity`;
    - how a policy is chosen: `goal`, `form`, `caution`, `least_support`, `lookahead` and `holdout`;
    - how a file is written, where that cannot be told: `sep`, `decimal`, `dates`, `encoding` and `header`;
    - settings of the method, such as `lam`, `ridge` or `alpha`. `steps` is how many updates an incremental
    one makes.

    By default the method is LSTD, and its features, λ and ridge are chosen on held-out episodes.
    With `out`, the model is stored there for `load`, `predict` and `report`. With `ray`, the address of a
    cluster or `local`, the log's files are read there, one a task.
    """
    began = time.perf_counter()
    options = {name: value for name, value in options.items() if value is not None}
    columns, spelling, choosing = (taken_from(options, kind) for kind in (Columns, Spelling, Choosing))
    features = (
        None
        if features is None or (isinstance(features, str) and features == "auto")
        else as_features(features)
    )
    neural = features is not None and any(kind.neural for kind in features.parts)
    gamma, seed = convert("gamma", gamma, Share | None), convert("seed", seed, Natural)
    steps = convert("steps", steps, Count | None)
    if columns.action:
        chosen = _for_actions(_method(method or ("fitted-q" if neural else "lspi"), options), features, steps)
        if columns.time_to_go and not choosing.goal:
            raise InputError("Say whether the time to go should be short or long: --goal min or --goal max.")
    else:
        chosen = _method(method or ("td" if neural else "lstd"), options)
        if chosen.control:
            raise InputError(
                f"{chosen.name} learns to act, so it needs --action. For values, use lstd, mc or td."
            )
        for name in (name for name, value in choosing.values().items() if value is not None):
            raise InputError(f"{name} says how actions are chosen, so it needs --action.")
    with writing(out) as writer:
        if writer:
            writer.claim("fit", overwrite, inputs=[] if is_minari(log) else files_of(log))
        even = neural or bool(columns.action) or (isinstance(chosen, LSTD) and chosen.lam is None)
        if ray:
            from valuefn.batch.spread import learn_spread

            read, learned = learn_spread(
                log, columns, spelling, even, chosen, features, gamma, seed, steps, ray
            )
        else:
            read = read_log(log, columns, spelling).at_fixed_cut(even)
        model: LogModel | PolicyModel
        try:
            if columns.action:
                model, summary = decide(read, chosen, features, choosing, gamma, seed, steps)
            else:
                if not ray:
                    learner = require("valuefn.api.fit_neural", "neural").fit_network if neural else learn
                    learned = learner(read, chosen, features, discount(read, gamma), seed, steps)
                model, summary = learned.model, summarise(read, chosen, learned)
        except Diverged as error:
            counts = {"rows": read.rows, "episodes": read.count, "unfinished": read.unfinished}
            return Fit(None, {"status": "diverged", "message": str(error), **counts})
        if writer:
            used = choosing.values() if columns.action else learned.solution.chosen
            settings = {
                "log": [
                    str(each) for each in (log if isinstance(log, list) else [log])[:100] if is_path(each)
                ],
                **read.columns.to_json(),
                "spelling": spelling.to_json(),
                "method": chosen.to_json(),
                **{name: summary[name] for name in ("features", "gamma", "lam", "ridge", *used)},
                "seed": seed,
            }
            by_column = [] if columns.action else profiles(learned)
            writer.draft(settings)
            files.write_bundle(writer / MODEL, model.bundle())
            files.write_json(writer / RESULT, summary | {"by_column": by_column})
            writer.publish()
    return Fit(model, summary | {"seconds": time.perf_counter() - began}, writer.path if writer else None)


def taken_from(options: dict[str, Any], kind: Any) -> Any:
    """Settings of this kind, from those of the options that belong to it. They are removed."""
    return kind(**{name: options.pop(name) for name in kind().values() if name in options})


def _method(given: Any, settings: dict[str, Any]) -> Method:
    method = Method.parse(given)
    for name in settings.keys() - method.values().keys():
        if name in Method.every_setting():
            raise InputError(
                f"The method {method.name} has no {name}. Leave it out, or choose another --method."
            )
        known = (each.values() for each in (Columns(), Spelling(), Choosing(), method))
        raise unknown("option", name, itertools.chain(*known))
    return method.replace(**settings)


def _for_actions(method: Any, features: Any, steps: int | None) -> Method:
    """The method, checked. Over a log, `q` is Q-learning with replay."""
    if isinstance(method, Q) and method == Q(alpha=method.alpha):
        method = Replay(alpha=method.alpha)
    if not isinstance(method, LSPI | FittedQ | Replay):
        raise InputError(f"With --action, the --method is lspi, fitted-q or replay, and not {method}.")
    neural = bool(features) and any(kind.neural for kind in features.parts)
    if neural and not (isinstance(method, FittedQ) and features.name == "mlp"):
        raise InputError("With --action, a network needs --method fitted-q and --features mlp.")
    if isinstance(method, Replay):
        constant = method.alpha is None or (
            not isinstance(method.alpha, str) and method.alpha.start == method.alpha.end
        )
        if method.lam or method.draw == "episodes" or not constant:
            raise InputError("With --action, replay draws single transitions, and --alpha is one number.")
    elif getattr(method, "epsilon", None) or (not neural and (steps or getattr(method, "alpha", None))):
        raise InputError(
            f"{method.name} solves for the whole log at once, so it takes no --steps, --alpha or epsilon."
        )
    return method
