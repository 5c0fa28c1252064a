"""`predict`: a log's rows, with their values."""

from pathlib import Path
from typing import Any

import numpy as np

from valuefn.api.load import load
from valuefn.batch.control.model import PolicyModel
from valuefn.batch.model import LogModel
from valuefn.logs.queries import Queries, queries_in
from valuefn.logs.settings import Spelling
from valuefn.logs.sources import open_source
from valuefn.logs.write import check_format, write_rows
from valuefn.store import files


def model_of(run: Any, features: Any = None) -> Any:
    """The model of a run folder or of what `fit` or `train` returned, or the model itself."""
    return load(run, features=features) if isinstance(run, str | Path) else getattr(run, "model", run)


def predict(
    run: Any, log: Any, out: str | Path, *, features: Any = None, overwrite: bool = False, **spelling: Any
) -> dict[str, Any]:
    """Write the log's rows to `out`, in their order, with `value`, `value_low` and `value_high`.

    A fitted policy gives `value`, `best_action` and `support`, and then each action's value and support.
    The columns mean what they did in the fit. `spelling` is as in `fit`, such as `dates="day-first"`.
    A model from `train` takes a log like those of `record`, and adds `value` and, for control, `best_action`.
    """
    model = model_of(run, features)
    check_format(Path(out))
    path = files.claim_file(out, overwrite)
    given = Spelling(**{name: value for name, value in spelling.items() if value is not None})
    if not isinstance(model, LogModel | PolicyModel):
        from valuefn.api.predict_trained import answer

        with open_source(log, given, ()) as source:
            write_rows(source, added := answer(model, source), path)
        return {"rows": len(added["value"]), "path": str(path), "unseen": {}}
    with open_source(log, given, model.columns.mentioned()) as source:
        queries = queries_in(source, model.columns, model.variables, model.remembers)
        write_rows(source, model.answer(queries), path)
    return {"rows": len(queries), "path": str(path), "unseen": _unseen(model, queries)}


def _unseen(model: LogModel | PolicyModel, queries: Queries) -> dict[str, int]:
    """For each category, how many rows have a label that the fit never saw."""
    pairs = zip(model.variables, queries.states, strict=True)
    counts = {each.name: int(np.count_nonzero(codes < 0)) for each, codes in pairs if each.labels is not None}
    return {name: count for name, count in counts.items() if count}
