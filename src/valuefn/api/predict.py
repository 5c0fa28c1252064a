"""`predict`: a log's rows, with their values."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.core.arrays import Arrays
from valuefn.core.words import counted, number
from valuefn.errors import InputError, UnfamiliarRows
from valuefn.logs.queries import queries_in
from valuefn.logs.schema import Unfamiliar
from valuefn.logs.settings import Spelling
from valuefn.logs.sources import files_of, is_minari, open_source
from valuefn.logs.write import check_format, with_columns, write_rows
from valuefn.models.decisions import PAID
from valuefn.models.load import model_of
from valuefn.models.log_model import LogModel
from valuefn.store import files


def predict(
    run: Any,
    log: Any,
    out: str | Path | None = None,
    *,
    quantiles: Any = None,
    within: str | float | None = None,
    explain: bool = False,
    budget: float | None = None,
    features: Any = None,
    overwrite: bool = False,
    **spelling: Any,
) -> Any:
    """Write the log's rows to `out`, in their order, with `value`, `value_low` and `value_high`.

    Those two bound the mean. `q10`, `q50` and `q90`, or other `quantiles`, are of the outcome itself.
    `within` adds `p_within`, the chance of finishing in that time. `explain` adds `reason_1` to `reason_3`.
    A fitted policy gives `value`, `best_action` and `support`, and then each action's value and support.
    With a control it adds each other action's uplift. The advised actions cost at most any `budget` in all.
    The columns mean what they did in the fit. `spelling` is as in `fit`, such as `dates="day-first"`.
    A model from `train` takes a log like those of `record`, and adds `value` and, for control, `best_action`.
    With `as_of`, only the latest row of each episode that is open then is written, with `idle` and `due`.
    The result counts the rows with `unseen` labels, `new_gaps` and numbers `out_of_range`, by column.
    Without `out`, the result is the rows themselves: a pandas, Polars or Arrow table, as `log` is.
    """
    model = model_of(run, features)
    if out is not None:
        check_format(Path(out))
    inputs = [] if out is None or is_minari(log) else files_of(log)
    path = None if out is None else files.claim_file(out, overwrite, inputs)
    given = Spelling(**{name: value for name, value in spelling.items() if value is not None})
    fitted = model.schema if isinstance(model, LogModel) else None
    expected = fitted.columns.mentioned() if fitted else ()
    with open_source(log, given, expected, fitted.reading if fitted else None) as source:
        if fitted:
            queries = queries_in(source, fitted, model.remembers, model.informed)
            added, unfamiliar = (
                model.answer(queries, quantiles, within, explain, budget),
                fitted.unfamiliar(queries.states.columns),
            )
        elif quantiles is not None or within is not None or explain or budget is not None:
            raise InputError(
                "--quantiles, --within, --explain and --budget are for a model from fit, and not from train."
            )
        else:
            from valuefn.api.predict_trained import answer

            (added, queries), unfamiliar = answer(model, source), Unfamiliar()
        only, notes = queries.as_of.rows if queries.as_of else None, source.notes + unfamiliar.notes()
        notes += queries.as_of.notes() if queries.as_of else []
        notes += _spending(added, budget)
        if path is None:
            if unfamiliar.notes():
                warnings.warn(" ".join(unfamiliar.notes()), UnfamiliarRows, stacklevel=2)
            return with_columns(log, source, added, queries.sizes, only)
        write_rows(source, added, path, queries.sizes, only)
    spent = {"spent": float(added[PAID].sum())} if PAID in added else {}
    return {"rows": len(queries), "path": str(path), **spent, **asdict(unfamiliar), "notes": notes}


def _spending(added: Arrays, budget: float | None) -> list[str]:
    if PAID not in added:
        return []
    paid = added[PAID]
    limit = "" if budget is None else f", of a budget of {number(float(budget))}"
    return [
        f"The advice spends {number(paid.sum())} on {counted(int(np.count_nonzero(paid)), 'row')}{limit}."
    ]
