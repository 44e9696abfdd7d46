"""Sebastiani and Wynn, and Overstall, against values recomputed by quadrature or in closed form."""

import numpy as np
import pytest
from scipy import integrate, stats

import lindley as ly


def decay(prior, sd=0.35):
    return ly.Study({"x": ly.Range(0, 2)}, {"theta": prior}, f"normal(exp(-theta * x), {sd})")


def first_order(size, alpha=1.0):
    factors = {f"x{j}": ly.Range(-1, 1) for j in range(1, size)}
    return ly.Study(factors, {"b": ly.Normal(0, alpha**-0.5)}, "normal(linear(b), 1)")


@pytest.mark.parametrize(
    ("high", "best", "at_half", "large", "d", "fisher", "gain", "best_of_three", "gain_of_three"),
    [
        (0.8, 1.5609, 1.5609, 1.5609, 1.5385, 1.5964, 0.009850, 1.5609, 0.028986),
        (1, 1.3751, 1.3751, 1.3751, 1.3333, 1.4456, 0.020658, 1.3749, 0.059568),
        (5, 0.4611, 0.4629, 0.4637, 0.3636, 1.0011, 0.133122, 0.4519, 0.319209),
        (10, 0.2616, 0.2640, 0.2651, 0.1905, 1.0000, 0.166880, 0.2513, 0.380491),
    ],
)
def test_decay_table(high, best, at_half, large, d, fisher, gain, best_of_three, gain_of_three):
    study = decay(ly.Uniform(0.5, high))
    one, three = ly.design(study, 1), ly.design(study, 3)
    assert one.runs.ravel() == pytest.approx([best], abs=2e-4)
    assert three.runs.ravel() == pytest.approx([best_of_three] * 3, abs=2e-4)
    assert (one.value, three.value) == pytest.approx((gain, gain_of_three), abs=2e-6)
    noisier = ly.design(decay(ly.Uniform(0.5, high), 0.5), 1, criterion="entropy")
    assert noisier.runs.item() == pytest.approx(at_half, abs=2e-4)
    for criterion, x in {"large-variance": large, "D": d, "fisher": fisher}.items():
        assert ly.design(study, 1, criterion=criterion).runs.item() == pytest.approx(x, abs=2e-4)


def test_entropy_is_that_of_the_marginal_density():
    means = np.exp(-0.7 * np.linspace(0.5, 5, 4001))

    def term(y):
        density = np.trapezoid(stats.norm.pdf(y, means, 0.35)) / 4000
        return -density * np.log(density)

    result = ly.evaluate(decay(ly.Uniform(0.5, 5)), [0.7], criterion="entropy")
    assert result.value == pytest.approx(integrate.quad(term, -3, 4)[0], abs=1e-6)


@pytest.mark.parametrize(
    "response", ["bernoulli(logit=a * x)", "poisson(exp(a * x))", "normal(a * x, 0.1 + x)"]
)
def test_entropy_is_refused_where_the_noise_depends_on_the_design(response):
    study = ly.Study({"x": ly.Range(0, 1)}, {"a": ly.Normal(0, 1)}, response)
    with pytest.raises(ly.InputError, match="shannon"):
        ly.design(study, 2, criterion="entropy")


@pytest.mark.parametrize("rule", ["gauss", "lattice", "sobol", "monte-carlo"])
def test_every_rule_gives_the_gain(rule):
    result = ly.evaluate(decay(ly.Uniform(0.5, 5)), [0.4519] * 3, rule=rule)
    assert result.error < 0.01
    assert result.value == pytest.approx(0.319209, abs=4 * result.error + 1e-6)


@pytest.mark.parametrize("weight", [0.5, 0.2, 0.97])
def test_two_atoms_put_all_runs_where_the_means_differ_most(weight):
    result = ly.design(decay(ly.Discrete([1, 4], [weight, 1 - weight])), 3)
    assert result.runs.ravel() == pytest.approx([np.log(4) / 3] * 3, abs=1e-3)


