"""The options that every computing command has."""

from pathlib import Path
from typing import Annotated

from typer import Option

Seed = Annotated[int, Option(min=0, help="The same seed gives the same answer.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]
Out = Annotated[Path | None, Option(help="Write the table to a .csv, .tsv or .xlsx file.")]
Report = Annotated[Path | None, Option(help="Write a self-contained HTML report.")]
TimeLimit = Annotated[float | None, Option(help="Seconds after which to give the best so far.")]
