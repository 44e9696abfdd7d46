"""The runs among which a search chooses."""

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.search.zoom import thinned
from lindley.space.allowed import pool_of_runs


def allowed_runs(criterion: Criterion) -> np.ndarray:
    study, settings = criterion.study, criterion.settings
    pool = pool_of_runs(study.space, settings.rng("pool"))
    return pool if criterion.model.differentiable else thinned(study, pool, settings.effort)
