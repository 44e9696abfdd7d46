"""Bayesian design of experiments."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `lindley --help` does not wait for JAX.
_HOMES = {
    "errors": ["InputError", "LindleyError", "NoAnswer"],
    "study.study": ["Study"],
    "space.groups": ["Group"],
    "study.groups": ["Correlation"],
    "study.file": ["load"],
    "factors": ["Levels", "Range"],
    "priors.marginals": [
        "Beta", "Between", "Discrete", "Guess", "LogUniform", "MultiNormal", "TruncatedNormal",
        "Uniform",
    ],
    "priors.draws": ["Draws"],
    "models.families": [
        "Bernoulli", "Binomial", "Gamma", "LogNormal", "NegativeBinomial", "Normal", "Poisson",
        "StudentT",
    ],
    "models.ode.statement": ["Dose", "Ode", "State"],
    "models.rivals": ["Rival"],
    "api.design": ["design"],
    "api.evaluate": ["compare", "evaluate"],
    "api.update": ["next", "update"],
    "api.adaptive": ["Adaptive"],
    "api.size": ["size"],
    "api.sensitivity": ["sensitivity"],
    "api.select": ["select", "Kernel"],
}  # fmt: skip
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted([*_MODULE_OF, "plots"])


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("lindley.report.plots")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'lindley' has no attribute '{name}'")
    return getattr(import_module(f"lindley.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
