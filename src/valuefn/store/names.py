"""Flat mappings whose keys are paths, as stored files hold them."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def nest(**groups: Mapping[str, T]) -> dict[str, T]:
    """One mapping, with each group's keys behind its name: `nest(a={"b": 1})` is `{"a/b": 1}`."""
    return {f"{group}/{key}": value for group, values in groups.items() for key, value in values.items()}


def under(group: str, values: Mapping[str, T]) -> dict[str, T]:
    """One group of what `nest` made."""
    return {key.removeprefix(f"{group}/"): v for key, v in values.items() if key.startswith(f"{group}/")}
