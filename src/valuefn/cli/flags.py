"""Every flag that commands share, under the name of its Python keyword, and the groups in which they go."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Flag:
    metavar: str | None
    help: str
    kind: Any = str
    default: Any = None
    """None leaves the choice to the Python function, and `...` makes the flag required."""
    spelling: str | None = None
    """If it is not the keyword with hyphens."""


@dataclass(frozen=True)
class Positional(Flag):
    default: Any = ...


LEARNING = "method features steps episodes alpha gamma lam n epsilon trace form memory policy behaviour"
COLUMNS = "episode time state reward time_to_go outcome terminal action propensity"
FILE_FORMAT = "sep decimal dates encoding header sheet repeats unkeyed case"
SETTINGS = "pairs config overwrite"
_ENDINGS = "terminal end_at truncated"
TOPICS = {
    "The columns": f"episode time state categorical numeric {_ENDINGS} next_state duration until",
    "What to predict": "reward time_to_go outcome reward_on reward_per horizon gamma gamma_per as_of",
    "Choosing actions": "action propensity allowed control cost budget cluster goal caution holdout",
    "The environment": "env env_arg wrapper memory",
    "Evaluating a given policy": "policy behaviour on_policy",
    "How to learn (optional)": "method features steps preset form init alpha lam n epsilon trace ridge",
    "How the file is written (optional)": FILE_FORMAT,
    "Running and saving": f"seed workers ray checkpoint_every score tensorboard trust {SETTINGS} json help",
}
"""The headings of a command's help. A flag under none of them is a main one."""

