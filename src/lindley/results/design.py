"""The result of `design` and `evaluate`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.diagnostics import Diagnosis, Diagnostics
from lindley.errors import InputError
from lindley.estimators.estimate import Estimate
from lindley.factors import decode
from lindley.files.replacing import check_table
from lindley.results.base import Block, Result
from lindley.results.format import strict
from lindley.study.study import Study

if TYPE_CHECKING:
    import pandas as pd


def check_design_output(path: str | Path, study: Study) -> None:
    """A design replaces a design or an empty run sheet, but not one that the study itself reads."""
    for name in ("candidates", "existing"):
        source = getattr(study, name)
        if (
            isinstance(source, str | Path)
            and (study.folder / source).resolve() == Path(path).resolve()
        ):
            raise InputError(f"{path} is the study's table of {name}. Choose another path.")
    ends = [f"{name}_{end}" for name in study.factors for end in ("from", "to")]
    own = [*study.factors, *ends, "run", "weight", "replicates"]
    responses = study.likelihood.responses
    check_table(path, [name for name in own if name not in responses], responses=responses)


@dataclass(frozen=True)
class Contrast:
    """A design's value, and how it stands against another's on the same random numbers."""

    value: float
    error: float
    difference: float
    difference_error: float
    efficiency: float | None


@dataclass(frozen=True)
class Ties:
    """Designs with the greatest Fisher gain, scored by a second criterion and best first."""

    alternatives: list[Design]
    remedy: Design | None  # if they are singular: the second criterion's own optimum
    loss: Contrast | None  # the first alternative against the remedy


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Design(Result):
    study: Study
    criterion: str
    label: str
    kind: type[Criterion]  # for its properties
    seed: int
    runs: np.ndarray  # (runs, factors); a categorical level is its position in the list
    weights: np.ndarray | None  # of an approximate design
    estimate: Estimate
    diagnosis: Diagnosis | None = None
    even: Contrast | None = None  # an evenly spread design against this one
    even_scale: str = "linear"  # or "log"
    efficiency_bound: float | None = None
    rounded: Design | None = None  # an approximate design as whole runs
    ties: Ties | None = None
    windows: np.ndarray | None = None  # (2, runs, factors): the low and high ends
    window_efficiency: float | None = None
    stopped_early: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def value(self) -> float:
        return float(self.estimate.value)

    @property
    def unit(self) -> str:
        return "nats" * self.kind.in_nats

    @property
    def error(self) -> float:
        return self.estimate.error

    @property
    def method(self) -> str:
        return self.estimate.method

    @property
    def diagnostics(self) -> Diagnostics | None:
        """None if time ran out."""
        return self.diagnosis.found if self.diagnosis else None

    @property
    def singular(self) -> bool:
        """Whether the data could not estimate what the criterion needs them to."""
        least = self.value == self.kind.singular_value and bool(self.unidentified)
        return self.value == -np.inf or least

    @property
    def unidentified(self) -> list[str]:
        return self.diagnostics.unidentified if self.diagnostics else []

    def records(self) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = [decode(self.study.factors, run) for run in self.runs]
        if self.weights is None:
            return records
        return [run | {"weight": float(w)} for run, w in zip(records, self.weights, strict=True)]

    def _window_records(self) -> list[dict[str, float]]:
        assert self.windows is not None
        names = np.array(list(self.study.factors))
        free = np.flatnonzero(self.study.space.continuous)
        return [
            {f"{names[j]}_{end}": run[k, j] for j in free for k, end in enumerate(("from", "to"))}
            for run in self.windows.swapaxes(0, 1)
        ]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each run, or for each support point with its weight."""
        import pandas as pd

        frame = pd.DataFrame(self.records())
        return frame if self.windows is None else frame.join(pd.DataFrame(self._window_records()))

    def check_output(self, path: str | Path) -> None:
        check_design_output(path, self.study)

    def run_sheet(self) -> pd.DataFrame:
        """The runs in random order, with an empty column for each response."""

        if self.weights is not None:
            if not self.rounded:
                raise InputError("A run sheet needs whole runs. Say how many, with --runs.")
            return self.rounded.run_sheet()
        sheet = self.table.iloc[np.random.default_rng(self.seed).permutation(len(self.runs))]
        sheet = sheet.reset_index(drop=True).assign(
            **dict.fromkeys(self.study.likelihood.responses, np.nan)
        )
        if "run" not in map(str.lower, sheet.columns):
            sheet.insert(0, "run", sheet.index + 1)
        return sheet

    def to_dict(self) -> dict[str, Any]:
        ties, space = self.ties, self.study.space
        optional = {
            "interval": self.estimate.interval,
            "efficiency_bound": self.efficiency_bound,
            "even": self.even and asdict(self.even) | {"scale": self.even_scale},
            "rounded": self.rounded and self.rounded.to_dict(),
            "alternatives": ties and [one.to_dict() for one in ties.alternatives],
            "remedy": ties and ties.remedy and ties.remedy.to_dict(),
            "loss": ties and ties.loss and asdict(ties.loss),
            "windows": None if self.windows is None else self._window_records(),
            "cost": space.costs(self.runs).sum() if space.cost and self.weights is None else None,
            "targets": self.study.goal and self.study.goal.names,
        }
        return strict(
            {
                "criterion": self.criterion,
                "method": self.method,
                "seed": self.seed,
                "value": self.value,
                "error": self.error,
                "design": self.records(),
                "unidentified": self.unidentified,
                **self.estimate.details,
                **{key: value for key, value in optional.items() if value is not None},
                "diagnostics": self.diagnostics and asdict(self.diagnostics),
                "stopped_early": self.stopped_early,
                "notes": self.notes,
            }
        )

    def blocks(self) -> list[Block]:
        from lindley.results.wording import answer, diagnosis

        return [*answer(self), *diagnosis(self)]
