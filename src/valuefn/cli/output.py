"""What commands print. Standard output carries the result alone."""

import codecs
import io
import json
import sys
import warnings
from typing import Any

import typer

Output = tuple[dict[str, Any], str]
"""A command's result, for --json and in words."""
EXIT_STATUS = {"finished": 0, "refuted": 1, "bad input": 2, "diverged": 3, "interrupted": 130}
_SPELLINGS = {"α": "alpha", "γ": "gamma", "δ": "delta", "ε": "epsilon", "λ": "lambda", "–": "-", "−": "-"}


def prepare_streams() -> None:
    """Make warnings one line, and spell out what a stream's encoding lacks, as a file's does on Windows."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    codecs.register_error("spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell")


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(char) or ascii(char)[1:-1] for char in lacking), error.end


def finish(result: dict[str, Any], text: str, as_json: bool) -> None:
    """Print a result, as JSON or in words, and exit as its `status` says."""
    from valuefn.store.files import to_strict_json

    print(json.dumps(to_strict_json(result)) if as_json else text)
    if as_json and result.get("message"):
        print(result["message"], file=sys.stderr)
    raise typer.Exit(EXIT_STATUS[result.get("status", "finished")])
