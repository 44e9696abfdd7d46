"""What surrounds every verb: its options, its numerical settings, and Ctrl-C."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict, Unpack

from threadpoolctl import threadpool_limits

from lindley.control import Control, Progress
from lindley.criteria.base import Settings
from lindley.errors import InputError, suggest
from lindley.study.arrays import precise
from lindley.study.file import load
from lindley.study.study import Study
from lindley.workers import Workers, spread_over


class Options(TypedDict, total=False):
    seed: int
    accuracy: float | None  # the standard error wanted
    rule: str  # auto, gauss, sobol, lattice or monte-carlo
    nodes: int  # for each dimension of a Gauss rule
    effort: float  # how hard to search; 1 by default
    time_limit: float | None  # seconds
    progress: Progress | None
    workers: Workers  # a number of processes, an executor, or a Dask scheduler's address


@contextmanager
def working(**options: Unpack[Options]) -> Iterator[Settings]:
    for name in sorted(options.keys() - Options.__annotations__.keys()):
        raise InputError(f"There is no option '{name}'. {suggest(name, Options.__annotations__)}")
    rest: dict[str, Any] = dict(options)
    control = Control(rest.pop("time_limit", None), rest.pop("progress", None))
    # Threads slow down matrices this small, and would let the number of cores change the rounding.
    with (
        precise(),
        threadpool_limits(1, "blas"),
        spread_over(rest.pop("workers", None)) as mapper,
        control.in_charge(mapper),
        control.interruptible(),
    ):
        yield Settings(control=control, **rest)


def posed(study: Study | str | Path, **changes: Any) -> Study:
    """A study or its file, with the caller's runs, criterion, targets or local."""
    if not isinstance(study, Study | str | Path):
        raise InputError("The first argument must be a ly.Study, or the path of a study file.")
    return (study if isinstance(study, Study) else load(study)).asking(**changes)
