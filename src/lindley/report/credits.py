"""What is needed to repeat a result, and to cite it."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from itertools import repeat
from typing import Any

from lindley import __version__, literature
from lindley.factors import decode
from lindley.models.rivals import Rival
from lindley.report.parts import Code, Item, Listing
from lindley.results.base import Result
from lindley.results.blocks import Table
from lindley.results.design import Design
from lindley.results.format import headings, setting
from lindley.results.posterior import Next, Posterior
from lindley.results.selection import Selection
from lindley.space.groups import Group
from lindley.study.history import History
from lindley.study.study import Study

_MOST_ROWS = 100
_STATED = (
    "factors", "parameters", "model", "responses", "ode", "rivals", "groups", "correlation",
    "constraints", "max_replicates", "cost", "budget",
)  # fmt: skip


def credits(result: Result, design: Design | None, study: Study | None, command: str) -> list[Item]:
    """`design` is the one that the result is about, if any."""
    found = result.posterior if isinstance(result, Next) else result
    methods, references = (_methods(design), _references(design)) if design else ({}, [])
    if isinstance(found, Selection):
        methods = {"search": found.method, "upper bound": found.bound_method}
        references += found.references
    if isinstance(found, Posterior):
        methods["posterior"] = f"{found.method}, on {found.used:,} rows of data"
        references += [] if found.exact else [literature.SEQUENTIAL_MONTE_CARLO]
    if study and (study.ode or any(rival.ode for rival in (study.rivals or {}).values())):
        methods["differential equations"] = "adaptive Runge-Kutta or Rosenbrock steps"
        references.append(literature.RUNGE_KUTTA)
    methods["seed"] = str(vars(design or result)["seed"])
    libraries = ["numpy", "scipy", *(["jax"] if study else [])]
    methods["versions"] = ", ".join(
        [f"lindley {__version__}", f"Python {platform.python_version()}"]
        + [f"{name} {version(name)}" for name in libraries]
    )
    return [
        *([Code("Command", command)] if command else []),
        *([_study(study)] if study else []),
        *([_data(found.history)] if isinstance(found, Posterior) and found.used else []),
        Listing("Methods", [f"{name.capitalize()}: {text}." for name, text in methods.items()]),
        *([Listing("References", references)] if references else []),
    ]


def _references(design: Design) -> list[str]:
    used = {
        literature.EQUIVALENCE: design.efficiency_bound is not None,
        literature.ROUNDING: design.rounded and not design.study.layout,
        literature.RIVALS: design.study.rivals,
    }
    others = (source for source, applies in used.items() if applies)
    return [*design.kind.sources, *design.estimate.sources, *others]


def _methods(design: Design) -> dict[str, str]:
    study = design.study
    asked = [design.criterion, *["at the prior mean"] * study.local]
    asked += [f"for {', '.join(study.goal.names)}"] if study.goal else []
    asked += ["among rival models"] * bool(study.rivals)
    asked += ["to first order in the effects"] * bool(study.population and study.first_order)
    methods = {"criterion": ", ".join(asked), "value": design.method}
    if design.efficiency_bound is not None:
        methods["efficiency bound"] = "the equivalence theorem"
    if design.rounded and not study.layout:
        methods["whole runs"] = "efficient rounding"
    return methods


def _data(history: History) -> Table:
    study = history.origin
    labels = history.labels.tolist() if study.groups else repeat([])
    rows = [
        [
            "" if cell != cell else setting(cell)
            for cell in (*members, *decode(study.factors, run).values(), *seen)
        ]
        for run, seen, members in zip(
            history.runs[:_MOST_ROWS], history.values, labels, strict=False
        )
    ]
    cut = f": the first {len(rows)} of {len(history.runs):,} rows" * (len(history.runs) > len(rows))
    header = [*study.groups, *headings(study.factors), *study.likelihood.responses]
    return Table(f"Data{cut}", header, rows)


def _study(study: Study) -> Code:
    if study.text:
        return Code("Study file", study.text.strip())
    given = {name: getattr(study, name) for name in _STATED}
    lines = [f"{name} = {_shown(value)}" for name, value in given.items() if value]
    tables = {"candidates": study.space.candidates, "existing": study.planned}
    lines += [f"{name}: {len(t):,} runs" for name, t in tables.items() if t is not None and len(t)]
    return Code("Study, as given in Python", "\n".join(lines))


def _shown(value: object, indent: str = "") -> str:
    """Functions and SciPy's distributions by name, where `repr` gives an address in memory."""
    if isinstance(value, Mapping):
        inner = indent + "    "
        rows = "".join(f"{inner}{key}: {_shown(own, inner)}\n" for key, own in value.items())
        return f"{{\n{rows}{indent}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_shown(own, indent) for own in value)}]"
    if isinstance(value, Rival | Group):
        return _shown({name: own for name, own in vars(value).items() if own}, indent)
    if callable(value):
        return f"the function {getattr(value, '__qualname__', type(value).__name__)}"
    frozen: Any = getattr(value, "distribution", value)
    if hasattr(frozen, "dist"):
        named = [f"{key}={own}" for key, own in frozen.kwds.items()]
        return f"{frozen.dist.name}({', '.join([*map(str, frozen.args), *named])})"
    return repr(frozen)
