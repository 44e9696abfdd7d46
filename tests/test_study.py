"""Formulas, priors and the study file."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import lindley as ly
from lindley.formulas.formula import Formula, Scope

STUDY = """
[factors]
x = { range = [0, 2] }
[parameters]
theta = "uniform(0.5, 5)"
[responses]
y = "normal(exp(-theta * x), 0.35)"
[design]
runs = 3
"""

ARITHMETIC = st.recursive(
    st.sampled_from(["a", "b", "1.5", "2"]),
    lambda inner: (
        st.builds("({}{}{})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("-{}^2".format, inner.map("({})".format))
    ),
    max_leaves=8,
)


@given(ARITHMETIC)
def test_formulas_compute_as_python_does(text):
    names = {"a": 0.7, "b": -1.1}
    expected = eval(text.replace("^", "**"), names.copy())
    assert Formula(text, "").evaluate(Scope(names)) == pytest.approx(expected)


def test_reserved_words_are_ordinary_names():
    names = dict(zip(["E", "I", "S", "N", "beta", "gamma", "lambda"], range(1, 8), strict=True))
    assert Formula(" * ".join(names), "").evaluate(Scope(names)) == 5040


@pytest.mark.parametrize(
    ("prior", "truth"),
    [
        ("normal(1, 2)", stats.norm(1, 2)),
        ("lognormal(log(2), 0.5)", stats.lognorm(0.5, scale=2)),
        ("uniform(1, 3)", stats.uniform(1, 2)),
        ("loguniform(0.1, 10)", stats.loguniform(0.1, 10)),
        ("gamma(3, 2)", stats.gamma(3, scale=0.5)),
        ("beta(2, 5)", stats.beta(2, 5)),
        ("truncated_normal(0, 1, 0.5, inf)", stats.truncnorm(0.5, np.inf)),
        ("90% between 2 and 8", stats.lognorm(np.log(2) / stats.norm.ppf(0.95), scale=4)),
        ("discrete([1, 2, 3], [1, 2, 1])", stats.binom(2, 0.5, loc=1)),
        (stats.weibull_min(1.5), stats.weibull_min(1.5)),
    ],
)
def test_priors_have_the_right_quantiles(prior, truth):
    study = ly.Study({"x": ly.Range(0, 1)}, {"a": prior}, "normal(a * x, 1)")
    levels = np.array([0.001, 0.2, 0.5, 0.9, 0.999])
    quantiles = study.prior.values(study.prior.latent(levels[:, None]))
    assert quantiles.ravel() == pytest.approx(truth.ppf(levels), rel=1e-6)


def test_a_correlated_prior_has_the_closed_form_gain():
    prior = {"a, b": "multinormal([0, 1], [1, 2], 0.6)"}
    study = ly.Study({"x": ly.Range(0, 1)}, prior, "normal(a + b * x, 0.5)")
    rows, covariance = np.array([[1, 0.2], [1, 0.9]]) / 0.5, np.array([[1, 1.2], [1.2, 4]])
    result = ly.evaluate(study, [0.2, 0.9])
    assert result.method == "closed form"
    assert result.value == pytest.approx(
        np.linalg.slogdet(np.eye(2) + rows @ covariance @ rows.T)[1] / 2
    )


def test_a_function_and_a_file_state_the_same_study(example):
    study = ly.Study(
        factors={"x": ly.Range(0, 2)},
        parameters={"theta": ly.Uniform(0.5, 5)},
        model=lambda x, theta: ly.Normal(jnp.exp(-theta * x), 0.35),
    )
    values = [ly.evaluate(one, [0.5] * 3).value for one in (study, example("decay"))]
    assert values == pytest.approx([0.3174] * 2, abs=1e-4)


def test_the_surface_shorthand_is_the_written_out_model(example):
    written = example("quadratic")
    short = ly.Study(written.factors, {"b": "guess(0)"}, "normal(quadratic(b), 1)", criterion="D")
    runs = np.random.default_rng(0).integers(-1, 2, (50, 6))
    assert len(short.prior.names) == 28
    assert ly.evaluate(short, runs).value == pytest.approx(ly.evaluate(written, runs).value)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("runs", "rnus", "Did you mean 'runs'"),
        ("[factors]", "[factor]", "Did you mean 'factors'"),
        ("range", "rang", "Did you mean 'range'"),
        ("-theta", "-thetta", "Did you mean 'theta'"),
        ("exp(", "expp(", "Did you mean 'exp'"),
        ("uniform(0.5, 5)", "uniform(5, 0.5)", "impossible"),
        ("uniform(0.5, 5)", "normal(1, -1)", "impossible"),
        ("uniform(0.5, 5)", "uniform(5)", "uniform(low, high)"),
        ("uniform(0.5, 5)", "guess(1)", "needs a prior"),
        ('"uniform(0.5, 5)"', "2", "Nothing is unknown"),
        ("[0, 2]", "[2, 0]", "the lower first"),
        ("[0, 2]", "[0, 2], min_gap = 1.5", "min_gap"),
        ("0.35", "1 - x", "theta = "),
        ("exp(-theta * x)", "log(x - theta)", "NaN at the run x = "),
        ("exp(-theta * x)", "__import__('os').getcwd()", "not plain arithmetic"),
        ("exp(-theta * x)", "theta.real", "not plain arithmetic"),
        ("exp(-theta * x)", "2 theta", "product"),
        ("exp(-theta * x)", "exp(" * 150 + "theta" + ")" * 150, "nested"),
        ("exp(-theta * x)", "theta + " * 5000 + "x", "20,000 characters"),
        ("normal(exp(-theta * x), 0.35)", "theta * x", "not a distribution"),
        ("runs = 3", "runs = 0", "whole number"),
        ("runs = 3", "runs = 1000000", "5,000"),
        ("runs = 3", "", "How many runs"),
        ("runs = 3", "runs = three", "not valid TOML"),
        ("runs = 3", 'runs = 3\ncriterion = "shanon"', "Did you mean 'shannon'"),
        ("runs = 3", 'runs = 3\ntargets = ["x"]', "changes from run to run"),
        ("runs = 3", 'runs = 3\ncandidates = "none.csv"', "none.csv"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_input_gets_one_message(command, tmp_path, old, new, said):
    (path := tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    done = command("design", path, "--out", tmp_path / "design.csv")
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert said in done.err
    assert list(tmp_path.iterdir()) == [path]


def decay_formula(sd):
    return f"normal(dose * exp(-k * t), {sd})"


def decay_function(sd):
    return lambda t, k, dose: ly.Normal(dose * jnp.exp(-k * t), sd)


@pytest.fixture
def compilations():
    events = []

    def count(event, seconds, **_):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(count)
    yield events
    jax.monitoring.unregister_event_duration_listener(count)


@pytest.mark.parametrize("model", [decay_formula, decay_function])
def test_an_edit_to_the_numbers_of_a_study_compiles_nothing(model, compilations):
    def log_det(sd, dose, high):
        priors = {"k": ly.Uniform(0.5, high), "dose": dose}
        found = ly.design(ly.Study({"t": ly.Range(0, high)}, priors, model(sd)), 3, criterion="D")
        mean = (0.5 + high) / 2  # the best time is its inverse
        assert found.value == pytest.approx(np.log(3 * (dose / mean / sd) ** 2) - 2)

    log_det(0.3, 1, 2)
    compilations.clear()
    log_det(0.7, 5, 3)
    assert not compilations
    jax.jit(lambda x: x + 1)(0)
    assert compilations  # the count does count


def test_an_edit_to_an_ode_or_a_target_compiles_nothing(compilations):
    def variance(sd, dose, time, k, factor):
        ode = ly.Ode("t", {"c": ly.State(rate="-k * c")}, [ly.Dose("c", dose, [time])])
        study = ly.Study({"t": ly.Range(0, 4)}, {"k": ly.Guess(k)}, f"normal(c, {sd})", ode=ode)
        found = ly.evaluate(study, [[time + 1]], criterion="A", targets=f"{factor} / k")
        slope = dose * np.exp(-k) / sd
        assert abs(found.value) == pytest.approx((factor / k**2 / slope) ** 2, rel=1e-4)

    variance(0.3, 1, 0, 1, 1)
    compilations.clear()
    variance(0.7, 5, 0.5, 2, 3)
    assert not compilations


def test_functions_that_differ_only_in_what_they_enclose_are_not_confused():
    def information(function):
        study = ly.Study({"x": ly.Range(0, 1)}, {"a": "guess(1)"}, function)
        return np.exp(ly.evaluate(study, [[1]], criterion="D").value)

    def with_array(slope):
        return lambda a: ly.Normal((a * np.array([0, slope])).sum(), 1)

    def with_helper(slope):
        return lambda a: ly.Normal(jax.jit(lambda a: slope * a)(a), 1)

    def with_own_derivative(slope):
        same = jax.custom_jvp(lambda a: a)
        same.defjvps(lambda step, *_: slope * step)
        return lambda a: ly.Normal(same(a), 1)

    for make in (with_array, with_helper, with_own_derivative):
        assert [information(make(slope)) for slope in (2.0, 3.0)] == pytest.approx([4, 9])
