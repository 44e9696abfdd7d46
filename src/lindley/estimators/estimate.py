"""A value with its error."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A value, with independent replicates of it and an allowance for numerical bias.

    Replicate r has the same random numbers for every design, which makes differences sharp.
    """

    value: float
    method: str
    replicates: np.ndarray = field(default_factory=lambda: np.zeros(0))
    bias: float = 0.0
    interval: tuple[float, float] | None = None  # all that is established, if work stopped short
    sources: tuple[str, ...] = ()  # of the method
    closed_form: bool = False
    details: dict[str, Any] = field(default_factory=dict)  # further figures, as JSON data

    @property
    def error(self) -> float:
        return math.hypot(standard_error(self.replicates), self.bias)

    def minus(self, other: "Estimate") -> tuple[float, float]:
        """The difference, and its error."""
        if len(self.replicates) != len(other.replicates) or self.sources != other.sources:
            return self.value - other.value, math.hypot(self.error, other.error)
        noise = standard_error(self.replicates - other.replicates)
        return self.value - other.value, math.hypot(noise, max(self.bias, other.bias))


def standard_error(replicates: np.ndarray) -> float:
    count = len(replicates)
    return float(np.std(replicates, ddof=1)) / math.sqrt(count) if count > 1 else 0.0
