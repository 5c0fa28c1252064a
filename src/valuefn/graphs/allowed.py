"""A column that lists the allowed actions, read in the graph as `logs/allowed.py` reads it."""

import re
from collections.abc import Sequence

import numpy as np

from valuefn.core.arrays import Bools
from valuefn.graphs.graph import Tensor, beside
from valuefn.logs.actions import Action
from valuefn.logs.allowed import EMPTY, PADDING, SEPARATORS
from valuefn.logs.labels import FALSE, TRUE, meaning


def listed(cells: Tensor, actions: Sequence[Action]) -> Tensor:
    """By row and action, whether the cell allows it."""
    names = [str(action).strip(PADDING) for action in actions]
    keys = [meaning(name) for name in names]
    separator, padding = (f"[{re.escape(each)}]" for each in (SEPARATORS, PADDING.replace(" \t", "")))
    padding = rf"(\s|{padding})*"
    found = []
    for name, key in zip(names, keys, strict=True):
        spellings = _escaped(name) if keys.count(key) > 1 else f"(?i:{_spellings(name, key)})"
        found.append(
            cells.matches(f"(?s)(.*{separator})?{padding}{spellings}{padding}({separator}.*)?").rows(1)
        )
    named = beside(found)
    empty = cells.matches(rf"\s*(?i:{'|'.join(map(_escaped, EMPTY))})\s*").rows(1)
    return named | (empty & named.astype(float).reduce("Max").equals(0))


def code_of(allowed: Tensor, masks: Bools) -> Tensor:
    """As a column: the last of the fit's labels that allows just the same actions, or -1."""
    agreeing = (2 * allowed.astype(float) - 1) @ (2.0 * masks.T - 1)
    return (agreeing.equals(masks.shape[1]).astype(float) * np.arange(1, len(masks) + 1)).reduce("Max") - 1


def _spellings(name: str, key: str) -> str:
    patterns = [r"\s+".join(map(_escaped, name.split()))]
    if re.fullmatch(r"\d+", key):
        patterns += [rf"0*{key}(\.0*)?", *{"0": FALSE, "1": TRUE}.get(key, ())]
    elif re.fullmatch(r"\d+\.\d+", name):
        patterns.append(f"{_escaped(name)}0*")
    return "|".join(patterns)


def _escaped(text: str) -> str:
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)
