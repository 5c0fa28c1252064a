"""Finding columns by name or position, and the names that logs commonly use."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from valuefn.errors import InputError, unknown
from valuefn.logs.history import FORMS, Derived
from valuefn.logs.settings import ELAPSED, FILE, NO_STATE, STEP, Columns

XES_CASE, _XES_TIME = "case:concept:name", "time:timestamp"
_EPISODE = ("episode", "episode_id", XES_CASE)
_PROPENSITY = ("propensity", "propensities", "pscore")
_REWARD = ("reward", "rewards")
_TERMINATED = ("terminated", "terminals", "terminations", "terminal")
_DONE = ("done", "dones")
_TRUNCATED = ("truncated", "timeouts", "truncations", "timeout")
_STATE = re.compile(r"(state|obs|observation)s?\d*")
USUAL = (*_EPISODE, *_REWARD, *_TERMINATED, *_DONE, *_TRUNCATED, "state", "observation")


@lru_cache(maxsize=2**16)
def fold(name: str) -> str:
    """A name without the case, spacing and punctuation in which headers differ."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]", "", plain) or plain.strip()


@lru_cache(maxsize=16)
def _places(header: tuple[str, ...]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, title in enumerate(header):
        places[fold(title)].append(place)
    return dict(places)


def _matches(name: str, header: Sequence[str]) -> list[int]:
    alike = _places(tuple(header)).get(fold(name), [])
    alike = [i for i in alike if header[i] == name] or alike
    return alike or ([int(name) - 1] if name.isdecimal() and 1 <= int(name) <= len(header) else [])


def has(name: str, header: Sequence[str]) -> bool:
    return name == FILE or bool(_matches(name, header))


def position(name: str, header: Sequence[str], flag: str) -> int:
    """Where a column is, counted from 0. `flag` is the option that named it."""
    found = _matches(name, header)
    if not found:
        if all(title.isdecimal() for title in header):
            raise InputError(
                f"Unknown {flag} column {name!r}. The log seems to have no header: give positions "
                f"from 1 to {len(header)}, or pass --header."
            )
        raise unknown(f"{flag} column", name, [*FORMS.values(), FILE] if name.startswith("@") else header)
    if len(found) > 1:
        places = " or ".join(str(i + 1) for i in found)
        raise InputError(f"Several columns are called {name!r}. Give {flag} its position instead: {places}.")
    return found[0]


def split_terminal(terminal: str, header: Sequence[str]) -> tuple[str, str | None]:
    """The column in the `COLUMN[=VALUE]` of `--terminal` or `--outcome`, and the value if there is one."""
    name, equals, value = terminal.partition("=")
    return (name.strip(), value.strip()) if equals and terminal not in header else (terminal, None)


def split_action(action: str | None, header: Sequence[str]) -> list[str]:
    """The columns of an action."""
    return (
        [] if not action else [action] if action in header else [each.strip() for each in action.split(",")]
    )


def is_done_flag(name: str) -> bool:
    """Whether a flag of this name is also set at time limits."""
    return fold(name) in _DONE


def resolve(columns: Columns, header: Sequence[str]) -> Columns:
    """The same columns as the header spells them, with the parts left open filled from the usual names."""

    def title(name: str, flag: str) -> str:
        place = position(name, header, flag)
        return header[place] if _matches(header[place], header) == [place] else str(place + 1)

    def titles(names: Sequence[str], flag: str) -> list[str]:
        spread = [each for name in names for each in _spread(name, header)]
        return list(dict.fromkeys(n if n == FILE or Derived.parse(n) else title(n, flag) for n in spread))

    def valued(given: str, flag: str) -> str:
        name, value = split_terminal(given, header)
        return title(name, flag) + ("" if value is None else f"={value}")

    def usual(*names: str) -> str | None:
        return next((title(name, name) for name in names if has(name, header)), None)

    def usual_flag(*names: str) -> str | None:
        """A column that the user gave as a state is no flag, whatever its name."""
        return usual(*(name for name in names if fold(name) not in map(fold, columns.state)))

    episode = titles(columns.episode, "--episode") or list(filter(None, [usual(*_EPISODE)]))
    time = title(columns.time, "--time") if columns.time else None
    if not time and (found := usual(*_EPISODE)) and found in episode:
        time = usual(_XES_TIME) or (usual("step") if not columns.episode or FILE in episode else None)
    reward = title(columns.reward, "--reward") if columns.reward else None
    duration, until = (
        name and title(name, flag)
        for name, flag in ((columns.duration, "--duration"), (columns.until, "--until"))
    )
    if not (reward or columns.time_to_go or columns.spells or columns.outcome or (reward := usual(*_REWARD))):
        raise InputError(
            "Say what to predict: --reward COLUMN for the sum of a column still to come, "
            "--time-to-go UNIT for the time left, or --outcome COLUMN for how an episode ends. "
            f"The columns are: {', '.join(header)}."
        )
    terminal = (
        valued(columns.terminal, "--terminal") if columns.terminal else usual_flag(*_TERMINATED, *_DONE)
    )
    outcome = valued(columns.outcome, "--outcome") if columns.outcome else None
    truncated = title(columns.truncated, "--truncated") if columns.truncated else usual_flag(*_TRUNCATED)
    state = titles(columns.state, "--state") or usual_state(header)
    actions = [title(name, "--action") for name in split_action(columns.action, header)]
    action, allowed = (
        ",".join(actions) or None,
        title(columns.allowed, "--allowed") if columns.allowed else None,
    )
    if allowed and not action:
        raise InputError("--allowed lists the actions that a row allows, so it needs --action.")
    propensity = usual(*_PROPENSITY) if action and not columns.propensity else None
    if propensity in (*state, *actions, reward):
        propensity = None
    if columns.propensity and (columns.propensity != "none" or has("none", header)):
        propensity = title(columns.propensity, "--propensity")
    cluster = columns.cluster if not columns.cluster_column else title(columns.cluster_column, "--cluster")
    cost = title(columns.cost_column, "--cost") if columns.cost_column else columns.cost
    if columns.end_at == "first" and not terminal:
        raise InputError("--end-at first needs --terminal, to say which rows end an episode.")
    if not columns.state:
        state = [name for name in state if name not in actions]
    for name in set(actions) & {*state, *episode, time, reward, outcome}:
        raise InputError(f"Column {name!r} is the --action, so it can play no other part, such as --state.")
    if not state and time and (episode or columns.spells):
        state = [NO_STATE]
    if not state:
        parts = (*episode, time, reward, outcome, terminal, truncated, action, propensity)
        others = [name for name in header if name not in parts]
        raise InputError(
            "Give --state the columns that describe a row. Leave out any that was filled in later, since it "
            f"would give away the future. Choose from: {', '.join([*others, STEP, ELAPSED])}."
        )
    for name in state:
        if (derived := Derived.parse(name)) and derived.needs_time and not (time or columns.spells):
            raise InputError(f"{name} needs --time. Without one, use {STEP}.")
        if derived and derived.kind == "total" and not reward:
            raise InputError(f"{name} adds up the --reward, and there is none.")
    if allowed:
        state = [*(name for name in state if name != allowed), allowed]
    logged = [name for name in state if not Derived.parse(name)]
    following = titles(columns.next_state, "--next-state")
    if following and (len(following) != len(logged) or columns.ends_on_row or columns.spells):
        raise InputError(
            f"--next-state needs one column for each of {', '.join(logged)}, and a reward earned on leaving."
        )
    if (
        logged
        and not (following or columns.ends_on_row or columns.spells)
        and all(has(f"next_{name}", header) for name in logged)
    ):
        following = [title(f"next_{name}", "--next-state") for name in logged]
    return columns.replace(
        episode=episode,
        time=time,
        state=state,
        reward=reward,
        outcome=outcome,
        terminal=terminal,
        truncated=truncated,
        next_state=following,
        action=action,
        allowed=allowed,
        propensity=propensity,
        cluster=cluster,
        cost=cost,
        duration=duration,
        until=until,
        categorical=titles([*columns.categorical, *filter(None, [allowed])], "--categorical"),
        numeric=titles(columns.numeric, "--numeric"),
    )


def _spread(name: str, header: Sequence[str]) -> list[str]:
    """The elements of a vector or record, the positions in a range such as `3-26`, or else the name alone."""
    if not has(name, header) and (elements := _elements(name, header)):
        return elements
    span = re.fullmatch(r"(\d{1,6})(?:-|\.\.)(\d{1,6})", name)
    if not span or name in header or int(span[1]) > int(span[2]):
        return [name]
    return [str(i) for i in range(int(span[1]), int(span[2]) + 1)]


def _elements(name: str, header: Sequence[str]) -> list[str]:
    stems = (re.fullmatch(r"(.+?)((_\d+)+|(\[\d+\])+|\.\D.*)", title) for title in header)
    return [found[0] for found in stems if found and fold(found[1]) == fold(name)]


def usual_state(header: Sequence[str]) -> list[str]:
    folded = {fold(name) for name in header}
    paired = [
        name
        for name in header
        if fold(f"next_{name}") in folded and fold(name).rstrip("s0123456789") != "action"
    ]
    return paired or [name for name in header if _STATE.fullmatch(fold(name.partition(".")[0]))]
