"""From the sites on offer to the chosen ones, with a bound."""

from typing import NamedTuple

import numpy as np

from lindley.control import Control
from lindley.errors import InputError
from lindley.sites.bounds import MAX_RELAXED, TOLERANCE, Bound, upper_bound
from lindley.sites.branch_and_bound import BRIEF_EFFORT, BRIEF_SITES, REFERENCES, BranchAndBound
from lindley.sites.covariance import (
    EPS,
    NO_SITES,
    Covariance,
    invert,
    pivoted_cholesky,
    sum_squares,
    whiten,
)
from lindley.sites.exchange import tabu_walks
from lindley.sites.network import Network, listed

MAX_SIZE = 2000
MAX_ENTRIES = 200_000_000  # size times sites, the numbers that pivoted Cholesky holds


class Solution(NamedTuple):
    order: np.ndarray  # the required sites, then the others by how much each adds
    gap: float
    bound: Bound
    branched: bool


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
    if exact and len(free) > MAX_RELAXED:
        raise InputError(
            f"A proof is limited to {MAX_RELAXED:,} sites, and there are {len(free):,}. "
            "Leave out 'exact': the answer still comes with a bound."
        )
    rest, wanted = network.covariance.given(required, free), size - len(required)
    control.report("Choosing a first subset", 0)
    best = pivoted_cholesky(rest, wanted)
    if len(best) < wanted or rest.log_det(best) == -np.inf:
        rank = len(required) + min(len(best), wanted - 1)
        raise InputError(
            f"The size {size:,} is above the rank of the covariance: {rank:,} of the allowed sites "
            f"determine all the others, up to rounding. Choose at most {rank:,}, or add noise to "
            "the diagonal (a nugget)."
        )
    bound, branched = Bound(-np.inf, "no other choice"), False
    if 0 < wanted < len(free):
        walks = tabu_walks(rest, best, rng, control)
        best = next(walks, best)  # a time limit should find both one walk and the bound done
        bound = upper_bound(rest, best, rng, control)

        def unproved() -> bool:
            return bound.value > rest.log_det(best) + TOLERANCE

        while unproved() and (found := next(walks, None)) is not None:
            best = found
        if unproved() and (exact or len(free) <= BRIEF_SITES):
            tree = BranchAndBound(rest, best, control)
            lowered = tree.search(bound.value, np.inf if exact else BRIEF_EFFORT)
            best, branched = tree.best, tree.nodes > 0
            method = "branch and bound" if lowered < bound.value else bound.method
            bound = Bound(lowered, method, REFERENCES if branched else bound.references)
    gap, best = max(0.0, bound.value - rest.log_det(best)), np.sort(best)
    ranks = pivoted_cholesky(rest.given(NO_SITES, best), wanted)
    # Close to singular, another order can find the last site determined.
    best = best[[*ranks, *np.setdiff1d(np.arange(wanted), ranks)]]
    return Solution(np.concatenate([required, free[best]]), gap, bound, branched)


def _admissible(
    network: Network, size: int, required: np.ndarray, forbidden: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The required sites and the others that may be chosen, with one of each set of duplicates."""
    names, duplicate_of, n = network.names, network.duplicate_of, len(network.names)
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
        own = network.covariance.given(NO_SITES, required)
        regular = pivoted_cholesky(own, len(own), np.arange(len(own)))
        raise InputError(
            f"The required site '{names[required[min(len(regular), len(required) - 1)]]}' adds "
            "nothing: it has no variance, or duplicates or follows from other required sites. "
            "Do not require it."
        )
    allowed = allowed[~np.isin(duplicate_of[allowed], duplicate_of[required])]
    allowed = allowed[np.sort(np.unique(duplicate_of[allowed], return_index=True)[1])]
    if (distinct := len(allowed) + len(required)) < size:
        raise InputError(
            f"The size {size:,} is above the rank of the covariance: without duplicates there are "
            f"only {distinct:,} sites to choose from. Lower it."
        )
    rest = network.covariance.given(required, allowed)
    return required, allowed[rest.variances > rest.negligible]


class Conditioning(NamedTuple):
    """What observing some sites, in order, does."""

    new_variances: np.ndarray  # (s,) each one's variance, given those before it
    unexplained: np.ndarray  # (s,) the share of all sites' variance that is left after each
    remaining_variances: np.ndarray  # (n,) each site's variance, given them all
    error: float  # from rounding, in the log determinant


def conditioning(covariance: Covariance, order: np.ndarray) -> Conditioning:
    lower = np.linalg.cholesky(covariance.block(order, order))
    remaining, explained = covariance.variances.copy(), np.zeros(len(order))
    for columns, block in covariance.scan(order):
        loadings = whiten(lower, block)
        remaining[columns] -= sum_squares(loadings)
        explained += sum_squares(loadings.T)
    remaining[remaining <= covariance.negligible] = 0
    unexplained = (1 - explained.cumsum() / covariance.variances.sum()).clip(0)
    pivots = lower.diagonal() ** 2
    # To first order, errors dC change the log det by trace(inv(C) dC).
    sensitivity = (
        sum_squares(invert(lower)) @ covariance.variances[order] + np.abs(np.log(pivots)).sum()
    )
    return Conditioning(pivots, unexplained, remaining, float(4 * EPS * sensitivity))
