"""`lindley select`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lindley
from lindley.cli.options import Json, Out, Report, Seed, TimeLimit
from lindley.cli.output import check_outputs, deliver, progress_bar

_NAMES = "names, or rows from 0, with commas between. May be repeated."


def select(
    size: Annotated[int, Option(help="How many sites to choose, the required ones included.")],
    covariance: Annotated[Path | None, Option(help="A covariance matrix.")] = None,
    readings: Annotated[
        Path | None, Option(help="Past readings: a row for each time, a column for each site.")
    ] = None,
    sites: Annotated[
        Path | None, Option(help="Coordinates: columns lon and lat, or x and y, and names.")
    ] = None,
    kernel: Annotated[
        str | None, Option(help="matern (the default), exponential or squared-exponential.")
    ] = None,
    length_scale: Annotated[
        float | None, Option(help="The kernel's, in the coordinates' units; km for lon and lat.")
    ] = None,
    smoothness: Annotated[float | None, Option(help="Of matern; 1.5 by default.")] = None,
    variance: Annotated[float | None, Option(help="The kernel's; 1 by default.")] = None,
    nugget: Annotated[float | None, Option(help="Variance that each site has to itself.")] = None,
    require: Annotated[list[str] | None, Option(help=f"Sites to keep: {_NAMES}")] = None,
    forbid: Annotated[list[str] | None, Option(help=f"Sites to rule out: {_NAMES}")] = None,
    exact: Annotated[bool, Option("--exact", help="Go on until the best is proved.")] = False,
    seed: Seed = 0,
    time_limit: TimeLimit = None,
    as_json: Json = False,
    out: Out = None,
    report: Report = None,
) -> None:
    """Choose the most informative sites, sensors or variables.

    Give --covariance, or --readings, or --sites with --length-scale. The answer is the subset
    whose covariance has the largest determinant found, and a bound on the best possible.
    """
    from lindley.files.replacing import check_table
    from lindley.results.selection import Selection

    check_outputs(out, report, [covariance, readings, sites])
    if out:
        check_table(out, (), Selection.key_column)
    settings: dict[str, Any] = {
        "name": kernel,
        "length_scale": length_scale,
        "smoothness": smoothness,
        "variance": variance,
        "nugget": nugget,
    }
    settings = {key: value for key, value in settings.items() if value is not None}
    with progress_bar() as progress:
        result = lindley.select(
            covariance,
            size,
            sites=sites,
            kernel=lindley.Kernel(**settings) if settings else None,
            readings=readings,
            required=require,
            forbidden=forbid,
            exact=exact,
            seed=seed,
            time_limit=time_limit,
            progress=progress,
        )
    deliver(result, as_json, out, report)
