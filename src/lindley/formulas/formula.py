"""Formulas are data: a syntax tree, interpreted against a fixed table of functions."""

import ast
import inspect
import operator
import re
from collections import deque
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, reduce
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np

from lindley.errors import InputError, suggest
from lindley.factors import Category
from lindley.numerics.arrays import Array, library
from lindley.numerics.derivatives import power, square_root

MAX_LENGTH, MAX_DEPTH = 20_000, 100
CONSTANTS = {"pi": np.float64(np.pi), "inf": np.float64(np.inf)}


def _elementwise(name: str) -> Callable[[Array], Array]:
    return lambda x: getattr(library(x), name)(x)


def _across(name: str) -> Callable[..., Array]:
    return lambda a, b, *more: reduce(getattr(library(a, b, *more), name), [a, b, *more])


def _where(condition: Array, yes: Array, no: Array) -> Array:
    return library(condition, yes, no).where(condition != 0, yes, no)


def _power(base: Array, exponent: Array) -> Array:
    # A whole exponent keeps the derivative finite for a negative base.
    if isinstance(exponent, float) and exponent.is_integer() and abs(exponent) < 64:
        return base ** int(exponent)
    if not isinstance(base, jax.Array):
        return base**exponent
    return power(base, exponent)


def _sqrt(x: Array) -> Array:
    return square_root(x) if isinstance(x, jax.Array) else np.sqrt(x)


_SAME = "exp log log10 log2 log1p expm1 abs sin cos tan asin acos atan sinh cosh tanh erf expit"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(name) for name in [*_SAME.split(), "floor", "ceil", "logit"]},
    "sqrt": _sqrt,
    "ln": _elementwise("log"),
    "logistic": _elementwise("expit"),
    "normal_cdf": _elementwise("ndtr"),
    "min": _across("minimum"),
    "max": _across("maximum"),
    "where": _where,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: _power, ast.Mod: operator.mod, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Not: lambda x: 1.0 * (x == 0),
    ast.And: lambda a, b: 1.0 * ((a != 0) & (b != 0)),
    ast.Or: lambda a, b: 1.0 * ((a != 0) | (b != 0)),
}  # fmt: skip
_NODES = (
    ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword, ast.Name,
    ast.Constant, ast.List, ast.Load, *_OPERATORS,
)  # fmt: skip
_TOKEN = re.compile(r"""("[^"]*"|'[^']*'|\d[\d.]*(?:[eE][-+]?\d+)?)|([^\W\d]\w*)|(\^)|(\s)""")
_WORDS = {"and", "or", "not", "if", "else"}
_LIST_AHEAD = re.compile(r"\s*\[")  # elsewhere, `in` is an ordinary name
_LOGITS_KEPT = 64  # the latest: each is an array over all draws and runs


class _Membership(ast.NodeTransformer):
    """Writes `x in [a, b]` out as `x == a or x == b`."""

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.List(items)]) if items:
                joint, test = (ast.Or, ast.Eq) if isinstance(op, ast.In) else (ast.And, ast.NotEq)
                return ast.BoolOp(joint(), [ast.Compare(left, [test()], [one]) for one in items])
        return node


_signature = lru_cache(maxsize=256)(inspect.signature)  # it takes longer than most functions do


