"""A design set against others: an evenly spread one, and the best under other assumptions."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lindley.api.reporting import write_report
from lindley.api.sensitivity import sensitivity
from lindley.control import Control
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.errors import OutOfTime
from lindley.files.replacing import check_report
from lindley.numerics.arrays import precise
from lindley.results.curves import Curves, curves_of
from lindley.results.design import Contrast, Design
from lindley.space.allowed import even_design, even_designs


def beside_even(criterion: Criterion, result: Design, evens: Mapping[str, np.ndarray]) -> Design:
    """Set against the better of the even designs, by their scale."""
    scores = {scale: criterion.assess(design) for scale, design in evens.items()}
    scale = max(scores, key=lambda name: scores[name].value)
    even = Contrast.of(criterion, scores[scale], result.estimate)
    return replace(result, even=even, even_scale=scale)


def write_checked_report(result: Design, path: str | Path, command: str) -> None:
    """The checks take longer than many a design, so they are made only for its report."""
    check_report(path)
    if not (result.study.layout or result.stopped_early or Control.current().expired):
        with suppress(OutOfTime):
            result = _checked(result, curves_of(result))
    write_report(result, path, command)


def _checked(result: Design, curves: Curves) -> Design:
    if not curves.affordable:
        return result
    if curves.singular or not curves.defined:
        return replace(result, robustness=[])
    robustness = []
    if result.kind.has_efficiency:
        robustness = sensitivity(result, accuracy=curves.criterion.settings.accuracy).blocks()
    return replace(result if result.even else _with_even(result, curves), robustness=robustness)


@precise()
def _with_even(result: Design, curves: Curves) -> Design:
    """Only a search for whole runs has already set its design against an evenly spread one."""
    space, pool = curves.space, curves.pool
    criterion = criterion_for(result.study, replace(curves.criterion.settings, accuracy=None))
    if result.weights is not None:
        count = max(result.study.runs or 0, len(result.runs))
        runs, weights = even_design(space.uncoupled, count, pool), np.full(count, 1 / count)
        even = criterion.relaxed(pool[:256]) or criterion
        estimate = even.assess(runs, weights)  # type: ignore[call-arg]
        return replace(result, even=Contrast.of(criterion, estimate, result.estimate))
    if space.admits(result.runs):
        return beside_even(criterion, result, even_designs(space, len(result.runs), pool))
    return result
