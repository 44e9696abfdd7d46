"""Targets, the squared error and rival models: their values, and the designs found for them."""

import math
from dataclasses import replace

import known_gains
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import lindley as ly
from lindley.api.session import working
from lindley.criteria.shannon.criterion import Shannon
from lindley.criteria.shannon.tangents import tangents_objective

UNIT, SPAN, STANDARD = {"x": ly.Range(0, 1)}, {"x": ly.Range(-1, 1)}, "normal(0, 1)"
RUNS = np.array([[-1], [-0.3], [0.2], [0.9], [1]])
RIVALS = """
[factors]
x = { range = [0, 10] }
[parameters]
top = "lognormal(0, 0.3)"
[rivals.saturating]
parameters.half = "lognormal(log(2), 0.5)"
responses.y = "normal(top * x / (half + x), 0.001)"
[rivals.exponential]
parameters.rate = "lognormal(log(0.4), 0.5)"
responses.y = "normal(top * (1 - exp(-rate * x)), 0.001)"
"""


def assert_near(result, truth):
    assert result.estimate.interval is None
    assert abs(result.value - truth) <= 4 * result.error + 1e-3 * abs(truth)
    assert result.error < (0.011 if result.criterion == "shannon" else 0.02 * abs(truth))


def quadratic(sd):
    return ly.Study(SPAN, dict.fromkeys("abc", STANDARD), f"normal(a + b*x + c*x^2, {sd})")


def covariance(runs, sd):
    rows = runs ** np.arange(3) / sd
    return np.linalg.inv(np.eye(3) + rows.mT @ rows)


@pytest.mark.parametrize("rule", ["auto", "sobol"])
@pytest.mark.parametrize("sd", [1, 0.01])
@pytest.mark.parametrize(
    ("targets", "rows"), [(["b", "c"], np.eye(3)[1:]), (["a + 2*c"], np.array([[1, 0, 2]]))]
)
def test_linear_targets(targets, rows, sd, rule):
    after = rows @ covariance(RUNS, sd) @ rows.T
    gain = math.log(np.linalg.det(rows @ rows.T) / np.linalg.det(after)) / 2
    for criterion, truth in {"shannon": gain, "squared-error": -after.trace()}.items():
        result = ly.evaluate(quadratic(sd), RUNS, criterion=criterion, targets=targets, rule=rule)
        assert_near(result, truth)


def log_linear(sd):
    """A bolus dose. The logarithms of V, ke and the AUC are linear in the prior's normals."""
    return ly.Study(
        UNIT,
        {"V": "lognormal(3, 0.5)", "ke": "lognormal(-2, 0.5)", "dose": 100},
        {"auc": "dose / (V * ke)"},
        {"y": f"lognormal(log(dose / V) - x * log(ke), {sd})"},
    )


@settings(max_examples=3)
@given(st.lists(st.floats(0.1, 1), min_size=1, max_size=5), st.sampled_from([0.003, 0.3]))
def test_an_area_under_the_curve(times, sd):
    rows = np.column_stack([np.ones(len(times)), times]) / sd
    before, after = 0.5, np.linalg.inv(4 * np.eye(2) + rows.T @ rows).sum()
    study, runs = log_linear(sd).asking(targets="auc"), np.array(times)[:, None]
    assert_near(ly.evaluate(study, runs), math.log(before / after) / 2)
    square = math.exp(2 * (math.log(100) - 1) + 2 * before)
    assert_near(ly.evaluate(study, runs, criterion="squared-error"), square * math.expm1(-after))


def test_a_target_can_be_a_function():
    result = ly.evaluate(quadratic(0.1), RUNS, targets={"growth": lambda b: b**3 + b})
    assert_near(result, -math.log(covariance(RUNS, 0.1)[1, 1]) / 2)


def test_a_yes_or_no_target():
    study = ly.Study(UNIT, {"a": STANDARD}, "normal(a, 0.5)", targets="a > 0")
    yes = stats.norm.cdf(2 * stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000))
    assert_near(ly.evaluate(study, [[1]]), math.log(2) - stats.bernoulli.entropy(yes).mean())


def test_squared_error_with_two_modes():
    """The sign is never learned, so the posterior mean is zero."""
    study = ly.Study(UNIT, {"a": STANDARD}, "normal(a^2, 0.001)", criterion="squared-error")
    assert_near(ly.evaluate(study, [[1]]), -1)


def test_squared_error_of_a_proportion():
    study = ly.Study(UNIT, {"p": "beta(2, 3)"}, "binomial(10, p)", criterion="squared-error")
    assert_near(ly.evaluate(study, [[1]] * 4), -stats.beta(2, 3).var() * 5 / (5 + 40))


