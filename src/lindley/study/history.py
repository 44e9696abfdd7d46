"""The data that a study has seen."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class History:
    """Further data start again from `origin`, so that approximations never pile up."""

    origin: Any  # the study before any data
    runs: np.ndarray  # (rows, factors)
    values: np.ndarray  # (rows, responses), with NaN where one is missing

    @classmethod
    def of(cls, study: Any) -> "History":
        runs, values = study.planned[:0], np.zeros((0, len(study.likelihood.responses)))
        return study.history or cls(study, runs, values)

    def __add__(self, rows: tuple[np.ndarray, np.ndarray]) -> "History":
        runs, values = rows
        return History(self.origin, np.vstack([self.runs, runs]), np.vstack([self.values, values]))

    @property
    def made(self) -> np.ndarray:
        """The runs with a response. The rest of a half-filled run sheet may be chosen again."""
        return self.runs[~np.isnan(self.values).all(axis=1)]

    @property
    def complete(self) -> np.ndarray:
        return self.runs[~np.isnan(self.values).any(axis=1)]

    @property
    def crowded(self) -> bool:
        """Whether the data break a minimum gap, which must then be a limit within one session."""
        steps = np.diff(np.sort(self.made, axis=0), axis=0)
        return bool((steps < 0.9 * self.origin.space.gaps).any())  # real runs slip a little

    @property
    def taken(self) -> np.ndarray:
        """The runs that count towards the gaps and replicates of new ones."""
        planned = self.origin.planned
        return planned if self.crowded else np.vstack([self.unmade(planned), self.made])

    def unmade(self, planned: np.ndarray) -> np.ndarray:
        """The planned runs that the data do not account for."""
        return without(planned, self.made)


def without(runs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each of the others cancels one equal run."""
    left = Counter(map(tuple, runs.tolist())) - Counter(map(tuple, others.tolist()))
    return np.array(list(left.elements())).reshape(-1, runs.shape[1])
