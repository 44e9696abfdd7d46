"""Numbers for people, and for JSON."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from lindley.factors import Factor


def with_error(value: float, error: float, sign: str = "") -> str:
    """To the digits that the error supports, and six at most where it is next to none."""
    if not math.isfinite(value):
        return "not scored" if math.isnan(value) else "none (singular)"
    if error <= 5e-7 * abs(value) or not error:
        return f"{value + 0.0:{sign}.6g}"
    places = min(1 - math.floor(math.log10(error)), 5 - math.floor(math.log10(abs(value) + error)))
    if not -3 < places < 10:
        return f"{value:{sign}.4g} ± {error:.1g}"
    places = max(places, 0)
    value = round(value, places) + 0.0
    return f"{value:{sign}.{places}f} ± {max(error, 10.0**-places):.{places}f}"


def figure(value: float, error: float = 0.0) -> str:
    """To three digits, or to two where it has an error. An error over 5% is shown."""
    if not math.isfinite(value):
        return "-"
    if error > 0.05 * abs(value):
        return f"{value:.2g} ± {error:.1g}"
    return f"{float(f'{value:.2g}'):g}" if error > 0.01 * abs(value) else f"{value:.3g}"


def percent(fraction: float | None, floor: bool = False) -> str:
    """A lower bound is rounded down, and keeps the digits that show how near 100% it is."""
    if fraction is None:
        return "-"
    places = int(np.clip(-math.log10(max(1 - fraction, 1e-9)) - 1, 1, 5)) if floor else 1
    shown = (
        math.floor(fraction * 10 ** (places + 2) + 1e-6) / 10**places if floor else 100 * fraction
    )
    return f"{shown:.{places}f}".removesuffix("." + "0" * places) + "%"


def setting(value: float | str) -> str:
    """Every digit of a factor's setting: what is printed is the design."""
    return value if isinstance(value, str) else repr(float(value)).removesuffix(".0")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun if count == 1 else plural(noun)}"


def plural(noun: str) -> str:
    """Users name their groups: batches and families, as well as subjects."""
    if noun.endswith(("ch", "sh", "ss", "x")):
        return f"{noun}es"
    return re.sub(r"(?<=[^aeiou])y$", "ie", noun.removesuffix("s")) + "s"


def headings(factors: Mapping[str, Factor]) -> list[str]:
    return [f"{name} ({f.unit})" if f.unit else name for name, f in factors.items()]


def strict(data: Any) -> Any:
    """Plain JSON data, with null for a figure that does not exist."""
    if isinstance(data, Mapping):
        return {key: strict(value) for key, value in data.items()}
    if isinstance(data, list | tuple | np.ndarray):
        return [strict(value) for value in data]
    data = data.item() if isinstance(data, np.generic) else data
    return None if isinstance(data, float) and not math.isfinite(data) else data
