"""Results as HTML: a fragment for a notebook, or a whole page."""

import base64
import io
import warnings
from functools import cache
from pathlib import Path

import jinja2

from lindley.files.writing import check_writable, write_text
from lindley.report.parts import Picture
from lindley.results.base import Block, Result

_INCHES = (4.2, 3.0)  # about a phone's width, so that lettering keeps its size there
_STYLE = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "svg.fonttype": "none",  # the reader's fonts have the characters that Matplotlib's lack
    "svg.hashsalt": "lindley",
}


def as_html(blocks: list[Block]) -> str:
    return _templates().get_template("blocks.html").render(items=blocks)


def write_report(result: Result, path: str | Path, command: str = "") -> None:
    from lindley.report.contents import contents

    check_writable(path)
    write_text(path, _templates().get_template("page.html").render(page=contents(result, command)))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lindley.report", "html"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(address=_address, kind=lambda item: type(item).__name__)
    return templates


def _address(picture: Picture) -> str:
    """The picture as a data URI. It is drawn apart from pyplot and from the user's style."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_INCHES[0], _INCHES[1] * picture.height), layout="constrained")
        picture.draw(ax=figure.add_subplot())
        figure.savefig(svg := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
