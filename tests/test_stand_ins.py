"""Rules, verdicts of linearity, fits, step sizes and pools of runs are checked before use."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import CASES
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from scipy.integrate import quad

import lindley as ly
from lindley.numerics.arrays import precise

UNIT = {"x": ly.Range(0, 1)}


def gain_on_a_grid(means, sd):
    """Of one normal observation, for equally likely means."""
    y = np.linspace(means.min() - 7 * sd, means.max() + 7 * sd, 2000)
    density = stats.norm.pdf(y[:, None], means, sd).mean(axis=1)
    return special.entr(density).sum() * (y[1] - y[0]) - stats.norm(0, sd).entropy()


def test_a_bend_in_the_tail_is_not_taken_for_a_line():
    study = ly.Study(UNIT, {"a": "normal(0, 1)"}, "normal(x*(a + 100*max(a - 3, 0)), 30)")
    found = ly.evaluate(study, [1])
    assert found.method != "closed form"
    assert found.value == pytest.approx(0.0016, abs=0.0001 + 2 * found.error)
    assert found.error < 0.0003


def test_a_log_linear_study_has_a_closed_form():
    study = ly.Study(UNIT, dict.fromkeys("ab", "lognormal(1, 1)"), "lognormal(log(a * b^x), 1)")
    found = ly.evaluate(study, [0, 1])
    assert (found.method, found.value) == ("closed form", pytest.approx(np.log(5) / 2))


def test_a_fit_does_not_hide_a_rare_feature():
    def model(x, a):
        return ly.Normal(0.1 * a + 50 * (0.3 < float(a) < 0.31), 1)

    a = stats.norm.ppf((np.arange(5000) + 0.5) / 5000)
    found = ly.evaluate(ly.Study(UNIT, {"a": "normal(0, 1)"}, model), [1], accuracy=0.005)
    assert "polynomial" not in found.method
    true = gain_on_a_grid(0.1 * a + 50 * ((a > 0.3) & (a < 0.31)), 1)
    assert found.value == pytest.approx(true, abs=3 * found.error + 0.003)


def test_gauss_rules_that_all_miss_a_feature_are_not_believed():
    found = ly.evaluate(ly.Study(UNIT, {"p": "beta(0.01, 0.01)"}, "binomial(10, p)"), [0])
    y = np.arange(11)
    # The entropy of the count, less the mean of its entropy given p, both in closed form.
    marginal = stats.betabinom(10, 0.01, 0.01).pmf(y)
    noise = -marginal @ np.log(special.comb(10, y)) - 10 * (special.psi(1.01) - special.psi(1.02))
    assert found.value == pytest.approx(
        special.entr(marginal).sum() - noise, abs=3 * found.error + 1e-3
    )


def test_counts_under_a_vague_prior():
    found = ly.evaluate(CASES / "vague-poisson.toml", CASES / "vague-poisson.csv")
    assert 6.4 < found.value < 9 and found.error < 0.03


def test_a_search_does_not_trust_a_coarse_gauss_rule():
    assert ly.design(CASES / "vague-logit.toml").value > 1.804


def test_an_ode_sees_a_meal():
    found = ly.evaluate(CASES / "pulse.toml", CASES / "pulse.csv")
    assert found.value == pytest.approx(3.9775, abs=3 * found.error + 0.001)


# Each input, and its integral.
W, CREST = 1e-4, quad(lambda t: math.cos(t) - 0.99999, -0.00447214, 0.00447214)[0]
PULSES = {
    "Gaussian": (f"exp(-((t - c) / {W})^2)", W * math.sqrt(math.pi)),
    "logistic": (f"logistic((t - c) / {W}) * logistic((c + 0.01 - t) / {W})", 0.01),
    "in log time": (f"exp(-((log(t + 1) - log(c + 1)) / {W})^2) / (t + 1)", W * math.sqrt(math.pi)),
    "by a clock": (f"max(0, 1 - abs(clock - c) / {W})", W),
    "periodic": ("max(0, sin(t) - 0.99999)", 4 * CREST),
    "in Python": (lambda t, c: jnp.where((t > c) & (t < c + W), 1.0, 0.0), W),
}  # fmt: skip


@pytest.mark.parametrize("name", PULSES)
def test_an_ode_at_rest_sees_a_brief_input(name):
    rate, total = PULSES[name]
    ode = ly.Ode("t", {"a": ly.State(rate=rate), "clock": ly.State(rate=1)})
    study = ly.Study({"t": ly.Range(0, 24)}, {"c": "uniform(5, 19)"}, "normal(a, 1e-7)", ode=ode)
    with precise():
        (found,) = study.likelihood(np.array([[5.5], [12.0], [17.3]]), np.array([[24.0]]))
    assert found.mean == pytest.approx(total, rel=1e-3)


def test_a_spectral_line():
    assert ly.design(CASES / "line.toml", effort=0.3).value > 6.84


def test_a_spectral_line_under_d():
    found = ly.design(CASES / "line-D.toml")
    assert found.runs.ravel() == pytest.approx(1715 + 0.3 * 1.5**0.5 * np.arange(-1, 2), abs=1e-3)
    given = ly.evaluate(CASES / "line-D.toml", CASES / "line.csv")
    assert given.efficiency_bound == pytest.approx(
        np.exp((given.value - found.value) / 3), abs=0.002
    )


def test_a_resonance_has_four_support_points():
    found = ly.design(CASES / "resonance.toml", approximate=True)
    assert found.weights == pytest.approx([0.25] * 4, abs=1e-3)
    assert found.efficiency_bound > 0.999


def test_a_narrow_peak_beside_a_wide_one():
    found = ly.design(CASES / "two-peaks.toml")
    assert found.runs.ravel().tolist() == [712.3, 712.3]
    assert ly.evaluate(CASES / "two-peaks.toml", [300, 300]).efficiency_bound == pytest.approx(
        1 / 9, rel=0.01
    )


@settings(max_examples=4)
@given(st.floats(0.01, 0.99), st.floats(0.01, 0.99), st.sampled_from([1e-6, 1, 1e7]))
def test_a_peak_that_is_narrow_in_two_factors(u, v, scale):
    priors = {"h": "guess(1)", "u": u * scale, "v": v * scale, "w": 1e-4 * scale}
    peak = "normal(h * exp(-((x - u)^2 + (z - v)^2) / w^2), 1)"
    study = ly.Study(dict.fromkeys("xz", ly.Range(0, scale)), priors, peak)
    assert ly.design(study, 1, criterion="D").value == pytest.approx(0, abs=1e-3)


def test_a_narrow_logistic_slope():
    assert ly.design(CASES / "wide-logit.toml").value == pytest.approx(0.4144, abs=5e-4)


@pytest.mark.parametrize("shift", [0, 300])
def test_a_narrow_peak_in_a_simulator(shift):
    def peak(x, centre, height):
        return ly.Normal(height * math.exp(-0.5 * (x - centre - shift) ** 2), 0.05)

    priors = {"centre": ly.Normal(617 - shift, 1), "height": ly.Normal(1, 0.2)}
    found = ly.design(ly.Study({"x": ly.Range(0, 1000)}, priors, peak), 2)
    assert found.value == pytest.approx(3.53, abs=0.04)
    assert found.runs.ravel() == pytest.approx([616.2, 617.8], abs=0.3)


def test_a_design_is_no_worse_than_the_even_one():
    found = ly.design(CASES / "plate.toml", criterion="laplace", effort=0.3)
    assert found.value > 2.587 and found.even.difference <= 0


def test_rounding_within_limits_comes_near_the_exact_design():
    weighted = ly.design(CASES / "rounded.toml", approximate=True)
    rounded = weighted.rounded
    assert weighted.runs.ravel() == pytest.approx([0, 5, 10])
    assert rounded.value == pytest.approx(ly.design(CASES / "rounded.toml").value, abs=0.03)
    assert (1 + rounded.runs).sum() <= 30 + 1e-9 and np.diff(rounded.runs[:, 0]).min() >= 1 - 1e-9


def test_the_loop_counts_existing_runs():
    line = {"x": ly.Range(-1, 1)}, dict.fromkeys("ab", "normal(0, 1)"), "normal(a + b*x, 1)"
    assert ly.Adaptive(ly.Study(*line, existing={"x": [1] * 20})).ask()["x"] < -0.95
