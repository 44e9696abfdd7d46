"""The paragraphs and tables in which a result is told, and their form in a terminal or in HTML."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from io import StringIO
from typing import Any


@dataclass(frozen=True)
class Table:
    """A table with its cells already formatted."""

    title: str
    header: list[str]
    rows: list[list[str]]


Block = str | Table  # plain text, which each renderer escapes


def show(blocks: list[Block], **console_options: Any) -> None:
    """Print to the terminal, unless Rich's options say otherwise."""
    from rich import box, cells, console, table
    from rich.text import Text

    screen = console.Console(**console_options)
    for index, block in enumerate(blocks):
        if index and (isinstance(block, Table) or isinstance(blocks[index - 1], Table)):
            screen.print()
        if isinstance(block, str):
            screen.print(Text(block))
            continue
        # A narrow terminal must never cut digits off a design.
        columns = zip(block.header, *block.rows, strict=True)
        width = sum(3 + max(map(cells.cell_len, column)) for column in columns)
        grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, width=width)
        for name in block.header:
            grid.add_column(Text(name), justify="right", no_wrap=True)
        for row in block.rows:
            grid.add_row(*map(Text, row))
        screen.print(Text(block.title, style="bold"))
        screen.print(grid, crop=False)


def as_text(blocks: list[Block]) -> str:
    show(blocks, file=(buffer := StringIO()), width=100, force_jupyter=False)
    return buffer.getvalue().rstrip()


def as_html(blocks: list[Block]) -> str:
    return template("lindley.results", "blocks.html").render(blocks=blocks)


@cache
def template(package: str, name: str) -> Any:
    """A Jinja template that escapes all that it is given."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda file: (files(package) / file).read_text("utf-8")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template(name)
