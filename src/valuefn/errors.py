"""The errors that users are meant to see, and importing what may be missing."""

import importlib
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from types import ModuleType


class InputError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


class NeedsFeatures(InputError):
    """A model cannot be used without the user's own features, which no file can hold."""


class UnfamiliarRows(UserWarning):
    """A model is asked about labels, gaps or numbers that its log never had."""


class NotCompiled(UserWarning):
    """A simulator runs in Python, and so slowly. The message has the line, and what to write instead."""


class Mismatch(InputError):
    """A compiled simulator gave another result than its Python. Nothing that was learned from it is kept."""


class Diverged(ArithmeticError):
    """The weights have blown up. The message says what to change."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones."""
    names = sorted(known)
    close = get_close_matches(name, names, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {what} {name!r}.{guess} Choose from: {', '.join(names) or 'none'}.")


def no_policy(purpose: str) -> InputError:
    """The error for a model that only predicts."""
    return InputError(f"This model holds the values of a given policy, so it cannot {purpose}.")


def require(module: str, extra: str) -> ModuleType:
    """Import a module that needs one of valuefn's extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which comes with the {extra!r} extra. "
            f"In valuefn's source folder, run: pip install '.[{extra}]'"
        ) from error


def search_working_folder() -> None:
    """Let a module that the user names be found in the working folder, where a script does not look."""
    if "" not in sys.path:
        sys.path.append("")
