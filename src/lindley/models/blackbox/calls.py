"""Calls to the user's function: each made once, shared among workers, and checked."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from lindley.control import Control
from lindley.errors import InputError
from lindley.factors import Factor, Levels, names_of
from lindley.models.blackbox.black_box import recall
from lindley.models.explicit import as_responses
from lindley.models.families import Family
from lindley.models.model import Model
from lindley.models.observation import Observation
from lindley.space.space import row_keys

_REMEMBERED = 2**19  # calls
_PIECE_SECONDS = 0.1  # of one task: long enough to repay sending it to a worker
_TIMED = 16  # calls
_LEAST_BUSY = 0.1  # a call that has the processor for less of its time waits for something else


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.thread_time()])


def _plain(factor: Factor, value: float) -> Any:
    """A level is passed as the user wrote it, so that it can be a key or a count."""
    if not isinstance(factor, Levels):
        return value
    if names_of(factor):
        return factor.levels[int(value)]
    return factor.levels[factor.levels.index(value)] if value in factor.levels else value


@dataclass(frozen=True)
class Caller:
    """All that a worker needs. A row of inputs holds the parameters, then the factors."""

    function: Callable[[dict[str, Any]], Any]
    labels: Model  # for its names alone
    timings: list[np.ndarray] = field(default_factory=list)  # of the first calls, by both clocks

    @property
    def least_seconds(self) -> float:
        """Processor time ignores other work on the machine, but also a wait for another program."""
        wall, processor = np.min(self.timings, axis=0)
        return float(processor if processor > _LEAST_BUSY * wall else wall)

    def place(self, row: np.ndarray) -> str:
        return self.labels.place(*np.split(row, [len(self.labels.unknown)]))

    def responses(self, row: np.ndarray) -> dict[str, Family]:
        labels, values = self.labels, row.tolist()
        names: dict[str, Any] = {name: float(value) for name, value in labels.known.items()}
        names.update(zip(labels.unknown, values, strict=False))
        settings = zip(labels.factors.items(), values[len(labels.unknown) :], strict=True)
        names.update((name, _plain(factor, value)) for (name, factor), value in settings)
        start = _clocks() if len(self.timings) < _TIMED else None
        try:
            returned = self.function(names)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The model raised {type(error).__name__} {self.place(row)}: "
                f"{str(error).rstrip('.')}. Mend the function, or narrow the factor's range or "
                "the prior."
            ) from error
        if start is not None:
            self.timings.append(_clocks() - start)
        return as_responses(returned)

    def fields(self, row: np.ndarray, named: dict[str, Family]) -> list[float]:
        try:
            return [np.asarray(a, float).item() for f in named.values() for a in f.arrays]
        except (TypeError, ValueError):
            raise InputError(
                f"The model gave a distribution whose arguments are not numbers {self.place(row)}."
            ) from None

    def many(self, kinds: dict[str, type[Family]], rows: np.ndarray) -> tuple[np.ndarray, float]:
        """The fields of the responses, and the seconds taken.

        The last column of `rows` says whether a call may fail; one that does gives NaN.
        """
        width = sum(len(kind.fields) for kind in kinds.values())
        found, start = np.full((len(rows), width), np.nan), time.perf_counter()
        control = Control.current()
        for i, (row, excused) in enumerate(zip(rows[:, :-1], rows[:, -1], strict=True)):
            control.check()
            try:
                named = self.responses(row)
                if {name: type(family) for name, family in named.items()} != kinds:
                    raise InputError(
                        f"The model gave other responses or families {self.place(row)} than "
                        "elsewhere. Change only their arguments."
                    )
                found[i] = self.fields(row, {name: named[name] for name in kinds})
            except InputError:
                if not excused:
                    raise
        return found, time.perf_counter() - start


class Calls:
    """A memory of the calls made. The first of them shows what the responses are."""

    def __init__(self, caller: Caller, first: np.ndarray) -> None:
        self.caller, named = caller, caller.responses(first)
        self.seconds = caller.least_seconds  # of one of the latest calls
        self.kinds = {name: type(family) for name, family in named.items()}
        self.tree: Any = jax.tree.structure(
            Observation(family.of(*[0] * len(family.fields)) for family in named.values())
        )
        fields = np.array(caller.fields(first, named))
        self.memory = {row_keys(first[None]).item(): fields.tobytes()}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memory": {}}

    def __call__(self, rows: np.ndarray, excused: np.ndarray) -> np.ndarray:
        """(rows, fields). Calls come in the order of the rows."""
        if len(self.memory) > _REMEMBERED:
            self.memory = {}
        rows_and_excuses = np.column_stack([rows, excused])
        found = recall(self.memory, rows, lambda new: self._make(rows_and_excuses[new]))
        return np.frombuffer(b"".join(found)).reshape(len(rows), self.tree.num_leaves)

    def _make(self, rows: np.ndarray) -> Iterator[bytes]:
        # The clock decides only how the calls are parcelled out, which changes no answer.
        size = max(1, int(_PIECE_SECONDS / max(self.seconds, 1e-6)))
        pieces = [rows[i : i + size] for i in range(0, len(rows), size)]
        control, task = Control.current(), partial(self.caller.many, self.kinds)
        for i, (found, seconds) in enumerate((control.map if pieces[1:] else map)(task, pieces)):
            yield from (fields.tobytes() for fields in found)
            self.seconds = seconds / len(found)
            if len(pieces) > 8:  # about a second's work
                control.report("Simulating", (i + 1) / len(pieces))
