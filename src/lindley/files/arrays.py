"""Tables whose headings are not known beforehand: a block of numbers, perhaps with labels."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lindley.errors import InputError
from lindley.files.cells import is_missing, is_number
from lindley.files.sheets import Sheet, Source, load_sheet


def load_block(
    source: Source, has_header: Callable[[Sheet], bool], names: Collection[str] = ()
) -> Sheet:
    """`has_header` judges a file's first row, which it sees as both the header and data.

    In memory there is no such doubt: an array has blank headings, and a data frame's index becomes
    a column unless it only counts the rows.
    """
    if isinstance(source, str | os.PathLike):
        sheet = load_sheet(source, names, header_is_data=True)
        if not has_header(sheet):
            return replace(sheet, header=[""] * len(sheet.header))
        if len(sheet.rows) < 2:
            raise InputError(f"{sheet.label} has no rows under its header. Add at least one.")
        return replace(sheet, columns=[cells[1:] for cells in sheet.columns], rows=sheet.rows[1:])
    if hasattr(source, "reset_index") and getattr(source, "ndim", 0) == 2:
        if source.index.dtype.kind not in "iu" or any(source.index.names):
            source = source.reset_index(allow_duplicates=True)
    elif hasattr(source, "__array__") or (
        isinstance(source, Sequence) and not any(isinstance(row, Mapping) for row in source)
    ):
        return _from_array(source)
    sheet = load_sheet(source)
    if sheet.header == [str(j) for j in range(len(sheet.header))]:  # pandas' stand-in for none
        sheet = replace(sheet, header=[""] * len(sheet.header))
    if not len(sheet.rows):
        raise InputError("The table is empty. Give it at least one row.")
    return sheet


def _from_array(source: Source) -> Sheet:
    try:
        array = np.ma.filled(np.ma.asarray(source).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError):
        raise InputError(
            "An array must hold real numbers only, in rows of equal length. "
            "For sites with names, pass a data frame."
        ) from None
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"An array needs rows and columns, but this has shape {array.shape}.")
    columns = list(array.reshape(len(array), -1).T)
    return Sheet("the array", [""] * len(columns), columns, np.arange(len(array)) + 1)


def is_text(cell: object) -> bool:
    return not is_number(cell) and not is_missing(cell)


def holds_labels(cells: Sequence[object]) -> bool:
    """Whether most cells are text. A stray word among numbers is a mistake, to be reported."""
    sample = [cell for cell in cells[:100] if not is_missing(cell)]
    return 2 * sum(map(is_text, sample)) > len(sample)


def has_words_above_numbers(sheet: Sheet) -> bool:
    """The sign of a header. Words above words may be the first row's label."""
    pairs = zip(sheet.header, sheet.columns, strict=True)
    return any(is_text(top) and not holds_labels(cells[1:]) for top, cells in pairs)


def is_whole(cells: Sequence[object]) -> bool:
    """Whether these could be serial numbers: all whole, and no two alike."""
    texts = [str(cell).strip().removesuffix(".0") for cell in cells]
    return all(map(str.isdecimal, texts)) and len(set(texts)) == len(texts)


def counts_rows(cells: Sequence[object]) -> bool:
    """Whether these are 0, 1, 2, ... or 1, 2, 3, ..., as R and pandas write by default."""
    if len(cells) < 3 or not is_whole(cells):
        return False
    numbers = np.array([float(str(cell)) for cell in cells])
    return bool(numbers[0] <= 1 and (np.diff(numbers) == 1).all())


def row_names(sheet: Sheet, j: int) -> list[str]:
    names = [text.strip() for text in sheet.texts(j)]
    if "" in names:
        raise sheet.error(names.index(""), j, "the name is missing. Fill it in, or remove the row.")
    return names
