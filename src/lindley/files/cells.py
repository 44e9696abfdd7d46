"""What one cell means: numbers as people spell them, gaps, and text that must stay text."""

import math
import re
from collections.abc import Iterable
from typing import Any

_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", ".", "-", "?"}
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2014": "-", "\uff0d": "-", "\uff0e": "."})
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,\s'\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
# A lone sign and a signed number are harmless, and they are common names for levels.
_FORMULA = r"'*(?:[=@\t\r]|[+-](?![\d.]*\Z))"
_SUMMARY = re.compile(
    r"(?i)\W*(grand |sub)?(totals?|sum|mean|average|avg|median|min|max|sd|std|stdev|count)\W*"
)
UNSAVED = "=(formula)"  # stands for a workbook's formula whose value was not saved
_LIMIT = re.compile(r"(?i)[<>\u2264\u2265].*|b[lq][lq]|[bl]lo[dq]|n\.?d\.?")


def uses_decimal_comma(cells: Iterable[Any], default: bool) -> bool:
    """Whether a comma is the decimal mark, judged by the cells that can be read only one way."""
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    marks = {
        match[1]
        for text in texts
        if (match := _DECIMAL.fullmatch(text)) and not _EITHER.fullmatch(text)
    }
    return "," in marks if marks else default


def is_missing(cell: Any) -> bool:
    return str(cell).translate(_SIGNS).strip().lower() in _MISSING


def to_number(cell: Any, decimal_comma: bool) -> float:
    """The cell's value, or NaN for a gap. A ValueError holds the rest of a sentence about it."""
    if is_missing(cell):
        return math.nan
    if isinstance(cell, str):
        cell = cell.translate(_SIGNS).strip()
        if either := _EITHER.fullmatch(cell):
            if (either[1] == ",") != decimal_comma:
                whole, fraction = cell.replace(either[1], ""), cell.replace(",", ".")
                raise ValueError(f"is ambiguous. Write {whole} or {fraction}0, whichever you mean.")
        elif grouped := _GROUPED.fullmatch(cell):
            cell = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
        cell = {"true": 1, "false": 0}.get(cell.lower(), cell.replace(",", ".").replace("_", "?"))
    try:
        value = float(cell)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(_why_no_number(str(cell))) from None
    if math.isinf(value):
        raise ValueError("is not a finite number. Correct it, or remove the row.")
    return value


def is_limit(text: str) -> bool:
    """Such as <0.1 or BLQ."""
    return bool(_LIMIT.fullmatch(text.strip()))


def is_summary(cell: Any) -> bool:
    """Such as Total, which labels a row that a spreadsheet adds under a table."""
    return bool(_SUMMARY.fullmatch(str(cell)))


def _why_no_number(text: str) -> str:
    if text == UNSAVED:
        return "has no saved value. Open the workbook in a spreadsheet program, and save it again."
    if text.startswith("#"):
        return (
            "is a spreadsheet's error. Mend its formula, or empty the cell if nothing was measured."
        )
    if is_limit(text):
        return (
            "is a limit, not a measurement. A number in its place, or an empty cell, would bias "
            "the fit. Record whether each result passed the limit, as a bernoulli response."
        )
    return "is not a number. Write the number alone, without a unit."


def is_number(cell: Any) -> bool:
    """Whether the cell is a number under either decimal mark."""
    try:
        return not math.isnan(to_number(cell, "," in str(cell)))
    except ValueError:
        return False


def to_text(cell: Any) -> str:
    """The cell as a spreadsheet shows it: station 12, not 12.0."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def protect(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if re.match(_FORMULA, text) else text


def unprotect(text: str) -> str:
    return text[1:] if re.match("'" + _FORMULA, text) else text
