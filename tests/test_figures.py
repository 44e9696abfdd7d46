"""Every printed figure is the true one, and a claim is made only where it is established."""

import itertools

import numpy as np
import pandas as pd
import pytest
from conftest import CASES
from scipy import special, stats

import lindley as ly
from lindley.study.changes import with_prior_moved


def precision_of(result, name):
    return next(one for one in result.diagnostics.precisions if one.name == name)


def mean_posterior_sd(grid, means, sd, experiments=4000):
    """By brute force, for equally likely values `grid` with normal data of these means."""
    rng = np.random.default_rng(0)
    truths = np.linspace(0, len(grid) - 1, experiments).astype(int)
    y = means[truths] + sd * rng.standard_normal((experiments, means.shape[1]))
    weights = special.softmax((y @ means.T - (means**2).sum(axis=1) / 2) / sd**2, axis=1)
    return np.sqrt(np.maximum(weights @ grid**2 - (weights @ grid) ** 2, 0)).mean()


def test_the_posterior_sd_is_the_mean_over_experiments():
    found = precision_of(ly.evaluate(CASES / "wide-rate.toml", CASES / "wide-rate.csv"), "k")
    k = stats.lognorm(1).ppf((np.arange(4000) + 0.5) / 4000)
    true = mean_posterior_sd(k, np.exp(-np.outer(k, [0.3, 1, 3])), 0.1)
    assert found.posterior_sd == pytest.approx(true, abs=3 * found.posterior_sd_error + 0.01)
    assert found.posterior_sd_error < 0.03 * true
    assert found.prior_sd == pytest.approx(stats.lognorm(1).std())


def test_a_step_is_learned_though_it_has_no_derivative():
    found = ly.design(CASES / "step.toml")
    assert found.value == pytest.approx(np.log(8), abs=0.01)
    assert precision_of(found, "cp").posterior_sd == pytest.approx(1.25 / 12**0.5, rel=0.03)
    assert not found.unidentified and "cannot estimate" not in repr(found)
    with pytest.raises(ly.NoAnswer, match="only by jumps"):
        ly.design(CASES / "step.toml", criterion="D")


def test_the_prior_sd_of_a_target():
    found = ly.evaluate(CASES / "pic50.toml", [100] * 3)
    assert precision_of(found, "pIC50").prior_sd == pytest.approx(
        1 / stats.norm.ppf(0.95), rel=2e-3
    )
    found = ly.evaluate(CASES / "pole.toml", [0, 150] * 100, targets="top > 0.4")
    event = precision_of(found, "top > 0.4")
    assert event.prior_sd == pytest.approx(0.415, abs=0.003)
    assert 0.25 < event.posterior_sd < 0.35


def test_a_fisher_criterion_leaves_the_posterior_sd_out():
    found = ly.evaluate(CASES / "wide-rate.toml", CASES / "wide-rate.csv", criterion="D")
    assert found.to_dict()["diagnostics"]["precisions"][0]["posterior_sd"] is None
    assert "posterior sd" not in repr(found) and "median standard error" in repr(found)


def test_standard_errors_are_for_all_the_runs_of_an_approximate_design():
    found = ly.design(CASES / "emax-200.toml", approximate=True)
    errors = [precision_of(found, name).standard_error for name in ("e0", "ed50")]
    assert errors == pytest.approx([0.122, 34.0], rel=0.005)
    assert "from 200 runs" in repr(found)


def test_columns_are_alike_and_the_baseline_is_on_a_log_scale():
    found = ly.design(CASES / "ic50.toml", effort=0.3)
    assert (found.even_scale, found.even.efficiency) == ("log", pytest.approx(0.97, abs=0.01))
    assert all(one.posterior_sd < one.standard_error for one in found.diagnostics.precisions)


def test_rivals_are_given_no_single_rank():
    found = ly.evaluate(CASES / "target-dose.toml", [0, 25, 50, 100, 150] * 40, accuracy=0.02)
    assert "rank" not in repr(found)
    assert found.diagnostics.eigenvalues.min() > 0


def test_size_does_not_take_an_aliased_run_for_a_precise_one():
    found = ly.size(CASES / "frequency.toml", precision={"w": 0.06})
    w = (np.arange(4000) + 0.5) / 4000
    assert found.runs > 1
    assert mean_posterior_sd(w, np.sin(np.outer(w, found.design.runs)), 0.2) < 0.062
    assert not found.proved and "fewest" not in repr(found)


