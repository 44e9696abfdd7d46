"""A table from any source, as headings and columns of cells."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lindley.errors import InputError
from lindley.files.cells import is_limit, is_missing, is_number, to_number, to_text, unprotect
from lindley.files.grids import Grid, find_header, read_grid, width

Source = Any  # a path, a data frame, a mapping of columns or a list of rows as mappings


@dataclass(frozen=True)
class Sheet:
    label: str
    header: list[str]
    columns: list[Any]  # each a list or an array of cells
    rows: np.ndarray  # the number under which the user sees each row
    decimal_comma: bool = False
    protected: bool = False  # a text file, where `write_table` puts apostrophes before formulas

    def summary_error(self, row: int) -> InputError:
        return InputError(f"{self.where(row)} sums up other rows. Remove it.")

    def where(self, i: int) -> str:
        return f"{self.label}, row {self.rows[i]}"

    def error(self, i: int, j: int, problem: str) -> InputError:
        if not i and self._starts_with_units():
            return InputError(
                f"{self.where(i)} looks like a row of units. Remove it, or move the units into "
                "the headings, as in 'dose (mg)'."
            )
        column = f"'{self.header[j].strip()}'" if self.header[j].strip() else j + 1
        return InputError(f"{self.where(i)}, column {column}: {problem}")

    def _starts_with_units(self) -> bool:
        """The first row has words where the second has numbers, and no digit but a power's."""
        first, second = (
            [c[i] for c in self.columns if len(c) > 1] for i in (0, len(self.rows) > 1)
        )
        words = [str(a) for a, b in zip(first, second, strict=True) if is_number(b)]
        unit = re.compile(r"[(\[]?(1/)?[^\W\d]|[(\[]?[%\u00b0]")
        return not any(map(is_number, first)) and any(
            unit.match(word) and not is_missing(word) and not is_limit(word) for word in words
        )

    def texts(self, j: int) -> list[str]:
        cells = self.columns[j]
        if not self.protected:
            return [to_text(cell) for cell in cells]
        plain = {cell: unprotect(cell) for cell in set(cells)}
        return [plain[cell] for cell in cells]

    def numbers(self, j: int, missing_ok: bool = False) -> np.ndarray:
        """Column j as float64, with NaN in its gaps if they are allowed."""
        cells = self.columns[j]
        values = self._plain_numbers(cells)
        for i in np.flatnonzero(~np.isfinite(values)).tolist():
            try:
                values[i] = to_number(cells[i], self.decimal_comma)
            except ValueError as problem:
                raise self.error(i, j, f"{str(cells[i])[:40]!r} {problem}") from None
        return values if missing_ok else self.complete(values, j)

    def complete(self, values: np.ndarray, j: int) -> np.ndarray:
        for i in np.flatnonzero(np.isnan(values))[:1]:
            raise self.error(i, j, "the value is missing. Fill it in, or remove the row.")
        return values

    def _plain_numbers(self, cells: Any) -> np.ndarray:
        """A quick first pass, which leaves NaN wherever a cell needs a closer look."""
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            return cells.astype(float)
        if self.decimal_comma:
            cells = ["" if "." in text else text.replace(",", ".") for text in map(str, cells)]
        with suppress(TypeError, ValueError, OverflowError):
            return np.fromiter(map(float, cells), float, len(cells))
        values = []
        for cell in cells:
            try:
                values.append(float(cell))
            except (TypeError, ValueError, OverflowError):
                values.append(np.nan)
        return np.array(values)


def load_sheet(source: Source, names: Collection[str] = (), header_is_data: bool = False) -> Sheet:
    """`names` help to find the header. A file that may have none keeps it as its first row too."""
    if isinstance(source, str | os.PathLike):
        return _from_grid(read_grid(Path(source), names), names, header_is_data)
    if isinstance(source, Sequence) and all(isinstance(row, Mapping) for row in source):
        keys = dict.fromkeys(key for row in source for key in row)
        source = {key: [row.get(key) for row in source] for key in keys}
    if not hasattr(source, "items") or getattr(source, "ndim", 2) != 2:
        raise InputError(
            "A table must be a path, a data frame, a dict of columns or a list of dicts, "
            f"not {type(source).__name__}."
        )
    header = [to_text(name) for name, _ in source.items()]
    columns = [_as_column(name, column) for name, column in source.items()]
    for name, column in zip(header, columns, strict=True):
        if len(column) != len(columns[0]):
            raise InputError(
                f"Column '{name}' has {len(column)} values and '{header[0]}' has "
                f"{len(columns[0])}. Give every column one value for each row."
            )
    return Sheet("the table", header, columns, np.arange(len(columns[0]) if columns else 0) + 1)


def unmasked(values: Any) -> Any:
    """A masked value is missing, whatever lies under the mask."""
    if not np.ma.is_masked(values):
        return values
    cells = np.ma.getdata(values).astype(object)
    cells[np.ma.getmaskarray(values)] = None
    return cells


def _as_column(name: str, column: Any) -> Any:
    if isinstance(column, list | tuple):
        return [None if cell is np.ma.masked else cell for cell in column]
    array = np.atleast_1d(unmasked(column))
    if array.ndim > 1:
        raise InputError(f"Column '{name}' has shape {array.shape}. Give one value for each row.")
    return array.astype(str) if array.dtype.kind in "mMc" else array  # or times pass for numbers


def _from_grid(grid: Grid, names: Collection[str], header_is_data: bool) -> Sheet:
    top = find_header(grid.rows, names)[0]
    start = top if header_is_data else top + 1
    kept = [
        i
        for i, row in enumerate(grid.rows[start:], start)
        if row and (str(row[0]).strip() or width(row))
    ]
    if not grid.rows or not (size := width(grid.rows[top])):
        raise InputError(f"{grid.label} is empty. It needs a table.")
    rows = [grid.rows[i] for i in kept]
    for k in [k for k, row in enumerate(rows) if len(row) != size]:
        if grid.separator and width(rows[k]) > len(grid.rows[top]):
            raise InputError(
                f"{grid.label}, row {kept[k] + 1}: {width(rows[k])} cells, where row {top + 1} has "
                f"{size}. Give each column a heading; if commas separate the cells, write "
                "decimals with a point."
            )
        rows[k] = (*rows[k], *[""] * (size - len(rows[k])))[:size]
    cells = list(chain.from_iterable(rows))
    protected = grid.separator is not None
    header = [unprotect(cell) if protected else to_text(cell) for cell in grid.rows[top][:size]]
    columns = [cells[j::size] for j in range(size)]
    return Sheet(grid.label, header, columns, np.array(kept) + 1, grid.decimal_comma, protected)
