"""The result of `select`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.results.base import Result, data_frame
from lindley.results.blocks import Block, Table
from lindley.sites.bounds import TOLERANCE

if TYPE_CHECKING:
    from pandas import DataFrame

_WORST_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Result):
    """s sites chosen out of n."""

    names: Sequence[str | int]  # (n,) rows counted from 0, where the sites have no names
    coordinates: dict[str, np.ndarray] | None  # (n,) each; "lon" and "lat" on the globe
    variances: np.ndarray  # (n,)
    remaining_variances: np.ndarray  # (n,) once the chosen sites are observed
    order: np.ndarray  # (s,) rows: the required sites, then the others by how much each adds
    required: int  # how many lead `order`
    new_variances: np.ndarray  # (s,) of each site in `order`, given those before it
    unexplained: np.ndarray  # (s,) the share of the total variance left after each
    error: float  # rounding in `value`
    gap: float
    bound_method: str
    method: str
    seed: int
    stopped_early: bool
    notes: list[str]
    references: list[str]

    criterion = "entropy"
    key_column = "new_variance"

    @property
    def selected(self) -> list[str | int]:
        """The chosen sites, in the order of the input."""
        return [self.names[i] for i in np.sort(self.order).tolist()]

    @property
    def gain_curve(self) -> np.ndarray:
        """The log determinant of the first 1, 2, ..., s sites of `order`."""
        return np.log(self.new_variances).cumsum()

    @property
    def value(self) -> float:
        """The log determinant of the chosen sites' covariance."""
        return float(self.gain_curve[-1])

    @property
    def upper_bound(self) -> float:
        """No subset of this size that obeys the constraints has a higher value."""
        return self.value + self.gap + self.error

    @property
    def optimal(self) -> bool:
        return self.gap <= TOLERANCE

    def _rows(self) -> dict[str, Any]:
        """The chosen sites, in `order`."""
        gains = {"new_variance": self.new_variances, "log_det": self.gain_curve}
        return self._sites(self.order) | gains | {"unexplained": self.unexplained}

    @property
    def all_sites(self) -> DataFrame:
        rows = np.arange(len(self.names))
        return data_frame(self._sites(rows)).assign(
            selected=np.isin(rows, self.order),
            variance=self.variances,
            remaining_variance=self.remaining_variances,
        )

    def _sites(self, rows: np.ndarray) -> dict[str, Any]:
        places = {axis: values[rows] for axis, values in (self.coordinates or {}).items()}
        return {"site": [self.names[i] for i in rows.tolist()], **places}

    def to_dict(self) -> dict[str, Any]:
        steps = zip(self.order, self.gain_curve.tolist(), self.unexplained.tolist(), strict=True)
        return {
            "criterion": self.criterion,
            "method": self.method,
            "seed": self.seed,
            "value": self.value,
            "error": self.error,
            "selected": self.selected,
            "upper_bound": self.upper_bound,
            "gap": self.gap,
            "optimal": self.optimal,
            "bound_method": self.bound_method,
            "stopped_early": self.stopped_early,
            "gain_curve": [
                {"size": k, "site": self.names[i], "value": value, "unexplained": left}
                for k, (i, value, left) in enumerate(steps, 1)
            ],
            "remaining_variance": {
                str(self.names[i]): float(self.remaining_variances[i]) for i in self._others()
            },
            "notes": self.notes,
        }

    def _others(self) -> list[int]:
        return np.delete(np.arange(len(self.names)), self.order).tolist()

    def blocks(self) -> list[Block]:
        chose = f"Chose {len(self.order):,} of {len(self.names):,} sites: log det {self.value:.4f}."
        site = "row (from 0)" if isinstance(self.names[0], int) else "site"
        return [chose, self._verdict(), *self.notes, self._chosen(site), *self._left_out(site)]

    def _chosen(self, site: str) -> Table:
        places = self.coordinates if self.coordinates and len(self.coordinates) <= 3 else {}
        steps = zip(self.order, self.new_variances, self.gain_curve, self.unexplained, strict=True)
        rows = []
        for k, (i, new, value, left) in enumerate(steps, 1):
            name = f"{self.names[i]}{' (required)' * (k <= self.required)}"
            place = (f"{values[i]:.8g}" for values in places.values())
            rows.append([str(k), name, *place, f"{new:.4g}", f"{value:.4f}", f"{left:.1%}"])
        header = ["size", site, *places, "new variance", "log det", "unexplained"]
        return Table("Chosen sites, and the gain from each", header, rows)

    def _left_out(self, site: str) -> list[Block]:
        if not (others := self._others()):
            return []
        before, after = self.variances, self.remaining_variances
        worst = np.array(others)[np.argsort(-after[others], kind="stable")[:_WORST_SHOWN]]
        rows = [[str(self.names[i]), f"{before[i]:.4g}", f"{after[i]:.4g}"] for i in worst]
        title = "Other sites" + " with the most variance left" * (len(rows) < len(others))
        return [
            Table(title, [site, "variance", "variance left"], rows),
            f"Over the {len(others):,} not chosen, the mean variance falls from "
            f"{before[others].mean():.4g} to {after[others].mean():.4g}.",
        ]

    def _verdict(self) -> str:
        if self.optimal:
            return f"This is the best subset ({self.bound_method})."
        return (
            f"{'Stopped early, with the best so far. ' if self.stopped_early else ''}"
            f"No subset is above {self.upper_bound:.4f} ({self.bound_method}): a gap of "
            f"{self.gap:.4g}, or {self.gap / len(self.order):.2g} a site."
        )
