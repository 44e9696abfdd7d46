"""When long work stops, where it runs, and who hears of its progress."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from lindley.errors import InputError

Progress = Callable[[str, float], None]
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

# Not a context variable: a simulator may be called from one of JAX's own threads.
_in_charge: list["Control"] = []


class Control:
    """Loops poll `expired` and return their best so far; `report` feeds a progress bar."""

    def __init__(self, time_limit: float | None = None, progress: Progress | None = None) -> None:
        if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) > 0):
            raise InputError(
                f"The time limit must be a positive number of seconds, not {time_limit}."
            )
        self.deadline = math.inf if time_limit is None else time.time() + time_limit
        self.progress = progress
        self.interrupted = False
        self.mapper: Mapper = map

    def __getstate__(self) -> dict[str, Any]:
        """A worker keeps the deadline, but has no progress bar and no workers of its own."""
        return vars(self) | {"progress": None, "mapper": map}

    @staticmethod
    def current() -> "Control":
        """That of the verb in progress, for code that is not handed one."""
        return next(reversed(_in_charge), None) or Control()

    @property
    def expired(self) -> bool:
        return self.interrupted or time.time() > self.deadline

    def report(self, stage: str, fraction: float) -> None:
        if self.progress:
            self.progress(stage, fraction)

    def map(self, task: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Results in order. Tasks are independent, and can be pickled."""
        return self.mapper(task, items)

    @contextmanager
    def in_charge(self, mapper: Mapper) -> Iterator[None]:
        self.mapper = mapper
        _in_charge.append(self)
        try:
            yield
        finally:
            _in_charge.remove(self)
            self.mapper = map

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C acts as the time limit; a second one stops at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def stop(*_: object) -> None:
            if self.interrupted:
                raise KeyboardInterrupt
            self.interrupted = True

        previous = signal.signal(signal.SIGINT, stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
