"""The Shannon gain of a given design, against closed forms and brute force."""

import math
import tracemalloc
from dataclasses import replace

import jax
import known_gains
import numpy as np
import pytest
from gain import reference_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import lindley as ly
from lindley.api.session import working
from lindley.criteria.shannon import objectives
from lindley.criteria.shannon.criterion import Shannon
from lindley.criteria.shannon.enumerated import enumerated_objective
from lindley.estimators.estimands import SquaredError
from lindley.estimators.pool import Pool
from lindley.estimators.simulation import Simulation

UNIT, STANDARD = {"x": ly.Range(0, 1)}, "normal(0, 1)"
CASES = reference_cases()


def assert_near(result, truth, error=0.011):
    assert result.estimate.interval is None
    assert result.error <= error
    assert abs(result.value - truth) <= 4 * result.error + 1e-4 * truth


@pytest.mark.parametrize("name", CASES)
def test_reference_gains(name):
    case = CASES[name]
    result = ly.evaluate(case.study, case.runs, rule=case.rule)
    assert result.value == pytest.approx(case.gain, abs=0.02)
    assert result.error < 0.01
    assert result.method != "closed form"


def test_binary_runs_against_a_sum_over_every_outcome(example):
    runs = np.random.default_rng(0).uniform(-1, 1, (8, 4))
    theta = [-3, 4, 5, -6, -2.5] + 6 * stats.qmc.Sobol(5, rng=0).random(2**14)
    p = special.expit(theta[:, :1] + theta[:, 1:] @ runs.T).clip(1e-12, 1 - 1e-12)
    outcomes = (np.arange(256)[:, None] >> np.arange(8)) & 1
    marginal = np.exp(np.log(p) @ outcomes.T + np.log1p(-p) @ (1 - outcomes.T)).mean(axis=0)
    truth = special.entr(marginal).sum() - stats.bernoulli.entropy(p).sum(axis=1).mean()
    assert_near(ly.evaluate(example("logistic"), runs), truth, 0.001)


@pytest.mark.parametrize("rule", ["auto", "sobol"])
@pytest.mark.parametrize(
    ("response", "noise", "ys"),
    [
        ("normal(a, 0.1 * a)", lambda a: stats.norm(a, 0.1 * a), np.arange(0, 5, 0.01)),
        ("lognormal(a, 0.3)", lambda a: stats.norm(a, 0.3), np.arange(-2, 6, 0.01)),
        (
            "student_t(1, a, scale=0.1)",
            lambda a: stats.cauchy(a, 0.1),
            2 + np.sinh(np.arange(-12, 12, 0.01)),
        ),
        ("gamma(20 * a, 3)", lambda a: stats.gamma(20 * a, scale=1 / 3), np.arange(0.1, 50, 0.05)),
        ("bernoulli(a / 3)", lambda a: stats.bernoulli(a / 3), np.arange(2)),
        ("binomial(900, a / 4)", lambda a: stats.binom(900, a / 4), np.arange(901)),
        ("poisson(300 * a)", lambda a: stats.poisson(300 * a), np.arange(1200)),
        (
            "negative_binomial(20 * a, 8)",
            lambda a: stats.nbinom(8, 8 / (8 + 20 * a)),
            np.arange(400),
        ),
    ],
)
def test_every_family_against_a_grid(response, noise, ys, rule):
    each = noise(1 + (np.arange(500)[:, None] + 0.5) / 250)
    masses = each.pmf(ys) if hasattr(each.dist, "pmf") else each.pdf(ys) * np.gradient(ys)
    truth = special.rel_entr(masses, masses.mean(axis=0)).sum(axis=1).mean()
    study = ly.Study(UNIT, {"a": "uniform(1, 3)"}, response)
    assert_near(ly.evaluate(study, [[1]], rule=rule), truth)


def _rng():
    return np.random.default_rng(1)


