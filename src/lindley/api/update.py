"""The verbs for after data: `update`, and `next`."""

from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from lindley.api.design import design
from lindley.api.reporting import write_report
from lindley.api.session import OVERRIDES, posed, working, working_on
from lindley.control import Progress
from lindley.errors import OutOfTime
from lindley.files.sheets import Source
from lindley.posterior.checks import contradictions
from lindley.posterior.data import with_data
from lindley.posterior.emulation import posterior_of
from lindley.posterior.member import Member, member_rows
from lindley.posterior.sampling import Sample
from lindley.posterior.strata import log_masses, pooled
from lindley.priors.normal_mixture import effective_count
from lindley.priors.rules import gauss_atoms, sampled_atoms
from lindley.results.design import Design
from lindley.results.posterior import Next, Posterior, Summary
from lindley.settings import Settings
from lindley.space.groups import shapes
from lindley.study.history import History
from lindley.study.study import Study
from lindley.study.summaries import Summarised, moments
from lindley.workers import Workers

_PRIOR_DRAWS = 2**15  # enough for three digits in the prior's quantiles
_CHECKED_DRAWS = 32  # of the posterior, at which the data are checked against the model
_SETTLED = 0.999  # a rival this probable leaves under 0.01 nats to learn about the model


def update(
    study: Study | str | Path,
    data: Source,
    *,
    member: Any = None,
    seed: int = 0,
    time_limit: float | None = None,
    progress: Progress | None = None,
    workers: Workers = None,
) -> Posterior:
    """The posterior after `data`: a table, or a list of files, with factor and response columns.

    With a `member`'s name, it includes that member's effects.
    """
    with working(seed=seed, time_limit=time_limit, progress=progress, workers=workers) as settings:
        try:
            study = posed(study)
            history = with_data(study, data)
            rows = None if member is None else member_rows(history, member)
            found = summarise(study, history, posterior_of(history, settings), settings)
            return found if rows is None else _with_member(found, rows, settings)
        except OutOfTime:  # half a posterior is no answer
            raise settings.control.out_of_time("the posterior was found") from None


def _with_member(found: Posterior, rows: np.ndarray, settings: Settings) -> Posterior:
    rng, hierarchy = settings.rng("member"), found.history.origin.population.hierarchy
    member = Member.of(found.history, rows, found.z, found.weights, rng)
    first = sampled_atoms(hierarchy.joint, _PRIOR_DRAWS, rng).theta

    def summarised(draws: dict[str, np.ndarray]) -> dict[str, Summary]:
        return {n: Summary.of(draws[n], np.ones(len(draws[n]))) for n in member.effects}

    priors = found.priors | summarised(dict(zip(hierarchy.unknown, first.T, strict=True)))
    posteriors = found.posteriors | summarised(member.draws)
    return replace(found, member=member, priors=priors, posteriors=posteriors)


def next(
    study: Study | str | Path,
    data: Source,
    runs: int | None = None,
    *,
    member: Any = None,
    **options: Any,
) -> Next:
    """Update on `data`, then design under the posterior. The other arguments are `design`'s.

    With groups the runs are for new members, or else for the `member` of this name.
    """
    # One time limit covers both steps.
    first = {name: options.pop(name, None) for name in (*OVERRIDES, "time_limit")}
    # A member's targets may be its effects, which the population's study does not know.
    targets = None if member is None else first.pop("targets")
    with working_on(study, runs, **first) as (study, _):
        if member is None and study.groups:
            shapes(study.groups, study.runs)  # a wrong number of runs is refused before the fit
        elif member is None and not (study.runs or study.budget):
            study = study.asking(runs=1)
        shared = {name: options[name] for name in options.keys() & {"seed", "progress", "workers"}}
        posterior = update(study, data, member=member, **shared)
        if posterior.member:
            found = design(posterior.member.study(study, targets), runs or 1, **options)
        else:
            found = _numbered_on(design(posterior.study, **options), posterior.history)
    if found.kind.in_nats:
        # The posterior is stored as a fitted prior. This allowance for the misfit covered the
        # change in the gain, in trials against exact posteriors.
        smoothing = min(posterior.misfit / 3, abs(found.value) * min(10 * posterior.misfit, 1))
        bias = np.hypot(found.estimate.bias, smoothing)
        found = replace(found, estimate=replace(found.estimate, bias=float(bias)))
    found = replace(found, notes=[*found.notes, *_notes(posterior, found.study)])
    return Next(**{f.name: getattr(found, f.name) for f in fields(found)}, posterior=posterior)