_SCHEDULE = "or a schedule START..END@STEPS"
_LOGS = "CSV, Excel, Parquet, Arrow, JSON Lines, XES or .npz files, a folder, a glob, or minari:ID."
FLAGS = {
    "env": Positional("ENV", "A Gymnasium id, module:Id, module:simulator, or an MDP file."),
    "run": Positional("DIR", "A run folder.", Path),
    "log": Positional("LOG", _LOGS, list[str]),
    # How to learn
    "env_arg": Flag("KEY=VALUE", "An option for the environment.", list[str]),
    "wrapper": Flag("MODULE:NAME", "Put this wrapper around the environment. Repeat it for more.", list[str]),
    "score": Flag(
        None, "Whether to play the final policy on fresh seeds.", bool, spelling="--score/--no-score"
    ),
    "method": Flag("NAME[:KEY=VALUE,...]", "How to learn, such as sarsa or td."),
    "features": Flag("KIND[:KEY=VALUE,...]", "Such as tiles:tilings=8,tiles=8. Join kinds with +."),
    "alpha": Flag("X", f"The step size: a number, 1/N, {_SCHEDULE}."),
    "gamma": Flag("X", "The discount, from 0 to 1, for a step or a simulator's unit of time.", float),
    "lam": Flag("X", "λ: 0 bootstraps after one step, and 1 is Monte Carlo."),
    "n": Flag("N", "Use n-step returns."),
    "epsilon": Flag("X", f"The chance of a random action, {_SCHEDULE}."),
    "steps": Flag("N", "How many steps to learn from in all."),
    "episodes": Flag("N", "Stop after so many episodes in all.", int),
    "trace": Flag("KIND", "true-online, accumulating or replacing."),
    "form": Flag("KIND", "Of the action values: action-out, action-in or per-axis."),
    "memory": Flag("KEY=VALUE,...", "Of the past, such as stack=4,actions=1."),
    "policy": Flag("WHICH", "The policy: uniform, a run folder, a .json table, or module:function."),
    "behaviour": Flag("WHICH", "The policy to follow, if it is another."),
    "init": Flag("DIR", "Start from the model that train or fit stored there."),
    "baseline": Flag("WHICH", "The rule to beat: module:function, a run folder or a .json table."),
    "require": Flag(
        '"NAME<=X"', "A limit on a simulator's side measure, or >=. Repeat it for more.", list[str]
    ),
    "on_policy": Flag(None, "Drop the problem's behaviour and weighting.", bool),
    "seed": Flag("N", "The seed that decides everything random.", int),
    "preset": Flag("NAME", "Published settings of dqn: nature, rainbow or data-efficient."),
    "pairs": Flag("KEY=VALUE", "Any other setting, by name.", list[str], spelling="--set"),
    "config": Flag("FILE.toml", "Settings by name. Flags win over them.", Path),
    # What a log's columns mean
    "episode": Flag("COL[,COL]", "The columns that the rows of one episode share.", list[str]),
    "as_of": Flag("TIME", "The log is known up to this moment. Or last-row: each episode up to its own."),
    "duration": Flag("COL", "A row is a spell of this length."),
    "until": Flag("COL", "A row is a spell that ends then, or is still open if this is empty."),
    "reward_per": Flag("AMOUNT", "A spell's --reward is its rate for each such time, such as month."),
    "horizon": Flag("AMOUNT", "Count only what comes within this time, such as 90days."),
    "gamma_per": Flag("UNIT", "Apply --gamma for each such unit of time, and not for each row."),
    "time": Flag("COL", "The column that orders the rows: dates or numbers."),
    "state": Flag(
        "COL[,COL]",
        "What is known at a row. Also history such as @elapsed or @previous:COL, and positions such as 3-26.",
        list[str],
    ),
    "reward": Flag("COL", "Predict the sum of this column that is still to come."),
    "time_to_go": Flag("UNIT", "Predict the time left, such as in days, hours or steps."),
    "outcome": Flag("COL[=VALUE]", "Predict how an episode ends, from its last row. 0 or 1 gives a chance."),
    "terminal": Flag("COL[=VALUE]", "An episode has finished if its last row matches."),
    "end_at": Flag("last|first", "With first, the first match of --terminal ends an episode."),
    "truncated": Flag("COL", "A flag that marks where an episode was cut short."),
    "next_state": Flag("COL[,COL]", "The next state. Columns named next_* are found unasked."),
    "reward_on": Flag("WHEN", "Whether a row's reward is earned on leaving it, or on arrival."),
    "categorical": Flag("COL[,COL]", "State columns whose numbers are mere labels."),
    "numeric": Flag("COL[,COL]", "State columns whose text holds numbers."),
    "action": Flag("COL[,COL]", "The action taken at a row."),
    "allowed": Flag("COL", "The actions that a row allows, with commas, semicolons or bars between them."),
    "propensity": Flag("COL", "The probability with which that action was taken."),
    "control": Flag("ACTION", "The action that uplifts are measured against."),
    "cost": Flag("ACTION=X,...", "What actions cost, in the reward's unit. Or one number, or a column."),
    "budget": Flag("X", "The most that the advised actions may cost over all the rows.", float),
    "cluster": Flag("COL", "The unit that was randomised, such as the store. Or none."),
    "goal": Flag("max|min", "Whether a policy should earn much or little. [default: max]"),
    # How a log's file is written
    "sep": Flag("CHAR", "The separator, or tab or space, if it is not found."),
    "decimal": Flag("CHAR", "The decimal mark, . or , where the file leaves it open."),
    "dates": Flag("HOW", "day-first, month-first, excel, epoch-seconds, number, or a strptime format."),
    "encoding": Flag("NAME", "The file's encoding, if not UTF-8, UTF-16 or Windows-1252."),
    "header": Flag(None, "Whether the file names its columns.", bool, spelling="--header/--no-header"),
    "sheet": Flag("NAME[,NAME]", "The sheets of a workbook that hold the log."),
    "repeats": Flag("keep|drop", "Whether rows that repeat others are separate events."),
    "unkeyed": Flag("drop", "Leave out the rows that have no --episode."),
    "case": Flag("keep|ignore", "Whether letter case tells labels apart."),
    # Where it runs, and what it writes
    "workers": Flag("N", "How many processes. [default: one a core]", int),
    "ray": Flag("ADDRESS", "Use this Ray cluster, or start a `local` one."),
    "checkpoint_every": Flag("STEPS", "How often to save. [default: 10 s]"),
    "overwrite": Flag(None, "Replace what --out already holds.", bool, False),
    "trust": Flag(None, "Import the modules that someone else's folder names.", bool),
    "json": Flag(None, "Print the result as one JSON object.", bool, False),
}
