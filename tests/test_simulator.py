"""Simulators, held to closed forms and to the same models written as formulas."""

import math
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import lindley as ly
from lindley.space.allowed import pool_of_runs
from lindley.space.mesh import coarse_mesh, neighbours

X, THETA = {"x": ly.Range(0, 2)}, {"theta": ly.Uniform(0.5, 5)}
LINE = {"a": "normal(0, 1)", "b": "normal(0, 1)"}
EXPLICIT = ly.Study(X, THETA, "normal(exp(-theta * x), 0.35)")


def decay(x, theta):
    return ly.Normal(math.exp(-theta * x), 0.35)


def line(x, a, b):
    return ly.Normal(float(a + b * x), 0.5)


def halved(x, theta):
    return ly.Normal(jax.lax.while_loop(lambda y: y > 1, lambda y: y / 2, theta * x), 1)


@pytest.mark.parametrize(
    ("model", "compiled"),
    [
        (lambda x, theta: ly.Normal(jnp.exp(-theta * x), 1), True),
        (lambda x, theta: ly.Normal(np.exp(-theta * x), 1), False),
        (lambda x, theta: ly.Normal(theta if x > 1 else 0, 1), False),
        (halved, False),
    ],
)
def test_the_kind_of_function_is_detected(model, compiled):
    assert ly.Study(X, THETA, model).likelihood.differentiable == compiled


def test_design_calls_once_for_each_draw_and_run():
    calls = []

    def counted(x, theta):
        data = decay(x, theta)
        calls.append((x, theta))
        return data

    found = ly.design(ly.Study(X, THETA, counted, seconds_per_call=1e-3), 3)
    assert len(set(calls)) == len(calls) < 3000
    assert {type(value) for call in calls for value in call} == {float}
    true = ly.evaluate(EXPLICIT, found).value
    assert found.value == pytest.approx(true, abs=3 * found.error + 1e-5)
    assert true > max(ly.evaluate(EXPLICIT, [[x]] * 3).value for x in (0.42, 0.45, 0.48)) - 1e-4


@pytest.mark.parametrize(("seconds", "cost"), [(2e-5, 2e-4), (5e-3, 1e-3), (0.5, 2e-2)])
def test_the_cost_is_that_of_the_quickest_call(seconds, cost, monkeypatch):
    clocks, delays = np.zeros(2), iter([0, 9, 9, 0, 9])  # as on a busy machine
    monkeypatch.setattr("lindley.models.blackbox.calls._clocks", clocks.copy)

    def waiting(x, theta):
        data = decay(x, theta)
        clocks[0] += seconds + next(delays, 1)
        return data

    assert ly.Study(X, THETA, waiting).likelihood.cost == cost
    assert ly.Study(X, THETA, waiting, seconds_per_call=0.3).likelihood.cost == 0.3


def test_a_slow_simulator_is_called_less_and_still_scored_rightly():
    calls = []

    def counted(x, theta):
        calls.append(x)
        return decay(x, theta)

    found = ly.evaluate(ly.Study(X, THETA, counted, seconds_per_call=0.5), [[0.2], [0.5]])
    assert len(calls) < 400
    true = ly.evaluate(EXPLICIT, [[0.2], [0.5]]).value
    assert found.value == pytest.approx(true, abs=3 * found.error + 1e-5)


@pytest.mark.parametrize("criterion", ["entropy", "squared-error", "large-variance", "A"])
def test_criteria_agree_with_the_formula(criterion):
    designs = [[0.2], [0.5]], [[1.0], [1.0]]
    ours = ly.compare(ly.Study(X, THETA, decay), *designs, criterion=criterion)
    for found, runs in zip(ours.designs, designs, strict=True):
        true = ly.evaluate(EXPLICIT, runs, criterion=criterion)
        slack = 4 * math.hypot(found.error, true.error) + 1e-4 * abs(true.value)
        assert found.value == pytest.approx(true.value, abs=slack)


