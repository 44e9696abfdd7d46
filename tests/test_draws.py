"""Priors given as tables of draws."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import lindley as ly
from lindley.numerics.arrays import precise
from lindley.priors.normal_mixture import fit_gaussians
from lindley.priors.rules import sampled_atoms

X = {"x": ly.Range(-1, 1)}


def study_of(table, response="normal(a, 1)"):
    names = ", ".join(name for name in table if name != "weight")
    return ly.Study(X, {names: ly.Draws(table)}, response)


def fresh_draws(table):
    with precise():
        return sampled_atoms(study_of(table).prior, 2**14, np.random.default_rng(0)).theta


def test_a_few_rows_stay_atoms():
    study = study_of({"a": [-1, 1, 1], "weight": [2, 1, 1]}, "normal(a, 0.01)")
    assert ly.evaluate(study, [0]).value == pytest.approx(np.log(2), abs=1e-6)


def test_a_gain_is_not_capped_by_the_number_of_draws(tmp_path):
    draws = np.random.default_rng(0).multivariate_normal([0, 1], [[1, 0.8], [0.8, 1]], 500)
    pd.DataFrame(draws, columns=["a", "b"]).to_csv(tmp_path / "draws.csv", index=False)
    study = ly.Study(X, {"a, b": "draws('draws.csv')"}, "normal(a + b*x, 0.001)", folder=tmp_path)
    truth = np.linalg.slogdet(np.eye(2) + 2e6 * np.cov(draws.T, ddof=0))[1] / 2
    assert truth > 2 * np.log(500)
    assert ly.evaluate(study, [-1, 1]).value == pytest.approx(truth, abs=0.01)


@pytest.mark.parametrize(
    "truth",
    [stats.gamma(1), stats.lognorm(2), stats.beta(0.5, 0.5), stats.uniform(2, 3), stats.t(4)],
)
def test_shape_and_limits_are_kept(truth):
    draws = fresh_draws({"a": truth.rvs(4000, random_state=1)})[:, 0]
    assert stats.kstest(draws, truth.cdf).statistic < 0.03
    low, high = truth.support()
    assert draws.min() >= low * 0.999
    assert draws.max() <= high * 1.001


def test_weights_on_a_grid():
    grid = np.linspace(-5, 7, 601)
    draws = fresh_draws({"a": grid, "weight": stats.norm.pdf(grid, 1, 0.5)})
    assert (draws.mean(), draws.std()) == pytest.approx((1, 0.5), abs=0.005)


def test_discrete_and_constant_columns_stay_so():
    rng = np.random.default_rng(0)
    kind = 1.0 * (rng.random(3000) < 0.3)
    table = {"a": 10 * kind + rng.normal(size=3000), "kind": kind, "fixed": 0 * kind + 7}
    a, drawn, fixed = fresh_draws(table).T
    assert (set(drawn), set(fixed)) == ({0, 1}, {7})
    assert drawn.mean() == pytest.approx(kind.mean(), abs=0.002)
    assert (a - 10 * drawn).std() == pytest.approx(1, abs=0.05)


def test_draws_can_be_updated():
    draws = np.random.default_rng(0).normal(size=2000)
    precision = 1 / draws.var() + 100
    found = ly.update(study_of({"a": draws}, "normal(a, 0.1)"), {"x": [0], "y": [1]})
    mean = (draws.mean() / draws.var() + 100) / precision
    assert (found.mean["a"], found.sd["a"]) == pytest.approx((mean, precision**-0.5), rel=0.002)


@pytest.mark.parametrize(("weights", "row"), [([1, -1], 2), ([0, 0], 1)])
def test_bad_weights_are_refused(weights, row):
    with pytest.raises(ly.InputError, match=f"row {row}: the weight"):
        study_of({"a": [1, 2], "weight": weights})


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 4), st.integers(1, 4), st.floats(-6, -1.5), st.integers(0, 99))
def test_separate_modes_of_any_width_are_found(size, modes, log_width, seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(modes, size)) + np.arange(modes)[:, None] * 5
    noise = rng.normal(size=(2000, size))
    points = centres[rng.integers(modes, size=2000)] + 10**log_width * noise
    truth = stats.norm.logpdf(noise).sum(axis=1) - size * np.log(10**log_width) - np.log(modes)
    fit = fit_gaussians(points, np.ones(2000), 16, 2048)
    assert fit.log_density(points).mean() == pytest.approx(truth.mean(), abs=0.1)
