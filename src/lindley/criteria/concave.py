"""A criterion that extends to approximate designs, as a concave function of their weights."""

import numpy as np

from lindley.criteria.criterion import Criterion
from lindley.criteria.objective import Concave


class ConcaveCriterion(Criterion):
    """What `Criterion.relaxed` gives, and all that a search for weights sees of it."""

    @property
    def mass(self) -> float:
        """What the weights add up to."""
        raise NotImplementedError

    @property
    def is_sampled(self) -> bool:
        """Whether draws stand in for the prior, so that a bound holds only for those draws."""
        raise NotImplementedError

    def of_weights(self, pool: np.ndarray, blocks: float, purpose: str) -> Concave:
        """The criterion on an exact rule if it has one, and otherwise on `blocks` of draws."""
        raise NotImplementedError
