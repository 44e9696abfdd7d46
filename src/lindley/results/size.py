"""The result of `size`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lindley.files.replacing import check_table
from lindley.results.base import Result
from lindley.results.blocks import Block, Table
from lindley.results.design import Design
from lindley.results.format import counted, figure, plural, strict
from lindley.results.plans import outermost
from lindley.study.study import Study
from lindley.study.summaries import Summarised

_MOST_COLUMNS = 8  # of standard deviations, in a terminal


def unit_of(study: Study) -> str:
    """What a size counts."""
    return outermost(study) or "run"


def size_of(design: Design) -> int:
    return design.members.get(unit_of(design.study), len(design.runs))


def check_sizes_output(path: str | Path, study: Study) -> None:
    sds = [f"sd({name})" for name in Summarised(study).names]
    check_table(path, ["members", "runs", "value", "error", *sds])


@dataclass(frozen=True, repr=False, eq=False)
class Sizes(Result):
    designs: list[Design]  # from the smallest to the largest
    goal: str
    runs: int | None  # the fewest found to reach the goal
    proved: bool  # that no fewer can
    stopped_early: bool

    def check_output(self, path: str | Path) -> None:
        check_sizes_output(path, self.design.study)

    @property
    def design(self) -> Design:
        """The smallest that reaches the goal, or else the largest."""
        return next((one for one in self.designs if len(one.runs) == self.runs), self.designs[-1])

    @property
    def members(self) -> int | None:
        """Of the outermost group, in the smallest design that reaches the goal."""
        return size_of(self.design) if self.runs and self.design.study.groups else None

    def _rows(self) -> list[dict[str, float]]:
        return [
            ({"members": size_of(one)} if one.study.groups else {})
            | {"runs": len(one.runs), "value": one.value, "error": one.error}
            | {f"sd({name})": sd for name, sd in one.standard_deviations().items()}
            for one in self.designs
        ]

    def to_dict(self) -> dict[str, Any]:
        sizes = {
            "runs": self.runs,
            **({"members": self.members} if self.design.study.groups else {}),
            "proved": self.proved,
            "goal": self.goal or None,
            "sizes": strict(self._rows()),
        }
        return self.design.to_dict() | sizes | {"stopped_early": self.stopped_early}

    def _verdict(self) -> str:
        count, unit = size_of(self.design), unit_of(self.design.study)
        if count == 1:
            return f"One {unit} is enough to reach {self.goal}."
        if self.proved:
            return f"{counted(count, unit)} are the fewest that reach {self.goal}."
        fewer = "" if self.stopped_early else " The search found no smaller design that does."
        return f"{counted(count, unit)} are enough to reach {self.goal}.{fewer}"

    def blocks(self) -> list[Block]:
        chosen = self.design
        names, rows = list(chosen.standard_deviations())[:_MOST_COLUMNS], []
        for one in self.designs:
            sds = (one.standard_deviations().get(name, math.inf) for name in names)
            rows.append([str(size_of(one)), one.value_text, *map(figure, sds)])
        units = plural(unit_of(chosen.study))
        header = [units, "value", *(f"sd({name})" for name in names)]
        blocks: list[Block] = [Table(f"{chosen.label}, by the number of {units}", header, rows)]
        if self.stopped_early:
            blocks.append("Stopped early, so the later designs may not be the best.")
        if self.runs:
            blocks += [self._verdict(), chosen.runs_table("The design")]
        return blocks
