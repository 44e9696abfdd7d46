"""Differential equations, held to explicit solutions. Each system costs seconds of compiling."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import lindley as ly
from lindley.criteria.fisher.rows import root
from lindley.numerics.arrays import precise

T, K = {"t": ly.Range(0, 10)}, {"k": "lognormal(-1, 0.3)"}


def one_state(rate, initial=1, doses=(), model="normal(a, 0.05)", time="t"):
    ode = ly.Ode(time, {"a": ly.State(initial=initial, rate=rate)}, doses)
    return ly.Study(T, K, model, ode=ode)


@pytest.fixture(scope="module")
def pk(example):
    return example("pk-ode"), example("pk")


def test_the_pk_design_is_as_good_as_the_explicit_one(pk):
    ode, explicit = pk
    found = ly.design(ode, 4)
    first, second = ly.compare(explicit, found, ly.design(explicit, 4)).designs
    assert first.value > second.value - 0.01
    assert found.value == pytest.approx(first.value, abs=4 * math.hypot(found.error, first.error))
    assert np.diff(found.runs[:, 0]).min() >= 0.25 - 1e-9


def test_information_and_posterior_are_those_of_the_explicit_model(pk):
    theta, times = np.array([[0.1, 1, 20], [0.2, 0.7, 15]]), np.array([[24], [0.5], [4], [0.5]])
    with precise():
        ours, true = (root(study.likelihood, theta, times) for study in pk)
    assert ours.mT @ ours == pytest.approx(true.mT @ true, rel=1e-4)
    ours, true = (ly.update(s, {"t": times[:, 0], "y": [1.1, 9, 15, 10]}).posteriors for s in pk)
    for name, one in true.items():
        assert ours[name].mean == pytest.approx(one.mean, abs=0.05 * one.sd)
        assert ours[name].sd == pytest.approx(one.sd, rel=0.05)


@pytest.fixture(scope="module")
def dosed():
    """Factors in the initial state and in a rate; doses at once and as an infusion."""
    factors = {**T, "start": ly.Range(0, 5), "heat": ly.Range(0.5, 2)}
    state = ly.State(initial="start", rate=lambda a, k, heat: -k * heat * a)
    doses = [ly.Dose("a", 2, [3, 6]), ly.Dose("a", 4, [1], duration=4)]
    model = lambda a: ly.Normal(a, 0.1)  # noqa: E731
    return ly.Study(factors, K, model, ode=ly.Ode("t", {"a": state}, doses)).likelihood


def dosed_solution(k, t, start, heat):
    rate = k * heat
    boluses = sum(jnp.where(t >= at, 2 * jnp.exp(-rate * (t - at)), 0) for at in (3, 6))
    infused = (jnp.exp(-rate * (t - jnp.clip(t, 1, 5))) - jnp.exp(-rate * (t - 1))) / rate
    return start * jnp.exp(-rate * t) + boluses + infused


RUN = st.tuples(
    st.sampled_from([0, 1, 3, 5, 6, 10]) | st.floats(1e-9, 10),
    st.sampled_from([0, 2.5]),
    st.floats(0.5, 2),
)


@settings(max_examples=20)
@given(st.floats(0.1, 1), st.lists(RUN, min_size=6, max_size=6))
def test_doses_and_factors_match_the_explicit_solution(dosed, k, runs):
    runs = np.array(runs, float)
    with precise():
        (found,) = dosed(np.array([[k]]), runs)
        assert found.mean[0] == pytest.approx(np.asarray(dosed_solution(k, *runs.T)), abs=1e-4)


def test_gradients_by_parameters_and_factors_match_the_explicit_solution(dosed):
    at = np.array([[0.4]]), np.array([[7.0, 2, 1.5], [2.0, 2, 1.5], [4.0, 1, 0.7]])
    with precise():
        ours = jax.jit(jax.grad(lambda *at: dosed.predict(*at)[0].mean.sum(), (0, 1)))(*at)
        true = jax.jit(jax.grad(lambda k, x: dosed_solution(k[0], *x.T).sum(), (0, 1)))(*at)
    for found, wanted in zip(ours, true, strict=True):
        assert np.asarray(found) == pytest.approx(np.asarray(wanted), abs=1e-4)


def test_runs_that_differ_only_in_time_share_a_solve(dosed):
    def steps(runs):
        with precise():
            return dosed.solution.compute(np.array([[0.4]]), np.array(runs), [0])[1][0]

    assert steps([[t, 1, 1] for t in np.linspace(0, 10, 30)]) <= 30 + steps([[10.0, 1, 1]])


def test_a_stiff_system_and_its_slopes_match_radau():
    def rates(t, y, k):  # Robertson's reactions, with a feed that changes in time
        a, b, c = y
        feed = 1e-3 * math.exp(-t / 50)
        return [feed - k * a + 1e4 * b * c, k * a - 1e4 * b * c - 3e7 * b * b, 3e7 * b * b]

    states = {
        "a": ly.State(initial=1, rate="1e-3 * exp(-t / 50) - k * a + 1e4 * b * c"),
        "b": ly.State(rate="k * a - 1e4 * b * c - 3e7 * b^2"),
        "c": ly.State(rate="3e7 * b^2"),
    }
    prior, ode = {"k": "lognormal(log(0.04), 0.2)"}, ly.Ode("t", states)
    model = ly.Study({"t": ly.Range(0, 1e4)}, prior, "normal(b, 1e-6)", ode=ode).likelihood
    times = np.array([1e-3, 1, 100, 1e4])
    low, true, high = (
        solve_ivp(rates, (0, 1e4), [1, 0, 0], "Radau", times, args=[k], rtol=1e-9, atol=1e-15).y[1]
        for k in (0.0399, 0.04, 0.0401)
    )
    with precise():
        found, steps = model.solution.compute(np.array([[0.04]]), times[:, None], [1], slopes=True)
    assert found[0, :, 0, 0] == pytest.approx(true, rel=1e-4)
    slopes = found[0, :, 1, 0] / model.solution.sizes[0]
    assert slopes == pytest.approx((high - low) / 2e-4, rel=1e-3)
    assert steps[0] < 1000


def test_a_failed_solve_names_the_parameters():
    with pytest.raises(ly.InputError, match=r"could not be solved at the run t = \S+ with k = 0\."):
        ly.design(one_state("sqrt(0.5 - k) * a"), 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": "time"}, "The time 'time' is not a factor"),
        ({"rate": "-kk * a"}, "Did you mean 'k'"),
        ({"initial": "t"}, "cannot depend on t"),
        ({"rate": "-k * (a > 0.5)"}, "cannot be known before solving"),
        ({"rate": lambda a, k: -math.exp(k) * a}, "must use jax.numpy"),
        ({"model": lambda a: ly.Normal(np.log(a), 1)}, "must use jax.numpy"),
        ({"model": "normal(k, 1)"}, "No response uses a state"),
        ({"doses": [ly.Dose("b", 1, [0])]}, "A dose goes to 'b'"),
        ({"doses": [ly.Dose("a", 1, [-1])]}, "Solves start at 0"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(ly.InputError, match=message):
        one_state(**{"rate": "-k * a"} | changes)


def test_a_rival_may_be_an_ode_with_no_parameters():
    def gain(first):
        rivals = {"slow": first, "fast": ly.Rival({}, "normal(exp(-2 * t), 0.1)")}
        return ly.evaluate(ly.Study({"t": ly.Range(0, 4)}, rivals=rivals), [[0.7]]).value

    ode = ly.Ode("t", {"c": ly.State(initial=1, rate="-c")})
    true = gain(ly.Rival({}, "normal(exp(-t), 0.1)"))
    assert gain(ly.Rival({}, "normal(c, 0.1)", ode=ode)) == pytest.approx(true, abs=1e-4)
