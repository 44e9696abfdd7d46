"""The result of `update`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.inference.likelihood import Likelihood
from lindley.inference.smc import resample
from lindley.numerics.arrays import precise
from lindley.posterior.as_prior import as_prior
from lindley.posterior.member import Member
from lindley.priors.prior import Prior
from lindley.results.base import Result, data_frame
from lindley.results.blocks import Block, Table
from lindley.results.design import Design
from lindley.results.format import figure, strict
from lindley.study.history import History
from lindley.study.study import Study

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Summary:
    """Of one parameter or target. `low` and `high` enclose 90%."""

    mean: float
    sd: float
    low: float
    median: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> Summary:
        values, weights = values[weights > 0], weights[weights > 0] / weights.sum()
        mean = weights @ values
        cuts = np.quantile(values, [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf")
        return cls(float(mean), float(np.sqrt(weights @ (values - mean) ** 2)), *cuts.tolist())

    def cells(self) -> list[str]:
        """With as many digits as the spread can bear."""
        spread = min(self.sd, self.high - self.low) or self.sd
        digits = 3 + int(np.clip(np.log10(abs(self.median) / spread + 1) if spread else 3, 0, 12))
        mean, low, high = (f"{value:.{digits}g}" for value in (self.mean, self.low, self.high))
        return [mean if np.isfinite(self.mean) else "-", figure(self.sd), f"{low} to {high}"]


@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Result):
    """What is known after the data. A rival's own parameters are summarised as if it were true."""

    key_column = "prior_median"

    before: Study  # the study that was updated
    history: History
    z: np.ndarray  # (draws, p), in the coordinates of the first prior
    weights: np.ndarray  # (draws,)
    priors: dict[str, Summary]
    posteriors: dict[str, Summary]
    models: dict[str, float]  # the probability of each rival
    prior_models: dict[str, float]
    log_evidence: float
    disagreement: float  # between independent runs of the sampler; zero if they agreed
    contradictions: list[str]
    effective_draws: float
    exact: bool  # a sum over a finite prior, and not a sample
    seed: int
    sampler: str
    quadrature_error: float  # in a population's log-likelihood, if it is enough to matter
    likelihood: Likelihood | None  # a population's
    member: Member | None = None  # one who was named; its effects are among the summaries

    @cached_property
    def _fitted_prior(self) -> tuple[Prior, float]:
        first = self.history.origin.prior
        if not self.used:
            return first, 0.0
        with precise():
            part, misfit = as_prior(
                self.history, self.z, self.weights, self.log_evidence, self.likelihood
            )
        return Prior(first.names, (part,)), misfit

    @cached_property
    def study(self) -> Study:
        """The same study with this posterior as its prior; or that of the member, if named."""
        with precise():
            if self.member:
                return self.member.study(self.before)
            return self.before.after(self.history, self._fitted_prior[0])

    @property
    def misfit(self) -> float:
        """The share of the posterior's mass that the prior of `study` has out of place."""
        return 0.0 if self.member else self._fitted_prior[1]

    @property
    def method(self) -> str:
        return "exact sum" if self.exact else self.sampler

    @property
    def used(self) -> int:
        """The rows with a response."""
        return len(self.history.made)

    @property
    def skipped(self) -> int:
        """The rows without any."""
        return len(self.history.runs) - self.used

    @property
    def partial(self) -> int:
        """The rows used that lack some of their responses."""
        return self.used - int((~np.isnan(self.history.values).any(axis=1)).sum())

    @property
    def members(self) -> dict[str, int]:
        """How many of each group have a response."""
        history = self.history
        members = history.table[~np.isnan(history.values).all(axis=1), history.runs.shape[1] :]
        return {n: len(set(own)) for n, own in zip(history.origin.groups, members.T, strict=True)}

    @property
    def mean(self) -> dict[str, float]:
        return {name: summary.mean for name, summary in self.posteriors.items()}

    @property
    def sd(self) -> dict[str, float]:
        return {name: summary.sd for name, summary in self.posteriors.items()}

    def draws(self, count: int = 4000) -> DataFrame:
        """Equally weighted draws of the parameters, in random order."""
        rng, prior = np.random.default_rng(self.seed), self.history.origin.prior
        if member := self.member:
            rows = rng.permutation(len(member.draws[prior.names[0]]))
            rows, names = np.resize(rows, count), [*prior.names, *member.effects]
            return data_frame({name: member.draws[name][rows] for name in names})
        z = self.z[rng.permutation(resample(self.weights, count, rng))]
        return data_frame(dict(zip(prior.names, prior.values(z).T, strict=True)))

    def _rows(self) -> list[dict[str, Any]]:
        return [{"parameter": name, **row} for name, row in self._by_parameter().items()]

    def _by_parameter(self) -> dict[str, dict[str, float]]:
        return {
            name: asdict(summary) | {f"prior_{k}": v for k, v in asdict(self.priors[name]).items()}
            for name, summary in self.posteriors.items()
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "seed": self.seed,
            "parameters": strict(self._by_parameter()),
            "models": self.models,
            "log_evidence": self.log_evidence,
            "converged": not (self.disagreement or self.quadrature_error),
            "rows_used": self.used,
            "rows_skipped": self.skipped,
            "rows_partial": self.partial,
            "effective_draws": self.effective_draws,
            "contradictions": self.contradictions,
            **({"members": self.members} if self.members else {}),
            **(
                {"member": {"name": own.name, "effects": own.effects}}
                if (own := self.member)
                else {}
            ),
        }

    def blocks(self) -> list[Block]:
        return [*self.warnings(), *self.findings()]

    def warnings(self) -> list[Block]:
        heading = ["The data contradict the model."] * bool(self.contradictions)
        unsettled = (
            "Independent searches of the posterior were not brought to agree, so these figures are "
            "rough. Allow more time, try another seed, or narrow the priors."
        )
        coarse = (
            "The members' effects could not be integrated out finely enough, so these figures are "
            f"rough: two rules differ by {self.quadrature_error:.2g} in the log-likelihood. Use "
            "fewer effects, or narrow the priors of their spreads."
        )
        doubts = [unsettled] * bool(self.disagreement) + [coarse] * bool(self.quadrature_error)
        return [*doubts, *heading, *self.contradictions]

    def findings(self) -> list[Block]:
        counted = f"Used {_row_count(self.used)} of data"
        counted += f" ({self.partial:,} with only some of the responses)" * bool(self.partial)
        counted += "".join(
            f", {n:,} {group} member{'s' * (n != 1)}" for group, n in self.members.items()
        )
        counted += f"; skipped {_row_count(self.skipped)} with no response" * bool(self.skipped)
        header = ["", "prior mean", "sd", "90% interval", "posterior mean", "sd", "90% interval"]
        rows = [[n, *self.priors[n].cells(), *own.cells()] for n, own in self.posteriors.items()]
        chances = [[n, f"{self.prior_models[n]:.4g}", f"{p:.4g}"] for n, p in self.models.items()]
        effects = self.member.effects if self.member else []
        tables = [
            Table("Probability of each model", ["model", "prior", "posterior"], chances),
            Table("Before and after the data", header, [r for r in rows if r[0] not in effects]),
        ]
        if member := self.member:
            title = f"The effects of {member.group} {member.name}"
            tables.append(Table(title, header, [row for row in rows if row[0] in effects]))
        return [f"{counted}.", *(t for t in tables if t.rows)]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Next(Design):
    """A design whose study has the posterior for its prior."""

    posterior: Posterior

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"posterior": self.posterior.to_dict()}

    def blocks(self) -> list[Block]:
        return [*self.posterior.blocks(), *super().blocks()]


def _row_count(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
