"""Limits on a simulator's side measures, as `--require` states them."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from valuefn.errors import InputError, unknown

_SPELLING = re.compile(r"\s*(?P<name>[^<>=]+?)\s*(?P<side><=|>=)\s*(?P<bound>\S+)\s*")


class Requirement(NamedTuple):
    name: str
    sign: int
    """1 for an upper bound, and −1 for a lower one."""
    bound: float

    @classmethod
    def parse(cls, text: Any) -> Self:
        match = _SPELLING.fullmatch(str(text).replace("≤", "<=").replace("≥", ">="))
        try:
            if match and math.isfinite(bound := float(match["bound"])):
                return cls(match["name"], 1 if match["side"] == "<=" else -1, bound)
        except ValueError:
            pass
        raise InputError(f'--require takes a limit such as "lost<=0.25" or "served>=4.5", not {text!r}.')

    def excess(self, mean: Any) -> Any:
        """How far a mean is beyond the limit. It is negative within it."""
        return self.sign * (mean - self.bound)

    def verdict(self, interval: tuple[float, float]) -> str:
        least, most = sorted(map(self.excess, interval))
        return "met" if most <= 0 else "broken" if least > 0 else "cannot tell"

    def __str__(self) -> str:
        return f"{self.name}{'<=' if self.sign > 0 else '>='}{self.bound:.15g}"


def spellings(given: Any) -> tuple[str, ...] | None:
    """One limit or several, each in its stored form."""
    texts = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return tuple(str(Requirement.parse(text)) for text in texts) or None


def check_names(requirements: Sequence[Requirement], measures: Sequence[str]) -> None:
    for each in requirements:
        if not measures:
            raise InputError(
                "--require limits a number that a vf.Simulator's step returns by name, as in "
                f'`return state, reward, False, {{"{each.name}": x}}`. This environment has none.'
            )
        if each.name not in measures:
            raise unknown("measure", each.name, measures)
