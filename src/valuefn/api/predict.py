"""`predict`: a log's rows, with their values."""

from pathlib import Path
from typing import Any

import numpy as np

from valuefn.api.load import load
from valuefn.batch.model import LogModel
from valuefn.errors import InputError
from valuefn.logs.queries import Queries, queries_in
from valuefn.logs.settings import Spelling
from valuefn.logs.sources import open_source
from valuefn.logs.write import check_format, write_rows
from valuefn.store import files


def fitted_model(run: Any, features: Any = None) -> LogModel:
    """The model of a run folder or of what `fit` returned, or the model itself."""
    model = load(run, features=features) if isinstance(run, str | Path) else getattr(run, "model", run)
    if not isinstance(model, LogModel):
        raise InputError(
            "This model was not fitted to a log, so it knows no columns. Give the --out of a fit, "
            "or in Python call valuefn.load(DIR).predict(observations)."
        )
    return model


def predict(
    run: Any, log: Any, out: str | Path, *, features: Any = None, overwrite: bool = False, **spelling: Any
) -> dict[str, Any]:
    """Write the log's rows to `out`, in their order, with `value`, `value_low` and `value_high`.

    The columns mean what they did in the fit. `spelling` is as in `fit`, such as `dates="day-first"`.
    """
    model = fitted_model(run, features)
    check_format(Path(out))
    path = files.claim_file(out, overwrite)
    given = Spelling(**{name: value for name, value in spelling.items() if value is not None})
    with open_source(log, given, model.columns.mentioned()) as source:
        queries = queries_in(source, model.columns, model.variables)
        write_rows(source, model.answer(queries), path)
    return {"rows": len(queries), "path": str(path), "unseen": _unseen(model, queries)}


def _unseen(model: LogModel, queries: Queries) -> dict[str, int]:
    """For each category, how many rows have a label that the fit never saw."""
    pairs = zip(model.variables, queries.states, strict=True)
    counts = {each.name: int(np.count_nonzero(codes < 0)) for each, codes in pairs if each.labels is not None}
    return {name: count for name, count in counts.items() if count}
