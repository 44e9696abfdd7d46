"""`lindley select`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lindley.cli.common import Json, Out, Report, Seed, TimeLimit, deliver
from lindley.cli.progress import progress_bar


def select(
    size: Annotated[int, Option(help="How many sites to choose, the required ones included.")],
    covariance: Annotated[Path, Option(help="A covariance matrix.")],
    seed: Seed = 0,
    time_limit: TimeLimit = None,
    as_json: Json = False,
    out: Out = None,
    report: Report = None,
) -> None:
    """Choose the sites that hold the most information."""
    from lindley.api.select import select as choose

    with progress_bar():
        result = choose(covariance, size)
    deliver(result, as_json, out, report)
