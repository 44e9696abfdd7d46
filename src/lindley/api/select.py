"""`ly.select`: maximum entropy sampling of sites."""

from typing import Any

import numpy as np


def select(covariance: Any, size: int) -> Any:
    """Choose sites greedily."""
    left = np.array(covariance, float)
    chosen = []
    for _ in range(size):
        chosen.append(j := int(left.diagonal().argmax()))
        left -= np.outer(left[j], left[j]) / left[j, j]
    return chosen
