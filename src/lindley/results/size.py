"""The result of `size`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lindley.results.base import Block, Result, Table
from lindley.results.design import Design
from lindley.results.format import figure, strict
from lindley.results.wording import runs_table, valued

if TYPE_CHECKING:
    import pandas as pd


def precisions(result: Design) -> dict[str, float]:
    """Posterior standard deviations; or standard errors, where the criterion ignores the prior."""
    alone = result.criterion in ("D", "A", "E", "I", "fisher")
    found = result.diagnostics.precisions if result.diagnostics else []
    return {one.name: one.standard_error if alone else one.posterior_sd for one in found}


@dataclass(frozen=True, repr=False, eq=False)
class Sizes(Result):
    designs: list[Design]  # from the smallest to the largest
    goal: str
    runs: int | None  # the fewest that reach the goal
    stopped_early: bool

    @property
    def design(self) -> Design:
        """The smallest that reaches the goal, or else the largest."""
        return next((one for one in self.designs if len(one.runs) == self.runs), self.designs[-1])

    def _records(self) -> list[dict[str, float]]:
        return [
            {"runs": len(one.runs), "value": one.value, "error": one.error}
            | {f"sd({name})": sd for name, sd in precisions(one).items()}
            for one in self.designs
        ]

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._records())

    def to_dict(self) -> dict[str, Any]:
        sizes = {"runs": self.runs, "goal": self.goal or None, "sizes": strict(self._records())}
        return self.design.to_dict() | sizes | {"stopped_early": self.stopped_early}

    def blocks(self) -> list[Block]:
        chosen = self.design
        names = list(precisions(chosen))[:8]
        rows = [
            [
                str(len(one.runs)),
                valued(one),
                *(figure(precisions(one).get(n, float("inf"))) for n in names),
            ]
            for one in self.designs
        ]
        header = ["runs", "value", *(f"sd({name})" for name in names)]
        blocks: list[Block] = [Table(f"{chosen.label}, by the number of runs", header, rows)]
        if self.stopped_early:
            blocks.append("Stopped early, so the later designs may not be the best.")
        if self.runs:
            least = "enough to reach" if self.stopped_early else "the fewest that reach"
            blocks += [
                f"{self.runs} runs are {least} {self.goal}.",
                runs_table(chosen, "The design"),
            ]
        return blocks
