"""What a log's columns mean, and how its file is written."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator

from valuefn.core.settings import Settings
from valuefn.errors import InputError
from valuefn.logs.history import Derived
from valuefn.logs.labels import as_label

STEP, ELAPSED = "@step", "@elapsed"
NO_STATE = "@none"
"""The state of a log that has none but its episodes' history. It is always 0."""
_COUNTED = ("step", "steps", "row", "rows")
NONE = "none"
FILE = "@file"
"""A column that every log has: the file or sheet that a row is in."""


def _as_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return [str(name) for name in value] if hasattr(value, "__iter__") else [str(value)]


def _joined(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _as_cost(value: Any) -> Any:
    """Text such as `letter=1,call=4` gives a mapping, and a number gives a number. Other text is a column."""
    if hasattr(value, "items") or (isinstance(value, str) and "=" in value):
        pairs = _named_amounts(value) if isinstance(value, str) else list(value.items())
        costs = {as_label(name): _as_amount(amount) for name, amount in pairs}
        if len(costs) < len(pairs):
            raise ValueError("it names an action twice")
        return costs
    return value if isinstance(value, str) and not re.fullmatch(r"[-+\d.,\s]+", value) else _as_amount(value)


def _named_amounts(text: str) -> list[tuple[str, str]]:
    """A comma or a semicolon parts them, unless it lies within a number."""
    parts = re.split(r"[;,](?=[^=]*=)(?!\d+[;,])", text.strip(" ,;"))
    return [(name, amount) for name, _, amount in (part.rpartition("=") for part in parts)]


def _as_amount(value: Any) -> float:
    try:
        amount = float(value)
    except (TypeError, ValueError):
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError(f"a cost is a number of at least 0, such as 1.5, and {value!r} is not")
    return amount


Name = Annotated[str, BeforeValidator(str)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Columns(Settings):
    """The part that each column plays. A column is given by its name, or by its position from 1."""

    episode: Names = ()
    time: Name | None = None
    state: Names = ()
    reward: Name | None = None
    time_to_go: str | None = None
    """A unit. The reward is then the time to the next row."""
    terminal: Name | None = None
    """A column of flags, or `COLUMN=VALUE[,VALUE]`."""
    truncated: Name | None = None
    next_state: Names = ()
    reward_on: Literal["leaving", "arrival"] = "leaving"
    categorical: Names = ()
    """State columns whose numbers are mere labels."""
    numeric: Names = ()
    """State columns whose text holds numbers."""
    action: Annotated[str, BeforeValidator(_joined)] | None = None
    """A column, or several with commas between them."""
    propensity: Name | None = None
    """The probability that the logged policy gave to the action taken."""
    end_at: Literal["last", "first"] = "last"
    """Whether only an episode's last row can end it, or the first that matches `terminal` does."""
    duration: Name | None = None
    until: Name | None = None
    """With this or `duration`, a row is a spell, and the column holds its end or its length."""
    outcome: Name | None = None
    """A column, or `COLUMN=VALUE[,VALUE]`, whose last row says how an episode ended."""
    reward_per: Name | None = None
    """An amount of time. A spell's `reward` is then its rate for each such time, and not its total."""
    allowed: Name | None = None
    """A column that lists the actions which each row allows. It becomes the state's last."""
    cluster: Name | None = None
    """The unit that was randomised, if that was not the episode, or `none`."""
    control: Annotated[str, BeforeValidator(as_label)] | None = None
    """The action against which effects are measured."""
    cost: Annotated[dict[str, float] | float | str, BeforeValidator(_as_cost)] | None = None
    """What each action costs, what all but the control do, or the column that says."""

    def __post_init__(self) -> None:
        if self.reward and self.time_to_go:
            raise InputError("Give either --reward or --time-to-go, not both")
        if self.outcome and (self.reward or self.time_to_go or self.reward_on == "arrival"):
            raise InputError("--outcome takes the place of --reward, --reward-on and --time-to-go")
        if self.duration and self.until:
            raise InputError("Give either --duration or --until, not both")
        if self.reward_per and not self.accrues:
            raise InputError(
                "--reward-per makes --reward a spell's rate, so it needs --until or --duration too"
            )
        if self.accrues and (self.action or self.reward_on == "arrival"):
            raise InputError("A spell earns its --reward as it goes, so it takes no --action or --reward-on")
        for name in set(self.categorical) & set(self.numeric):
            raise InputError(f"Column {name!r} cannot be both --categorical and --numeric")
        for name in ("cluster", "control", "cost"):
            if getattr(self, name) is not None and not self.action:
                raise InputError(f"--{name} is for comparing actions, so it needs --action")
        if self.propensity and not self.action:
            raise InputError("--propensity is the probability of the action taken, so it needs --action")

    @property
    def cost_column(self) -> str | None:
        return self.cost if isinstance(self.cost, str) else None

    @property
    def cluster_column(self) -> str | None:
        return None if self.cluster == NONE else self.cluster

    @property
    def logged_state(self) -> tuple[str, ...]:
        """The state columns that the file itself holds."""
        return tuple(name for name in self.state if not Derived.parse(name))

    @property
    def derived(self) -> dict[str, Derived]:
        """The state columns that are computed from the rows so far."""
        return {name: found for name in self.state if (found := Derived.parse(name))}

    @property
    def needs_past(self) -> bool:
        return any(each.needs_past for each in self.derived.values())

    @property
    def spells(self) -> bool:
        return bool(self.duration or self.until)

    @property
    def accrues(self) -> bool:
        """Whether each row earns its reward evenly over its spell."""
        return self.spells and bool(self.reward)

    @property
    def counts_rows(self) -> bool:
        """Whether a time to go would be a number of rows."""
        return not (self.time or self.spells) or (self.time_to_go or "").lower() in _COUNTED

    @property
    def ends_on_row(self) -> bool:
        """Whether a finished episode's last row is the end itself, as opposed to a last step."""
        return bool(self.time_to_go and not self.spells) or self.reward_on == "arrival"

    def mentioned(self) -> list[str]:
        singles: tuple[str | None, ...] = (
            self.time,
            self.reward,
            self.truncated,
            *((each or "").partition("=")[0] for each in (self.terminal, self.outcome)),
        )
        singles += (*(self.action or "").split(","), self.propensity, self.duration, self.until)
        singles += (self.cluster_column, self.cost_column)
        singles += tuple(each.column for each in self.derived.values())
        return [*self.episode, *self.logged_state, *self.next_state, *filter(None, singles)]


class Spelling(Settings):
    """How a file is written. What is left as None is found from the file."""

    sep: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: str | None = None
    """`day-first`, `month-first`, `excel`, `epoch-seconds` and the like, `number` or a strptime format."""
    encoding: str | None = None
    header: bool | None = None
    sheet: Names = ()
    as_of: Name | None = None
    """The moment up to which the log is known, or `last-row` if each episode was watched up to its own."""
    repeats: Literal["keep", "drop"] | None = None
    """Whether rows that repeat others are events of their own."""
    unkeyed: Literal["drop"] | None = None
    """Whether rows with no `episode` are left out."""
    case: Literal["keep", "ignore"] | None = None
    """Whether labels that differ only in letter case are different."""

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"Unknown --encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16") from None


@dataclass(frozen=True)
class Reading:
    """How a log turned out to be written."""

    given: Spelling = field(default_factory=Spelling)
    sep: str | None = None
    clock: str | None = None
    """The spelling of the times, which settles their unit."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The decimal mark or the spelling of dates, by the folded name of each column that had one."""
    local: bool = True
    """Whether `@hour` and `@weekday` go by local time. In fits of format 2 they go by UTC."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"given": self.given.to_json()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "given": Spelling(**data["given"])})
