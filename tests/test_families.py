"""A family that gives only its density and quantiles works everywhere, and replicates condense."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import lindley as ly
from lindley.inference.likelihood import Likelihood
from lindley.models.families import Family
from lindley.numerics.arrays import library, precise

UNIT = {"x": ly.Range(0, 1)}


class Weibull(Family):
    fields = ("shape", "scale")

    def log_prob(self, y):
        xp, power = library(y, *self.arrays), (y / self.scale) ** self.shape
        return xp.log(self.shape * power / y) - power

    def quantile(self, uniforms):
        return self.scale * (-library(uniforms).log1p(-uniforms)) ** (1 / self.shape)


class Geometric(Family):
    fields, discrete = ("p",), True

    def log_prob(self, y):
        xp = library(y, self.p)
        return xp.log(self.p) + y * xp.log1p(-self.p)

    def quantile(self, uniforms):
        xp = library(uniforms, self.p)
        return xp.floor(xp.log1p(-uniforms) / xp.log1p(-self.p))


def information(family):
    units = family.of(*np.eye(len(family.fields)))
    with precise():
        rows = np.array(list(family.whiten(units).values()))
    return rows.T @ rows


def test_the_information_of_a_new_continuous_family():
    k, scale, rest = 1.7, 3.0, 1 - np.euler_gamma
    truth = [[(rest**2 + math.pi**2 / 6) / k**2, -rest / scale], [-rest / scale, (k / scale) ** 2]]
    assert information(Weibull(k, scale)) == pytest.approx(np.array(truth), rel=1e-5)


@pytest.mark.parametrize("p", [0.4, 0.01])
def test_the_information_of_a_new_count(p):
    assert information(Geometric(p)).item() == pytest.approx(1 / (p * p * (1 - p)), rel=2e-3)


def test_a_new_family_is_designed_for_and_learned_from():
    study = ly.Study(UNIT, {"a": "normal(0, 0.5)"}, lambda x, a: Weibull(2.0, jax.numpy.exp(a * x)))
    best = ly.design(study, 2, criterion="D")
    assert best.runs.ravel().tolist() == [1, 1]
    assert best.value == pytest.approx(math.log(8), abs=1e-4)

    a = 0.5 * special.ndtri((np.arange(400)[:, None] + 0.5) / 400)
    y = np.exp(np.arange(-8, 4, 0.02))
    masses = stats.weibull_min.pdf(y, 2, scale=np.exp(a)) * y * 0.02
    gain = ly.evaluate(study, [[1]])
    truth = special.rel_entr(masses + 1e-300, masses.mean(axis=0) + 1e-300).sum(axis=1).mean()
    assert abs(gain.value - truth) < 4 * gain.error + 1e-3

    after = ly.update(study, {"x": [1, 1], "y": [1.5, 2.0]})
    weights = stats.weibull_min.pdf([1.5, 2.0], 2, scale=np.exp(a)).prod(axis=1)
    assert after.mean["a"] == pytest.approx(weights @ a[:, 0] / weights.sum(), abs=0.01)
    assert not after.contradictions


def test_a_new_count_is_summed_over():
    study = ly.Study(UNIT, {"p": "uniform(0.3, 0.9)"}, lambda p: Geometric(p))
    masses = stats.geom.pmf(np.arange(1, 80), 0.3 + 0.6 * (np.arange(500)[:, None] + 0.5) / 500)
    result = ly.evaluate(study, [[1]])
    assert result.method == "sum over outcomes"
    truth = special.rel_entr(masses, masses.mean(axis=0)).sum(axis=1).mean()
    assert result.value == pytest.approx(truth, abs=1e-5)


@settings(max_examples=20)
@given(
    st.sampled_from(["normal(a*x, a)", "lognormal(x, a)", "gamma(a, 1 + x)", "poisson(a + x)"]),
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 9)), min_size=1, max_size=12),
)
def test_condensed_replicates_keep_their_likelihood(response, rows):
    model = ly.Study(UNIT, {"a": "uniform(1, 2)"}, response).likelihood
    (runs, y), theta = np.array(rows, float).T[..., None], np.array([[1.1], [1.9]])
    with precise():
        frozen, ours = model(theta, runs)[0].frozen(), Likelihood(model, runs, y)(theta)
    each = (frozen.logpmf if "poisson" in response else frozen.logpdf)(y.T)
    assert ours == pytest.approx(each.sum(axis=1))


def test_replicates_with_unknown_trials_say_more_than_their_sum():
    study = ly.Study(UNIT, {"n": ly.Discrete([2, 3, 6])}, "binomial(n, 0.6)")
    each = stats.binom.pmf(np.arange(7), np.array([[2], [3], [6]]), 0.6)
    masses = (each[:, :, None] * each[:, None]).reshape(3, -1)
    truth = special.rel_entr(masses, masses.mean(axis=0)).sum(axis=1).mean()
    assert ly.evaluate(study, [[1], [1]]).value == pytest.approx(truth, abs=1e-6)