def test_a_fisher_score_from_few_draws_is_sharp_and_right():
    priors, runs = {**THETA, "a": "lognormal(0, 0.3)", "b": "uniform(1, 2)"}, [[0], [0.2], [0.9]]
    model = lambda x, theta, a, b: ly.Normal(a * math.exp(-theta * x) + b**2, 0.35)  # noqa: E731
    ours, true = (
        ly.evaluate(ly.Study(X, priors, one, seconds_per_call=1e-3), runs, criterion="D")
        for one in (model, "normal(a * exp(-theta * x) + b^2, 0.35)")
    )
    assert ours.error < 0.005
    assert ours.value == pytest.approx(true.value, abs=4 * math.hypot(ours.error, true.error))


def test_a_linear_simulator_has_the_closed_form_gain():
    x = np.array([0, 0.5, 2, 2])
    rows = np.column_stack([np.ones(4), x]) / 0.5
    found = ly.evaluate(ly.Study(X, LINE, line), x[:, None])
    assert found.value == pytest.approx(np.linalg.slogdet(np.eye(2) + rows.T @ rows)[1] / 2, 1e-6)


def test_a_model_that_no_polynomial_fits_is_called_directly():
    study = ly.Study(X, {"a": "uniform(0, 2)"}, lambda x, a: ly.Normal(9 if a < x else 0, 0.1))
    found = ly.evaluate(study, [[0.5]])
    assert "polynomial" not in found.method
    entropy = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    assert found.value == pytest.approx(entropy, abs=min(4 * found.error, 0.04))


def test_levels_come_as_written_and_the_search_equals_brute_force():
    def model(site, n, a, b):
        return ly.Normal({"arm": 1, "leg": 3}[site] * a + sum(b**k for k in range(n)), 1)

    factors = {"site": ly.Levels(["arm", "leg"]), "n": ly.Levels([1, 2, 3])}
    found = ly.design(
        ly.Study(factors, {"a": "guess(1)", "b": "guess(2)"}, model), 3, criterion="D"
    )
    rows = np.array([(w, slope) for w in (1, 3) for slope in (0, 1, 5)], float)
    designs = np.array(list(combinations_with_replacement(rows, 3)))
    assert found.value == pytest.approx(np.log(np.linalg.det(designs.mT @ designs).max()), abs=1e-4)


def test_the_published_approximate_design_is_found_from_rounded_output():
    def compartment(t, ka, ke, c):
        return ly.Normal(float(f"{c * (math.exp(-ke * t) - math.exp(-ka * t)):.6g}"), 1)

    guesses = {"ka": "guess(4.298)", "ke": "guess(0.05884)", "c": "guess(21.8)"}
    study = ly.Study({"t": ly.Range(0, 48)}, guesses, compartment, criterion="D")
    found = ly.design(study, approximate=True)
    assert found.value == pytest.approx(7.3887, abs=0.02)
    for time in (0.2288, 1.3886, 18.417):
        near = abs(found.runs[:, 0] / time - 1) < 0.1
        assert found.weights[near].sum() == pytest.approx(1 / 3, abs=0.02)


def test_confounded_parameters_are_named():
    priors = {"a": "lognormal(0, 0.2)", "b": "lognormal(0, 0.2)"}
    study = ly.Study(X, priors, lambda x, a, b: decay(x, a * b))
    with pytest.raises(ly.NoAnswer, match="estimate a, b"):
        ly.design(study, 3, criterion="D")


def test_rival_simulators_are_told_apart_as_formulas_are():
    def gain(first, second):
        rivals = {"decay": ly.Rival(THETA, first), "line": ly.Rival(LINE, second)}
        return ly.evaluate(ly.Study(X, rivals=rivals), [[0.0], [2.0]])

    ours = gain(decay, line)
    true = gain("normal(exp(-theta * x), 0.35)", "normal(a + b * x, 0.5)")
    assert ours.value == pytest.approx(true.value, abs=4 * math.hypot(ours.error, true.error))


