"""What a command prints and writes."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lindley.control import Progress
from lindley.errors import InputError
from lindley.files.writing import check_writable, write_table
from lindley.results.blocks import show

if TYPE_CHECKING:
    from lindley.results.base import Result


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    stage = progress.TextColumn("{task.description}")
    columns = stage, progress.BarColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda text, fraction: bar.update(task, description=text, completed=0.99 * fraction)


def check_outputs(out: Path | None, report: Path | None, inputs: Iterable[object]) -> None:
    from lindley.files.replacing import check_report  # it loads NumPy, which --help must not

    taken = {given.resolve(): "an input" for given in inputs if isinstance(given, Path)}
    for path in filter(None, (out, report)):
        check_writable(path, table=path is out)
        if what := taken.get(path.resolve()):
            raise InputError(f"{path} is {what}, and would be overwritten. Choose another path.")
        taken[path.resolve()] = "given to --out"
    if report:
        check_report(report)


def deliver(
    result: Result, as_json: bool, out: Path | None, report: Path | None, run_sheet: bool = False
) -> None:
    """Neither a closed pipe nor a file that cannot be written may cost the user the answer."""
    try:
        if as_json:
            print(json.dumps(result.to_dict(), allow_nan=False))
        else:
            show(result.blocks())
    finally:
        if out and run_sheet:
            result.check_output(out)
            write_table(result.run_sheet(), out)  # type: ignore[attr-defined]
        elif out:
            result.save(out)
        if report:
            with progress_bar() as progress:
                if progress:
                    progress("Writing the report", 0.5)
                result.report(report, shlex.join(["lindley", *sys.argv[1:]]))
