"""What surrounds every verb: its options, its numerical settings, and Ctrl-C."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict, Unpack

from lindley.control import Progress, controlled
from lindley.errors import InputError, suggest
from lindley.numerics.arrays import precise
from lindley.numerics.threads import single_threaded
from lindley.settings import Settings
from lindley.study.file import load
from lindley.study.study import Study
from lindley.workers import Workers, spread_over

OVERRIDES = ("criterion", "targets", "local", "first_order")


class Options(TypedDict, total=False):
    seed: int
    accuracy: float | None  # the standard error wanted
    rule: str  # auto, gauss, sobol, lattice or monte-carlo
    nodes: int  # for each dimension of a Gauss rule
    effort: float  # how hard to search; 1 by default
    time_limit: float | None  # seconds
    progress: Progress | None
    workers: Workers  # a number of processes, an executor, or a Dask scheduler's address


class StudyOptions(Options, total=False):
    """These override the study's own."""

    criterion: Any
    targets: Any
    local: bool | None
    first_order: bool | None


@contextmanager
def working(**options: Unpack[Options]) -> Iterator[Settings]:
    _check_names(options, Options.__annotations__)
    rest: dict[str, Any] = dict(options)
    with (
        precise(),
        single_threaded(),
        controlled(rest.pop("time_limit", None), rest.pop("progress", None)) as control,
        spread_over(rest.pop("workers", None)) as control.mapper,
    ):
        yield Settings(control=control, **rest)


@contextmanager
def working_on(
    study: Study | str | Path, runs: int | None = None, /, **options: Any
) -> Iterator[tuple[Study, Settings]]:
    """The same, for a verb that takes a study and `StudyOptions`."""
    _check_names(options, StudyOptions.__annotations__)
    asked = {name: options.pop(name, None) for name in OVERRIDES}
    with working(**options) as settings:
        yield posed(study, runs=runs, **asked), settings


def _check_names(given: Iterable[str], known: Collection[str]) -> None:
    if unknown := sorted(set(given) - set(known)):
        raise InputError(f"There is no option '{unknown[0]}'. {suggest(unknown[0], known)}")


def posed(study: Study | str | Path, **changes: Any) -> Study:
    """A study or its file, with the caller's runs, criterion, targets or local."""
    if not isinstance(study, Study | str | Path):
        raise InputError("The first argument must be a ly.Study, or the path of a study file.")
    return (study if isinstance(study, Study) else load(study)).asking(**changes)
