"""`update` and `next`, against conjugate closed forms and sums over fine grids."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from typer.testing import CliRunner

import lindley as ly
from lindley.cli import app
from lindley.inference.likelihood import Likelihood
from lindley.numerics.arrays import precise
from lindley.priors.rules import sampled_atoms

X = {"x": ly.Range(-1, 1)}
NORMALS = {"a": "normal(0, 1)", "b": "normal(0, 1)"}
LINE = ly.Study(X, NORMALS, "normal(a + b*x, 0.5)")


def line_data(rows, intercept=0.5, low=-1, high=1):
    rng = np.random.default_rng(rows)
    x = rng.uniform(low, high, rows)
    return pd.DataFrame({"x": x, "y": intercept - x + 0.5 * rng.standard_normal(rows)})


def information(x):
    basis = np.vander(np.ravel(x), 2, increasing=True)
    return basis.T @ basis / 0.25


def conjugate(data):
    """The mean, precision and log evidence for LINE."""
    precision = np.eye(2) + information(data.x)
    mean = np.linalg.solve(precision, [data.y.sum() / 0.25, data.x @ data.y / 0.25])
    misfit = data.y @ data.y / 0.25 - mean @ precision @ mean
    volume = np.linalg.slogdet(precision)[1] + len(data) * np.log(2 * np.pi * 0.25)
    return mean, precision, -(misfit + volume) / 2


def gain(precision, x):
    return np.linalg.slogdet(np.eye(2) + np.linalg.solve(precision, information(x)))[1] / 2


def prior_draws(study, count=2**14):
    with precise():
        return sampled_atoms(study.prior, count, np.random.default_rng(0)).theta


@pytest.mark.parametrize(
    ("rows", "intercept"), [(1, 0.5), (300, 0.5), (10_000, 0.5), (100, 12), (100, 5000)]
)
def test_normal_posterior(rows, intercept):
    data = line_data(rows, intercept)
    mean, precision, evidence = conjugate(data)
    sds = np.sqrt(np.diag(np.linalg.inv(precision)))
    found = ly.update(LINE, data)
    assert abs((found.table["mean"] - mean) / sds).max() < 0.01
    assert found.table["sd"].tolist() == pytest.approx(sds, rel=0.01)
    assert found.table["high"].tolist() == pytest.approx(mean + 1.6449 * sds, abs=0.03 * sds.max())
    assert found.log_evidence == pytest.approx(evidence, abs=0.01)
    assert bool(found.contradictions) == (intercept > 1)


@pytest.mark.parametrize(
    ("prior", "response", "y", "truth"),
    [
        ("beta(2, 3)", "bernoulli(a)", [1] * 290 + [0] * 10, stats.beta(292, 13)),
        ("uniform(0, 1)", "binomial(20, a)", [0] * 50, stats.beta(1, 1001)),
        ("gamma(2, 1)", "poisson(a)", [55, 65] * 20, stats.gamma(2402, scale=1 / 41)),
        ("gamma(2, 1)", "gamma(3, a)", [0.5, 1, 4.5], stats.gamma(11, scale=1 / 7)),
        ("normal(0, 1)", "lognormal(a, 1)", np.exp([0, 1, 2]), stats.norm(0.75, 0.5)),
        ("truncated_normal(0, 1, 0)", "normal(a, 1)", [40, 40, 40], stats.norm(30, 0.5)),
    ],
)
def test_conjugate_families(prior, response, y, truth):
    found = ly.update(ly.Study(X, {"a": prior}, response), {"x": [0] * len(y), "y": y})
    assert found.mean["a"] == pytest.approx(truth.mean(), abs=0.01 * truth.std())
    assert found.sd["a"] == pytest.approx(truth.std(), rel=0.01)
    assert stats.kstest(prior_draws(found.study)[:, 0], truth.cdf).statistic < 0.01
    assert stats.kstest(found.draws()["a"], truth.cdf).statistic < 0.03


def test_unknown_noise():
    y = np.array([0.3, -1.2, 0.8, 2.0, -0.1])
    study = ly.Study(X, {"tau": "gamma(3, 2)"}, "normal(0, 1 / sqrt(tau))")
    found = ly.update(study, {"x": 0 * y, "y": y})
    assert found.mean["tau"] == pytest.approx(5.5 / (2 + y @ y / 2), rel=0.002)


def test_two_modes_keep_their_shares():
    study = ly.Study(X, {"a": "normal(0.5, 1)"}, "normal(a^2, 0.01)")
    draws = prior_draws(ly.update(study, {"x": [0] * 3, "y": [0.99, 1, 1.01]}).study)
    assert (draws > 0).mean() == pytest.approx(special.expit(1), abs=0.005)
    assert abs(abs(draws) - 1).max() < 0.02


def test_a_comb_of_modes_is_kept_exactly():
    study = ly.Study({"t": ly.Range(0, 99)}, {"w": "uniform(0, 10)"}, "normal(sin(w*t), 0.1)")
    after = ly.update(study, {"t": [50], "y": [0.5]}).study
    draws = prior_draws(after)[:, 0]
    grid = np.linspace(0, 10, 400_001)
    weights = special.softmax(stats.norm.logpdf(0.5, np.sin(50 * grid), 0.1))
    mean = weights @ np.sin(50 * grid)
    assert np.sin(50 * draws).mean() == pytest.approx(mean, abs=0.005)
    assert np.sin(50 * draws).var() == pytest.approx(
        weights @ (np.sin(50 * grid) - mean) ** 2, 0.05
    )
    assert len(np.unique(draws)) > 0.95 * len(draws)
    z = np.linspace(-5, 5, 200_001)[:, None]
    with precise():
        density = after.prior.log_density(z)
        assert np.asarray(jax.jit(after.prior.log_density)(z[::99])) == pytest.approx(density[::99])
    assert np.trapezoid(np.exp(density), z[:, 0]) == pytest.approx(1, abs=0.01)


def test_discrete_priors_are_summed_exactly():
    study = ly.Study(X, {"p": "discrete([0.2, 0.5, 0.9], [1, 2, 1])"}, "bernoulli(p)")
    found = ly.update(study, {"x": [0] * 5, "y": [1, 1, 1, 0, 1]})
    p = np.array([0.2, 0.5, 0.9])
    mass = [0.25, 0.5, 0.25] * p**4 * (1 - p)
    assert found.log_evidence == pytest.approx(np.log(mass.sum()))
    chance = mass @ p / mass.sum()
    assert found.mean["p"] == pytest.approx(chance)
    expected = stats.bernoulli.entropy(chance) - mass @ stats.bernoulli.entropy(p) / mass.sum()
    assert ly.evaluate(found.study, [0]).value == pytest.approx(expected)


@pytest.mark.parametrize("count", [5, 60])
def test_discrete_beside_continuous(count):
    steps, data = np.linspace(-0.8, 0.8, count), line_data(25, intercept=0.3)
    study = ly.Study(X, {"a": "normal(0, 1)", "c": ly.Discrete(steps)}, "normal(a*(x < c), 0.5)")
    covariances = [0.25 * np.eye(25) + np.outer(data.x < c, data.x < c) for c in steps]
    truth = special.softmax([stats.multivariate_normal.logpdf(data.y, cov=c) for c in covariances])
    after = ly.update(study, data).study
    draws = prior_draws(after)
    assert (draws[:, 1, None] == steps).mean(axis=0) == pytest.approx(truth, abs=0.01)
    assert after.prior.are(ly.Discrete).tolist() == [False, True]


@pytest.mark.parametrize("bend", [0.5, 3])
def test_rival_models(bend):
    data = line_data(100).eval(f"y = y + {bend} * x**2")
    rivals = {
        "line": ly.Rival(model="normal(a + b*x, 0.5)", probability=3),
        "curve": ly.Rival({"c": "normal(0, 1)"}, "normal(a + b*x + c*x^2, 0.5)"),
    }
    found = ly.update(ly.Study(X, NORMALS, rivals=rivals), data)
    line, curve = (
        stats.multivariate_normal.logpdf(data.y, cov=0.25 * np.eye(100) + basis @ basis.T)
        for basis in (np.vander(data.x, 2), np.vander(data.x, 3))
    )
    odds = found.models["line"] / found.models["curve"]
    assert np.log(odds) == pytest.approx(np.log(3) + line - curve, abs=0.01)
    share = (prior_draws(found.study)[:, 0] == 0).mean()
    assert share == pytest.approx(found.models["line"], abs=0.01)


def test_several_responses_with_gaps():
    study = ly.Study(
        X, {"a": "normal(0, 1)"}, lambda a: {"u": ly.Normal(a, 1), "v": ly.Normal(a, 0.5)}
    )
    found = ly.update(study, {"x": [0] * 4, "u": [1, None, 2, None], "v": [1.5, 1, None, "NA"]})
    assert (found.used, found.partial, found.skipped) == (3, 2, 1)
    assert found.mean["a"] == pytest.approx((3 + 4 * 2.5) / 11, abs=0.002)
    assert "skipped 1 row" in repr(found)


def test_updates_in_turn_equal_one_update():
    data = line_data(20)
    in_turn = ly.update(ly.update(LINE, data[10:]).study, data[:10])
    assert in_turn.mean == pytest.approx(ly.update(LINE, data).mean, abs=1e-9)


def test_no_responses_leave_the_prior():
    found = ly.update(LINE, {"x": [0, 1], "y": [None, None]})
    assert (found.used, found.skipped, found.study.prior) == (0, 2, LINE.prior)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.sampled_from(
        ["normal(a*x, a)", "lognormal(a*x, a)", "poisson(a + x)", "student_t(3, x, a)"]
    ),
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 5)), min_size=1, max_size=12),
)
def test_condensed_replicates_have_the_same_likelihood(response, rows):
    model = ly.Study(X, {"a": "uniform(1, 2)"}, response).likelihood
    runs, values = np.hsplit(np.array(rows, float), 2)
    theta = np.array([[1.1], [1.9]])
    frozen = model(theta, runs)[0].frozen()
    each = (frozen.logpmf if "poisson" in response else frozen.logpdf)(values.T)
    assert Likelihood(model, runs, values)(theta) == pytest.approx(each.sum(axis=1))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("y + 8 * (index == 7)", "is far from"),
        ("y + 2 * x**2", "pattern along x"),
        ("y + 2 * (y + x - 0.5)", "times as far"),
        ("y - 0.8 * (y + x - 0.5)", "scatters only"),
        ("y + 7", "upper tail of its prior"),
    ],
)
def test_contradictions_are_named(change, words):
    found = ly.update(LINE, line_data(60).eval(f"y = {change}"))
    assert len(found.contradictions) == 1
    assert words in found.contradictions[0]
    assert repr(found).startswith("The data contradict the model.")


@pytest.mark.parametrize("response", ["normal(a + b*x, 1)", "bernoulli(logit=a + b*x)"])
def test_data_from_the_model_are_not_called_contradictory(response):
    study, rng = ly.Study(X, NORMALS, response), np.random.default_rng(0)
    for _ in range(8):
        x = rng.uniform(-1, 1, (30, 1))
        y = study.likelihood(rng.normal(size=(1, 2)), x)[0].quantile(rng.random((1, 30)))
        assert not ly.update(study, {"x": x[:, 0], "y": y[0]}).contradictions


@pytest.mark.parametrize(
    ("prior", "response", "y", "words"),
    [
        ("beta(2, 2)", "bernoulli(a)", 2, "row 2: y = 2 is impossible .* from 0 to 1"),
        ("gamma(2, 2)", "poisson(a)", 1.5, "whole number"),
        ("normal(0, 1)", "lognormal(a, 1)", 0, "a positive number"),
        ("normal(0, 1)", "normal(0, a)", 1, "standard deviation must be positive"),
        ("guess(3)", "normal(a, 1)", 1, "only a guess.*90% between 1 and 9"),
    ],
)
def test_refusals(prior, response, y, words):
    with pytest.raises(ly.InputError, match=words):
        ly.update(ly.Study(X, {"a": prior}, response), {"x": [0, 0], "y": [1, y]})


def test_the_posterior_is_one_density_in_numpy_and_jax():
    study = ly.Study(X, {"a": "normal(0, 1)", "k": "discrete([1, 2])"}, "normal(k*a^2, 0.3)")
    prior = ly.update(study, {"x": [0], "y": [1.5]}).study.prior
    axis = np.linspace(-6, 6, 601)
    z = np.stack(np.meshgrid(axis, axis), axis=-1)
    with precise():
        density = prior.log_density(z)
        assert np.allclose(jax.jit(prior.log_density)(jnp.asarray(z)), density)
        assert np.allclose(jax.jit(prior.values)(jnp.asarray(z)), prior.values(z))
    assert np.exp(density).sum() * 0.02**2 == pytest.approx(1, abs=0.01)


def test_next_counts_the_gain_from_the_posterior():
    data = line_data(40, low=-1, high=-0.5)
    found = ly.next(LINE, data, runs=2)
    assert found.runs.tolist() == [[1], [1]]
    assert found.value == pytest.approx(gain(conjugate(data)[1], [1, 1]), abs=1e-6)
    assert not found.unidentified


def test_next_for_counts():
    study = ly.Study({"x": ly.Range(0, 1)}, {"p": "beta(1, 1)"}, "binomial(10, p * x)")
    found = ly.next(study, {"x": [1, 1], "y": [3, 4]})
    y, a, b = np.arange(11), 8, 14
    after = stats.betabinom.pmf(y, 10, a, b) @ stats.beta.entropy(a + y, b + 10 - y)
    assert found.runs.tolist() == [[1]]
    assert found.value == pytest.approx(stats.beta.entropy(a, b) - after, abs=0.003)


def test_fisher_criteria_count_the_runs_made():
    data = line_data(10, low=-1, high=-0.5)
    found = ly.next(LINE, data, criterion="D")
    assert found.value == pytest.approx(np.linalg.slogdet(information([*data.x, 1]))[1])


def test_existing_runs_with_data_count_once():
    data = line_data(4)
    study = ly.Study(X, NORMALS, "normal(a + b*x, 0.5)", existing={"x": [*data.x, 0.25]})
    after = ly.update(study, data).study
    assert ly.evaluate(after, [1]).value == pytest.approx(gain(conjugate(data)[1], [0.25, 1]))
    whole = np.linalg.slogdet(information([*data.x, 0.25, 1]))[1]
    assert ly.evaluate(after, [1], criterion="D").value == pytest.approx(whole)


def test_limits_count_the_runs_made_but_not_those_left_empty():
    data = {"x": [-1, 1], "y": [0.1, None]}
    levels = {"x": ly.Levels([-1, -0.5, 0, 0.5, 1])}
    once = ly.Study(levels, NORMALS, "normal(a + b*x, 0.5)", max_replicates=1)
    assert ly.next(once, data, runs=4).runs.ravel().tolist() == [-0.5, 0, 0.5, 1]
    apart = ly.Study({"x": ly.Range(-1, 1, min_gap=0.5)}, NORMALS, "normal(a + b*x, 0.5)")
    assert ly.next(apart, data, runs=4).runs.ravel().tolist() == [-0.5, 0, 0.5, 1]


def test_data_that_break_the_gap_do_not_block_new_runs():
    apart = ly.Study({"x": ly.Range(-1, 1, min_gap=0.5)}, NORMALS, "normal(a + b*x, 0.5)")
    found = ly.next(apart, line_data(300), runs=4)
    assert found.runs.ravel().tolist() == [-1, -0.5, 0.5, 1]
    assert "only among the new runs" in found.notes[-1]


def test_several_files_are_one_table(tmp_path):
    data, paths = line_data(10), [tmp_path / "first.csv", tmp_path / "second.xlsx"]
    data[:4].to_csv(paths[0])
    data[4:].to_excel(paths[1])
    assert ly.update(LINE, paths).mean == pytest.approx(ly.update(LINE, data).mean)
    with pytest.raises(ly.InputError, match="given twice"):
        ly.update(LINE, [*paths, str(paths[0])])


def test_the_command_reads_back_a_run_sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "line.toml").write_text(
        '[factors]\nx = { range = [-1, 1] }\n[parameters]\na = "normal(0, 1)"\nb = "normal(0, 1)"\n'
        '[responses]\ny = "normal(a + b*x, 0.5)"\n[design]\nruns = 4\n'
    )

    def command(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        return json.loads(result.stdout)

    first = command("design line.toml --run-sheet --out runs.csv --json")
    sheet = pd.read_csv("runs.csv").assign(y=[0.3, -0.2, 1.1, None])
    sheet.to_csv("runs.csv", index=False)
    found = command("next line.toml runs.csv --runs 1 --json")
    assert found.keys() == first.keys() | {"posterior"}
    assert found["design"] == [{"x": sheet.x[3]}]
    assert found["value"] == pytest.approx(gain(conjugate(sheet[:3])[1], sheet.x[3]))
    assert (found["posterior"]["rows_used"], found["posterior"]["rows_skipped"]) == (3, 1)
    sheet[:1].to_csv("more.csv")
    assert command("next line.toml runs.csv more.csv --json")["posterior"]["rows_used"] == 4
    with pytest.raises(ly.InputError, match="would be overwritten"):
        command("next line.toml runs.csv more.csv --out more.csv")
