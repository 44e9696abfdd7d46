"""The result of `sensitivity`."""

from dataclasses import asdict, dataclass
from typing import Any

from lindley.results.base import Result
from lindley.results.blocks import Block, Table
from lindley.results.design import Design
from lindley.results.format import strict, with_error


@dataclass(frozen=True)
class Scenario:
    """The design under one change to its study."""

    change: str
    value: float
    error: float
    best: float  # the value of the best design found for the changed study
    efficiency: float
    efficiency_error: float


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Result):
    key_column = "efficiency_error"

    design: Design
    scenarios: list[Scenario]  # the first is the study as stated
    notes: list[str]
    seed: int

    @property
    def efficiencies(self) -> dict[str, float]:
        return {one.change: one.efficiency for one in self.scenarios}

    def _rows(self) -> list[dict[str, Any]]:
        return [asdict(one) for one in self.scenarios]

    def to_dict(self) -> dict[str, Any]:
        named = {"criterion": self.design.criterion, "seed": self.seed}
        return named | {"scenarios": strict(self._rows()), "notes": self.notes}

    def blocks(self) -> list[Block]:
        unit = f" ({self.design.unit})" if self.design.unit else ""
        rows = [
            [one.change, _kept(one), with_error(one.value, one.error)] for one in self.scenarios
        ]
        title = "Efficiency against the best design found for each changed study"
        table = Table(title, ["study", "efficiency", f"value{unit}"], rows)
        return [table, *self.notes] if rows else [*self.notes]


def _kept(scenario: Scenario) -> str:
    error = f" ± {scenario.efficiency_error:.1%}" * (scenario.efficiency_error >= 5e-4)
    return f"{scenario.efficiency:.1%}{error}"