class Scope(dict[str, Any]):
    """Values by name. It remembers each `logistic`, so that a response can have the logit back."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__({**CONSTANTS, **values})
        self.logits = deque[tuple[Array, Array]](maxlen=_LOGITS_KEPT)


class Formula:
    """`label` says where the user wrote it, for messages."""

    def __init__(
        self, text: str, label: str, functions: Mapping[str, Callable[..., Any]] = FUNCTIONS
    ) -> None:
        self.text, self.label, self.functions = text, label, functions
        if len(text) > MAX_LENGTH:
            raise self.error(f"is over {MAX_LENGTH:,} characters. Split it into named quantities.")
        self.tree = self._parse()
        calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        heads = {id(call.func) for call in calls}
        self.names = {
            node.id
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Name) and id(node) not in heads
        }
        for call in calls:
            self._check_call(call)

    def error(self, problem: str) -> InputError:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        return InputError(f'{self.label}: "{" ".join(shown.split())}" {problem}')

    def require(self, known: Collection[str]) -> None:
        for name in sorted(name for name in self.names - CONSTANTS.keys() if name not in known):
            raise self.error(f"uses '{name}', which is not defined. {suggest(name, sorted(known))}")

    def evaluate(self, scope: Scope, node: ast.expr | None = None) -> Any:
        try:
            return self._value(node or self.tree, scope)
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from None
        except (TypeError, ValueError, AttributeError):
            for name in sorted(self.names):
                if isinstance(factor := scope.get(name), Category):
                    raise self.error(
                        f"does arithmetic on the categorical factor {name}. "
                        f'Compare it with a level, as in ({name} == "{factor.levels[0]}").'
                    ) from None
            raise self.error("has text, a list or a distribution where a number belongs.") from None

    def _parse(self) -> ast.expr:
        # Stand-ins let `lambda` and `yield` be names, and keep Python from respelling others.
        names: dict[str, str] = {}

        def respell(match: re.Match[str]) -> str:
            literal, word, caret, _ = match.groups()
            membership = word == "in" and _LIST_AHEAD.match(self.text, match.end())
            if word and word not in _WORDS and not membership:
                names[stand_in := f"n{len(names)}"] = word
                return f" {stand_in}"
            return literal or word or ("**" if caret else " ")

        too_deep = self.error(f"is nested over {MAX_DEPTH} deep. Split it into named quantities.")
        if max(accumulate((c in "([") - (c in ")]") for c in self.text), default=0) > MAX_DEPTH:
            raise too_deep
        try:
            tree = ast.parse(_TOKEN.sub(respell, self.text).strip(), mode="eval").body
            if any(isinstance(node, ast.In | ast.NotIn) for node in ast.walk(tree)):
                tree = _Membership().visit(tree)
        except (SyntaxError, ValueError):
            raise self.error(
                "is not a formula. Check its brackets, and write each product with *."
            ) from None
        except (RecursionError, MemoryError):
            raise self.error("has too many terms. Split it into named quantities.") from None
        pending: list[tuple[ast.AST, int]] = [(tree, 0)]
        while pending:
            node, depth = pending.pop()
            if depth > MAX_DEPTH:
                raise too_deep
            if isinstance(node, ast.In | ast.NotIn):
                raise self.error("misuses `in`. Write, say, dose in [10, 20].")
            if not isinstance(node, _NODES) or (
                isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str)
            ):
                raise self.error(
                    "is not plain arithmetic. Use numbers, names, + - * / ^, comparisons and "
                    "functions such as exp."
                )
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
            elif isinstance(node, ast.keyword):
                node.arg = names.get(node.arg or "", "")
            chained = node.left if isinstance(node, ast.BinOp) else None
            pending += [(c, depth + (c is not chained)) for c in ast.iter_child_nodes(node)]
        return tree

    def _check_call(self, call: ast.Call) -> None:
        if not isinstance(call.func, ast.Name):
            raise self.error("is not plain arithmetic. Write each product with *.")
        if (name := call.func.id) not in self.functions:
            raise self.error(
                f"calls the unknown function '{name}'. {suggest(name, self.functions)}"
            )
        signature = _signature(self.functions[name])
        try:
            signature.bind(*call.args, **{str(word.arg): 0 for word in call.keywords})
        except TypeError:
            usage = f"{name}({', '.join(signature.parameters)})"
            raise self.error(f"gives {name} the wrong arguments. Write {usage}.") from None

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        def value(child: ast.expr) -> Any:
            return self._value(child, scope)

        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Constant(number):
                return np.float64(str(number))
            case ast.Name(name):
                return scope[name]
            case ast.List(items):
                return tuple(map(value, items))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BoolOp(op, operands):
                return reduce(_OPERATORS[type(op)], map(value, operands))
            case ast.IfExp(condition, yes, no):
                return _where(value(condition), value(yes), value(no))
            case ast.Compare(left, ops, rights):
                sides = pairwise(map(value, [left, *rights]))
                tests = (_OPERATORS[type(op)](*pair) for op, pair in zip(ops, sides, strict=True))
                return np.float64(1) * reduce(operator.and_, tests)
            case ast.Call(ast.Name(name), args, words):
                named = {str(word.arg): value(word.value) for word in words}
                return self._call(name, list(map(value, args)), named, scope)
        chain = []  # a long sum is a loop here, not a deep recursion
        while isinstance(node, ast.BinOp):
            chain.append(node)
            node = node.left
        return reduce(
            lambda a, b: _OPERATORS[type(b.op)](a, value(b.right)), chain[::-1], value(node)
        )

    def _call(self, name: str, args: list[Any], named: dict[str, Any], scope: Scope) -> Any:
        """bernoulli(logistic(z)) is given z itself, which is exact where p rounds to 0 or 1."""
        function = self.functions[name]
        if "logit" in (signature := _signature(function)).parameters:
            named, args = signature.bind(*args, **named).arguments, []
            for p, logit in scope.logits:
                if named.get("p") is p:
                    named |= {"p": None, "logit": logit}
        result = function(*args, **named)
        if name in ("logistic", "expit"):
            scope.logits.append((result, *args, *named.values()))
        return result
