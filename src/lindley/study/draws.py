"""A prior given as a table of draws."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lindley.files.reading import read_columns
from lindley.files.sheets import Source
from lindley.study.marginals import Discrete, Marginal


@dataclass(frozen=True)
class Draws:
    """A file or data frame with a column for each parameter, and optionally `weight`."""

    source: Source

    def fit(self, names: list[str], folder: Path) -> Marginal:
        source = folder / self.source if isinstance(self.source, str | Path) else self.source
        columns = read_columns(source, dict.fromkeys(names), {"weight": None}).values
        return Discrete(np.column_stack([columns[name] for name in names]), columns.get("weight"))
