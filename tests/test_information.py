"""The Fisher-based criteria and the diagnostics, against matrices written out by hand."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import lindley as ly
from lindley.search.approximate import apportion

X = np.array([0.1, 0.4, 0.5, 1.0])
LINE = np.column_stack([np.ones(4), X])
ETA = 0.3 + 0.8 * X


def guessed(response, **more):
    guesses = {"a": 0.3, "b": 0.8, **more}
    parameters = {name: ly.Guess(value) for name, value in guesses.items()}
    return ly.Study({"x": ly.Range(0, 1)}, parameters, response, criterion="D")


@pytest.mark.parametrize(
    ("response", "weights"),
    [
        ("normal(a + b*x, 0.5)", 4 + 0 * X),
        ("normal(a + b*x, 0.2 * (a + b*x))", (25 + 2) / ETA**2),
        ("lognormal(a + b*x, 0.5)", 4 + 0 * X),
        ("bernoulli(logit=a + b*x)", special.expit(ETA) * special.expit(-ETA)),
        ("binomial(7, logistic(a + b*x))", 7 * special.expit(ETA) * special.expit(-ETA)),
        ("poisson(exp(a + b*x))", np.exp(ETA)),
        ("student_t(4, a + b*x, 1)", None),
        ("gamma(3, 3 / exp(a + b*x))", 3 + 0 * X),
        ("negative_binomial(exp(a + b*x), 2)", np.exp(ETA) / (1 + np.exp(ETA) / 2)),
    ],
)
def test_information_of_each_family(response, weights):
    if weights is None:  # the spread is a standard deviation, so the scale squared is 1 / 2
        weights = 2 * 5 / 7 + 0 * X
    expected = np.linalg.slogdet(LINE.T * weights @ LINE)[1]
    assert ly.evaluate(guessed(response), X).value == pytest.approx(expected, abs=1e-8)


def test_each_measure_includes_the_noise_parameter():
    information = np.block([[LINE.T @ LINE, np.zeros((2, 1))], [np.zeros((1, 2)), 8]]) / 0.25
    covariance = np.linalg.inv(information)
    study = guessed("normal(a + b*x, s)", s=0.5)
    expected = {
        "D": np.linalg.slogdet(information)[1],
        "A": -covariance.trace(),
        "E": np.linalg.eigvalsh(information)[0],
        "fisher": information.trace(),
    }
    for criterion, value in expected.items():
        assert ly.evaluate(study, X, criterion=criterion).value == pytest.approx(value)
    slope = np.array([-1 / 0.8, 0.3 / 0.64, 0])
    root = ly.evaluate(study, X, criterion="A", targets=["-a / b"])
    assert root.value == pytest.approx(-slope @ covariance @ slope)
    errors = [one.standard_error for one in ly.evaluate(study, X).diagnostics.precisions]
    assert errors == pytest.approx(np.sqrt(covariance.diagonal()))


def test_several_responses_add_their_information():
    responses = {"y": "normal(a + b*x, 1)", "z": "poisson(exp(a + b*x))"}
    study = ly.Study({"x": ly.Range(0, 1)}, {"a": "guess(0.3)", "b": "guess(0.8)"}, None, responses)
    expected = np.linalg.slogdet(LINE.T * (1 + np.exp(ETA)) @ LINE)[1]
    assert ly.evaluate(study, X, criterion="D").value == pytest.approx(expected)


def test_logistic_of_a_large_number_is_as_stable_as_the_logit():
    values = [
        ly.evaluate(guessed(response, a=40), X).value
        for response in ("bernoulli(logistic(a + b*x))", "bernoulli(logit=a + b*x)")
    ]
    expected = np.linalg.slogdet(LINE.T * np.exp(-40 - 0.8 * X) @ LINE)[1]
    assert values == pytest.approx([expected] * 2)


def test_local_uses_the_prior_mean():
    study = ly.Study({"x": ly.Range(0, 5)}, {"k": "gamma(4, 2)"}, "normal(exp(-k * x), 1)")
    assert ly.design(study, 1, criterion="D", local=True).runs.item() == pytest.approx(
        0.5, abs=1e-4
    )


def test_a_criterion_of_the_users_own():
    def slope_precision(information):
        return -jnp.linalg.inv(information + 1e-9 * jnp.eye(2))[1, 1]

    result = ly.design(guessed("normal(a + b*x, 1)"), 4, criterion=slope_precision)
    assert result.runs.ravel().tolist() == [0, 0, 1, 1]
    assert result.value == pytest.approx(-1)


def test_rank_does_not_depend_on_units():
    parameters = {"k": ly.Guess(1e-9), "V": ly.Guess(1e6)}
    study = ly.Study({"t": ly.Range(0, 5e9)}, parameters, "normal(1e6 / V * exp(-k * t), 0.1)")
    result = ly.design(study, 2, criterion="D")
    assert result.diagnostics.rank == 2
    assert result.runs.ravel() == pytest.approx([0, 1e9], rel=1e-3)


def test_rank_is_judged_at_each_draw():
    priors = {"a": ly.Uniform(1, 2), "b": ly.Uniform(1, 2), "c": ly.Normal(0, 1)}
    study = ly.Study({"x": ly.Range(0, 1)}, priors, "normal(a * b * x + c, 1)")
    result = ly.evaluate(study, X, criterion="fisher")
    assert (result.diagnostics.rank, result.unidentified) == (2, ["a", "b"])
    for criterion in "DAE":
        with pytest.raises(ly.NoAnswer, match="a, b"):
            ly.design(study, 6, criterion=criterion)


def test_too_few_runs_says_how_many_are_needed():
    with pytest.raises(ly.NoAnswer, match="at least 3 runs"):
        ly.design(guessed("normal(a + b*x + c*x^2, 1)", c=0), 2)


@settings(max_examples=12)
@given(st.lists(st.floats(0, 1), min_size=2, max_size=6), st.sampled_from("DA"))
def test_the_efficiency_bound_is_a_lower_bound(runs, criterion):
    result = ly.evaluate(guessed("normal(a + b*x, 1)"), runs, criterion=criterion)
    n = len(runs)
    if criterion == "D":
        efficiency = np.exp(result.value / 2) / (n / 2)
    else:
        efficiency = (1 + np.sqrt(2)) ** 2 / n / -result.value
    assert efficiency - 0.01 <= result.efficiency_bound <= efficiency + 1e-6


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=4), st.integers(4, 9))
def test_rounding_maximises_the_least_ratio_of_runs_to_weight(weights, runs):
    weights = np.array(weights) / sum(weights)
    splits = np.indices([runs + 1] * len(weights)).reshape(len(weights), -1).T
    best = (splits[splits.sum(axis=1) == runs] / weights).min(axis=1).max()
    counts = apportion(weights, runs)
    assert counts.sum() == runs
    assert (counts / weights).min() == pytest.approx(best)


def test_a_rough_criterion_is_not_searched_on_gauss_nodes():
    factors = {"x": ly.Range(-3, 3), "z": ly.Range(-3, 3)}
    signal = "lognormal(log(0.1 + 1 / (1e-4 + (x - u)^2 + (z - v)^2)), 0.5)"
    study = ly.Study(factors, dict.fromkeys("uv", "normal(0, 1)"), signal, criterion="D", runs=4)
    usual, forced = (
        ly.design(study, rule=rule, effort=0.2, accuracy=0.01) for rule in ("auto", "gauss")
    )
    assert usual.value > ly.evaluate(study, forced, accuracy=0.01).value + 0.02
