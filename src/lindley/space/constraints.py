"""Conditions on a run, as margins that an optimiser can follow."""

import ast
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from lindley.factors import Category, Factor, decode, settings
from lindley.formulas.formula import Formula, Scope
from lindley.formulas.functions import by_name

TOLERANCE = 1e-10  # of a margin's usual size: room for floating-point rounding only
_STRICT = 1e-6  # what a strict inequality keeps clear of its limit, likewise


class RunFunction:
    """A user's formula or function of one run's factors, for many runs at once."""

    def __init__(
        self, given: Any, label: str, factors: Mapping[str, Factor], known: Mapping[str, float]
    ) -> None:
        self.factors, self.known = factors, dict(known)
        self.text = getattr(given, "__name__", str(given))
        self.formula: Formula | None = None
        if callable(given):
            self.function = by_name(given, [*factors, *known], label)
        else:
            self.formula = Formula(str(given), label)
            self.formula.require({*factors, *known})

    def __call__(self, runs: np.ndarray, node: ast.expr | None = None) -> Any:
        if not self.formula:
            each = [self.function(self.known | decode(self.factors, run)) for run in runs]
            return np.array(each, float)
        value = self.formula.evaluate(Scope(self.known | settings(self.factors, runs.T)), node)
        return value if isinstance(value, Category | str) else value + np.zeros(len(runs))


class Constraint(RunFunction):
    """A run meets it when its margins are at least zero, and zero where `equalities` says so."""

    def __init__(
        self, given: Any, factors: Mapping[str, Factor], known: Mapping[str, float], box: np.ndarray
    ) -> None:
        """`box` is a spread of runs, by which margins are brought to a common scale."""
        super().__init__(given, "Constraint", factors, known)
        self.box = box
        self.parts: list[tuple[Callable[[np.ndarray], np.ndarray], bool]]
        if self.formula:
            self.parts = list(self._all_of(self.formula.tree))
        else:
            self.parts = [(lambda runs: np.where(self(runs), 1.0, -1.0), False)]
        self.equalities = np.array([equal for _, equal in self.parts])

    def margins(self, runs: np.ndarray) -> np.ndarray:
        """(runs, parts). Where a formula is undefined, the constraint is not met."""
        margins = np.column_stack([margin(runs) for margin, _ in self.parts])
        return np.nan_to_num(margins, nan=-1.0, posinf=1e6, neginf=-1e6)

    def holds(self, runs: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
        margins = self.margins(runs)
        return np.where(self.equalities, -abs(margins), margins).min(axis=1) >= -tolerance

    def _all_of(self, node: ast.expr) -> Iterator[tuple[Callable[..., np.ndarray], bool]]:
        match node:
            case ast.BoolOp(ast.And(), operands):
                for operand in operands:
                    yield from self._all_of(operand)
            case ast.BoolOp(ast.Or(), operands):
                options = [self._least(operand) for operand in operands]
                yield lambda runs: np.fmax.reduce([option(runs) for option in options]), False
            case ast.UnaryOp(ast.Not(), operand):
                inner = self._least(operand)
                yield lambda runs: -inner(runs) - _STRICT / 2, False
            case ast.Compare(left, ops, rights):
                for op, (a, b) in zip(ops, pairwise([left, *rights]), strict=True):
                    yield self._comparison(a, op, b)
            case _:
                assert self.formula
                raise self.formula.error('is not a condition. Write, say, "x1 + x2 <= 1".')

    def _least(self, node: ast.expr) -> Callable[[np.ndarray], np.ndarray]:
        parts = list(self._all_of(node))
        return lambda runs: np.min([-abs(f(runs)) if equal else f(runs) for f, equal in parts], 0)

    def _comparison(self, a: ast.expr, op: ast.cmpop, b: ast.expr) -> tuple[Any, bool]:
        if any(isinstance(self(self.box, side), Category | str) for side in (a, b)):
            return lambda runs: 2 * self(runs, ast.Compare(a, [op], [b])) - 1, False
        if isinstance(op, ast.Lt | ast.LtE):
            a, b = b, a
        sizes = abs(self(self.box, a) - self(self.box, b))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        scale = np.quantile(sizes, 0.25) if len(sizes) else 1.0
        clearance = _STRICT * isinstance(op, ast.Lt | ast.Gt | ast.NotEq)

        def margin(runs: np.ndarray) -> np.ndarray:
            difference = (self(runs, a) - self(runs, b)) / scale
            return (abs(difference) if isinstance(op, ast.NotEq) else difference) - clearance

        return margin, isinstance(op, ast.Eq)
