"""When long work stops, and who hears of its progress."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from lindley.errors import InputError

Progress = Callable[[str, float], None]


class Control:
    """Loops poll `expired` and return their best so far; `report` feeds a progress bar."""

    def __init__(self, time_limit: float | None = None, progress: Progress | None = None) -> None:
        if time_limit is not None and not time_limit > 0:
            raise InputError(
                f"The time limit must be a positive number of seconds, not {time_limit}."
            )
        self.deadline = math.inf if time_limit is None else time.time() + time_limit
        self.progress = progress
        self.interrupted = False

    @property
    def expired(self) -> bool:
        return self.interrupted or time.time() > self.deadline

    def report(self, stage: str, fraction: float) -> None:
        if self.progress:
            self.progress(stage, fraction)

    def map(self, task: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Results in order. Tasks are independent, and can be pickled."""
        return map(task, items)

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
