"""The result of `design` and `evaluate`."""

from __future__ import annotations

from collections.abc import Iterator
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
from lindley.results.base import Result
from lindley.results.blocks import Block, Table
from lindley.results.format import percent, strict, with_error
from lindley.results.plans import members_in, outermost
from lindley.results.randomise import randomised
from lindley.results.tables import diagnostic_blocks, relative_errors, runs_table
from lindley.study.study import Study

if TYPE_CHECKING:
    from pandas import DataFrame


def check_design_output(path: str | Path, study: Study) -> None:
    """A design replaces a design or an empty run sheet, but not one that the study itself reads."""
    target = Path(path).resolve()
    for name in ("candidates", "existing"):
        source = getattr(study, name)
        if isinstance(source, str | Path) and (study.folder / source).resolve() == target:
            raise InputError(f"{path} is the study's table of {name}. Choose another path.")
    ends = [f"{name}_{end}" for name in study.factors for end in ("from", "to")]
    own = [*study.groups, *study.factors, *ends, "run", "weight", "replicates"]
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

    @classmethod
    def of(cls, criterion: Criterion, mine: Estimate, theirs: Estimate) -> Contrast:
        finite = np.isfinite([mine.value, theirs.value]).all()
        difference, error = mine.minus(theirs) if finite else (-np.inf, 0.0)
        efficiency = criterion.efficiency(mine.value, theirs.value)
        return cls(mine.value, mine.error, difference, 0.0 if mine is theirs else error, efficiency)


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
    runs: np.ndarray  # (runs, factors + groups); a categorical level is its position in the list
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
    robustness: list[Block] | None = None  # a report's sensitivity check; None if it was too slow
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

    def standard_deviations(self, errors: float = 0) -> dict[str, float]:
        """Posterior sds plus so many of their errors; or without a prior, standard errors."""
        found = self.diagnostics.precisions if self.diagnostics else []
        if not self.kind.uses_prior:
            return {one.name: one.median_standard_error for one in found}
        if self.study.population and not any(np.isfinite(one.posterior_sd) for one in found):
            return {one.name: one.standard_error for one in found}  # too many members to simulate
        return {one.name: one.posterior_sd + errors * one.posterior_sd_error for one in found}

    @property
    def relative_errors(self) -> dict[str, float]:
        """Standard errors in percent of the guess or prior mean; NaN for what may be zero."""
        found = self.diagnostics.precisions if self.diagnostics else []
        return relative_errors(found, self.study) if found else {}

    @property
    def members(self) -> dict[str, int]:
        """How many each group has, in all."""
        return members_in(self.study, self.runs)

    @property
    def settings(self) -> np.ndarray:
        """The runs without their members."""
        return self.runs[:, : len(self.study.factors)]

    def _records(self) -> list[dict[str, Any]]:
        members = self.runs[:, len(self.study.factors) :].astype(int).tolist()
        records: list[dict[str, Any]] = [
            dict(zip(self.study.groups, own, strict=True)) | decode(self.study.factors, run)
            for own, run in zip(members, self.settings, strict=True)
        ]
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

    def _rows(self) -> list[dict[str, Any]]:
        """A row for each run, or for each support point with its weight."""
        if self.windows is None:
            return self._records()
        return [a | b for a, b in zip(self._records(), self._window_records(), strict=True)]

    def check_output(self, path: str | Path) -> None:
        check_design_output(path, self.study)

    def run_sheet(self) -> DataFrame:
        """The runs in random order within any groups, with an empty column for each response."""
        if self.weights is not None:
            if not self.rounded:
                raise InputError("A run sheet needs whole runs. Say how many, with --runs.")
            return self.rounded.run_sheet()
        sheet, (order, takers) = self.table, randomised(self.study, self.runs, self.seed)
        for name, rows in zip(self.study.groups, takers.T, strict=True):
            sheet[name] = sheet[name].to_numpy()[rows]
        sheet = sheet.iloc[order].reset_index(drop=True)
        sheet[list(self.study.likelihood.responses)] = np.nan
        if "run" not in map(str.lower, sheet.columns):
            sheet.insert(0, "run", sheet.index + 1)
        return sheet

    @property
    def _cost(self) -> float | None:
        space = self.study.space
        return space.costs(self.settings).sum() if space.cost and self.weights is None else None

    def to_dict(self) -> dict[str, Any]:
        ties = self.ties
        optional = {
            "interval": self.estimate.interval,
            "efficiency_bound": self.efficiency_bound,
            "even": self.even and asdict(self.even) | {"scale": self.even_scale},
            "rounded": self.rounded and self.rounded.to_dict(),
            "alternatives": ties and [one.to_dict() for one in ties.alternatives],
            "remedy": ties and ties.remedy and ties.remedy.to_dict(),
            "loss": ties and ties.loss and asdict(ties.loss),
            "windows": None if self.windows is None else self._window_records(),
            "cost": self._cost,
            "relative_errors": self.relative_errors if self.study.population else None,
            "targets": self.study.goal and self.study.goal.names,
        }
        return strict(
            {
                "criterion": self.criterion,
                "method": self.method,
                "seed": self.seed,
                "value": self.value,
                "error": self.error,
                "design": self._records(),
                "unidentified": self.unidentified,
                **self.estimate.details,
                **{key: value for key, value in optional.items() if value is not None},
                "diagnostics": self.diagnostics and asdict(self.diagnostics),
                "stopped_early": self.stopped_early,
                "notes": self.notes,
            }
        )

    def blocks(self) -> list[Block]:
        return [*self.answer(self.study.title), *self.diagnostic_blocks()]

    def answer(self, title: str = "") -> list[Block]:
        table = self.runs_table(title)
        return [*self._warnings(), table, *self._value(), *self._merits(), *self._ties()]

    def runs_table(self, title: str = "") -> Table:
        return runs_table(title, self.study, self.runs, self.weights, self.windows)

    def diagnostic_blocks(self) -> Iterator[Block]:
        if self.diagnostics:
            yield from diagnostic_blocks(self.diagnostics, self.study, self.weights is not None)

    @property
    def value_text(self) -> str:
        """Such as "4.512 ± 0.003 nats"."""
        if not np.isfinite(self.value):
            return with_error(self.value, 0)
        if not self.estimate.interval:
            return self._in_units(with_error(self.value, self.error))
        low, high = self.estimate.interval
        both = f"between {low:.4g} and {high:.4g}"
        return self._in_units(f"at least {low:.4g}" if high == np.inf else both)

    def _in_units(self, amount: str) -> str:
        return f"{amount} {self.unit}".strip()

    def _warnings(self) -> Iterator[str]:
        ties = self.ties
        if self.kind.has_ties and self.unidentified:
            subject = "Every design found with the greatest Fisher gain" if ties else "This design"
            yield f"{subject} is singular: it cannot estimate {', '.join(self.unidentified)}."
        elif ties and ties.remedy and self.diagnostics:
            yield (
                "The design with the greatest Fisher gain is nearly singular: by itself it says "
                f"next to nothing of {', '.join(self.diagnostics.vague)}."
            )
        if self.stopped_early:
            yield "Stopped early. This is the best so far."
        yield from self.notes

    def _value(self) -> Iterator[str]:
        study, details = self.study, self.estimate.details
        scope = f" for {', '.join(study.goal.names)}" if study.goal else ""
        if len(study.done):
            scope += f", with the {len(study.done)} existing runs"
        elif self.weights is not None and not self.kind.uses_prior:
            scope += f", for one {outermost(study) or 'run'}"
        if np.isnan(self.value):
            yield (
                "No time was left to score it. Save it with --out, and give that to lindley "
                "evaluate."
            )
        else:
            yield f"{self.label}{scope}: {self.value_text} ({self.method})."
        if "chance_correct" in details:
            chance, error = details["chance_correct"], max(details["chance_error"], 1e-3)
            yield f"The chance of picking the true model is {chance:.1%} ± {error:.1%}."
        gain = details.get("shannon_gain")
        if gain is not None and "approximation_error" in details:
            exact = with_error(gain, details["shannon_error"])
            excess = details["approximation_error"] / max(gain, 1e-300)
            yield f"The exact gain is {exact} nats, so the approximation is off by {excess:+.1%}."
        elif gain is not None:
            yield f"Of this, {gain:.4g} nats is information gain; the rest is noise."

    def _merits(self) -> Iterator[Block]:
        study, even = self.study, self.even
        if even and not np.isfinite(even.value):
            yield "An evenly spread design would be singular."
        elif even:
            lead = self._in_units(with_error(-even.difference, even.difference_error, "+"))
            rival = "an evenly spread design" + " on a log scale" * (self.even_scale == "log")
            if even.efficiency is not None:
                rival += f", which is {percent(even.efficiency)} as efficient"
            yield f"That is {lead} against {rival}."
        if self.efficiency_bound is not None:
            bound = percent(self.efficiency_bound, floor=True)
            yield f"Its efficiency is at least {bound}, by the equivalence theorem."
        if self._cost is not None:
            limit = f" of the budget of {study.budget:g}" if study.budget else ""
            yield f"It costs {self._cost:.6g}{limit}."
        if self.window_efficiency:
            kept = percent(self.window_efficiency)
            yield f"With all runs anywhere in their windows, it keeps {kept} of its efficiency."
        if rounded := self.rounded:
            yield rounded.runs_table("In whole numbers" if study.groups else "Rounded")
            value = rounded.value_text
            if rounded.efficiency_bound is not None:
                value += f"; efficiency at least {percent(rounded.efficiency_bound, floor=True)}"
            yield f"Their value is {value}."

    def _ties(self) -> Iterator[Block]:
        if not self.ties:
            return
        ranked, remedy, loss = self.ties.alternatives, self.ties.remedy, self.ties.loss
        if len(ranked) > 1:
            rows = [
                [str(rank), one.value_text, ", ".join(one.unidentified) or "-"]
                for rank, one in enumerate(ranked, 1)
            ]
            title = "Tied designs, ranked; the first is the one above"
            yield Table(title, ["rank", ranked[0].criterion, "cannot estimate"], rows)
        else:
            yield f"{ranked[0].label}: {ranked[0].value_text}."
        if remedy and loss:
            yield remedy.runs_table(f"Instead, the best design under {remedy.criterion}")
            lost = remedy._in_units(with_error(-loss.difference, loss.difference_error))
            verdict = f"loses {lost}, and is {percent(loss.efficiency)} as efficient"
            verdict = verdict if np.isfinite(loss.value) else "has no value at all"
            yield f"{remedy.label}: {remedy.value_text}. The Fisher design {verdict}."
