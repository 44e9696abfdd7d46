"""Options and output that the commands share."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lindley.cli.progress import progress_bar
from lindley.errors import InputError
from lindley.results.blocks import show

if TYPE_CHECKING:
    from lindley.results.base import Result

Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same answer.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Out = Annotated[Path | None, typer.Option(help="Write the table to a .csv, .tsv or .xlsx file.")]
Report = Annotated[Path | None, typer.Option(help="Write a self-contained HTML report.")]
TimeLimit = Annotated[
    float | None, typer.Option(help="Seconds after which to give the best so far.")
]


def check_outputs(out: Path | None, report: Path | None, inputs: Iterable[object]) -> None:
    from lindley.files.replacing import check_report
    from lindley.files.writing import check_writable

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
        _print(result, as_json)
    finally:
        if out and run_sheet:
            from lindley.files.writing import write_table

            result.check_output(out)
            write_table(result.run_sheet(), out)  # type: ignore[attr-defined]
        elif out:
            result.save(out)
        if report:
            with progress_bar() as progress:
                if progress:
                    progress("Writing the report", 0.5)
                result.report(report, shlex.join(["lindley", *sys.argv[1:]]))


def _print(result: Result, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
        return
    show(result.blocks())
