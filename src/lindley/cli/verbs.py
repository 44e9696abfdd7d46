"""What the commands that take a study share: their options, and the way that they run."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lindley
from lindley.cli.cache import use_compilation_cache
from lindley.cli.options import Json, Out, Report, Seed, TimeLimit
from lindley.cli.output import check_outputs, deliver, progress_bar
from lindley.control import controlled
from lindley.errors import InputError

StudyFile = Annotated[Path, Argument(help="A study file. `lindley new` writes one.")]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]  # by position, and by name

_CRITERIA = (
    "shannon, entropy, large-variance, squared-error, laplace, laplace-observed, fisher, "
    "D, A, E or I."
)


def _run(
    name: str,
    call: Arguments,
    *,
    criterion: Annotated[str | None, Option(help=_CRITERIA)] = None,
    target: Annotated[
        list[str] | None, Option(help="What is to be learned. May be repeated.")
    ] = None,
    local: Annotated[
        bool, Option("--local", help="A Fisher-based criterion at the prior mean.")
    ] = False,
    first_order: Annotated[
        bool, Option("--first-order", help="Linearise in the random effects, as PopED does.")
    ] = False,
    seed: Seed = 0,
    accuracy: Annotated[float | None, Option(help="The standard error wanted.")] = None,
    effort: Annotated[float, Option(help="How hard to search, relative to the default.")] = 1.0,
    time_limit: TimeLimit = None,
    rule: Annotated[str, Option(help="auto, gauss, sobol, lattice or monte-carlo.")] = "auto",
    nodes: Annotated[int, Option(help="For each dimension of a Gauss rule.")] = 20,
    workers: Annotated[int, Option(min=1, help="Local processes to share the work.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler whose workers share the work.")
    ] = None,
    as_json: Json = False,
    out: Out = None,
    run_sheet: Annotated[
        bool,
        Option("--run-sheet", help="--out has the runs in random order, with room for responses."),
    ] = False,
    report: Report = None,
) -> None:
    arguments, named = call
    if run_sheet and (not out or name in ("compare", "size")):
        raise InputError(
            "--run-sheet goes with one design and --out, as in --run-sheet --out runs.csv."
        )
    if scheduler and workers > 1:
        raise InputError("Give --workers for this machine or --scheduler for a cluster, not both.")
    inputs = [one for given in arguments for one in (given if isinstance(given, list) else [given])]
    check_outputs(out, report, inputs)
    with controlled(time_limit):  # the limit covers the report too
        use_compilation_cache()
        study = lindley.load(arguments[0])
        if out:
            _check_kind(out, name, study.asking(targets=target or None))
        with progress_bar() as progress:
            result = getattr(lindley, name)(
                study,
                *arguments[1:],
                **named,
                criterion=criterion,
                first_order=first_order or None,
                targets=target or None,
                local=local or None,
                seed=seed,
                accuracy=accuracy,
                effort=effort,
                rule=rule,
                nodes=nodes,
                progress=progress,
                workers=scheduler or workers,
            )
        deliver(result, as_json, out, report, run_sheet)


def _check_kind(out: Path, verb: str, study: Any) -> None:
    """Now, and not after the long work."""
    from lindley.files.replacing import check_table
    from lindley.results.comparison import Comparison
    from lindley.results.design import check_design_output
    from lindley.results.size import check_sizes_output

    if verb == "compare":
        check_table(out, (), Comparison.key_column)
    else:
        (check_sizes_output if verb == "size" else check_design_output)(out, study)


def verb(own: Callable[..., Arguments]) -> Callable[..., None]:
    """A command with the function's own options, and then the shared ones."""
    first = inspect.signature(own).parameters
    shared = list(inspect.signature(_run).parameters.values())[2:]

    @wraps(own)
    def command(**given: Any) -> None:
        _run(own.__name__, own(**{name: given.pop(name) for name in first}), **given)

    vars(command)["__signature__"] = inspect.Signature([*first.values(), *shared])
    command.__annotations__ = own.__annotations__ | _run.__annotations__
    return command
