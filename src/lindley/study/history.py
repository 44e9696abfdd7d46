"""The data that a study has seen."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class History:
    """Further data start again from `origin`, so that approximations never pile up."""

    origin: Any  # the study before any data
    runs: np.ndarray  # (rows, factors)
    values: np.ndarray  # (rows, responses), with NaN where one is missing
    # (rows, groups): the names of each row's members. With no groups, it may have no rows.
    labels: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), str))
    absorbed: bool = False  # the prior of `origin` already holds these data

    @classmethod
    def of(cls, study: Any) -> "History":
        if study.history and not study.history.absorbed:
            return study.history
        runs, values = (np.zeros((0, len(a))) for a in (study.factors, study.likelihood.responses))
        return cls(study, runs, values, np.zeros((0, len(study.groups)), str))

    def __add__(self, rows: tuple[np.ndarray, np.ndarray]) -> "History":
        runs, values = rows
        return replace(
            self, runs=np.vstack([self.runs, runs]), values=np.vstack([self.values, values])
        )

    @cached_property
    def table(self) -> np.ndarray:
        """The runs, each ending with its member of each group, numbered from 1."""
        members: dict[str, np.ndarray] = {}
        for (name, group), names in zip(self.origin.groups.items(), self.labels.T, strict=True):
            own = np.unique(names, return_inverse=True)[1]
            # Each subject may have an occasion 1 of its own.
            pairs = members.get(group.within, 0) * len(own) + own
            members[name] = 1 + np.unique(pairs, return_inverse=True)[1]
        return np.column_stack([self.runs, *members.values()])

    @property
    def made(self) -> np.ndarray:
        """The runs with a response. The rest of a half-filled run sheet may be chosen again."""
        return self.runs[~np.isnan(self.values).all(axis=1)]

    @property
    def complete(self) -> np.ndarray:
        """The runs with every response, whose information adds to that of a new design.

        In a population they end with their members, negative so as to be none of that design's. A
        correlated series has no member to keep it apart from the new one, and is left out.
        """
        if self.origin.population and not self.origin.groups:
            return self.runs[:0]
        members = -self.table[:, self.runs.shape[1] :]
        runs = np.hstack([self.runs, members]) if self.origin.population else self.runs
        return runs[~np.isnan(self.values).any(axis=1)]

    @property
    def crowded(self) -> bool:
        """Whether the data break a minimum gap, which must then be a limit within one session."""
        steps = np.diff(np.sort(self.made, axis=0), axis=0)
        return bool((steps < 0.9 * self.origin.space.gaps).any())  # real runs slip a little

    @property
    def taken(self) -> np.ndarray:
        """The runs that count towards the gaps and replicates of new ones."""
        if self.origin.layout:  # gaps hold within a member or a series, and those are new
            return self.origin.space.taken
        planned = self.origin.planned
        return planned if self.crowded else np.vstack([self.unmade(planned), self.made])

    def unmade(self, planned: np.ndarray) -> np.ndarray:
        """The planned runs that the data do not account for."""
        return without(planned, self.made)


def without(runs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each of the others cancels one equal run."""
    left = Counter(map(tuple, runs.tolist())) - Counter(map(tuple, others.tolist()))
    return np.array(list(left.elements())).reshape(-1, runs.shape[1])
