"""The flags that say what a log's columns mean, and how its file is written."""

from typing import Annotated, Any

from typer import Argument, Option


def _flag(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


Log = Annotated[
    list[str],
    Argument(
        metavar="LOG",
        help="CSV, Excel, Parquet, JSON Lines, XES or .npz files, a folder, a glob, or minari:ID.",
    ),
]

Episode = Annotated[list[str] | None, _flag("COL[,COL]", "The columns that the rows of one episode share.")]
Time = Annotated[str | None, _flag("COL", "The column that orders the rows: dates or numbers.")]
State = Annotated[
    list[str] | None,
    _flag("COL[,COL]", "What is known at a row. Also @step, @elapsed, and positions such as 3-26."),
]
Reward = Annotated[str | None, _flag("COL", "Predict the sum of this column that is still to come.")]
TimeToGo = Annotated[str | None, _flag("UNIT", "Predict the time left, such as in days, hours or steps.")]
Terminal = Annotated[str | None, _flag("COL[=VALUE]", "An episode has finished if its last row matches.")]
EndAt = Annotated[
    str | None, _flag("last|first", "With first, the first match of --terminal ends an episode.")
]
Truncated = Annotated[str | None, _flag("COL", "A flag that marks where an episode was cut short.")]
NextState = Annotated[
    str | None, _flag("COL[,COL]", "The next state. Columns named next_* are found unasked.")
]
RewardOn = Annotated[
    str | None, _flag("WHEN", "Whether a row's reward is earned on leaving it, or on arrival.")
]
Categorical = Annotated[str | None, _flag("COL[,COL]", "State columns whose numbers are mere labels.")]
Action = Annotated[str | None, _flag("COL", "The action taken at a row.")]
Propensity = Annotated[str | None, _flag("COL", "The probability with which that action was taken.")]
Goal = Annotated[str | None, _flag("max|min", "Whether a policy should earn much or little. [default: max]")]

Sep = Annotated[str | None, _flag("CHAR", "The separator, or tab or space, if it is not found.")]
Decimal = Annotated[str | None, _flag("CHAR", "The decimal mark, . or , where the file leaves it open.")]
Dates = Annotated[
    str | None, _flag("HOW", "day-first, month-first, excel, epoch-seconds, number, or a strptime format.")
]
Encoding = Annotated[str | None, _flag("NAME", "The file's encoding, if not UTF-8, UTF-16 or Windows-1252.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the file names its columns.")]
Sheet = Annotated[str | None, _flag("NAME[,NAME]", "The sheets of a workbook that hold the log.")]
Repeats = Annotated[str | None, _flag("keep|drop", "Whether rows that repeat others are separate events.")]
Case = Annotated[str | None, _flag("keep|ignore", "Whether letter case tells labels apart.")]
