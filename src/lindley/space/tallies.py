"""Constraints on many runs together, such as `count(dose == 0) >= 20` and `distinct(t) <= 6`."""

import ast
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from lindley.factors import Factor, settings
from lindley.formulas.formula import FUNCTIONS, Formula, Scope
from lindley.space.constraints import Constraint


def is_tally(given: Any) -> bool:
    return isinstance(given, str) and bool(re.search(r"\b(count|distinct)\s*\(", given))


class Tally:
    """Designs are (..., runs, factors). `weights` (..., sets, runs) say how often each run counts
    towards each set of runs on which the constraint must hold.
    """

    def __init__(
        self, text: str, factors: Mapping[str, Factor], known: Mapping[str, float], box: np.ndarray
    ) -> None:
        self.text, self.factors, self.known = text, factors, dict(known)
        functions = {**FUNCTIONS, "count": self._count, "distinct": self._distinct}
        self.formula = formula = Formula(text, "Constraint", functions)
        formula.require({*factors, *known})
        calls = [node for node in ast.walk(formula.tree) if isinstance(node, ast.Call)]
        inner: dict[str, list[ast.expr]] = {"count": [], "distinct": []}
        for call in calls:
            inner.get(getattr(call.func, "id", ""), []).extend(call.args)
        inside = {id(node) for own in inner.values() for top in own for node in ast.walk(top)}
        for node in ast.walk(formula.tree):
            if isinstance(node, ast.Name) and node.id in factors and id(node) not in inside:
                raise formula.error(f"uses {node.id} outside count or distinct. Split it in two.")
        # Runs may slide for as long as these stay true or false, and equal values stay equal.
        self.conditions = [Constraint(ast.unparse(c), factors, known, box) for c in inner["count"]]
        names = {getattr(node, "id", "") for top in inner["distinct"] for node in ast.walk(top)}
        self.tied = np.isin(list(factors), list(names))
        self.shortfall(box, np.ones((1, len(box))))  # refuses what is no condition

    def _count(self, condition: Any) -> np.ndarray:
        return (self._weights * np.asarray(condition)[..., None, :]).sum(axis=-1)

    def _distinct(self, values: Any) -> np.ndarray:
        values = np.asarray(getattr(values, "index", values))[..., None, :]
        ordered = np.sort(np.where(self._weights > 0, values, np.nan), axis=-1)
        return 1 + (np.diff(ordered) > 0).sum(axis=-1)

    def shortfall(self, designs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(...): zero where it holds, and otherwise about the number of runs that must change."""
        self._weights = weights
        scope = Scope(self.known | settings(self.factors, np.moveaxis(designs, -1, 0)))
        return self._shortfall(self.formula.tree, scope).sum(axis=-1)

    def _shortfall(self, node: ast.expr, scope: Scope) -> np.ndarray:
        match node:
            case ast.BoolOp(op, operands):
                each = np.broadcast_arrays(*(self._shortfall(one, scope) for one in operands))
                return np.sum(each, axis=0) if isinstance(op, ast.And) else np.min(each, axis=0)
            case ast.Compare(left, _, rights):
                sides = [self.formula.evaluate(scope, side) for side in (left, *rights)]
                distance = sum(abs(a - b) for a, b in pairwise(sides))
                return np.where(self.formula.evaluate(scope, node), 0, 1 + distance)
            case ast.UnaryOp(ast.Not(), _):
                return 1.0 - self.formula.evaluate(scope, node)
        raise self.formula.error('is not a condition. Write, say, "count(dose == 0) >= 20".')
