"""Optimal designs from the literature."""

import numpy as np
import pytest

import lindley as ly

COMPARTMENT = "normal(scale * (exp(-ke * t) - exp(-ka * t)), 1)"


def test_atkinson_local_d():
    guesses = {"ka": ly.Guess(4.298), "ke": ly.Guess(0.05884), "scale": ly.Guess(21.8)}
    study = ly.Study({"t": ly.Range(0, 48)}, guesses, COMPARTMENT, criterion="D")
    result = ly.design(study, approximate=True)
    assert result.runs.ravel() == pytest.approx([0.2288, 1.3886, 18.417], rel=1e-3)
    assert result.weights == pytest.approx([1 / 3] * 3, abs=1e-3)
    assert result.value == pytest.approx(7.3887, abs=1e-4)
    assert result.efficiency_bound >= 0.999


def test_atkinson_area_under_the_curve():
    priors = {
        "ka": ly.Uniform(3.298, 5.298),
        "ke": ly.Uniform(0.04884, 0.06884),
        "scale": ly.Guess(21.8),
    }
    study = ly.Study({"t": ly.Range(0, 48)}, priors, COMPARTMENT, criterion="A")
    result = ly.design(study, targets=["scale * (1 / ke - 1 / ka)"], approximate=True)
    assert result.runs.ravel() == pytest.approx([0.2449, 1.4950, 18.49], rel=3e-3)
    assert result.weights == pytest.approx([0.013, 0.039, 0.948], abs=1e-3)
    assert result.value == pytest.approx(-2463.3, abs=0.1)


def test_chaloner_and_larntz_logistic():
    priors = {"a": ly.Uniform(-0.3, 0.3), "b": ly.Uniform(6, 8)}
    study = ly.Study({"x": ly.Range(-1, 1)}, priors, "bernoulli(logistic(b * (x - a)))")
    result = ly.design(study, 10, criterion="D", approximate=True)
    assert result.runs.ravel() == pytest.approx([-0.3082, 0, 0.3082], abs=1e-3)
    assert result.weights == pytest.approx([0.368, 0.263, 0.368], abs=2e-3)
    assert result.value == pytest.approx(-3.37865, abs=1e-5)
    assert sorted(np.unique(result.rounded.runs, return_counts=True)[1]) == [3, 3, 4]


@pytest.mark.parametrize(("runs", "best"), [(6, 5.59001), (7, 6.88834), (8, 7.76715), (9, 8.55333)])
def test_box_and_draper(runs, best):
    factors = {"x": ly.Range(-1, 1), "z": ly.Range(-1, 1)}
    study = ly.Study(factors, {"b": ly.Guess(0)}, "normal(quadratic(b), 1)", criterion="D")
    result = ly.design(study, runs)
    assert result.value == pytest.approx(best, abs=2e-5)
    assert 0.85 < result.efficiency_bound <= 1


@pytest.mark.parametrize(
    ("criterion", "centre", "value"),
    [("D", 1 / 3, np.log(4 / 27)), ("A", 0.5, -8), ("E", 0.6, 0.2), ("I", 0.5, -32 / 15)],
)
def test_quadratic_regression_on_an_interval(criterion, centre, value):
    study = ly.Study({"x": ly.Range(-1, 1)}, {"b": ly.Guess(0)}, "normal(quadratic(b), 1)")
    result = ly.design(study, criterion=criterion, approximate=True)
    assert result.runs.ravel() == pytest.approx([-1, 0, 1], abs=5e-3)
    assert result.weights[1] == pytest.approx(centre, abs=5e-3)
    assert result.value == pytest.approx(value, rel=1e-3)
    assert result.efficiency_bound >= 0.999


def test_ds_optimum_for_the_curvature():
    study = ly.Study(
        {"x": ly.Levels([-1, -0.5, 0, 0.5, 1])}, {"b": "guess(0)"}, "normal(quadratic(b), 1)"
    )
    result = ly.design(study, criterion="D", targets=["b_x_x"], approximate=True)
    assert result.weights == pytest.approx([0.25, 0.5, 0.25], abs=1e-3)


def test_compartment_beats_the_published_design(example):
    assert ly.design(example("compartment")).value > 15.774


def test_pk_beats_the_published_schedule_and_keeps_its_gaps(example):
    result = ly.design(example("pk"))
    assert result.value - 2 * result.error > 4.475
    assert np.diff(result.table.t).min() >= 0.25 - 1e-9
    assert result.even.difference < -0.5


def test_fifteen_two_level_factors_get_a_hadamard_matrix():
    factors = {f"x{j}": ly.Levels([-1, 1]) for j in range(15)}
    study = ly.Study(factors, {"b": "guess(0)"}, "normal(linear(b), 1)", criterion="D")
    assert ly.design(study, 16).value == pytest.approx(16 * np.log(16))
