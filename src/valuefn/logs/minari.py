"""A Minari data set as a table with one transition a row."""

import json
import os
from pathlib import Path
from typing import Any

import minari
import numpy as np
import pyarrow as pa

from valuefn.errors import InputError
from valuefn.features import spaces


def as_table(dataset: Any) -> pa.Table:
    """`dataset` is an open data set, its folder, or `minari:ID` for one in Minari's own folder."""
    if not hasattr(dataset, "iterate_episodes"):
        dataset = _open(str(dataset))
    space = dataset.observation_space
    names = [axis.name for axis in spaces.axes_of(space)]
    tables = []
    for episode in dataset.iterate_episodes():
        steps = len(episode.rewards)
        pieces = [spaces.pick(episode.observations, key) for key, _ in spaces.leaves(space)]
        states = np.hstack([np.reshape(piece, (steps + 1, -1)) for piece in pieces]).astype(float)
        columns = {"episode": np.full(steps, episode.id), "step": np.arange(steps)}
        columns |= dict(zip(names, states[:-1].T, strict=True))
        if isinstance(episode.actions, np.ndarray) and episode.actions.size == steps:
            columns["action"] = episode.actions.ravel()
        columns |= {"reward": np.asarray(episode.rewards, float)}
        columns |= {"terminated": episode.terminations, "truncated": episode.truncations}
        columns |= {f"next_{name}": values for name, values in zip(names, states[1:].T, strict=True)}
        tables.append(pa.table(columns))
    if not tables:
        raise InputError("The Minari data set has no episodes.")
    return pa.concat_tables(tables)


def _open(name: str) -> Any:
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    folder = (root / name.removeprefix("minari:") if name.startswith("minari:") else Path(name)) / "data"
    try:
        # Without its spaces, Minari would import and run the environment that the data set names.
        if (
            not {"observation_space", "action_space"}
            <= json.loads((folder / "metadata.json").read_bytes()).keys()
        ):
            raise ValueError("it does not state its observation and action spaces")
        return minari.MinariDataset(folder)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot open the Minari data set in {folder.parent}: {error}.") from error
