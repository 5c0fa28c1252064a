"""Arrays and JSON under names that are paths: the one form in which models and checkpoints are stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from valuefn.core.arrays import Arrays

T = TypeVar("T")


@dataclass(frozen=True)
class Bundle:
    """Named arrays, and the JSON data that explains them. The names are part of the stored format."""

    data: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    def joined(self, **parts: Self | None) -> Self:
        """This bundle with others inside it, each under its name. One that is None is left out."""
        given = {name: part for name, part in parts.items() if part is not None}
        data = self.data | {name: part.data for name, part in given.items()}
        return type(self)(data, self.arrays | nest(**{name: part.arrays for name, part in given.items()}))

    def part(self, name: str) -> Self:
        """One of the bundles that were `joined`."""
        return type(self)(self.data.get(name, {}), under(name, self.arrays))


def nest(**groups: Mapping[str, T]) -> dict[str, T]:
    """One mapping, with each group's keys behind its name: `nest(a={"b": 1})` is `{"a/b": 1}`."""
    return {f"{group}/{key}": value for group, values in groups.items() for key, value in values.items()}


def under(group: str, values: Mapping[str, T]) -> dict[str, T]:
    """One group of what `nest` made."""
    return {key.removeprefix(f"{group}/"): v for key, v in values.items() if key.startswith(f"{group}/")}
