"""Matching the names that we expect to the names that people type."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

_UNIT = re.compile(r"\s*(\([^\[\]]*\)|\[[^\[\]]*\])$")


def fold(name: str) -> str:
    """A name without its letter case, spaces and underscores."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def _bare(heading: str) -> str:
    return _UNIT.sub("", heading.strip()) if len(heading) < 500 else heading


def match_headings(names: Iterable[str], header: Sequence[object]) -> dict[str, list[int]]:
    """The columns that each name could mean, if any.

    Stricter matches go first and use their columns up, so `v` never takes the column of `V`.
    """
    spellings: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
        (str, str.strip),
        (str, _bare),
        (fold, fold),
        (fold, lambda heading: fold(_bare(heading))),
    ]
    free = {j: cell for j, cell in enumerate(header) if isinstance(cell, str)}
    found: dict[str, list[int]] = {}
    for spell_name, spell_heading in spellings:
        columns: dict[str, list[int]] = {}
        for j, heading in free.items():
            columns.setdefault(spell_heading(heading), []).append(j)
        for name in names:
            if name not in found and spell_name(name) in columns:
                found[name] = columns[spell_name(name)]
        taken = {j for matches in found.values() for j in matches}
        free = {j: heading for j, heading in free.items() if j not in taken}
    return found
