"""What every result can do: print itself, turn into JSON, and write files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from lindley.files.replacing import check_table
from lindley.files.writing import write_table
from lindley.results.blocks import Block, as_html, as_text

if TYPE_CHECKING:
    from pandas import DataFrame


def data_frame(data: Any) -> DataFrame:
    import pandas as pd  # slow to load, and a command seldom needs it

    return pd.DataFrame(data)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result:
    """Subclasses say what to show; the terminal, the notebook and the report decide how."""

    key_column: ClassVar[str] = ""  # by which a saved table of this kind is recognised

    # The verb supplies it, since reports are built on results and not the other way round.
    reporter: Callable[[Any, str | Path, str], None]

    def blocks(self) -> list[Block]:
        """The answer as paragraphs and tables of plain text, most important first."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The answer as strict JSON data."""
        raise NotImplementedError

    def _rows(self) -> Any:
        """The main table, as a list of records or a dict of columns."""
        raise NotImplementedError

    @property
    def table(self) -> DataFrame:
        """The main table, which `save` writes."""
        return data_frame(self._rows())

    def save(self, path: str | Path) -> None:
        """Write `table` as CSV, TSV or xlsx, by the file's ending."""
        self.check_output(path)
        write_table(self.table, path)

    def check_output(self, path: str | Path) -> None:
        """Refuse to replace a file of another kind."""
        check_table(path, (), self.key_column)

    def report(self, path: str | Path, command: str = "") -> None:
        """Write a self-contained HTML page. It quotes `command` as the way to repeat the work."""
        self.reporter(self, path, command)

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())
