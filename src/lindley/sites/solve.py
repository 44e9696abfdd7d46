"""From the sites on offer to the chosen ones, with a bound."""

from typing import NamedTuple

import numpy as np

from lindley.control import Control
from lindley.errors import InputError
from lindley.sites.bounds import MAX_WHOLE, TOLERANCE, upper_bound
from lindley.sites.covariance import EPS, NONE, Covariance, greedy, invert, squares, whiten
from lindley.sites.exact import BRIEF_EFFORT, BRIEF_SITES, Tree
from lindley.sites.exchange import improve
from lindley.sites.network import Network, listed

MAX_SIZE = 2000
MAX_ENTRIES = 200_000_000  # size times sites, the numbers that pivoted Cholesky holds


class Solution(NamedTuple):
    order: np.ndarray  # the required sites, then the others by how much each adds
    gap: float
    bound: str  # what closed the gap so far
    nodes: int  # of branch and bound


def solve(
    network: Network,
    size: int,
    required: np.ndarray,
    forbidden: np.ndarray,
    exact: bool,
    rng: np.random.Generator,
    control: Control,
) -> Solution:
    required, free = _admissible(network, size, required, forbidden)
    if exact and len(free) > MAX_WHOLE:
        raise InputError(
            f"A proof is limited to {MAX_WHOLE:,} sites, and there are {len(free):,}. "
            "Leave out 'exact': the answer still comes with a bound."
        )
    rest, wanted = network.covariance.given(required, free), size - len(required)
    control.report("Choosing a first subset", 0)
    best = greedy(rest, wanted)
    if len(best) < wanted or rest.value(best) == -np.inf:
        rank = len(required) + min(len(best), wanted - 1)
        raise InputError(
            f"The size {size:,} is above the rank of the covariance: {rank:,} of the allowed sites "
            f"determine all the others, up to rounding. Choose at most {rank:,}, or add noise to "
            "the diagonal (a nugget)."
        )
    bound, source, nodes = -np.inf, "no other choice", 0
    if 0 < wanted < len(free):
        walks = improve(rest, best, rng, control)
        best = next(walks, best)  # a time limit should find both one walk and the bound done
        bound, source = upper_bound(rest, best, rng, control)
        while bound > rest.value(best) + TOLERANCE and (found := next(walks, None)) is not None:
            best = found
        if (exact or len(free) <= BRIEF_SITES) and bound > rest.value(best) + TOLERANCE:
            tree = Tree(rest, best, control)
            lowered = tree.search(bound, np.inf if exact else BRIEF_EFFORT)
            source = "branch and bound" if lowered < bound else source
            bound, best, nodes = lowered, tree.best, tree.nodes
    gap, best = max(0.0, bound - rest.value(best)), np.sort(best)
    ranks = greedy(rest.given(NONE, best), wanted)
    # Close to singular, another order can find the last site determined.
    best = best[[*ranks, *np.setdiff1d(np.arange(wanted), ranks)]]
    return Solution(np.concatenate([required, free[best]]), gap, source, nodes)


def _admissible(
    network: Network, size: int, required: np.ndarray, forbidden: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The required sites and the others that may be chosen, with one of each set of duplicates."""
    names, twins, n = network.names, network.twins, len(network.names)
    required = np.array(list({names[i]: i for i in required[::-1]}.values())[::-1], int)
    if both := [names[i] for i in np.intersect1d(required, forbidden)]:
        raise InputError(f"Both required and forbidden: {listed(both)}. Keep each in one list.")
    if len(required) > size:
        raise InputError(
            f"{len(required):,} sites are required, but the size is {size:,}. "
            "The size counts the required sites too, so raise it."
        )
    allowed = np.setdiff1d(np.arange(n), forbidden)
    if size > len(allowed):
        which = "sites that are not forbidden" if len(forbidden) else "sites"
        raise InputError(f"The size {size:,} is more than the {len(allowed):,} {which}. Lower it.")
    if size > MAX_SIZE or size * n > MAX_ENTRIES:
        raise InputError(
            f"The size {size:,} is over the limit of {min(MAX_SIZE, MAX_ENTRIES // n):,} for "
            f"{n:,} sites. Lower it, or choose region by region."
        )
    if network.covariance.factor(required) is None:
        regular = greedy(
            network.covariance.given(NONE, required), len(required), np.arange(n)[: len(required)]
        )
        raise InputError(
            f"The required site '{names[required[min(len(regular), len(required) - 1)]]}' adds "
            "nothing: it has no variance, or duplicates or follows from other required sites. "
            "Do not require it."
        )
    allowed = allowed[~np.isin(twins[allowed], twins[required])]
    allowed = allowed[np.sort(np.unique(twins[allowed], return_index=True)[1])]
    if (distinct := len(allowed) + len(required)) < size:
        raise InputError(
            f"The size {size:,} is above the rank of the covariance: without duplicates there are "
            f"only {distinct:,} sites to choose from. Lower it."
        )
    return required, allowed[
        network.covariance.given(required, allowed).variances
        > network.covariance.negligible[allowed]
    ]


class Account(NamedTuple):
    """What observing some sites, in order, does."""

    pivots: np.ndarray  # (s,) each one's variance, given those before it
    unexplained: np.ndarray  # (s,) the share of all sites' variance that is left after each
    remaining: np.ndarray  # (n,) each site's variance, given them all
    rounding: float  # in the log determinant


def account(covariance: Covariance, order: np.ndarray) -> Account:
    lower = np.linalg.cholesky(covariance.block(order, order))
    remaining, explained = covariance.variances.copy(), np.zeros(len(order))
    for columns, block in covariance.scan(order):
        loadings = whiten(lower, block)
        remaining[columns] -= squares(loadings)
        explained += squares(loadings.T)
    remaining[remaining <= covariance.negligible] = 0
    unexplained = (1 - explained.cumsum() / covariance.variances.sum()).clip(0)
    pivots = lower.diagonal() ** 2
    sensitivity = (
        squares(invert(lower)) @ covariance.variances[order] + np.abs(np.log(pivots)).sum()
    )
    return Account(pivots, unexplained, remaining, float(4 * EPS * sensitivity))
