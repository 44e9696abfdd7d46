"""A search on a polynomial that stands in for a simulator."""

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.emulation import Kind, on_fit
from lindley.criteria.fisher.rows import Directions, NoDerivative, root
from lindley.models.simulator.emulator import Demand, misfit
from lindley.priors.marginals import Guess

_MISFIT = 0.1


def for_search(criterion: Kind, pool: np.ndarray, runs: int) -> Kind:
    """Checked on a few runs of the pool only, since the design is scored on another fit."""
    fisher = criterion.takes_weights  # as only functions of the information do
    # A fit says nothing of slopes at a guess, and under I would be needed all over the region.
    guessed = criterion.study.local or criterion.prior.are(Guess).any()
    if not criterion.model.slow or guessed or criterion.over_region:
        return criterion
    some = np.vstack([criterion.study.done[:4], pool[:8]])
    counts = np.full(len(some), (runs + len(criterion.study.done)) / len(some))
    for allowed in (_MISFIT, _MISFIT / 30):
        own = on_fit(criterion, Demand(some, counts, allowed, 32, 256), "search emulator")
        if not fisher or misfit(own.model) is None or _as_informative(own, criterion, pool):
            return own
    return criterion


def _as_informative(fitted: Criterion, criterion: Criterion, pool: np.ndarray) -> bool:
    """Fisher information counts a parameter however little it moves the responses."""
    theta, some = criterion.atoms(8, "probe").theta[:8], pool[: 8 + 2 * len(criterion.prior.names)]
    try:
        true, rough = (root(one.model, theta, some) for one in (criterion, fitted))
    except NoDerivative:
        return False
    split = Directions.of(true, criterion.model.precision)
    ratios = np.linalg.svd(rough @ split.basis, compute_uv=False)
    return bool(abs(ratios - 1).max(axis=1).mean() < 0.02)