def test_large_variance_error_falls_with_the_fourth_power_of_the_noise():
    results = [
        ly.evaluate(decay(ly.Uniform(0.5, 5), sd), [0.3, 0.8], criterion="large-variance")
        for sd in (2, 4, 8)
    ]
    errors = np.array([result.to_dict()["approximation_error"] for result in results])
    assert errors[:-1] / errors[1:] == pytest.approx(16, rel=0.03)
    means = np.exp(-np.outer(stats.uniform(0.5, 4.5).ppf((np.arange(1e5) + 0.5) / 1e5), [0.3, 0.8]))
    assert results[0].value == pytest.approx(means.var(axis=0).sum() / 8, rel=1e-6)


@pytest.mark.parametrize("criterion", ["laplace", "laplace-observed"])
def test_normal_approximation_is_exact_for_a_linear_model(criterion):
    runs = np.random.default_rng(0).uniform(-1, 1, (6, 2))
    x = np.column_stack([np.ones(6), runs])
    result = ly.evaluate(first_order(3), runs, criterion=criterion)
    assert result.value == pytest.approx(np.linalg.slogdet(np.eye(3) + x.T @ x)[1] / 2, abs=1e-6)


@pytest.mark.parametrize(
    ("n", "singular", "worst"),
    [
        (10, 37.98, 33.99),
        (20, 28.45, 25.41),
        (30, 23.89, 21.32),
        (40, 21.07, 18.8),
        (50, 19.11, 17.04),
    ],
)
def test_table_of_shannon_efficiencies(n, singular, worst):
    both = ly.compare(first_order(10), np.ones((n, 9)), np.zeros((n, 9)))
    gains = both.table.value.to_numpy()
    assert 100 * np.exp(gains / 10) / np.sqrt(1 + n) == pytest.approx([singular, worst], abs=0.006)
    assert both.table.efficiency[1] == pytest.approx(worst / singular, abs=1e-3)


@pytest.mark.parametrize(("n", "p", "alpha"), [(12, 10, 1.0), (7, 4, 0.25)])
def test_eigenvalue_lemma(n, p, alpha):
    corner = np.tile((-1.0) ** np.arange(p - 1), (n, 1))
    result = ly.evaluate(first_order(p, alpha), corner)
    assert result.diagnostics.rank == 1
    assert result.diagnostics.eigenvalues == pytest.approx([n * p] + [0] * (p - 1))
    assert result.diagnostics.condition_number == pytest.approx((n * p + alpha) / alpha)
    assert result.value == pytest.approx(np.log1p(n * p / alpha) / 2)
    assert len(result.unidentified) == p


def test_fisher_ties_are_broken_towards_an_orthogonal_design(example):
    study = example("linear")
    result = ly.design(study, criterion="fisher")
    assert result.value == pytest.approx(10 * study.runs)
    assert not result.unidentified
    gains = [one.value for one in result.ties.alternatives]
    assert np.diff(gains).max(initial=0) < 1e-8
    assert np.exp(gains[0] / 10) / np.sqrt(1 + study.runs) >= 0.99


def test_a_singular_fisher_optimum_is_named_first_and_has_a_remedy():
    priors = {"a": ly.Uniform(0.5, 1.5), "k": ly.Uniform(0.5, 2)}
    study = ly.Study({"t": ly.Range(0, 5)}, priors, "normal(a * exp(-k * t), 0.05)")
    result = ly.design(study, 4, criterion="fisher", effort=0.3)
    assert "singular" in result.blocks()[0]
    assert result.unidentified
    assert not result.ties.remedy.unidentified
    assert result.ties.loss.difference < -0.3


def test_tied_fisher_weights_are_spread_too():
    result = ly.design(first_order(4), criterion="fisher", approximate=True)
    rows = np.column_stack([np.ones(len(result.runs)), result.runs])
    assert rows.T * result.weights @ rows == pytest.approx(np.eye(4), abs=5e-3)
    assert result.efficiency_bound >= 0.999
