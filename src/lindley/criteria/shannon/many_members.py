"""The gain from so many members that simulating each experiment whole would be slow.

With n members, the gain is its normal approximation L(n), on the exact information, plus a term of
order 1 / n. That term is measured on an experiment with the same plans and few members.
"""

import math
from dataclasses import replace

import numpy as np

from lindley.criteria.fisher.laplace import Laplace
from lindley.estimators.estimate import Estimate
from lindley.estimators.expectations import estimate_gain
from lindley.settings import Settings
from lindley.study.study import Study

_FEW, _MANY = 32, 128  # members
_NEARLY_NORMAL = 0.75  # nats: a larger term at few members may not be falling as 1 / n


def gain_of_many(study: Study, runs: np.ndarray, settings: Settings) -> Estimate | None:
    """None where there are few members, or the posterior is far from normal."""
    if not ((model := study.population) and model.simulated):
        return None
    plans = model.plans(runs)
    members = sum(len(plan.rows) for plan in plans)
    kept = [plan.rows[: math.ceil(len(plan.rows) * _FEW / members)] for plan in plans]
    if members < _MANY or (share := sum(map(len, kept)) / members) > 1 / 2:
        return None
    few = runs[np.concatenate([rows.ravel() for rows in kept])]
    rough = replace(settings, accuracy=None, patience=settings.patience / 4)
    true, normal = estimate_gain(study, few, rough), Laplace(study, rough).assess(few)
    if true.interval or not abs(term := true.value - normal.value) < _NEARLY_NORMAL:
        return None
    found = Laplace(study, replace(settings, patience=2 * settings.patience)).assess(runs)
    # In case the term falls only as 1 / sqrt(n), half of that difference is allowed for.
    unsure = abs(term) * (math.sqrt(share) - share) / 2
    return replace(
        found,
        value=found.value + share * term,
        replicates=found.replicates + share * term,
        bias=math.hypot(found.bias, share * true.error, share * normal.error, unsure),
        method="normal approximation, corrected by simulating fewer members",
    )
