"""What is needed to repeat a result, and to cite it."""

import platform
from collections.abc import Mapping
from importlib.metadata import version

import lindley
from lindley.factors import decode
from lindley.models.rivals import Rival
from lindley.report.parts import Code, Item, Listing
from lindley.results.base import Result, Table
from lindley.results.comparison import Comparison
from lindley.results.design import Design
from lindley.results.format import headings, setting
from lindley.results.posterior import Next, Posterior
from lindley.results.selection import Selection
from lindley.results.sensitivity import Sensitivity
from lindley.results.size import Sizes
from lindley.study.history import History
from lindley.study.study import Study

_MOST_ROWS = 100
_LINDLEY = (
    "Lindley (1956). On a measure of the information provided by an experiment. "
    "Annals of Mathematical Statistics 27."
)
_REVIEW = (
    "Chaloner and Verdinelli (1995). Bayesian experimental design: a review. "
    "Statistical Science 10."
)
_ENTROPY = "Sebastiani and Wynn. Bayesian experimental design and Shannon information."
_ALPHABET = (
    "Atkinson, Donev and Tobias (2007). Optimum Experimental Designs, with SAS. "
    "Oxford University Press."
)
_LAPLACE = (
    "Long, Scavino, Tempone and Wang (2013). Fast estimation of expected information gains for "
    "Bayesian experimental designs based on Laplace approximations. Computer Methods in Applied "
    "Mechanics and Engineering 259."
)
_OF_CRITERION = {
    "shannon": [_LINDLEY, _REVIEW],
    "entropy": [_LINDLEY, _ENTROPY],
    "large-variance": [_LINDLEY, _ENTROPY],
    "laplace": [_LINDLEY, _LAPLACE],
    "laplace-observed": [_LINDLEY, _LAPLACE],
    "squared-error": [_REVIEW],
    "fisher": [
        "Walker (2016). Bayesian information in an experiment and the Fisher information distance. "
        "Statistics and Probability Letters 112.",
        "Overstall. A note on properties of using Fisher information gain for Bayesian design of "
        "experiments.",
    ],
}
# By a word in the description of the methods.
_OF_METHOD = {
    "nested": "Ryan (2003). Estimating expected information gains for experimental designs with "
    "application to the random fatigue-limit model. Journal of Computational and Graphical "
    "Statistics 12.",
    "importance": "Beck, Dia, Espath, Long and Tempone (2018). Fast Bayesian experimental design: "
    "Laplace-based importance sampling for the expected information gain. Computer Methods in "
    "Applied Mechanics and Engineering 334.",
    "sobol": "Sobol (1967). On the distribution of points in a cube and the approximate evaluation "
    "of integrals. USSR Computational Mathematics and Mathematical Physics 7.",
    "equivalence": "Kiefer and Wolfowitz (1960). The equivalence of two extremum problems. "
    "Canadian Journal of Mathematics 12.",
    "efficient rounding": "Pukelsheim and Rieder (1992). Efficient rounding of approximate "
    "designs. Biometrika 79.",
    "rival": "Box and Hill (1967). Discrimination among mechanistic models. Technometrics 9.",
    "sequential monte carlo": "Del Moral, Doucet and Jasra (2006). Sequential Monte Carlo "
    "samplers. Journal of the Royal Statistical Society B 68.",
    "runge-kutta": "Hairer and Wanner (1996). Solving Ordinary Differential Equations II. "
    "Springer.",
}


def credits(result: Result, study: Study | None, command: str) -> list[Item]:
    design, found = _design_of(result), result.posterior if isinstance(result, Next) else result
    methods, references = _methods(design) if design else {}, []
    if design:
        references += _OF_CRITERION.get(design.criterion, [_ALPHABET, _REVIEW])
    if isinstance(found, Posterior):
        methods["posterior"] = f"{found.method}, on {found.used:,} rows of data"
    if isinstance(found, Selection):
        methods = {"search": found.method, "upper bound": found.bound_method}
        references += found.references
    libraries = ["numpy", "scipy", *(["jax"] if study else [])]
    if study and (study.ode or any(rival.ode for rival in (study.rivals or {}).values())):
        methods["differential equations"] = "adaptive Runge-Kutta or Rosenbrock steps"
    words = " ".join(methods.values()).lower()
    references += [source for word, source in _OF_METHOD.items() if word in words]
    methods["seed"] = str(vars(design or result)["seed"])
    methods["versions"] = ", ".join(
        [f"lindley {lindley.__version__}", f"Python {platform.python_version()}"]
        + [f"{name} {version(name)}" for name in libraries]
    )
    return [
        *([Code("Command", command)] if command else []),
        *([_study(study)] if study else []),
        *([_data(found.history)] if isinstance(found, Posterior) and found.used else []),
        Listing("Methods", [f"{name.capitalize()}: {text}." for name, text in methods.items()]),
        *([Listing("References", references)] if references else []),
    ]


def _design_of(result: Result) -> Design | None:
    if isinstance(result, Sizes | Sensitivity):
        return result.design
    if isinstance(result, Comparison):
        return result.best
    return result if isinstance(result, Design) else None


def _methods(design: Design) -> dict[str, str]:
    study = design.study
    asked = [design.criterion, *["at the prior mean"] * study.local]
    asked += [f"for {', '.join(study.goal.names)}"] if study.goal else []
    asked += ["among rival models"] * bool(study.rivals)
    methods = {"criterion": ", ".join(asked), "value": design.method}
    if design.efficiency_bound is not None:
        methods["efficiency bound"] = "the equivalence theorem"
    if design.rounded:
        methods["whole runs"] = "efficient rounding"
    return methods


def _data(history: History) -> Table:
    study = history.origin
    rows = [
        [
            "" if cell != cell else setting(cell)
            for cell in (*decode(study.factors, run).values(), *seen)
        ]
        for run, seen in zip(history.runs[:_MOST_ROWS], history.values, strict=False)
    ]
    cut = f": the first {len(rows)} of {len(history.runs):,} rows" * (len(history.runs) > len(rows))
    return Table(f"Data{cut}", [*headings(study.factors), *study.likelihood.responses], rows)


def _study(study: Study) -> Code:
    if study.text:
        return Code("Study file", study.text.strip())
    sections = {"factors": study.factors, "parameters": study.parameters}
    given = (
        "model",
        "responses",
        "ode",
        "rivals",
        "constraints",
        "max_replicates",
        "cost",
        "budget",
    )
    lines = [
        f"{name} = {_shown(value)}"
        for name, value in (sections | {name: getattr(study, name) for name in given}).items()
        if value
    ]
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
    if isinstance(value, Rival):
        return _shown({name: own for name, own in vars(value).items() if own}, indent)
    if callable(value):
        return f"the function {getattr(value, '__qualname__', type(value).__name__)}"
    if hasattr(frozen := getattr(value, "distribution", value), "dist"):
        named = [f"{key}={own}" for key, own in vars(frozen)["kwds"].items()]
        return (
            f"{vars(frozen)['dist'].name}({', '.join([*map(str, vars(frozen)['args']), *named])})"
        )
    return repr(frozen)
