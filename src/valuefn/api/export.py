"""`export`: a model as a file that other programs can use without valuefn."""

from pathlib import Path
from typing import Any

import numpy as np

from valuefn.api.predict import predict
from valuefn.batch.predictors import Tabular
from valuefn.compiled.rng import fingerprints
from valuefn.errors import InputError, require
from valuefn.features.table import all_states
from valuefn.logs.write import check_format
from valuefn.models.env_model import EnvModel
from valuefn.models.load import model_of
from valuefn.models.log_model import LogModel
from valuefn.solver.table import StateTable
from valuefn.store import files
from valuefn.training.visits import MOST_LISTED, listed_axes

_RARE = (
    "Where `met` is false, the policy did not reach the state when it was scored, and may have had little "
    "practice there. To teach it those states, let some episodes start in them."
)
_REMEDY = "Export it as .onnx, or use predict on the rows that you need."


def export(
    run: Any, out: str | Path, *, mask: bool = False, overwrite: bool = False, features: Any = None
) -> dict[str, Any]:
    """Write a model as an ONNX graph or, if its states can be listed, as a table with a row for each.

    `run` is a run folder, what `train` or `fit` returned, or a model. `out` ends in `.onnx`, or as a file of
    `predict` does. With `mask`, the graph also takes which actions are allowed.
    """
    model = model_of(run, features)
    if mask and not (model.control and Path(out).suffix.lower() == ".onnx"):
        raise InputError("--mask is for the ONNX graph of a model that chooses actions.")
    if Path(out).suffix.lower() != ".onnx":
        check_format(Path(out), ".onnx")
        written = predict(model, states := _states(model), out, overwrite=overwrite)
        rare = [_RARE] * (isinstance(states, dict) and not all(states.get("met", ())))
        return {"path": written["path"], "rows": written["rows"], "notes": _notes(model) + rare}
    path = files.claim_file(out, overwrite)
    graph = require("valuefn.graphs.models", "onnx").as_onnx(model, mask)
    with files.replacing(path) as scratch:
        scratch.write_bytes(graph)
    return {"path": str(path), "notes": _notes(model)}


def _states(model: Any) -> Any:
    """Every state of a model, as a table."""
    if not isinstance(model, LogModel):
        return _observations(model)
    functions = model.function, model.decisions and model.decisions.policy.evidence
    table = next((each for each in functions if isinstance(each, Tabular)), None)
    if not table or model.columns.derived:
        raise InputError(f"This model is no table of the log's own columns. {_REMEDY}")
    return [model.schema.describe(state) for state in table.cells.states]


def _observations(model: EnvModel) -> dict[str, Any]:
    """The states that were solved, or else every whole-number state in the range that is known."""
    if isinstance(model.acting, StateTable):
        states = model.acting.states
    elif axes := listed_axes(model.observation_space, model.visited):
        states = all_states(axes)
    else:
        raise InputError(f"This model's states are continuous, or over {MOST_LISTED:,}. {_REMEDY}")
    columns = {
        f"state_{j}": each if (each % 1).any() else each.astype(int) for j, each in enumerate(states.T)
    }
    if model.visited is None or isinstance(model.acting, StateTable):
        return columns
    return columns | {"met": np.isin(fingerprints(states), fingerprints(model.visited))}


def _notes(model: Any) -> list[str]:
    if isinstance(model, LogModel):
        alone = "It values a state by itself. What an episode's history and silence add needs predict."
        reads_more = model.informed or (model.outlook and model.outlook.reads_silence)
        return [alone] if reads_more else []
    return [f"It is greedy. Act at random {model.epsilon:.0%} of the time, or it gets stuck."] * bool(
        model.epsilon
    )
