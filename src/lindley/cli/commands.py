"""The commands that take a study. Each gives the arguments for the function of its name."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lindley.cli.verbs import Arguments, StudyFile, verb
from lindley.errors import InputError

Runs = Annotated[int | None, Option(help="How many runs, in place of the study's own.")]
Windows = Annotated[
    float | None, Option(help="Show how far runs may slip and keep this efficiency, e.g. 0.95.")
]


@verb
def design(
    study: StudyFile,
    runs: Runs = None,
    approximate: Annotated[
        bool, Option("--approximate", help="Support points and weights, proved near optimal.")
    ] = False,
    tiebreak: Annotated[str | None, Option(help="Ranks designs that tie under fisher.")] = None,
    windows: Windows = None,
) -> Arguments:
    """Find the best runs to make."""
    return (study, runs), {"approximate": approximate, "tiebreak": tiebreak, "windows": windows}


@verb
def evaluate(
    study: StudyFile,
    design: Annotated[Path, Argument(help="A column for each factor and group, and any `weight`.")],
    windows: Windows = None,
) -> Arguments:
    """Score a design of your own."""
    return (study, design), {"windows": windows}


@verb
def compare(
    study: StudyFile, designs: Annotated[list[Path], Argument(help="Two or more designs.")]
) -> Arguments:
    """Score designs against each other."""
    return (study, *designs), {}


@verb
def next(
    study: StudyFile,
    data: Annotated[
        list[Path],
        Argument(help="All results so far, in one file or several: factor and response columns."),
    ],
    runs: Runs = None,
    member: Annotated[
        str | None, Option(metavar="NAME", help="Design further runs for this member of the data.")
    ] = None,
    windows: Windows = None,
) -> Arguments:
    """Learn from data, and find the best runs to make next."""
    return (study, data, runs), {"member": member, "windows": windows}


@verb
def size(
    study: StudyFile,
    gain: Annotated[float | None, Option(help="The value of the criterion to reach.")] = None,
    precision: Annotated[
        list[str] | None, Option(help="A standard deviation to reach, as NAME=SD. May be repeated.")
    ] = None,
    max_runs: Annotated[int | None, Option(help="The most runs to consider, in all.")] = None,
) -> Arguments:
    """Find how many runs, or members of a group, are enough."""
    try:
        sds = {name.strip(): float(sd) for name, sd in (p.rsplit("=", 1) for p in precision or ())}
    except ValueError:
        raise InputError("Write a precision as NAME=SD, such as --precision ka=0.1.") from None
    return (study,), {"gain": gain, "precision": sds, "max_runs": max_runs}
