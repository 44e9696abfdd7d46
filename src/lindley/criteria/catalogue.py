"""The criteria by name."""

from lindley.criteria.criterion import Criterion
from lindley.criteria.entropy import Entropy, LargeVariance
from lindley.criteria.fisher.criteria import A, D, E, FisherGain, OwnCriterion, PredictionVariance
from lindley.criteria.fisher.laplace import Laplace
from lindley.criteria.shannon.criterion import LaplaceObserved, Shannon, SquaredError
from lindley.errors import InputError, suggest
from lindley.settings import Settings
from lindley.study.study import Study

_KINDS = (
    Shannon, Entropy, LargeVariance, SquaredError, Laplace, LaplaceObserved,
    FisherGain, D, A, E, PredictionVariance,
)  # fmt: skip
CRITERIA: dict[str, type[Criterion]] = {kind.name: kind for kind in _KINDS}


def criterion_for(study: Study, settings: Settings) -> Criterion:
    return kind_of(study)(study, settings)


def kind_of(study: Study) -> type[Criterion]:
    if callable(study.criterion):
        return OwnCriterion
    for name, kind in CRITERIA.items():
        if name.lower() == str(study.criterion).lower():
            return kind
    hint = suggest(str(study.criterion), CRITERIA)
    raise InputError(f"There is no criterion '{study.criterion}'. {hint}")
