"""Differential equations as the user states them. A term is a number, a formula or a function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class State:
    """Its value at time 0, and its derivative by time."""

    initial: Any = 0
    rate: Any


@dataclass(frozen=True)
class Dose:
    """Adds `amount` to a state at each of `times`: at once, or evenly over `duration`."""

    state: str
    amount: Any
    times: Sequence[Any]
    duration: Any = None


@dataclass(frozen=True)
class Ode:
    """`time` names the factor that is the time of observation. Solves start at 0."""

    time: str
    states: Mapping[str, State]
    doses: Sequence[Dose] = ()
