"""D, A, E, I, the Fisher information gain, and users' own functions of the information."""

from collections.abc import Callable

import jax
import numpy as np

from lindley import literature
from lindley.criteria.fisher import measures
from lindley.criteria.fisher.base import FisherCriterion
from lindley.criteria.fisher.rows import Directions, joined, prediction_rows, root
from lindley.effort.costs import affordable
from lindley.effort.search import REGION
from lindley.errors import InputError
from lindley.estimators.units import prediction_slopes
from lindley.settings import Settings
from lindley.space.allowed import uniform_runs
from lindley.study.study import Study


class D(FisherCriterion):
    name, label = "D", "Expected log determinant of the information"
    needs_rank = True

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        self.measure = measures.Determinant(len(self.wanted))
        if study.goal:
            slopes = study.goal.slopes((self.point or self.atoms(8, "probe")).theta)
            square = joined(slopes.mT, 0 * slopes @ slopes.mT)
            if Directions.of(square, 1e-13).rank.max() < len(self.wanted):
                raise InputError(
                    "Under D, each target must vary smoothly, and apart from the others. "
                    "Remove one, or use the criterion A."
                )


class A(FisherCriterion):
    name, label = "A", "Minus the expected sum of variances"
    needs_rank = True
    measure = measures.Variance()


class E(FisherCriterion):
    name, label = "E", "Expected least eigenvalue of the information"
    needs_rank, singular_value, has_slope = True, 0.0, False
    measure = measures.LeastEigenvalue()


class PredictionVariance(FisherCriterion):
    name, label = "I", "Minus the mean variance of a prediction"
    needs_rank = over_region = True
    measure = measures.Variance()

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        if study.goal:
            raise InputError("The criterion I is about predictions. Remove the targets, or use A.")

    def focus(self, theta: np.ndarray, stream: int) -> np.ndarray:
        """K with K'K the region's moment matrix, so that tr(K M^-1 K') is the mean variance."""
        count = affordable(REGION, len(theta) * self.draw_seconds(100) / 100, 128, 2**13)
        region = uniform_runs(self.study.space, count, self.settings.rng("region", stream))
        if model := self.study.population:
            slopes = prediction_slopes(model, theta, region) / np.sqrt(len(region))
            return joined(slopes, np.zeros((*theta.shape, self.size)))
        return root(self.model, theta, region, 1 / len(region), prediction_rows)


class FisherGain(FisherCriterion):
    name, label = "fisher", "Expected Fisher information gain (trace of the information)"
    sources, has_ties = literature.FISHER_GAIN, True
    measure = measures.Trace()

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        if study.goal and study.goal.columns is None:
            raise InputError("Under 'fisher', targets must be parameters. For functions, use A.")


class OwnCriterion(FisherCriterion):
    name, label = "custom", "Expected value of the criterion"
    has_efficiency = False

    def __init__(self, study: Study, settings: Settings) -> None:
        super().__init__(study, settings)
        function: Callable[..., object] = study.criterion
        self.name = getattr(function, "__name__", "").strip("<>")
        self.measure = measures.Custom(function)
        try:
            jax.eval_shape(jax.grad(function), np.eye(self.size))
        except (TypeError, ValueError) as error:
            raise InputError(
                "A criterion of your own takes one information matrix and returns one number, "
                f"using jax.numpy. This one failed: {str(error).splitlines()[0]}"
            ) from None
        if study.goal:
            raise InputError(
                "A criterion of your own sees the whole information. Remove the targets."
            )
