"""A prior given as a table of draws."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from lindley.errors import InputError
from lindley.files.reading import read_columns
from lindley.files.sheets import Source
from lindley.priors.marginals import Discrete, Gaussian, Marginal, Uniform
from lindley.priors.mixture import smoothed
from lindley.priors.prior import Prior

FEW_ROWS = 50  # so many different rows, or fewer, are scenarios rather than a sample
FEW_VALUES = 20  # likewise, in one column
FEW_COUNTS = 256  # whole numbers that stay discrete beside continuous columns
_FAR = 6.0  # standard deviations, within which a fitted normal must keep to the limits


@dataclass(frozen=True)
class Draws:
    """A file or data frame with a column for each parameter, and optionally `weight`."""

    source: Source

    def fit(self, names: list[str], folder: Path) -> Marginal:
        source = folder / self.source if isinstance(self.source, str | Path) else self.source
        optional = {} if "weight" in names else {"weight": None}
        table = read_columns(source, dict.fromkeys(names), optional)
        rows = np.column_stack([table.values.pop(name) for name in names])
        weights = table.values.get("weight", np.ones(len(rows)))
        for i in np.flatnonzero((weights < 0) | (weights.sum() <= 0) & (weights.min() >= 0))[:1]:
            raise InputError(
                f"{table.where(i)}: the weight is {weights[i]:g}. No weight can be negative, and "
                "some must be positive."
            )
        rows, weights = rows[weights > 0], weights[weights > 0]
        few = len(np.unique(rows, axis=0)) <= max(FEW_ROWS, 2 * len(names))
        if few or not (rows % 1).any():
            return Discrete(rows.tolist(), weights.tolist())
        weights = weights / weights.sum()
        parts, columns = zip(*(_coordinate(column, weights) for column in rows.T), strict=True)
        return smoothed(Prior(tuple(names), parts), np.column_stack(columns), weights)


def _coordinate(column: np.ndarray, weights: np.ndarray) -> tuple[Marginal, np.ndarray]:
    """The scale on which a column is most nearly normal, and the column on that scale.

    Smoothing must not take a positive parameter below zero, or a fraction above one.
    """
    levels, index = np.unique(column, return_inverse=True)
    if len(levels) <= (FEW_VALUES if (levels % 1).any() else FEW_COUNTS):
        return Discrete(levels.tolist()), ndtri((index + 0.5) / len(levels))
    low, high = levels[0], levels[-1]
    floor = 0 if low >= 0 else -np.inf
    ceiling = 0 if high <= 0 else 1 if low >= 0 and high <= 1 else np.inf
    options: list[tuple[Marginal, np.ndarray, np.ndarray]] = []  # with the log of each slope
    for log in (False, True) if low > 0 else (False,):
        scaled = np.log(column) if log else column
        centre = weights @ scaled
        sd = np.sqrt(weights @ (scaled - centre) ** 2)
        part = Gaussian(float(centre), float(sd), log)
        if floor <= part.values(np.array(-_FAR)) and part.values(np.array(_FAR)) <= ceiling:
            options.append((part, (scaled - centre) / sd, np.log(sd) + log * scaled))
    # Limits just outside the draws suit a flat sample; a fraction also has limits of its own.
    margin = (high - low) / len(levels)
    limits = [(max(low - margin, floor), min(high + margin, ceiling))]
    for start, end in limits + ([(0, 1)] if ceiling == 1 else []):
        z = ndtri(np.clip((column - start) / (end - start), 1e-9, 1 - 1e-9))
        slope = np.log((end - start) / np.sqrt(2 * np.pi)) - z**2 / 2
        options.append((Uniform(float(start), float(end)), z, slope))

    def entropy(option: tuple[Marginal, np.ndarray, np.ndarray]) -> float:
        """Of a normal fitted on this scale: minus its log likelihood, as for Box-Cox."""
        _, z, slope = option
        return np.log(weights @ (z - weights @ z) ** 2) / 2 + weights @ slope

    return min(options, key=entropy)[:2]
