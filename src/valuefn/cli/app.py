"""The `valuefn` program: its commands, and how failures end."""

import importlib
import pkgutil
import sys

import typer

from valuefn.cli import commands
from valuefn.cli.command import Grouped
from valuefn.cli.output import EXIT_STATUS, prepare_streams
from valuefn.errors import InputError

app = typer.Typer(
    help="Learn value functions from a simulator or a log.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for module in pkgutil.iter_modules(commands.__path__):
    command = importlib.import_module(f"{commands.__name__}.{module.name}").command
    app.command(module.name, cls=Grouped, epilog=command.example)(command)


def main() -> None:
    prepare_streams()
    try:
        app(prog_name="valuefn")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(EXIT_STATUS["bad input"])
