"""The result of `compare`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from lindley.results.base import Result
from lindley.results.blocks import Block, Table
from lindley.results.design import Contrast, Design
from lindley.results.format import percent, plural, strict, with_error


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """In the order given. Each contrast is against the best."""

    key_column = "difference_error"

    names: list[str]
    designs: list[Design]
    contrasts: list[Contrast]

    @property
    def best(self) -> Design:
        return max(self.designs, key=lambda one: one.value)

    def _each(self) -> Iterator[tuple[str, Design, Contrast]]:
        return zip(self.names, self.designs, self.contrasts, strict=True)

    def _rows(self) -> list[dict[str, Any]]:
        return [{"design": n, **_counts(d), **asdict(c)} for n, d, c in self._each()]

    def to_dict(self) -> dict[str, Any]:
        """The best design's keys, and then every design's."""
        each = [{"name": n, **d.to_dict(), **strict(asdict(c))} for n, d, c in self._each()]
        best = self.designs.index(self.best)
        return {**self.best.to_dict(), "best": self.names[best], "designs": each}

    def blocks(self) -> list[Block]:
        best, rows, remarks = self.best, [], []
        for name, one, against in self._each():
            difference = with_error(against.difference, against.difference_error, "+")
            standing = ["best" if one is best else difference, percent(against.efficiency)]
            rows.append([name, *map(str, _counts(one).values()), one.value_text, *standing])
            remarks += one.notes
            if lost := ", ".join(one.unidentified):
                remarks.append(f"{name} cannot estimate {lost} from the data alone.")
            if one is not best and -against.difference < 2 * against.difference_error:
                remarks.append(
                    f"{name} is within two errors of the best. A finer accuracy may part them."
                )
        header = ["design", *_counts(best), "value", "against the best", "efficiency"]
        return [Table(best.label, header, rows), *remarks]


def _counts(design: Design) -> dict[str, int]:
    return {plural(name): n for name, n in design.members.items()} | {"runs": len(design.runs)}