def _numbered_on(found: Design, history: History) -> Design:
    """With new members numbered after those of the data, so that two rounds never share one."""
    runs, size = found.runs.copy(), len(found.study.factors)
    for j, names in enumerate(history.labels.T):
        numbers = [int(name) for name in set(names) if name.isdecimal() and len(name) < 16]
        runs[:, size + j] += max(numbers, default=0)
    return replace(found, runs=runs)


def _notes(posterior: Posterior, study: Study) -> Iterator[str]:
    if study.correlation and not study.groups:
        yield "The new runs are a fresh series, whose noise is independent of that in the data."
    if study.history and len(study.history.made) and study.space.gaps.any() and not study.layout:
        yield (
            "The data have runs closer than min_gap, so it holds only among the new runs."
            if study.history.crowded
            else "The new runs also keep min_gap from the runs in the data."
        )
    for name, chance in posterior.models.items():
        if chance > _SETTLED and study.goal and list(study.goal.names) == ["model"]:
            yield (
                f"The data have all but settled on {name}, so no run can add much. To learn its "
                "parameters, use --target parameters."
            )


def summarise(study: Study, history: History, sample: Sample, settings: Settings) -> Posterior:
    strata, first, rng = sample.strata, history.origin.prior, settings.rng("summary")
    exact = strata[0].exact
    start = gauss_atoms(first, 2) if exact else sampled_atoms(first, _PRIOR_DRAWS, rng)
    z, weights = pooled(strata)
    theta, rivals = first.values(z), study.rivals or {}
    # Taken from the logarithms, since a rival's probability can be too small to hold.
    masses = zip(log_masses(strata), strata, strict=True)
    log_weights = np.concatenate([mass + np.log(own.particles.weights) for mass, own in masses])
    odds = np.array([rival.probability for rival in rivals.values()])
    priors, shown = summaries(study, start.theta, np.log(start.weights)), Summarised(study, first)
    for name, mean, sd in zip(shown.names, *shown.prior_moments, strict=True):
        if name in priors:  # a sample's moments fall short where the tails are heavy
            priors[name] = replace(priors[name], mean=float(mean), sd=float(sd))
    return Posterior(
        reporter=write_report,
        before=study,
        history=history,
        z=z,
        weights=weights,
        priors=priors,
        disagreement=sample.disagreement,
        posteriors=summaries(study, theta, log_weights),
        models={name: float(weights @ (theta[:, 0] == i)) for i, name in enumerate(rivals)},
        prior_models=dict(zip(rivals, (odds / odds.sum()).tolist(), strict=True)),
        log_evidence=float(logsumexp(log_weights)),
        contradictions=contradictions(history, rng.choice(z, _CHECKED_DRAWS, p=weights), rng),
        effective_draws=float(effective_count(weights)),
        exact=exact,
        seed=settings.seed,
        sampler=sample.method,
        quadrature_error=sample.quadrature_error,
        likelihood=sample.likelihood,
    )


def _of_target(values: np.ndarray, weights: np.ndarray) -> Summary:
    """A target with a pole within the posterior has quantiles, but no moments."""
    summary = Summary.of(values, weights)
    if summary.sd < summary.high - summary.low:
        return summary
    mean, sd = moments(values, weights)
    return replace(summary, mean=mean, sd=sd)


def summaries(study: Study, theta: np.ndarray, log_weights: np.ndarray) -> dict[str, Summary]:
    """Of weighted draws. A rival's parameter is summarised as if that rival were true."""
    masked = np.where(Summarised(study).active(theta), log_weights[:, None], -np.inf)
    found = {
        name: Summary.of(values, softmax(own))
        for name, values, own in zip(study.prior.names, theta.T, masked.T, strict=True)
        if np.isfinite(own).any()
    }
    if study.goal and study.goal.columns is None:
        weights = softmax(log_weights)
        targets = zip(study.goal.names, study.goal(theta[weights > 0]).T, strict=True)
        found = {name: _of_target(own, weights[weights > 0]) for name, own in targets} | found
    return found
