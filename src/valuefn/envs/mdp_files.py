"""MDP files: JSON, or `.npz` with the same keys."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from valuefn.envs.checks import numbers, positions
from valuefn.envs.mdp import FiniteMDP
from valuefn.errors import InputError, unknown
from valuefn.features.base import MOST_FEATURES
from valuefn.store.files import claim_file, replacing, to_strict_json

SUFFIXES = (".json", ".npz")
_DENSE = ("P", "R", "start")
_OUTCOMES = ("state", "action", "probability", "successor", "reward", "terminal", "start")
_EXTRAS = ("gamma", "features", "initial_weights", "policy", "behaviour", "weighting", "mask", "first_state")
_SPARSE_FEATURES = ("feature_state", "feature_column", "feature_value")
_REMARKS = ("name", "description", "comment")
_KEYS = {key.lower(): key for key in _DENSE + _OUTCOMES + _EXTRAS + _SPARSE_FEATURES + _REMARKS}


def is_data_file(name: str | Path) -> bool:
    """Whether a name is that of a JSON or `.npz` file, and so not a Gymnasium id."""
    return Path(name).suffix.lower() in SUFFIXES


def read_json_or_npz(path: Path) -> Any:
    """What a file holds. Only its remarks can need more than ASCII, so their letters do not matter."""
    try:
        if path.suffix.lower() != ".npz":
            data = path.read_bytes()
            return json.loads(data.decode(json.detect_encoding(data), "replace"), object_pairs_hook=_by_key)
        with np.load(path, allow_pickle=False) as arrays:
            return _by_key((key, array if array.ndim else array.item()) for key, array in arrays.items())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a valid {path.suffix} file: {error}.") from error


def _by_key(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The entries under each key's own spelling. Only a remark may be there twice."""
    found: dict[str, Any] = {}
    for key, value in entries:
        name = key.strip().lower().replace("behavior", "behaviour").replace("-", "_").replace(" ", "_")
        name = _KEYS.get(name, key)
        if name in found and name not in _REMARKS:
            raise ValueError(f"the key {name} is there twice")
        found[name] = value
    return found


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
    if strange := [key for key in content if key not in _KEYS.values()]:
        raise unknown("key", strange[0], _KEYS.values())
    given = {key: value for key, value in content.items() if value is not None}
    for one, other in ((_DENSE[:-1], _OUTCOMES[:-1]), (("features",), _SPARSE_FEATURES)):
        if given.keys() & one and (extra := [key for key in other if key in given]):
            raise InputError(
                f"The key {extra[0]} does not go with {' and '.join(one)}. "
                f"Give either {' and '.join(one)}, or all of {', '.join(other)}."
            )
    needed = _OUTCOMES if given.keys() & _OUTCOMES[:-1] else _DENSE
    features = _SPARSE_FEATURES if given.keys() & _SPARSE_FEATURES else ()
    if missing := [key for key in (*needed, *features) if key not in given]:
        raise InputError(f"The key {missing[0]} is missing.")
    if features:
        from scipy.sparse import coo_array

        value = numbers("feature_value", given["feature_value"]).ravel()
        states = numbers("start", given["start"]).size
        state = positions("feature_state", given["feature_state"], value.shape, states)
        column = positions("feature_column", given["feature_column"], value.shape, MOST_FEATURES)
        given["features"] = coo_array((value, (state, column)), (states, column.max(initial=0) + 1))
    build: Any = FiniteMDP.from_arrays if needed is _DENSE else FiniteMDP.from_outcomes
    return build(**{key: given[key] for key in needed + _EXTRAS if key in given})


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
