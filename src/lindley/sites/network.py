"""The sites on offer, whatever they were read from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lindley.errors import InputError, suggest
from lindley.files.names import fold
from lindley.sites.covariance import Covariance

Name = str | int  # a row, counted from 0, where the sites have no names


@dataclass(frozen=True)
class Network:
    covariance: Covariance
    names: Sequence[Name]
    duplicate_of: np.ndarray  # for each site, the first that is identical to it
    coordinates: dict[str, np.ndarray] | None = None
    notes: tuple[str, ...] = ()  # what was assumed while reading
    references: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        seen: dict[Name, int] = {}
        for name, original in zip(self.names, self.duplicate_of.tolist(), strict=True):
            if seen.setdefault(name, original) != original:
                raise InputError(f"Two different sites are both called '{name}'. Rename one.")


def find(names: Sequence[Name], wanted: Iterable[Name] | Name | None, role: str) -> np.ndarray:
    """The rows of the wanted sites. A text that is no name may be several, with commas between."""
    wanted = [wanted] if isinstance(wanted, str | int | np.integer) else wanted
    if wanted is None or not (wanted := list(wanted)):
        return np.zeros(0, int)
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for row, name in enumerate(map(str, names)):
        exact.setdefault(name, []).append(row)
        loose.setdefault(fold(name), []).append(row)
    rows: list[int] = []
    for text in map(str, wanted):
        for part in [text] if text in exact else filter(None, map(str.strip, text.split(","))):
            found = exact.get(part) or loose.get(fold(part), [])
            if len({names[row] for row in found}) != 1:
                hint = (
                    f"The sites have no names, so give rows from 0 to {len(names) - 1}."
                    if isinstance(names[0], int)
                    else suggest(part, exact)
                )
                raise InputError(f"The {role} site '{part}' is unknown. {hint}")
            rows += found
    return np.unique(np.array(rows, int))


def listed(names: Sequence[object]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(f"'{name}'" for name in names[:5]) + more
