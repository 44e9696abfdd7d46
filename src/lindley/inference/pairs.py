"""The likelihood of many data sets under many shared draws, as one matrix product.

In an exponential family, log p(y_i | theta_j) = T(y_i) . eta(theta_j) - A(theta_j) + h(y_i), and
h cancels from every posterior. Other families are taken pair by pair.
"""

from dataclasses import dataclass

import jax
import numpy as np

from lindley.inference.likelihood import DataSets, at_runs
from lindley.models.observation import Observation
from lindley.numerics.arrays import Array

_LARGEST_TERM = 1e10  # a product with larger terms would lose a millionth of a nat to rounding
_TYPICAL = 255  # draws, of which medians are taken


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Left:
    """A row for each data set."""

    statistics: Array
    data: DataSets  # of the responses that are taken pair by pair

    def __getitem__(self, sets: Array) -> "Left":
        return Left(self.statistics[sets], self.data[sets])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Right:
    """A row for each draw."""

    naturals: Array
    observation: Observation  # likewise

    def __getitem__(self, draws: Array) -> "Right":
        return Right(self.naturals[draws], select(self.observation, draws))


def log_joint(left: Left, right: Right) -> Array:
    """(sets, draws): the log of a draw's weight times its likelihood ratio. NumPy or JAX."""
    product = left.statistics @ right.naturals.T
    return product + left.data.log_likelihood(right.observation) if right.observation else product


def is_exponential(observation: Observation) -> list[bool]:
    """For each response, whether its log-likelihood at all these draws is an inner product."""
    return [family.naturals(family[:1]) is not None for family in observation]


class Pairs:
    """Weighted draws, with `counts` replicates of each run, that data sets are held against."""

    def __init__(
        self, observation: Observation, log_weights: np.ndarray, counts: np.ndarray
    ) -> None:
        # Draws from beyond the prior may break the model. They weigh nothing.
        valid = np.isfinite(log_weights) & observation.valid.all(axis=1)
        usable = np.where(valid, np.arange(len(valid)), valid.argmax())
        self.observation = select(observation, usable)
        self.log_weights, self.counts = np.where(valid, log_weights, -1e300), counts
        medians = jax.tree.map(lambda a: np.median(a[:_TYPICAL], 0)[None], self.observation)
        exponential = np.flatnonzero(is_exponential(self.observation)).tolist()
        self.centres = {k: medians[k] for k in exponential}
        naturals, offsets = self._naturals(self.observation, len(valid))
        self.used = naturals.any(axis=0)
        self.naturals = np.column_stack(
            [naturals[:, self.used], offsets + self.log_weights, np.ones(len(valid))]
        )

    def _naturals(self, observation: Observation, draws: int) -> tuple[np.ndarray, np.ndarray]:
        """eta (draws, statistics) and -A (draws,), for all the runs together."""
        shape, blocks, total = (draws, len(self.counts)), [np.zeros((draws, 0))], np.zeros(draws)
        for k, centre in self.centres.items():
            naturals, offset = observation[k].naturals(centre)  # type: ignore[misc]
            blocks += [np.broadcast_to(natural, shape) for natural in naturals]
            total += np.broadcast_to(offset, shape) @ self.counts
        return np.hstack(blocks), total

    def sides(self, data: DataSets, truth: Observation) -> tuple[Left, Right]:
        """Likelihoods are relative to that of each data set's `truth`, with fields (sets, runs)."""
        sets = len(data.responses[0].values)
        totals = [
            data.totals(k, statistic, len(self.counts))
            for k, centre in self.centres.items()
            for rows in [data.responses[k]]
            for statistic in centre.statistics(rows.values, at_runs(centre, rows.index))
        ]
        statistics = np.hstack([np.zeros((sets, 0)), *totals])
        naturals, offsets = self._naturals(truth, sets)
        at_truth = (statistics * naturals).sum(axis=1) + offsets
        left = np.column_stack([statistics[:, self.used], np.ones(sets), -at_truth])
        right, direct = self.naturals, [k for k in range(len(truth)) if k not in self.centres]
        if not (abs(left) @ np.median(abs(right[:_TYPICAL]), axis=0)).max() < _LARGEST_TERM:
            left, direct = np.tile([1.0, 0.0], (sets, 1)), list(range(len(truth)))
            right = np.column_stack([self.log_weights, right[:, -1]])
        rest = DataSets(tuple(data.responses[k] for k in direct))
        if direct:
            own = Observation(truth[k][:, None] for k in direct)
            left[:, -1] -= rest.log_likelihood(own)[:, 0]
        return Left(left, rest), Right(right, Observation(self.observation[k] for k in direct))


def select(observation: Observation, draws: Array) -> Observation:
    """Some of the draws. A field that is the same for all of them stays as one row."""
    return jax.tree.map(lambda field: field[draws] if len(field) > 1 else field, observation)