@pytest.mark.parametrize(("y", "most"), [(2.0, 1000), (400.0, 100_000)])
def test_update_matches_the_conjugate_posterior_even_in_the_tail(y, most):
    calls = []

    def model(x, a):
        calls.append(float(a))
        return ly.LogNormal(math.log(a * x), 0.1)

    study = ly.Study({"x": ly.Range(1, 2)}, {"a": "lognormal(0, 0.5)"}, model)
    found = ly.update(study, {"x": [1, 1], "y": [y, y]})
    mu, variance = 200 * math.log(y) / 204, 1 / 204
    assert found.posteriors["a"].mean == pytest.approx(math.exp(mu + variance / 2), rel=0.01)
    assert found.posteriors["a"].sd == pytest.approx(math.exp(mu) * variance**0.5, rel=0.1)
    assert len(calls) < most


def test_a_jax_model_that_cannot_be_traced_is_reported():
    import jax.numpy as jnp

    def model(x, theta):
        return ly.Normal(jnp.exp(-theta * x) if x > 1 else 1, 0.35)

    with pytest.raises(ly.InputError, match="JAX cannot trace it"):
        ly.Study(X, THETA, model)


def test_update_does_not_trust_a_fit_where_the_model_leaves_it():
    def model(x, a):  # linear wherever the prior has mass
        return ly.Normal(a + 3 * max(a - 5, 0), 0.1)

    found = ly.update(ly.Study(X, {"a": "normal(0, 1)"}, model), {"x": [1], "y": [9.0]})
    grid = np.linspace(5, 7, 2001)
    weights = norm.pdf(grid) * norm.pdf(9, 4 * grid - 15, 0.1)
    assert found.posteriors["a"].mean == pytest.approx(np.average(grid, weights=weights), abs=0.005)


def failing(failure):
    return lambda x, theta: failure() if x > 1.5 and theta > 4 else decay(x, theta)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (failing(lambda: 1 / 0), r"raised ZeroDivisionError at the run x = \S+ with theta = 4"),
        (failing(lambda: ly.Normal(math.nan, 1)), r"is NaN at the run x = \S+ with theta = 4"),
        (failing(lambda: ly.Poisson(1)), r"other responses or families at the run x = "),
        (failing(lambda: ly.Normal(None, 1)), r"at the run x = \S+ with theta = 4"),
        (lambda x, theta: math.exp(theta), "must return a distribution"),
        (lambda x, rate: decay(x, rate), "takes 'rate', which is not defined"),
        (lambda x, theta: decay(x, theta + np.random.rand()), "two different answers"),
    ],
)
def test_a_failure_names_its_inputs(model, message):
    with pytest.raises(ly.InputError, match=message):
        ly.design(ly.Study(X, THETA, model), 2)


def test_limits_hold_and_the_simulator_never_leaves_them():
    def blend(u, v, a, b):
        assert abs(u + v - 1) < 1e-6
        return ly.Normal(a * u + b * v, 0.5)

    factors = {"u": ly.Range(0, 1, min_gap=0.07), "v": ly.Range(0, 1)}
    study = ly.Study(factors, LINE, blend, constraints=["u + v == 1"])
    assert ly.design(study, 4).runs[:, 0] == pytest.approx([0, 0.07, 0.93, 1], abs=0.011)


@settings(max_examples=15)
@given(st.floats(-100, 100), st.floats(1e-3, 1e3), st.floats(0, 0.2), st.floats(0.3, 1.9))
def test_every_run_tried_is_allowed(low, width, gap, reach):
    factors = {"x": ly.Range(low, low + width, min_gap=gap * width), "n": ly.Levels([0, 0.2, 1])}
    limit = f"(x - {low}) / {width} + n <= {reach}"
    study = ly.Study(factors, LINE, line, constraints=[limit])
    pool = coarse_mesh(study.space, pool_of_runs(study.space, np.random.default_rng(0), 256), 0, 1)
    x, n = np.vstack([pool, neighbours(study.space, pool[:5], 1)]).T
    assert ((x >= low) & (x <= low + width) & ((x - low) / width + n <= reach + 1e-8)).all()
    assert set(n) <= {0, 0.2, 1}
