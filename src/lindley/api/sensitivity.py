"""How much a design depends on the assumptions behind it."""

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import numpy as np

from lindley.api.reporting import write_report
from lindley.api.session import Options, working
from lindley.criteria.catalogue import criterion_for
from lindley.criteria.criterion import Criterion
from lindley.criteria.fisher.rows import is_constant
from lindley.criteria.objective import Objective
from lindley.effort.reports import MULTISTART_GRADIENTS, SENSITIVITY_EFFORT, SINGLE_START_SECONDS
from lindley.errors import InputError, LindleyError, OutOfTime, suggest
from lindley.factors import is_number
from lindley.models.families import Normal
from lindley.priors.marginals import GUESS_STEP, Discrete, Guess
from lindley.results.design import Design
from lindley.results.sensitivity import Scenario, Sensitivity
from lindley.search.approximate import best_weights
from lindley.search.exact import objective_near, optimise
from lindley.search.method import method_for
from lindley.search.multistart import Multistart
from lindley.search.polish import polish
from lindley.space.allowed import even_design
from lindley.study.changes import has_noise, with_more_noise, with_prior_moved
from lindley.study.study import Study
from lindley.study.survey import surveyed

_RIVAL_EFFICIENCY = 0.998  # proved of the best weights: finer than a report prints


def sensitivity(
    design: Design,
    *,
    wider: float = 1.5,
    shift: float = 1.0,
    noise: float = 2.0,
    parameters: Sequence[str] | str | None = None,
    **options: Unpack[Options],
) -> Sensitivity:
    """The efficiency that a design keeps if the priors or the noise are not as stated.

    Priors are made `wider` by a ratio, and shifted up and down by `shift` standard deviations: all
    together, or only those of `parameters`. The `noise` is multiplied by a ratio.
    """
    if not isinstance(design, Design):
        raise InputError("Give the result of ly.design, ly.evaluate or ly.next.")
    if design.study.layout:
        raise InputError(
            "There is no sensitivity check with groups, correlation, `per`, count or distinct. "
            "Edit the study, design it again, and compare the two designs under it."
        )
    if not design.kind.has_efficiency:
        raise InputError("A criterion of your own has no efficiency. Evaluate the design under D.")
    for name, value in {"wider": wider, "shift": shift, "noise": noise}.items():
        if not (is_number(value) and 0 < value <= 100):
            raise InputError(f"{name} must be a number above 0 and at most 100, not {value}.")
    known = design.study.prior.names
    names = [parameters] if isinstance(parameters, str) else list(parameters or known)
    for name in names:
        if name not in known:
            raise InputError(f"'{name}' is not an unknown parameter. {suggest(name, known)}")
    chosen: dict[str, Any] = {"seed": design.seed, "effort": SENSITIVITY_EFFORT, **options}
    with working(**chosen) as settings:
        stated = criterion_for(design.study, settings)
        scenarios, notes = [], []
        for change, study in _changes(stated, names, wider, shift, noise):
            if isinstance(study, str):
                notes.append(study)
                continue
            if study is design.study and design.even and settings.effort < 1:
                # A harder search than this one has already found it.
                scenarios.append(Scenario(change, design.value, design.error, design.value, 1, 0))
                continue
            try:
                scenario = _scenario(change, criterion_for(surveyed(study), settings), design)
            except OutOfTime:
                pass
            except LindleyError as error:  # a wider prior can reach values that the model forbids
                notes.append(f"{change}: there is no figure. {error}")
                continue
            if settings.control.expired:  # a search cut short would flatter the design
                notes.append("Stopped early, so some changes were not tried.")
                break
            scenarios.append(scenario)
        return Sensitivity(design, scenarios, notes, settings.seed, reporter=write_report)


def _changes(
    stated: Criterion, names: list[str], wider: float, shift: float, noise: float
) -> Iterator[tuple[str, Study | str]]:
    """Each changed study, or the reason why the change could not alter the best design."""
    study, prior, model = stated.study, stated.prior, stated.model
    ignores_prior = not stated.uses_prior
    chosen = np.isin(prior.names, names)
    with_priors = chosen & ~prior.are((Discrete, Guess))
    guessed = chosen & prior.are(Guess)
    yield "As stated", study
    if ignores_prior and is_constant(model) and (not study.goal or study.goal.columns is not None):
        yield "", "For this model and criterion, the best design does not depend on the priors."
    elif (with_priors | guessed).any():
        if with_priors.any() and not study.local:
            yield f"Priors {wider:g} times as wide", with_prior_moved(study, names, wider, 0)
        for word, step in (("higher", shift), ("lower", -shift)):
            moves = [f"priors {shift:g} sd"] * bool(with_priors.any())
            moves += [f"guesses {GUESS_STEP**shift:.3g} times"] * bool(guessed.any())
            change = f"{' and '.join(moves).capitalize()} {word}"
            yield change, with_prior_moved(study, names, 1, step)
    if ignores_prior and all(isinstance(one, Normal) and not one.sd for one in model.varies):
        yield "", "Under this criterion, the best design does not depend on the scale of the noise."
    elif any(map(has_noise, model.varies)):
        yield f"Noise {noise:g} times as large", with_more_noise(study, noise)


def _scenario(change: str, criterion: Criterion, design: Design) -> Scenario:
    """The design against the best found under a changed study, on the same random numbers."""
    pool = method_for(criterion).pool(criterion)
    criterion.check_model(pool[:1024])
    if design.weights is None:
        best, own = _improved(criterion, design.runs, pool), criterion.assess(design.runs)
        rival = own if np.array_equal(best, design.runs) else criterion.assess(best)
    else:
        relaxed = criterion.relaxed(pool[:256])
        found, _ = best_weights(relaxed, pool, _RIVAL_EFFICIENCY)
        own = relaxed.assess(design.runs, design.weights)
        rival = relaxed.assess(found.points, found.weights)
    if not np.isfinite(own.value):
        return Scenario(change, own.value, 0.0, rival.value, 0.0, 0.0)
    if own.value >= rival.value:
        return Scenario(change, own.value, own.error, own.value, 1.0, 0.0)
    efficiency = criterion.efficiency(own.value, rival.value) or 0.0
    lower = criterion.efficiency(own.value - own.minus(rival)[1], rival.value) or 0.0
    return Scenario(change, own.value, own.error, rival.value, efficiency, efficiency - lower)


def _improved(criterion: Criterion, runs: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Where a search from many starts would be slow, the design itself is the one start."""
    space, settings = criterion.study.space, criterion.settings
    start = runs if space.admits(runs) else even_design(space, len(runs), pool)
    if settings.effort < 1 and criterion.model.differentiable:
        objective = objective_near(criterion, start, pool)
        gradient_seconds = objective.seconds(len(runs))[0]
        if gradient_seconds * MULTISTART_GRADIENTS > settings.effort:
            return _climbed(criterion, objective, start, pool)
    return optimise(criterion, space, pool, len(runs), [start]).best


def _climbed(
    criterion: Criterion, objective: Objective, start: np.ndarray, pool: np.ndarray
) -> np.ndarray:
    """Exchanges on a sketch, and then a few gradient steps on the objective itself."""
    space, settings = criterion.study.space, criterion.settings
    if objective.noise > 1e-6:  # its blocks are samples
        objective = objective.coarse()
    seconds = SINGLE_START_SECONDS * settings.effort
    rough = Multistart(objective, space, pool, len(start), settings, seconds).start(
        (0, start, False)
    )
    return polish(objective, space, rough.design, settings.control, steps=6, tolerance=1e-4)[0]
