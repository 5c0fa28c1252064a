"""MDP files: JSON, or `.npz` with the same keys."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.envs.mdp import FiniteMDP
from valuefn.errors import InputError, unknown
from valuefn.store.files import claim_file, replacing, to_strict_json

SUFFIXES = (".json", ".npz")
_DENSE = ("P", "R", "start")
_OUTCOMES = ("state", "action", "probability", "successor", "reward", "terminal", "start")
_EXTRAS = ("gamma", "features", "initial_weights", "policy", "behaviour", "weighting", "mask", "first_state")
_SPARSE_FEATURES = ("feature_state", "feature_column", "feature_value")
_REMARKS = ("name", "description", "comment")
_KEYS = {key.lower(): key for key in _DENSE + _OUTCOMES + _EXTRAS + _SPARSE_FEATURES + _REMARKS}


def read_json_or_npz(path: Path) -> Any:
    try:
        if path.suffix.lower() != ".npz":
            return json.loads(path.read_bytes())
        with np.load(path, allow_pickle=False) as arrays:
            return {key: array if array.ndim else array.item() for key, array in arrays.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a valid {path.suffix} file: {error}.") from error


def read_mdp(path: str | Path) -> FiniteMDP:
    """Open an MDP file."""
    content = read_json_or_npz(Path(path))
    try:
        return _parse(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parse(content: Any) -> FiniteMDP:
    if not isinstance(content, dict):
        raise InputError("An MDP file holds one object, with the keys P, R, start and gamma.")
    given = {}
    for key, value in content.items():
        name = key.strip().lower().replace("behavior", "behaviour").replace("-", "_").replace(" ", "_")
        if name not in _KEYS:
            raise unknown("key", key, _KEYS.values())
        if value is not None:
            given[_KEYS[name]] = value
    needed = _OUTCOMES if "probability" in given else _DENSE
    features = _SPARSE_FEATURES if given.keys() & _SPARSE_FEATURES else ()
    if missing := [key for key in (*needed, *features) if key not in given]:
        raise InputError(f"The key {missing[0]} is missing.")
    if features:
        from scipy.sparse import coo_array

        state, column, value = (given[key] for key in features)
        try:
            shape = np.size(given["start"]), np.max(column) + 1
            given["features"] = coo_array((value, (state, column)), shape)
        except (TypeError, ValueError) as error:
            raise InputError(f"{', '.join(features)} do not make a matrix: {error}.") from error
    build: Any = FiniteMDP.from_arrays if needed is _DENSE else FiniteMDP.from_outcomes
    mdp: FiniteMDP = build(**{key: given[key] for key in needed + _EXTRAS if key in given})
    return mdp


def write_mdp(mdp: FiniteMDP, path: str | Path, *, overwrite: bool = False) -> None:
    """Save an MDP as a list of outcomes, which stays small however many states there are."""
    path = claim_file(path, overwrite)
    content = {key: getattr(mdp, key, None) for key in _OUTCOMES + _EXTRAS if key != "features"}
    content["state"], content["action"] = np.divmod(mdp.pair, mdp.actions)
    if rows := mdp.features:
        # A zero in the last column keeps the matrix's width.
        state = np.append(np.repeat(np.arange(mdp.states), np.diff(rows.first)), 0)
        entries = state, np.append(rows.where, rows.columns - 1), np.append(rows.value, 0)
        content |= dict(zip(_SPARSE_FEATURES, entries, strict=True))
    stated: dict[str, Any] = {key: value for key, value in content.items() if value is not None}
    with replacing(path) as scratch, scratch.open("wb") as file:
        if path.suffix.lower() == ".npz":
            np.savez_compressed(file, **stated)
        else:
            file.write(json.dumps(to_strict_json(stated)).encode())
