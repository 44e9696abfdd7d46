"""A criterion says how good a design is, and offers a search something to climb."""

import copy
from typing import Any, ClassVar

import numpy as np

from lindley import literature
from lindley.criteria.objective import Objective
from lindley.effort.costs import affordable
from lindley.effort.inference import PROBE
from lindley.errors import InputError
from lindley.estimators.estimate import Estimate
from lindley.priors.marginals import Guess
from lindley.priors.rules import Atoms, finite_atoms, sampled_atoms
from lindley.settings import Settings
from lindley.study.study import Study


class Criterion:
    """Its constructor refuses a study to which it does not apply. Designs hold only new runs."""

    name: str
    label: ClassVar[str]  # what the value is, for people
    brief: ClassVar[str] = ""  # the same for an axis, if its name will not do
    sources: ClassVar[tuple[str, ...]] = (literature.ALPHABET, literature.REVIEW)
    takes_groups: ClassVar[bool] = True  # whose runs are not independent
    has_efficiency: ClassVar[bool] = True
    can_be_local: ClassVar[bool] = False
    uses_prior: ClassVar[bool] = True  # what is already known counts beside the data
    needs_rank: ClassVar[bool] = False  # it has no value unless the data alone estimate the targets
    singular_value: ClassVar[float] = -np.inf  # what it gives if they do not
    in_nats: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False  # it can score an approximate design
    over_region: ClassVar[bool] = False  # it needs the model at all the allowed runs
    has_slope: ClassVar[bool] = True  # by the weights, even at the optimum
    has_ties: ClassVar[bool] = False  # many designs share its best value, and may be singular
    in_loop: ClassVar[bool] = False  # the ask-and-tell loop can choose runs by it

    def __init__(self, study: Study, settings: Settings) -> None:
        self.study, self.settings = copy.copy(study), settings
        # A posterior already holds what its data say, but the Fisher information ignores priors.
        self.study.done = study.planned if self.uses_prior else study.all_existing
        self.model, self.prior = study.likelihood, study.prior
        if study.layout and not self.takes_groups:
            raise InputError(
                f"The criterion '{self.name}' is for runs that are chosen and observed one by one. "
                "With groups, correlation, `per`, count or distinct, use shannon or D."
            )
        self._judged: dict[bytes, Estimate] = {}

    def assess(self, design: np.ndarray) -> Estimate:
        """The value, on draws that no search has seen."""
        raise NotImplementedError

    def judge(self, design: np.ndarray) -> Estimate:
        """The value on yet other draws, to choose between designs by."""
        if (key := design.tobytes()) not in self._judged:
            self._judged[key] = type(self)(self.study, self.settings.apart()).assess(design)
        return self._judged[key]

    def objective(self, pool: np.ndarray, runs: int) -> Objective:
        """A stand-in for the value of designs of this size. `pool` is a spread of allowed runs."""
        raise NotImplementedError

    def next_objective(
        self, first: Objective, design: np.ndarray, pool: np.ndarray
    ) -> Objective | None:
        """Another stand-in to go on with, if the first may have misled the search to `design`."""
        return None

    def of_plans(self, pool: np.ndarray, members: np.ndarray, multiple: int) -> Any:
        """A stand-in for units with these members, on a multiple of the usual draws."""
        raise NotImplementedError

    def relaxed(self, pool: np.ndarray) -> Any:
        """The same criterion as a concave function of weights on runs, if it is one."""
        return None

    def efficiency(self, value: float, best: float) -> float | None:
        """A value as a fraction of a better one, if that has a meaning."""
        return None

    def whole(self, design: np.ndarray) -> np.ndarray:
        """With the existing runs. Members that share no effects are left out."""
        return np.concatenate([self.study.done, design[:, : self.study.done.shape[1]]])

    def atoms(self, count: int, purpose: str, *index: int) -> Atoms:
        """About `count` atoms: the prior itself if it has no more, and otherwise a sample."""
        prior, rng = self.prior, self.settings.rng(purpose, *index)
        return finite_atoms(prior, 4 * count) or sampled_atoms(
            prior, count, rng, self.settings.rule
        )

    def check_model(self, runs: np.ndarray) -> None:
        """Refuse a model that is no distribution somewhere, before the long work."""
        count = affordable(PROBE / 5, len(runs) * self.model.cost, 1, 256)
        self.model(self.atoms(count, "search").theta[:count], runs)

    def require_priors(self) -> None:
        for name in np.array(self.prior.names)[self.prior.are(Guess)][:1]:
            raise InputError(
                f"Parameter {name} is only a guess, and the criterion '{self.name}' needs a prior. "
                'Give it one, such as "90% between 2 and 8", or use the criterion D.'
            )
        if self.study.local:
            raise InputError(
                f"'{self.name}' needs the whole prior, so cannot be local. Remove that, or use D."
            )
