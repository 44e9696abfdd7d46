"""Rough seconds for the elementary operations, from which all effort is planned.

They were measured on one core of a desktop processor. Only their ratios to the budgets in this
package matter, so a faster machine gives the same answers sooner.
"""

import math

import jax

MULTIPLY_ADD = 4e-11  # within a large matrix product, in double precision
SMALL_MULTIPLY_ADD = 2e-10  # within a stack of small products or factorisations
ARITHMETIC = 1e-9  # one number in an elementwise pass over memory
SPECIAL_FUNCTION = 1e-8  # an exponential, a logarithm or a quantile, with the arithmetic around it
SMALL_MATRIX = 1e-6  # the overhead of factorising one matrix of a stack
DISPATCH = 1e-4  # one call from Python to compiled code
COMPILATION = 0.3  # of one small program


def affordable(seconds: float, each: float, least: int, most: int) -> int:
    """The power of 2 from `least` to `most` that fits in `seconds`, if one item takes `each`."""
    return int(min(max(2 ** math.floor(math.log2(seconds / each)), least), most))


def pairs_at_once(compiled: bool = True) -> int:
    """Of a data set and a draw: what a processor's cache holds, or keeps an accelerator busy."""
    return 2**24 if compiled and jax.default_backend() != "cpu" else 2**18
