"""`lindley next`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from lindley.cli.design import Runs, Windows
from lindley.cli.verbs import StudyFile, Verb, verb


@verb
def next(
    study: StudyFile,
    data: Annotated[
        list[Path],
        Argument(help="All results so far, in one file or several: factor and response columns."),
    ],
    runs: Runs = None,
    windows: Windows = None,
) -> Verb:
    """Learn from data, and find the best runs to make next."""
    return "next", (study, data, runs), {"windows": windows}