@pytest.mark.parametrize(
    ("criterion", "targets", "sd"),
    [("shannon", None, 1), ("shannon", "c", 1), ("shannon", "c", 0.02), ("squared-error", "b", 1)],
)
def test_the_general_search_finds_the_linear_optimum(criterion, targets, sd):
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 15)] * 4), axis=-1).reshape(-1, 4, 1)

    def value(runs):
        after = covariance(runs, sd)
        if criterion == "squared-error":
            return -after[..., 1, 1]
        return -np.log(after[..., 2, 2] if targets else np.linalg.det(after)) / 2

    best = ly.design(quadratic(sd), 4, criterion=criterion, targets=targets, rule="sobol")
    assert best.method != "closed form"
    assert value(best.runs) > value(grid).max() - 1e-3
    assert_near(best, value(best.runs))


@pytest.mark.parametrize("sd", [1, 0.02])
@pytest.mark.parametrize("jointly", [False, True])
def test_rival_polynomials(sd, jointly):
    known, chance = known_gains.polynomials(RUNS, sd, np.array([0.5, 0.3, 0.2]), jointly)
    result = ly.evaluate(known.study(), RUNS)
    assert_near(result, known.gain)
    found = result.to_dict()
    assert abs(found["chance_correct"] - chance) < 4 * found["chance_error"] < 0.04


def test_a_shared_parameter_when_the_model_is_unknown():
    rivals = {"up": ly.Rival({}, "normal(a + x, 0.5)"), "down": ly.Rival({}, "normal(a - x, 0.5)")}
    study, ys = ly.Study(UNIT, {"a": STANDARD}, rivals=rivals), np.arange(-9, 9, 0.01)

    def entropy(sd):
        return special.entr(stats.norm.pdf(ys[:, None], [-1, 1], sd).mean(axis=1)).sum() / 100

    assert_near(ly.evaluate(study, [[1]], targets="a"), entropy(1.25**0.5) - entropy(0.5))


def test_known_rivals_are_tested_where_they_differ_most():
    rivals = {"line": ly.Rival({}, "normal(x, 0.3)"), "cube": ly.Rival({}, "normal(x^3, 0.3)")}
    best = ly.design(ly.Study(UNIT, rivals=rivals), 3)
    assert np.allclose(best.runs, 3**-0.5, atol=0.02)
    assert best.to_dict()["chance_correct"] == pytest.approx(stats.norm.cdf(1 / 0.9), abs=0.01)
    assert best.even.efficiency == pytest.approx(best.even.value / best.value)


def test_tangents_are_exact_for_linear_rivals():
    known, _ = known_gains.polynomials(RUNS, 0.02, np.array([0.5, 0.3, 0.2]), jointly=True)
    with working() as options:
        elsewhere = RUNS / 2
        objective = tangents_objective(Shannon(known.study(), options), elsewhere, RUNS)
        value, slope = objective.score(RUNS)
        step = 1e-4 * np.arange(5)[:, None]
        change = objective.score(RUNS + step)[0] - objective.score(RUNS - step)[0]
    assert value == pytest.approx(known.gain, abs=0.1)
    assert change == pytest.approx(2 * (slope * step).sum(), rel=1e-3)


def test_precise_rivals_and_their_parameters_by_the_command(tmp_path, command):
    """Two distinct runs are best for either model's parameters, and cannot tell them apart."""
    (study := tmp_path / "rivals.toml").write_text(RIVALS)
    both, runs = ("--target", "model", "--target", "parameters"), tmp_path / "runs.csv"
    found = command("design", study, "--runs", 6, *both, "--json", "--out", runs).json
    assert found["chance_correct"] > 0.98
    assert found["even"]["difference"] < -0.3
    assert "chance of picking the true model is 9" in command("evaluate", study, runs).out
    refused = command("evaluate", study, runs, "--criterion", "squared-error")
    assert (refused.status, "shared parameters" in refused.err) == (2, True)


def test_a_target_that_changes_with_the_run_is_refused():
    with pytest.raises(ly.InputError, match="depends on x"):
        replace(quadratic(1), targets="a + b*x")


def test_a_nearly_linear_screen_finds_the_orthogonal_design():
    factors = {f"x{j}": ly.Range(-1, 1) for j in range(11)}
    mean = " + ".join(f"b{j} * x{j}" for j in range(11))
    parameters = dict.fromkeys(["a", *(f"b{j}" for j in range(11))], STANDARD)
    best = ly.design(ly.Study(factors, parameters, f"normal(a + 0.001 * a^2 + {mean}, 1)"), 12)
    assert best.method != "closed form"
    assert_near(best, 6 * math.log(13))
