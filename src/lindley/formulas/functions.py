"""A user's Python function, called with the names that it asks for."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from lindley.errors import InputError, suggest


def asked_for(function: Callable[..., Any], known: Iterable[str], label: str) -> list[str]:
    known, wanted = list(known), []
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is argument.VAR_KEYWORD:
            wanted = known
        elif name in known:
            wanted.append(name)
        elif argument.default is argument.empty:
            raise InputError(
                f"{label} takes '{name}', which is not defined. {suggest(name, known)}"
            )
    return wanted


def by_name(function: Callable[..., Any], known: Iterable[str], label: str) -> Callable[..., Any]:
    """Wrap a user's function to take a dict of all names, and pass it those that it asks for."""
    wanted = asked_for(function, known, label)
    return lambda names: function(**{name: names[name] for name in wanted})
