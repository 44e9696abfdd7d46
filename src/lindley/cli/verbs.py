"""What the commands that take a study share: their options, and the way that they run."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lindley
from lindley.cli.common import Json, Out, Report, Seed, TimeLimit, check_outputs, deliver
from lindley.cli.progress import progress_bar
from lindley.errors import InputError

StudyFile = Annotated[Path, Argument(help="A study file. `lindley new` writes one.")]
Verb = tuple[str, tuple[Any, ...], dict[str, Any]]  # a function of lindley, and its arguments

_CRITERIA = (
    "shannon, entropy, large-variance, squared-error, laplace, laplace-observed, fisher, "
    "D, A, E or I."
)


def _run(
    call: Verb,
    *,
    criterion: Annotated[str | None, Option(help=_CRITERIA)] = None,
    target: Annotated[
        list[str] | None, Option(help="What is to be learned. May be repeated.")
    ] = None,
    local: Annotated[
        bool, Option("--local", help="A Fisher-based criterion at the prior mean.")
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
    name, arguments, named = call
    if run_sheet and (not out or name in ("compare", "size")):
        raise InputError(
            "--run-sheet goes with one design and --out, as in --run-sheet --out runs.csv."
        )
    if scheduler and workers > 1:
        raise InputError("Give --workers for this machine or --scheduler for a cluster, not both.")
    inputs = [one for given in arguments for one in (given if isinstance(given, list) else [given])]
    check_outputs(out, report, inputs)
    _use_compilation_cache()
    if out and out.is_file() and _holds_results(arguments[0], out):
        raise InputError(
            f"{out} has responses filled in, which would be lost. Choose another path."
        )
    with progress_bar() as progress:
        result = getattr(lindley, name)(
            *arguments,
            **named,
            criterion=criterion,
            targets=target or None,
            local=local or None,
            seed=seed,
            accuracy=accuracy,
            effort=effort,
            time_limit=time_limit,
            rule=rule,
            nodes=nodes,
            progress=progress,
            workers=scheduler or workers,
        )
    deliver(result, as_json, out, report, run_sheet)


def _holds_results(study_file: Path, table: Path) -> bool:
    """Repeating the command that wrote a run sheet must not wipe the sheet once it is filled in."""
    from lindley.files.cells import is_missing
    from lindley.files.reading import locate
    from lindley.files.sheets import load_sheet

    study = lindley.load(study_file)
    names = dict.fromkeys([*study.factors, *study.likelihood.responses])
    with suppress(InputError):
        sheet = load_sheet(table, names)
        found = locate(sheet, (), names)
        filled = (sheet.texts(j) for name, j in found.items() if name not in study.factors)
        return any(not is_missing(cell) for column in filled for cell in column)
    return False


def verb(own: Callable[..., Verb]) -> Callable[..., None]:
    """A command with the function's own options, and then the shared ones."""
    first = inspect.signature(own).parameters
    shared = list(inspect.signature(_run).parameters.values())[1:]

    @wraps(own)
    def command(**given: Any) -> None:
        _run(own(**{name: given.pop(name) for name in first}), **given)

    vars(command)["__signature__"] = inspect.Signature([*first.values(), *shared])
    command.__annotations__ = own.__annotations__ | _run.__annotations__
    return command


def _use_compilation_cache() -> None:
    """Compiling takes longer than a small design, so keep the code for the next command."""
    import jax

    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    try:
        (folder := home / "lindley").mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