HARD = {
    "a huge offset": lambda: known_gains.regression(_rng(), 2, 6, 0.01, offset=1e9),
    "hundreds of runs": lambda: known_gains.regression(_rng(), 3, 400, 0.1, twist=0.1),
    "30 parameters": lambda: known_gains.regression(_rng(), 30, 40, 1),
    "unidentified": lambda: known_gains.regression(_rng(), 4, 10, 0.003, rank=2),
    "eight modes": lambda: known_gains.through_noise("sin(2 * pi * a)", 0.002, 2),
    "a prior's edge": lambda: known_gains.through_noise("1 * a", 0.01, 3),
    "a ring": lambda: known_gains.through_noise("a^2 + b^2", 0.02, 1),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_regimes(name):
    known = HARD[name]()
    assert_near(ly.evaluate(known.study(), known.runs, rule="sobol"), known.gain)


def test_large_counts():
    study = ly.Study(UNIT, {"a": "gamma(5, 2)"}, "poisson(1e9 * a)")
    mean_log = special.psi(5) - math.log(2)
    truth = (
        stats.gamma(5, scale=0.5).entropy() - stats.norm.entropy() + (math.log(3e9) - mean_log) / 2
    )
    assert_near(ly.evaluate(study, [[1]] * 3), truth)


@settings(max_examples=8)
@given(st.integers(1, 4), st.integers(1, 12), st.floats(-3, 1.5), st.integers(0, 1000))
def test_random_regressions_in_disguise(size, count, log_sd, seed):
    known = known_gains.regression(np.random.default_rng(seed), size, count, 10**log_sd)
    result = ly.evaluate(known.study(), known.runs, rule="sobol", seed=seed)
    assert_near(result, known.gain, max(min(0.011, 0.1 * known.gain), 1e-4))


def test_data_that_say_nothing():
    study = ly.Study(UNIT, {"a": "lognormal(0, 1)"}, "normal(a * x, 1)")
    assert ly.evaluate(study, [[0]] * 3, rule="sobol").value == pytest.approx(0, abs=1e-6)


def test_a_finer_accuracy_is_met():
    case = CASES["pk with sd 0.01"]
    result = ly.evaluate(case.study, case.runs, accuracy=0.001)
    assert result.error <= 0.001
    assert result.value == pytest.approx(case.gain, abs=0.005)


@pytest.mark.parametrize("name", ["pk with sd 0.01", "pk with sd sqrt(0.1)"])
def test_a_time_limit_gives_the_interval_established(name):
    case = CASES[name]
    result = ly.evaluate(case.study, case.runs, time_limit=1e-6)
    low, high = result.to_dict()["interval"]
    assert 0 < low < case.gain < high
    assert "between" in str(result)


def test_one_seed_gives_one_value():
    case = CASES["pk with sd 0.01"]
    first, same, other = (ly.evaluate(case.study, case.runs, seed=s).value for s in (1, 1, 2))
    assert first == same != other


@pytest.mark.parametrize("name", ["pk, 15 even runs", "decay, 3 runs"])
def test_single_precision_weights_are_far_below_the_error(name):
    case = CASES[name]
    with working() as options:
        simulation = Simulation(case.study, np.array(case.runs), options)
        pool, batch = Pool(simulation, 8192), simulation.batch(0, 256)
        weighed = pool.weigh(batch)
        z, _, total, _ = pool.draws
        index, ys, counts = batch.data.responses[0]
        runs, theta = simulation.predictor.runs[index], case.study.prior.values(z)
        own, others = (case.study.likelihood(t, runs)[0] for t in (batch.theta, theta))
        logs = np.array([others.log_prob(y) @ counts for y in ys]) + pool.log_weights(z) - total
    exact = own.log_prob(ys) @ counts - special.logsumexp(logs, axis=1)
    assert abs(np.mean(weighed.lower + weighed.gap - exact)) < 1e-6


def test_single_precision_steers_a_search_as_double_does(example):
    runs = np.linspace(1, 24, 15)[:, None]
    with working() as options:
        objective = objectives.nested_objective(Shannon(example("pk"), options), runs, 15, 512, 1)
        single = objective.kernels[0]
        assert single.single
        (value, slope), (exact, exact_slope) = (
            replace(objective, kernels=[kernel]).score(runs)
            for kernel in (single, replace(single, single=False))
        )
    assert abs(value - exact) < objective.noise / 10
    assert np.allclose(slope, exact_slope, atol=1e-3 * abs(exact_slope).max())


def test_memory_does_not_grow_with_the_pairs():
    case = CASES["pk, 15 even runs"]
    with working() as options:
        simulation = Simulation(case.study, case.runs, options)
        pool, batch = Pool(simulation, 2**14), simulation.batch(0, 2**13)
        tracemalloc.start()
        pool.weigh(batch)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**27 * 8 / 20


def test_precise_sampling_times_tie_with_the_d_optimum():
    study = CASES["pk with sd 0.01"].study
    found, rival = (
        ly.evaluate(study, ly.design(study, criterion=name)).estimate for name in ("shannon", "D")
    )
    difference, error = found.minus(rival)
    assert -2 * error <= difference < 0.02


def test_a_frequency_is_designed_without_aliases():
    """The latest times are the most sensitive, but alone they leave many frequencies alike."""
    study = ly.Study({"t": ly.Range(0, 20)}, {"w": "uniform(1, 3)"}, "normal(sin(w * t), 0.3)")
    means = np.sin(np.outer(np.linspace(0, 20, 61), 1 + (np.arange(400) + 0.5) / 200))
    tables = stats.norm.pdf(np.arange(-2.6, 2.6, 0.2)[:, None], means[:, None], 0.3) * 0.2
    noise = special.entr(tables).sum(axis=1).mean(axis=1)
    joint = special.entr(tables[:, None] @ tables.mT[None] / 400).sum(axis=(2, 3))
    gains = joint - noise - noise[:, None]
    best = ly.design(study, 2)
    assert gains[-1, -1] + 0.3 < gains.max() - 1e-3 < best.value < gains.max() + 0.05


def test_precise_data_are_spent_on_resolving_a_sign():
    """The D-optimum has runs at 0 and 1 only, where a and -a are alike: it loses log 2."""
    response = "normal(b + a^2 * x + 0.05 * a * x * (1 - x), 0.001)"
    study = ly.Study(UNIT, dict.fromkeys("ab", STANDARD), response)
    ends = ly.evaluate(study, [[0], [0], [0], [1], [1], [1]])
    assert ly.design(study, 6).value > ends.value + 0.5


@pytest.mark.parametrize("response", ["normal(a * x, 0.1 + a^2)", "student_t(4, a * x, 0.3)"])
def test_a_compiled_pool_weighs_as_numpy_does(response, monkeypatch):
    study, found = ly.Study(UNIT, {"a": STANDARD}, response), []
    with working() as options:
        simulation = Simulation(study, np.array([[0.5], [1], [1]]), options)
        estimand, batch = SquaredError(simulation, simulation.targets), simulation.batch(0, 300)
        for compiled in (False, True):
            monkeypatch.setattr(Pool, "compiled", lambda *_, compiled=compiled: compiled)
            found.append(np.column_stack(Pool(simulation, 2048, estimand).weigh(batch)))
    assert found[0] == pytest.approx(found[1], abs=1e-4)


@pytest.mark.parametrize("response", ["normal(a * x, 0.5 + x * a / 4)", "poisson(a * x^2)"])
def test_the_gradient_of_a_sum_over_outcomes(response):
    study = ly.Study(UNIT, {"a": "uniform(1, 2)"}, response, existing={"x": [0.6]})
    runs, step = np.array([[0.3], [0.8]]), np.array([[1e-5], [-3e-5]])
    with working() as options:
        objective = enumerated_objective(Shannon(study, options), runs, 2)
        value, slope = objective.score(runs)
        change = objective.score(runs + step)[0] - objective.score(runs - step)[0]
        assert objective.scores(runs, 0, runs)[0] == pytest.approx(value)
    assert change == pytest.approx(2 * (slope * step).sum(), rel=1e-3)
    assert value == pytest.approx(ly.evaluate(study, runs).value, abs=1e-4)


def test_another_noise_prior_or_number_of_runs_compiles_nothing():
    compilations = []

    def count(event, seconds, **_):
        compilations.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    def design(sd, high, runs):
        # No other test has this formula, so the first design must compile it.
        priors, response = {"rate": ly.Uniform(0.5, high)}, f"normal(1 / exp(x * rate), {sd})"
        str(ly.design(ly.Study({"x": ly.Range(0, 2)}, priors, response), runs))

    jax.monitoring.register_event_duration_secs_listener(count)
    design(0.35, 5, 3)
    first = len(compilations)
    design(0.4, 4, 4)
    assert len(compilations) == first > 0
