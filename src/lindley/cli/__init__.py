"""The `lindley` command."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from lindley import __version__
from lindley.cli.commands import compare, design, evaluate, next, size
from lindley.cli.new import new
from lindley.cli.select import select
from lindley.errors import LindleyError

app = typer.Typer(
    help="Bayesian design of experiments: which runs to make, and how much they will teach.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback(invoke_without_command=True)
def _version(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"lindley {__version__}")


for command in (design, evaluate, compare, next, size, select, new):
    app.command()(command)


def main() -> None:
    # Collecting garbage during the imports and at exit would add half a second to each command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except LindleyError as error:
        print(f"lindley: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
