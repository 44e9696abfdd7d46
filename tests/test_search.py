"""Gradients against finite differences, and constrained searches against brute force."""

from itertools import combinations, combinations_with_replacement

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lindley as ly
from lindley.api.scoring import allowed_runs
from lindley.api.session import working
from lindley.criteria.catalogue import criterion_for

CURVE = "normal(a * exp(-k * t), 0.1 + 0.1 * a * exp(-k * t))"
PRIORS = {"a": ly.Uniform(0.5, 1.5), "k": ly.Uniform(0.5, 2)}
GRID = np.linspace(-1, 1, 9)


@pytest.mark.parametrize(
    ("response", "runs", "asked"),
    [
        *((CURVE, 3, {"criterion": name}) for name in ("D", "A", "E", "I", "fisher", "laplace")),
        (CURVE, 3, {"criterion": "large-variance"}),
        (CURVE, 3, {"criterion": "D", "targets": ["a / k"]}),
        (CURVE, 6, {"criterion": "shannon"}),
        (CURVE, 6, {"criterion": "shannon", "targets": ["k"]}),
        (CURVE, 6, {"criterion": "squared-error"}),
        ("bernoulli(logit=a - k * t)", 5, {"criterion": "shannon"}),
        ("poisson(8 * a * exp(-k * t))", 8, {"criterion": "shannon"}),
    ],
)
def test_gradients_match_finite_differences(response, runs, asked):
    study = ly.Study({"t": ly.Range(0, 3)}, PRIORS, response, **asked)
    rng = np.random.default_rng(1)
    design, direction = rng.uniform(0.2, 2.5, (runs, 1)), rng.standard_normal((runs, 1))
    with working() as options:
        criterion = criterion_for(study, options)
        first = criterion.objective(pool := allowed_runs(criterion), runs)
        for objective in filter(None, [first, criterion.next_objective(first, design, pool)]):
            objective, step = objective.sketch(0), 2e-3  # some kernels work in single precision
            above, below = (objective.value(design + s * step * direction) for s in (1, -1))
            gradient = objective.value_and_gradient(design)[1]
            slack = 2e-3 * np.linalg.norm(gradient) * np.linalg.norm(direction)
            assert np.vdot(gradient, direction) == pytest.approx(
                (above - below) / 2 / step, abs=slack
            )
            moved = np.vstack([design[:1], [[1.0]], design[2:]])
            assert objective.replaced(design, 1, moved[1:2]).item() == pytest.approx(
                objective.value(moved), abs=1e-4
            )


def cubic(factor=None, **limits):
    factor = factor or ly.Levels(GRID.tolist())
    priors = dict.fromkeys("abcd", "normal(0, 1)")
    return ly.Study({"x": factor}, priors, "normal(a + b*x + c*x^2 + d*x^3, 0.5)", **limits)


def gain(x):
    rows = np.vander(np.ravel(x), 4) / 0.5
    return np.linalg.slogdet(np.eye(4) + rows.T @ rows)[1] / 2


def test_levels_and_a_constraint():
    result = ly.design(cubic(constraints="x <= 0.5 and x != -1"), 5)
    assert result.value == pytest.approx(
        max(map(gain, combinations_with_replacement(GRID[1:7], 5)))
    )


def test_replicates_count_existing_runs():
    result = ly.design(cubic(max_replicates=1, existing=[1.0, -0.5]), 4)
    free = [x for x in GRID if x not in (1, -0.5)]
    assert result.value == pytest.approx(max(gain([1, -0.5, *x]) for x in combinations(free, 4)))


def test_candidates():
    allowed = np.random.default_rng(0).uniform(-1, 1, 10)
    result = ly.design(cubic(ly.Range(-1, 1), candidates=pd.DataFrame({"x": allowed})), 5)
    assert np.isin(result.runs, allowed).all()
    assert result.value == pytest.approx(max(map(gain, combinations_with_replacement(allowed, 5))))


@pytest.mark.parametrize("runs", [4, None])
def test_budget(runs):
    result = ly.design(cubic(cost="1 + 2 * x^2", budget=8), runs)
    designs = (
        x for n in ([runs] if runs else range(1, 9)) for x in combinations_with_replacement(GRID, n)
    )
    assert result.value == pytest.approx(
        max(gain(x) for x in designs if sum(1 + 2 * np.square(x)) <= 8)
    )


def test_a_mixture_has_the_simplex_lattice_as_its_optimum():
    study = ly.Study(
        {name: ly.Range(0, 1) for name in "xyz"},
        dict.fromkeys("abcdef", "guess(0)"),
        "normal(a*x + b*y + c*z + d*x*y + e*x*z + f*y*z, 1)",
        constraints="x + y + z == 1",
    )
    result = ly.design(study, 6, criterion="D", effort=0.3)
    assert sorted(np.sort(result.runs).tolist()) == [[0, 0, 1]] * 3 + [[0, 0.5, 0.5]] * 3


def test_categorical_levels_come_back_by_name():
    factors = {"site": ly.Levels(["arm", "leg", "=hip"]), "x": ly.Range(0, 1)}
    study = ly.Study(factors, {"b": "guess(0)"}, "normal(interactions(b), 1)", criterion="D")
    table = ly.design(study, 6).table
    assert {*zip(table.site, table.x, strict=True)} == {
        (s, x) for s in factors["site"].levels for x in (0, 1)
    }


