"""The one reader of users' tables: named columns as numbers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lindley.errors import InputError, suggest
from lindley.files.cells import is_missing, is_number, is_summary, to_number
from lindley.files.names import fold, match_headings
from lindley.files.sheets import Sheet, Source, load_sheet

# For each name, its levels, or None if it is numeric.
Wanted = Mapping[str, Sequence[str] | None]


@dataclass(frozen=True)
class Columns:
    values: dict[str, np.ndarray]  # float64; a level is its index
    where: Callable[[int], str]  # "design.csv, row 7" for the i-th value
    labels: dict[str, list[str]]  # of each column that may hold any text, in order of appearance


def read_columns(
    source: Source,
    required: Wanted,
    optional: Wanted | None = None,
    missing_ok: Collection[str] = (),
    labelled: Collection[str] = (),
) -> Columns:
    """Read a file, a data frame, a dict of columns or a list of dicts. It has at least one row."""
    wanted = {**required, **(optional or {})}
    sheet = load_sheet(source, wanted)
    values, labels = {}, {}
    for name, j in locate(sheet, required, wanted).items():
        levels = wanted[name]
        if name in labelled:
            texts = [" ".join(text.split()) for text in sheet.texts(j)]
            if is_summary(texts[-1]) and texts.count(texts[-1]) == 1:
                raise sheet.summary_error(len(texts) - 1)
            labels[name] = [text for text in dict.fromkeys(texts) if not is_missing(text)]
            index = {text: i for i, text in enumerate(labels[name])}
            column = np.array([index.get(text, np.nan) for text in texts], float)
        else:
            column = sheet.numbers(j, True) if levels is None else _level_indices(sheet, j, levels)
        values[name] = column if name in missing_ok else sheet.complete(column, j)
    return Columns(values, sheet.where, labels)


def locate(sheet: Sheet, required: Collection[str], wanted: Collection[str]) -> dict[str, int]:
    """The column of each wanted name that is present."""
    found = match_headings(wanted, sheet.header)
    owners: dict[int, str] = {}
    for name, (j, *others) in found.items():
        if others:
            raise InputError(
                f"{sheet.label}: columns {j + 1} and {others[0] + 1} could both be '{name}'. "
                "Rename or remove one."
            )
        if owners.setdefault(j, name) != name:
            raise InputError(
                f"{sheet.label}: column '{sheet.header[j]}' could be '{owners[j]}' or '{name}'. "
                "Spell it exactly."
            )
    for name in required:
        if name not in found:
            seen = ", ".join(f"'{heading[:40]}'" for heading in sheet.header[:20]) or "none"
            raise InputError(
                f"{sheet.label} has no column '{name}'. Its headings are: {seen}. "
                f"It needs a header row with: {', '.join(required)}.{_if_garbled(seen + name)}"
            )
    if not len(sheet.rows):
        raise InputError(f"{sheet.label} has no rows under its header. Add at least one.")
    return {name: found[name][0] for name in wanted if name in found}


def _if_garbled(text: str) -> str:
    return "" if text.isascii() else " If letters look garbled, save the file as 'CSV UTF-8'."


def _level_indices(sheet: Sheet, j: int, levels: Sequence[str]) -> np.ndarray:
    texts = sheet.texts(j)
    index: dict[str, float] = {level: k for k, level in enumerate(levels)}
    for text in dict.fromkeys(texts):
        if text in index:
            continue
        near = [k for k, level in enumerate(levels) if _loosely(level) == _loosely(text)]
        if len(near) == 1:
            index[text] = near[0]
        elif is_missing(text):
            index[text] = np.nan
        else:
            problem = (
                f"could be '{levels[near[0]]}' or '{levels[near[1]]}'. Spell it exactly."
                if near
                else f"is not a level. {suggest(text, levels)}{_if_garbled(text)}"
            )
            raise sheet.error(texts.index(text), j, f"{text[:40]!r} {problem}")
    return np.array([index[text] for text in texts], dtype=float)


def _loosely(text: str) -> str | float:
    """Spreadsheets respell levels that look like numbers: 01 comes back as 1."""
    return to_number(text, "," in text) if is_number(text) else fold(text)
