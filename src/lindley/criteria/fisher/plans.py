"""A measure of the information as a function of plans, and of how many units follow each."""

from typing import Any

import numpy as np

from lindley.criteria.fisher.measures import Measure
from lindley.criteria.fisher.rows import rows_by_chunk
from lindley.effort import groups as effort
from lindley.models import linearised
from lindley.models.model import Model
from lindley.models.population import Population
from lindley.numerics.arrays import in_chunks
from lindley.priors.rules import Atoms

_POWER = 256.0  # of the mean that smooths a least eigenvalue


class PlanMeasure:
    """On fixed draws, and to first order in any effects. Information adds over units."""

    def __init__(
        self, model: Model, measure: Measure, atoms: Atoms, coordinates: dict[str, Any]
    ) -> None:
        self.model, self.measure, self.atoms = model, measure, atoms
        self.basis, self.base, self.focus, self.offset = (
            coordinates[name] for name in ("basis", "base", "focus", "offset")
        )

    @property
    def noise(self) -> float:
        return 2e-7 if len(self.atoms) == 1 else 2e-5

    def information(self, plans: np.ndarray, members: np.ndarray) -> np.ndarray:
        """(plans, draws, p, p), of one unit on each."""
        theta, model = self.atoms.theta, self.model
        if isinstance(model, Population):
            size = effort.draws_at_once(model, *plans.shape[:2])
            each = in_chunks(
                lambda at: linearised.information(model, at, plans, members), theta, size
            )
        else:
            chunks = rows_by_chunk(model, theta, plans.reshape(-1, plans.shape[2]))
            rows = np.concatenate([rows for _, rows in chunks], axis=1)
            rows = rows.reshape(len(theta), len(plans), -1, theta.shape[1])
            each = rows.mT @ rows
        return self.basis.mT @ each.swapaxes(0, 1) @ self.basis

    def levels(self, totals: np.ndarray) -> np.ndarray:
        """On the scale of log efficiency, for the information (options, draws, p, p) of designs."""
        usable = np.isfinite(totals).all(axis=(1, 2, 3))
        matrices = self.base + np.where(usable[:, None, None, None], totals, 0)
        # The diagonal is raised past the noise of differences, so that no matrix is singular.
        matrices = matrices * (1 + 1e-9 * np.eye(len(self.base[0])))
        values = (self.measure(matrices, self.focus, _POWER)[0] + self.offset) @ self.atoms.weights
        return np.where(usable, np.nan_to_num(self.measure.level(values)[0], nan=-1e6), -1e6)

    def seconds(self, runs: int) -> float:
        """For one plan."""
        return len(self.atoms) * effort.linearised(self.model, runs)
