"""What a model from `train` says about the rows of a log, such as one from `record`."""

import numpy as np

from valuefn.core.arrays import Arrays, chunks
from valuefn.core.transitions import Variable
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.logs.names import usual_state
from valuefn.logs.queries import Queries, queries_in
from valuefn.logs.schema import Schema
from valuefn.logs.settings import Columns
from valuefn.logs.sources import Source
from valuefn.models.env_model import EnvModel


def answer(model: EnvModel, source: Source) -> tuple[Arrays, Queries]:
    """`value` and, for control, `best_action`, with the rows that were read.

    Every action is taken as allowed, unless the model knows better.
    """
    space, state = model.observation_space, usual_state(source.header)
    if model.remembers:
        raise InputError("This model reads whole episodes. In Python, call its predict with each of them.")
    if len(state) != spaces.size_of(space):
        raise InputError(
            f"The model's observation has {spaces.size_of(space)} numbers, and the log has {len(state)} "
            "state columns. Name them state_0, state_1 and so on, as `valuefn record` does."
        )
    queries = queries_in(source, Schema(Columns(state=tuple(state)), tuple(map(Variable, state))))
    values, actions = np.empty(len(queries)), np.zeros(len(queries), np.int64)
    for part in chunks(len(queries)):
        rows = queries.states[part]
        if np.isnan(rows).any():
            row = part.start + int(np.isnan(rows).any(axis=1).argmax())
            raise InputError(f"The state has a gap in row {row + 1}, and this model needs every number.")
        observations = [spaces.unflatten(space, row) for row in rows]
        values[part] = model.predict(observations)
        if model.control:
            actions[part] = model.greedy(observations)
    if not model.control:
        return {"value": values}, queries
    best = model.actions.coordinates[actions].T
    names = ["best_action"] if len(best) == 1 else [f"best_action_{k}" for k in range(len(best))]
    kinds = [int if axis.levels else float for axis in spaces.axes_of(model.action_space)]
    chosen = {name: each.astype(kind) for name, each, kind in zip(names, best, kinds, strict=True)}
    return {"value": values} | chosen, queries