@settings(max_examples=10)
@given(st.floats(0.45, 1.4), st.floats(-0.3, 0.3), st.floats(0, 0.15), st.integers(0, 99))
def test_limits_hold_in_the_printed_design(radius, cut, gap, seed):
    study = ly.Study(
        {"x": ly.Range(-1, 1, min_gap=gap), "z": ly.Range(-1, 1)},
        {"b": "normal(0, 1)"},
        "normal(linear(b), 1)",
        constraints=[f"x^2 + z^2 <= {radius}^2", f"z - 0.2 * x > {cut}"],
    )
    x, z = ly.design(study, 3, seed=seed, effort=0.05).table.to_numpy().T
    assert (np.hypot(x, z) <= radius + 1e-9).all()
    assert (z - 0.2 * x > cut).all()
    assert (abs(np.array([x, z])) <= 1).all()
    assert np.diff(np.sort(x)).min() >= gap - 1e-9


@settings(max_examples=10)
@given(st.integers(2, 6), st.integers(1, 3), st.floats(1.05, 2), st.integers(0, 99))
def test_replicates_and_budget_hold(runs, most, allowance, seed):
    budget = 1.4 * runs * allowance
    study = cubic(max_replicates=most, cost="1 + 2 * x^2", budget=budget)
    x = ly.design(study, runs, seed=seed, effort=0.05).runs.ravel()
    assert len(x) == runs
    assert np.unique(x, return_counts=True)[1].max() <= most
    assert (1 + 2 * x**2).sum() <= budget + 1e-9


def test_gaps_that_fit_exactly():
    assert ly.design(cubic(ly.Range(-1, 1, min_gap=0.25)), 9).runs.ravel() == pytest.approx(GRID)


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        (cubic(constraints=["x > 0.5", "x < 0"]), "together"),
        (cubic(ly.Range(-1, 1), constraints=["x < 0", "x^2 > 2"]), r"x\^2 > 2\."),
        (cubic(ly.Range(-1, 1, min_gap=0.3)), "min_gap"),
        (cubic(max_replicates=1), "max_replicates"),
        (cubic(cost=2, budget=19), "budget"),
    ],
)
def test_impossible_limits_are_named(study, cause):
    with pytest.raises(ly.InputError, match=cause):
        ly.design(study, 10)


def test_the_same_seed_gives_the_same_design():
    study = ly.Study({"t": ly.Range(0, 3)}, PRIORS, CURVE, criterion="D")
    assert ly.design(study, 3, seed=5).to_dict() == ly.design(study, 3, seed=5).to_dict()


def test_a_time_limit_gives_a_valid_design():
    study = cubic(ly.Range(-1, 1, min_gap=0.1))
    result = ly.design(study, 8, time_limit=1e-3)
    assert result.stopped_early
    assert np.diff(result.runs.ravel()).min() >= 0.1 - 1e-9
    assert result.value == pytest.approx(gain(result.runs))


def test_size_finds_the_fewest_runs():
    study = ly.Study({"x": ly.Range(0, 1)}, {"b": "normal(0, 1)"}, "normal(b * x, 1)")
    assert ly.size(study, gain=np.log(1 + 5.5) / 2).runs == 6
    assert ly.size(study, precision={"b": (1 + 2.5) ** -0.5}).runs == 3
    with pytest.raises(ly.NoAnswer, match="4 runs"):
        ly.size(study, gain=5, max_runs=4)


def test_runs_anywhere_in_their_windows_keep_the_efficiency():
    study = ly.Study({"t": ly.Range(0, 5)}, {"k": "guess(1)"}, "normal(exp(-k * t), 1)")
    table = ly.design(study, 2, criterion="D", windows=0.95).table
    ends = table[["t_from", "t_to"]].to_numpy()
    assert (ends * np.exp(1 - ends)) ** 2 == pytest.approx(0.953, abs=0.003)


def test_many_runs_come_close_to_the_approximate_optimum():
    priors = {"v": "uniform(5, 20)", "km": "loguniform(1, 9)", "ki": "loguniform(0.5, 4)"}
    factors = {"s": ly.Range(0, 50), "i": ly.Range(0, 10)}
    study = ly.Study(factors, priors, "normal(v * s / (km * (1 + i / ki) + s), 0.5)", criterion="D")
    assert ly.design(study, 500).efficiency_bound > 0.98


def test_one_more_run_compiles_nothing(caplog):
    study = ly.Study({"t": ly.Range(0, 3)}, {"a": "guess(1)", "k": "guess(1)"}, CURVE)
    ly.design(study, 3, criterion="D")
    with jax.log_compiles():
        ly.design(study, 4, criterion="D")
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("name", ["D", "A"])
def test_closed_form_exchanges_match_the_objective(name):
    design, options = GRID[[0, 1, 4, 6, 8], None], GRID[:, None]
    with working() as settings:
        objective = criterion_for(cubic(criterion=name), settings).objective(options, 5)
        form = objective.closed_form(design[0])
        gains = form.exchanges(form.vectors(design)).gains(form.vectors(options).T)
        levels = objective.replaced(design, 1, options) - objective.value(design)
    assert gains[1] == pytest.approx(levels * (4 if name == "D" else 1), abs=2e-3)
