"""When long work stops, where it runs, and who hears of its progress."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real
from typing import Any

from lindley.errors import InputError, OutOfTime

Progress = Callable[[str, float], None]
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

GRACE = 1.5  # seconds in which to score the best so far, once work has been told to stop
_in_charge: ContextVar["Control | None"] = ContextVar("control", default=None)


@dataclass
class _Stop:
    deadline: float = math.inf
    interrupted: bool = False
    mishap: str = ""  # what stopped the work, if the user did not
    cutoff: float = math.inf  # the end of the grace


class Control:
    """Loops that have a best so far poll `expired`. Work that has none calls `check`."""

    def __init__(self, stop: _Stop | None = None, progress: Progress | None = None) -> None:
        self.stop, self.progress = stop or _Stop(), progress
        self.mapper: Mapper = map

    def __getstate__(self) -> dict[str, Any]:
        """A worker keeps the deadline, but has no progress bar and no workers of its own."""
        return vars(self) | {"progress": None, "mapper": map}

    @staticmethod
    def current() -> "Control":
        """That of this thread's verb, for code that is not handed one."""
        return _in_charge.get() or Control()

    @property
    def expired(self) -> bool:
        stop = self.stop
        if not (stop.interrupted or stop.mishap or time.time() > stop.deadline):
            return False
        # The grace starts when the stop is first seen, which a compilation may have delayed.
        stop.cutoff = min(stop.cutoff, time.time() + GRACE)
        return True

    def check(self) -> None:
        """Abandon the work in hand if the grace is over too."""
        if self.expired and time.time() > self.stop.cutoff:
            raise self.out_of_time("there was an answer")

    def out_of_time(self, before: str) -> OutOfTime:
        if self.stop.mishap:
            return OutOfTime(f"{self.stop.mishap} Work stopped before {before}.")
        if self.stop.interrupted:
            return OutOfTime(f"Interrupted before {before}.")
        return OutOfTime(f"The time limit came before {before}. Allow more time.")

    def report(self, stage: str, fraction: float) -> None:
        if self.progress:
            self.progress(stage, fraction)

    def map(self, task: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Results in order. Tasks are independent, and can be pickled."""
        return self.mapper(task, items)


@contextmanager
def controlled(time_limit: float | None, progress: Progress | None = None) -> Iterator[Control]:
    """Put a control in charge. Work within other work stops with it, unless it has a limit."""
    outer = Control.current()
    if time_limit is None:
        stop = outer.stop
    elif isinstance(time_limit, Real) and float(time_limit) > 0:
        stop = _Stop(time.time() + time_limit)
    else:
        raise InputError(f"The time limit must be a positive number of seconds, not {time_limit}.")
    token = _in_charge.set(control := Control(stop, progress or outer.progress))
    try:
        with _interruptible(stop):
            yield control
    finally:
        _in_charge.reset(token)


@contextmanager
def _interruptible(stop: _Stop) -> Iterator[None]:
    """Ctrl-C acts as the time limit; a second one stops at once."""
    previous = signal.getsignal(signal.SIGINT)
    # A handler that a host set from C is None here, and Python could not put it back.
    if previous is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        if stop.interrupted:
            raise KeyboardInterrupt
        stop.interrupted = True

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
