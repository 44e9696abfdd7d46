"""The `lindley` command."""

import sys

import typer

from lindley.cli.design import compare, design, evaluate, size
from lindley.cli.new import new
from lindley.cli.next import next
from lindley.cli.select import select
from lindley.errors import LindleyError

app = typer.Typer(
    help="Bayesian design of experiments: which runs to make, and how much they will teach.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def options() -> None:
    pass


for command in (design, evaluate, compare, next, size):
    app.command()(command)
app.command()(select)
app.command()(new)


def main() -> None:
    try:
        app()
    except LindleyError as error:
        print(f"lindley: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
