"""How to compute, as opposed to what."""

import zlib
from dataclasses import dataclass, field, replace
from numbers import Integral

import numpy as np

from lindley.control import Control
from lindley.errors import InputError, suggest
from lindley.factors import is_number
from lindley.priors.rules import RULES


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    accuracy: float | None = None  # the standard error wanted; None leaves it to the criterion
    rule: str = "auto"
    nodes: int = 20  # for each dimension of a Gauss rule
    effort: float = 1.0  # how hard to search, relative to the default
    control: Control = field(default_factory=Control)
    patience: float = 1.0  # the share of its usual work that an estimate may spend

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"The seed must be a whole number, zero or more, not {self.seed}.")
        if self.accuracy is not None and not (is_number(self.accuracy) and self.accuracy > 0):
            raise InputError(f"The accuracy must be a positive number, not {self.accuracy}.")
        if not (is_number(self.effort) and self.effort > 0):
            raise InputError(f"The effort must be a positive number, not {self.effort}.")
        if self.rule not in RULES:
            raise InputError(f"There is no rule '{self.rule}'. {suggest(str(self.rule), RULES)}")
        if not isinstance(self.nodes, Integral) or not 2 <= self.nodes <= 1000:
            raise InputError(f"nodes must be a whole number from 2 to 1000, not {self.nodes}.")

    def rng(self, purpose: str, *index: int) -> np.random.Generator:
        """Each purpose has a stream of its own, so no score uses the draws of a search."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), *index])

    def apart(self) -> "Settings":
        """Other draws: a score that helped to choose a design is too kind to it."""
        return replace(self, seed=int(self.rng("choice").integers(2**62)), patience=0.25)
