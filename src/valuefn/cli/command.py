"""Making a command of a function: its flags, merged with a settings file, become one dictionary."""

import sys
import tomllib
from collections.abc import Callable
from contextlib import redirect_stdout
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from typer import Argument, Option
from typer.core import TyperCommand

from valuefn.cli.flags import FLAGS, TOPICS, Flag, Positional
from valuefn.cli.output import Output, finish
from valuefn.errors import InputError

Given = dict[str, Any]
"""Keyword arguments for the Python API. A flag that was not given is left out."""
_FEW = 8
"""So many flags need no topics."""


def takes(
    *names: str, example: str, **own: Flag
) -> Callable[[Callable[[Given], Output]], Callable[..., None]]:
    """Give a command these flags, in this order, and --json. `own` adds to or replaces shared ones."""

    def decorate(function: Callable[[Given], Output]) -> Callable[..., None]:
        def command(json: bool, **flags: Any) -> None:
            with redirect_stdout(sys.stderr):  # whatever an environment or a library prints
                result, text = function(_gather(**flags))
            finish(result, text, json)

        listed = " ".join([*names, "json"]).split()
        signature = Signature([_parameter(name, (FLAGS | own)[name]) for name in listed])
        command.__doc__, command.__signature__ = function.__doc__, signature  # type: ignore[attr-defined]
        command.example = f"valuefn {example}"  # type: ignore[attr-defined]
        return command

    return decorate


class Grouped(TyperCommand):
    """A command whose help lists its flags by topic, and ends with an example that is never wrapped."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", "Main options", *TOPICS)}
        flags = self.get_params(ctx)
        for flag in flags:
            topics = (title for title, names in TOPICS.items() if flag.name in names.split())
            title = "Main options" if flag.required or len(flags) <= _FEW else next(topics, "Main options")
            sections["Arguments" if flag.param_type_name == "argument" else title].append(
                flag.get_help_record(ctx)
            )
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"\nExample:\n  {self.epilog}\n")


def _parameter(name: str, flag: Flag) -> Parameter:
    """The flag as Typer reads it."""
    spelling = flag.spelling or f"--{name.replace('_', '-')}"
    if isinstance(flag, Positional):
        declared = Argument(flag.default, metavar=flag.metavar, help=flag.help)
    else:
        declared = Option(flag.default, spelling, metavar=flag.metavar, help=flag.help)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=declared, annotation=flag.kind)


def _gather(config: Path | None = None, pairs: list[str] | None = None, **flags: Any) -> Given:
    """The settings file's values, then those of --set, and then the flags that were given."""
    from valuefn.core.settings import parse_pairs, parse_value

    try:
        stored = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {config} as TOML in UTF-8: {error}.") from error
    named = {key.lower().replace("-", "_"): v for key, v in (stored | parse_pairs(pairs or [])).items()}
    flags = {name: value for name, value in flags.items() if value not in (None, [])}
    for name in flags.keys() & {"episode", "state"}:  # they may be repeated
        flags[name] = ",".join(flags[name])
    for name in flags.keys() & {"steps", "n", "checkpoint_every"}:  # so that 1e6 is a number
        flags[name] = parse_value(flags[name])
    if env_args := parse_pairs(flags.pop("env_arg", [])):
        flags["env_args"] = named.get("env_args", {}) | env_args
    return named | {name: value for name, value in flags.items() if value is not None}
