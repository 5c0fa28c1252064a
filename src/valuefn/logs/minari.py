"""A Minari data set as a table with one transition a row."""

import json
import os
from pathlib import Path
from typing import Any

import minari
import numpy as np
import pyarrow as pa
from gymnasium.spaces import Dict, Space, Text, Tuple

from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.logs.frames import Frame, open_frame
from valuefn.logs.names import USUAL, fold
from valuefn.logs.parts import Connection

_OWN = ("episode", "episodeid", "step", "action", "reward", "rewards", "terminated", "truncated")


def open_minari(connection: Connection, dataset: Any) -> Frame:
    """`dataset` is an open data set, its folder, or `minari:ID` for one in Minari's own folder."""
    dataset = _open(dataset)
    part = open_frame(connection, as_table(dataset), "the Minari data set")
    if texts := _numeric(dataset.observation_space)[1]:
        part.notes.append(f"These parts of the observation are text, and are left out: {', '.join(texts)}.")
    return part


def as_table(dataset: Any) -> pa.Table:
    dataset = _open(dataset)
    space = _numeric(dataset.observation_space)[0]
    if space is None:
        raise InputError("The observations of this Minari data set hold no numbers.")
    names = [axis.name for axis in spaces.axes_of(space)]
    taken = (*_OWN, "propensity", *USUAL)
    clash = any(fold(name) in taken or fold(name).startswith("next") for name in names)
    names = [f"observation.{name}" for name in names] if clash and names != ["observation"] else names
    tables = []
    for episode in dataset.iterate_episodes():
        steps = len(episode.rewards)
        pieces = [spaces.pick(episode.observations, key) for key in _keys(dataset.observation_space)]
        states = np.hstack([np.reshape(piece, (steps + 1, -1)) for piece in pieces]).astype(float)
        columns = {"episode": np.full(steps, episode.id), "step": np.arange(steps)}
        columns |= dict(zip(names, states[:-1].T, strict=True))
        if isinstance(episode.actions, np.ndarray) and episode.actions.size == steps:
            columns["action"] = episode.actions.ravel()
        columns["reward"] = np.asarray(episode.rewards, float)
        columns |= {"terminated": episode.terminations, "truncated": episode.truncations}
        columns |= {f"next_{name}": values for name, values in zip(names, states[1:].T, strict=True)}
        tables.append(pa.table(columns))
    if not tables:
        raise InputError("The Minari data set has no episodes.")
    return pa.concat_tables(tables)


def _children(space: Space[Any]) -> dict[Any, Space[Any]]:
    return dict(space.spaces) if isinstance(space, Dict) else dict(enumerate(getattr(space, "spaces", ())))


def _numeric(space: Space[Any], name: str = "observation") -> tuple[Space[Any] | None, list[str]]:
    """The space without its text, and the names of what was text."""
    if isinstance(space, Text):
        return None, [name]
    found = {key: _numeric(child, str(key)) for key, child in _children(space).items()}
    kept = {key: child for key, (child, _) in found.items() if child is not None}
    whole = Dict(list(kept.items())) if isinstance(space, Dict) else Tuple(kept.values())
    return (whole if kept else None) if found else space, [x for _, names in found.values() for x in names]


def _keys(space: Space[Any]) -> list[tuple[Any, ...]]:
    """The keys that lead to each part of an observation that is not text."""
    inner = [(key, *rest) for key, child in _children(space).items() for rest in _keys(child)]
    return inner if _children(space) or isinstance(space, Text) else [()]


def _open(dataset: Any) -> Any:
    if hasattr(dataset, "iterate_episodes"):
        return dataset
    name = str(dataset)
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    folder = (root / name.removeprefix("minari:") if name.startswith("minari:") else Path(name)) / "data"
    try:
        # Without its spaces, Minari would import and run the environment that the data set names.
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise ValueError("it does not state its observation and action spaces")
        return minari.MinariDataset(folder)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot open the Minari data set in {folder.parent}: {error}.") from error
