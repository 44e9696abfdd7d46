"""A result as one self-contained web page."""

import base64
import io
import warnings
from contextlib import suppress
from pathlib import Path

from matplotlib import style
from matplotlib.figure import Figure

from lindley.control import Control
from lindley.errors import OutOfTime
from lindley.files.writing import write_text
from lindley.report.contents import contents
from lindley.report.parts import Gallery, Picture
from lindley.results.base import Result
from lindley.results.blocks import as_html, template

_INCHES = (4.2, 3.0)  # about a phone's width, so that lettering keeps its size there
_STYLE = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "svg.fonttype": "none",  # the reader's fonts have the characters that Matplotlib's lack
    "svg.hashsalt": "lindley",
}


def write_page(result: Result, path: str | Path, command: str) -> None:
    if not Control.current().expired:
        with suppress(OutOfTime):
            return write_text(path, _page(result, command, pictures=True))
    write_text(path, _page(result, command, pictures=False))


def _page(result: Result, command: str, pictures: bool) -> str:
    title, kind, sections = contents(result, command)
    if not pictures:
        for items in sections.values():
            items[:] = [item for item in items if not isinstance(item, Gallery)]
        sections["Pictures"] = ["Work was stopped early, so the pictures and checks are left out."]
    return template("lindley.report", "page.html").render(
        title=title or kind,
        kind=f"Lindley · {kind}" if title else "Lindley",
        sections=sections,
        as_html=as_html,
        data_uri=_data_uri,
    )


def _data_uri(picture: Picture) -> str:
    """The picture in SVG, drawn apart from pyplot and from the user's style."""
    Control.current().check()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_INCHES[0], _INCHES[1] * picture.height), layout="constrained")
        picture.draw(ax=figure.add_subplot())
        figure.savefig(svg := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