def test_size_designs_for_the_precision_that_is_asked():
    found = ly.size(CASES / "fewest.toml", precision={"CL": 0.01}, max_runs=7, effort=0.2)
    assert found.runs == 7
    assert precision_of(found.design, "CL").standard_error <= 0.01


def test_size_balances_several_precisions_and_proves_the_fewest():
    study = ly.Study({"x": ly.Range(0, 1)}, dict.fromkeys("ab", "guess(0)"), "normal(a + b*x, 1)")
    found = ly.size(study, precision={"a": 0.25, "b": 0.5}, criterion="D", effort=0.2)
    # n runs at 0 and m at 1 give the variances 1 / n and 1 / n + 1 / m.
    assert found.runs == 16 + 6
    assert ly.size(study, precision={"b": 0.5}, criterion="D", effort=0.2).proved


def test_windows_survive_a_search_for_the_worst_slip():
    found = ly.design(CASES / "windows.toml", windows=0.95)
    low, high = found.windows
    corners = np.array(list(itertools.product([0, 1], repeat=3)))

    def log_det(x):
        terms = [x[..., i] * x[..., j] for i, j in zip(*np.triu_indices(3), strict=True)]
        rows = np.stack([1 + 0 * x[..., 0], *np.moveaxis(x, -1, 0), *terms], axis=-1)
        return np.linalg.slogdet(rows.mT @ rows)[1]

    worst, rng = np.inf, np.random.default_rng(0)
    for _ in range(100):
        slip = low + (high - low) * rng.integers(2, size=low.shape)
        for i in list(range(len(slip))) * 3:
            trials = np.tile(slip, (8, 1, 1))
            trials[:, i] = low[i] + (high[i] - low[i]) * corners
            slip = trials[log_det(trials).argmin()]
        worst = min(worst, log_det(slip))
    assert 0.95 <= np.exp((worst - found.value) / 10) < 0.955


def test_windows_keep_gaps_constraints_and_the_budget():
    study = ly.Study(
        {"t": ly.Range(0, 10, min_gap=0.5), "c": ly.Range(0, 5)},
        dict.fromkeys(["a", "k"], "guess(0.5)"),
        "normal(a * (1 + c) * exp(-k * t), 1)",
        criterion="D", constraints=["t + c <= 6"], cost="1 + c", budget=17,
    )  # fmt: skip
    low, high = ly.evaluate(study, [[0, 4], [0.7, 4], [2, 3.9], [3, 1]], windows=0.8).windows
    assert (high > low).any(axis=1).all()
    assert (low[1:, 0] - high[:-1, 0]).min() >= 0.5 - 1e-9
    assert high.sum(axis=1).max() <= 6 + 1e-9
    assert (1 + high[:, 1]).sum() <= 17 + 1e-9


@pytest.mark.parametrize("source", ["stated", "draws"])
def test_a_shift_moves_correlated_priors_as_labelled(source):
    prior = ly.MultiNormal([0, 0], [1, 2], -0.9)
    if source == "draws":
        draws = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -1.8], [-1.8, 4]], 20_000)
        prior = ly.Draws(pd.DataFrame(draws, columns=["a", "b"]))
    study = ly.Study({"x": ly.Range(0, 1)}, {"a, b": prior}, "normal(a + b*x, 1)")
    for names, means, sds in [
        ("ab", [1, 2], [1.5, 3]),
        ("a", [1, 0], [1.5, 2]),
        ("b", [0, 2], [1, 3]),
    ]:
        moved = with_prior_moved(study, list(names), 1.5, 1).prior
        assert [*moved.mean, *moved.sds] == pytest.approx([*means, *sds], abs=0.08)


@pytest.mark.parametrize("headings", [["Yr", "Mo", "Dy"], ["Jahr", "Monat", "Tag"]])
@pytest.mark.parametrize("order", [1, -1])
def test_calendar_columns_are_not_sensors(headings, order):
    readings = pd.read_csv(CASES / "readings.csv")[::order].reset_index(drop=True)
    readings.columns = [*headings, *readings.columns[3:]]
    found = ly.select(readings=readings.round(), size=2)
    assert list(found.names) == ["north", "harbour", "airport", "ridge"]
