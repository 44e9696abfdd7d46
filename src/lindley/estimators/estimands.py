"""What is asked of each simulated posterior: a gain, a variance, or a standard deviation."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import xlogy

from lindley.effort.costs import ARITHMETIC
from lindley.estimators.bounds import CLOSE, Terms, Weighed, bias_bound, class_terms, correction
from lindley.estimators.estimate import standard_error
from lindley.estimators.simulation import REPLICATES, Simulation

Quantities = Callable[[np.ndarray], np.ndarray]  # of theta (..., p)


class Estimand:
    """The gain about all the free parameters. Subclasses ask about `quantities` of the draws.

    Means over a posterior scatter less than values at the truth. But with shared draws they all
    inherit the same sampling error, which values at the truth do only to second order.
    """

    rule = "monte-carlo"  # for shared draws: the correction of a gain needs independent ones
    needs_means = False
    cost = 0.0  # seconds to add one weight to the means

    def quantities(self, theta: np.ndarray) -> np.ndarray:
        return theta[..., :0]

    def features(self, quantities: np.ndarray) -> np.ndarray | None:
        """Those whose posterior means are needed, or None for the weights themselves."""
        return quantities

    def order(self, quantities: np.ndarray) -> np.ndarray | slice:
        """That in which shared draws are quickest to sum."""
        return slice(None)

    def from_shared(self, means: np.ndarray, draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """`Weighed.means`, from the means of the features of shared draws (draws, r)."""
        return means

    def from_own(self, weights: np.ndarray, draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Likewise, from each data set's own draws (sets, draws, r)."""
        return (weights[:, None] @ self.features(draws))[:, 0]

    def terms(self, weighed: Weighed, shared: int) -> Terms:
        """`shared` is the number of random draws that the data sets had in common, if any."""
        gap, shift = weighed.gap, correction(weighed.gap)
        bound = bias_bound(gap, shared)
        return Terms(weighed.lower + shift, bound, shift.mean(), (gap - shift).mean())


class _Moments(Estimand):
    """Those of order 0, 1 and 2 about the truth, which no sharp posterior cancels.

    The first is the chance that a quantity exists: a rival's parameter does only if it is true.
    """

    needs_means = True

    def __init__(self, simulation: Simulation, of: Quantities) -> None:
        values = np.ma.masked_invalid(of(simulation.probe(1024)))
        self.of, self.centre = of, np.ma.filled(np.ma.median(values, axis=0), 0)
        self.prior_variance = values.var(axis=0).sum()
        self.cost = ARITHMETIC * (0.5 + 0.1 * len(self.centre))

    def quantities(self, theta: np.ndarray) -> np.ndarray:
        return self.of(theta) - self.centre

    def features(self, quantities: np.ndarray) -> np.ndarray:
        exists = abs(quantities) < 1e150  # and so does its square
        quantities = np.where(exists, quantities, 0)
        return np.concatenate([exists, quantities, quantities**2], axis=-1)

    def from_shared(self, means: np.ndarray, draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
        mass, first, second = np.split(means, 3, axis=1)
        return np.hstack([mass, first - mass * truth, second - 2 * first * truth + mass * truth**2])

    def from_own(self, weights: np.ndarray, draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return super().from_own(weights, draws - truth[:, None], truth)


class SquaredError(_Moments):
    """Minus the squared error of the posterior mean, summed over the targets."""

    def terms(self, weighed: Weighed, shared: int) -> Terms:
        _, first, second = np.split(weighed.means, 3, axis=1)
        rest, second = 1 - weighed.truth_weight, second.sum(axis=1)
        # The squared error without the truth among the draws, and with it.
        upper = np.where((rest == 0) & (second == 0), self.prior_variance, (first**2).sum(axis=1))
        lower, gap = rest**2 * upper, (1 - rest**2) * upper
        # With draws of its own, the posterior variance scatters less than that lower bound.
        loss = (lower if shared else rest * second - lower) + gap / 2
        bound = np.mean(gap * np.minimum(weighed.truth_weight, 0.5))
        bound += loss.mean() * min(bias_bound(weighed.gap, shared), 1)
        return Terms(-loss, bound, gap.mean() / 2, gap.mean() / 2)


class StandardDeviations(_Moments):
    """The posterior standard deviation of each quantity, where it exists."""

    rule = "sobol"

    def each(self, weighed: Weighed, shared: int) -> tuple[np.ndarray, float]:
        """(sets, quantities), with the truth among the draws; and the relative bias left."""
        weight = weighed.truth_weight[:, None]
        mass, first, second = np.split((1 - weight) * weighed.means, 3, axis=1)
        variances = second / (mass + weight) - (first / (mass + weight)) ** 2
        # The truth's mean weight is 1 / n for n effective draws, whose sd is low by 3 / (4 n).
        inverse_n, of_shared = float(weight.mean()), 0.25 / math.sqrt(shared or math.inf)
        bound = math.hypot(bias_bound(weighed.gap, 0), inverse_n / 2, of_shared)
        return np.sqrt(np.maximum(variances, 0)) * (1 + 0.75 * inverse_n), bound

    def terms(self, weighed: Weighed, shared: int) -> Terms:
        """The quantity that scatters most sets the effort. Its values are given a mean of one."""
        sds, bound = self.each(weighed, shared)
        relative = relative_values(sds)[1]
        return Terms(relative[:, relative.var(axis=0).argmax()], bound, bound, bound)


def relative_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of columns with gaps, and terms of mean one that have their relative scatter."""
    there = np.isfinite(values)
    means = np.where(there, values, 0).sum(axis=0) / there.sum(axis=0)
    return means, 1 + np.nan_to_num((values / means - 1) / there.mean(axis=0), posinf=0)


class Classes(Estimand):
    """The gain about targets that take a few `values`, with these prior `chances`."""

    needs_means, cost = True, 0.3 * ARITHMETIC

    def __init__(self, targets: Quantities, values: np.ndarray, chances: np.ndarray) -> None:
        self.targets, self.values, self.chances = targets, values, chances

    def quantities(self, theta: np.ndarray) -> np.ndarray:
        return (self.targets(theta)[..., None, :] == self.values).all(axis=-1).astype(np.float32)

    def _posterior(self, weighed: Weighed) -> np.ndarray:
        weight = weighed.truth_weight[:, None]
        return (1 - weight) * weighed.means + weight * weighed.truth

    def terms(self, weighed: Weighed, shared: int) -> Terms:
        posterior, truth = self._posterior(weighed), weighed.truth
        values = xlogy(truth if shared else posterior, posterior / self.chances).sum(axis=1)
        chance = np.where(truth.any(axis=1), (weighed.means * truth).sum(axis=1), 1)
        if not shared:  # a mean over the posterior hardly needs the draws of an unlikely class
            chance = np.maximum(chance, weighed.truth_weight * math.exp(-CLOSE))
        return class_terms(values, weighed, chance, shared)

    def chance_correct(self, weighed: Weighed, shared: int) -> tuple[float, float]:
        """That the likeliest class is the true one, and its error.

        Picking without the truth among the draws is too seldom right, and with it too often.
        """
        posterior = self._posterior(weighed)
        low, high = posterior[np.arange(len(posterior)), weighed.means.argmax(1)], posterior.max(1)
        noise = standard_error(((low + high) / 2).reshape(-1, REPLICATES).mean(axis=0))
        of_shared = 0.3 * math.sqrt(max(1 - high.mean(), 0) / (shared or math.inf))
        error = math.hypot(noise, np.mean(high - low) / 2, of_shared)
        return min(float(np.mean(low + high)) / 2, 1.0), error
