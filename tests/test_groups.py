"""Groups, correlated noise and counts, against closed forms and brute force."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import lindley as ly

SPAN, STANDARD = {"x": ly.Range(-1, 1)}, "normal(0, 1)"
GUESSES = {"a": "guess(0)", "b": "guess(1)"}


def log_det(matrix):
    return np.linalg.slogdet(matrix)[1]


def same(members):
    return np.equal.outer(members, members)


def normal_information(rows, covariance, changes=()):
    inverse = np.linalg.inv(covariance)
    of_spreads = [[np.trace(inverse @ a @ inverse @ b) / 2 for a in changes] for b in changes]
    return log_det(rows.T @ inverse @ rows) + (log_det(of_spreads) if changes else 0)


def assert_near(result, truth, error):
    assert result.estimate.interval is None and result.error < error
    assert abs(result.value - truth) < 4 * result.error + 1e-4


@settings(max_examples=10)
@given(st.lists(st.integers(1, 4), min_size=3, max_size=5), st.integers(0, 99))
def test_a_linear_mixed_model_with_unknown_variances(sizes, seed):
    block = np.repeat(np.arange(len(sizes) + 1), [*sizes, 3])
    x = np.random.default_rng(seed).uniform(-1, 1, len(block))
    parameters = GUESSES | {"v": "guess(0.7)", "w": "guess(0.2)"}
    group = ly.Group(2, 2, effects={"u": "normal(0, sqrt(v))"})
    study = ly.Study(SPAN, parameters, "normal(a + b*x + u, sqrt(w))", groups={"block": group})
    found = ly.evaluate(study, {"x": x, "block": [f"plate {k}" for k in block]}, criterion="D")
    rows, unit = np.vander(x, 2), np.eye(len(x))
    truth = normal_information(rows, 0.7 * same(block) + 0.2 * unit, [1.0 * same(block), unit])
    assert (found.value, found.error) == (pytest.approx(truth, abs=1e-5), 0)


def test_correlated_random_slopes():
    effects = {"u, v": "multinormal([a, b], [0.5, 0.8], 0.6)"}
    study = ly.Study(
        SPAN, GUESSES, "normal(u + v*x, 0.3)", groups={"g": ly.Group(7, 3, 1, effects)}
    )
    best = ly.design(study, criterion="D")
    rows = np.vander(best.runs[:3, 0], 2, increasing=True)
    covariance = rows @ [[0.25, 0.24], [0.24, 0.64]] @ rows.T + 0.09 * np.eye(3)
    assert set(best.runs[:, 0]) == {-1, 1}
    assert best.value == pytest.approx(normal_information(rows, covariance) + 2 * math.log(7))


@pytest.mark.parametrize("within", ["g", None])
def test_nested_and_crossed_groups(within):
    groups = {
        "g": ly.Group(3, effects={"u": "normal(0, 2)"}),
        "h": ly.Group(2, 2 if within else 6, effects={"v": STANDARD}, within=within),
    }
    priors = dict.fromkeys("ab", STANDARD)
    best = ly.design(ly.Study(SPAN, priors, "normal(a + b*x + u + v, 0.5)", groups=groups))
    x, g, h = best.runs.T
    assert (len(set(g)), len(set(h)), len(set(zip(g, h, strict=True)))) == (
        3,
        6 if within else 2,
        6,
    )
    rows, covariance = np.vander(x, 2), 4 * same(g) + same(h) + 0.25 * np.eye(12)
    precision = np.eye(2) + rows.T @ np.linalg.solve(covariance, rows)
    assert best.method == "closed form"
    assert best.value == pytest.approx(log_det(precision) / 2)
    assert precision[0, 0] == pytest.approx(1 + 12 / 0.25)  # the slope is clear of the effects
    assert best.standard_deviations()["b"] == pytest.approx(1 / 7)
    assert_near(ly.evaluate(best.study, best, rule="sobol"), best.value, 0.011)


def test_a_split_plot_matches_the_published_optimum():
    """Jones and Goos (2012), on three levels."""
    factors = {"w": ly.Levels([-1, 0, 1], per="plot"), "s": ly.Levels([-1, 0, 1])}
    groups = {"plot": ly.Group(4, 5, effects={"u": STANDARD})}
    study = ly.Study(factors, {"b": "guess(0)"}, "normal(quadratic(b) + u, 1)", groups=groups)
    best = ly.design(study, criterion="D")
    assert math.exp(best.value) == pytest.approx(2684.444, abs=1e-3)
    assert (best.table.groupby("plot").w.nunique() == 1).all()


def test_even_spacing_is_best_for_a_mean_in_correlated_noise():
    noise = {"y": ly.Correlation("t", "tau")}
    parameters = {"m": "guess(0)", "tau": 2}
    study = ly.Study({"t": ly.Range(0, 10)}, parameters, "normal(m, 1)", correlation=noise)
    best = ly.design(study, 6, criterion="D")
    assert best.runs.ravel() == pytest.approx(np.linspace(0, 10, 6), abs=0.01)
    assert math.exp(best.value) == pytest.approx(1 + 5 * math.tanh(0.5), rel=1e-5)


def test_an_unknown_length_scale():
    noise, t = {"y": ly.Correlation("t", "tau")}, np.array([0, 0.5, 2, 0, 1])
    study = ly.Study(
        {"t": ly.Range(0, 2)},
        {"m": "guess(0)", "tau": "guess(1.5)"},
        "normal(m, 1)",
        groups={"g": ly.Group(2, 2)},
        correlation=noise,
    )
    g, apart = np.array([1, 1, 1, 2, 2]), abs(t[:, None] - t)
    covariance = np.exp(-apart / 1.5) * same(g)
    truth = normal_information(np.ones((5, 1)), covariance, [covariance * apart / 1.5**2])
    assert ly.evaluate(study, {"t": t, "g": g}, criterion="D").value == pytest.approx(
        truth, abs=1e-5
    )


def binary_chances(a, sd, x, effect=lambda z: z):
    """Of every outcome of one member, (..., outcomes), on a fine grid of its effect."""
    z = special.ndtri((np.arange(400) + 0.5) / 400)
    p = special.expit((a[..., None] + sd[..., None] * effect(z))[..., None] + x)
    outcomes = np.array(list(itertools.product([0, 1], repeat=len(x))))
    return np.exp(np.log(p) @ outcomes.T + np.log1p(-p) @ (1 - outcomes.T)).mean(axis=-2)


@pytest.mark.parametrize(
    ("law", "term", "effect"),
    [
        ("normal(a, sd)", "u", lambda z: z),
        ("uniform(-2, 2)", "a + sd*u", lambda z: 4 * special.ndtr(z) - 2),
    ],
)
def test_binary_information_against_a_sum_over_outcomes(law, term, effect):
    x, step = np.array([-1, 0, 0, 1.0]), 1e-5
    a, sd = np.array([0.5, 0.5 + step, 0.5]), np.array([1.5, 1.5, 1.5 + step])
    chances = binary_chances(a, sd, x, effect)
    slopes = (chances[1:] - chances[0]) / step
    groups = {"g": ly.Group(20, 4, effects={"u": law})}
    parameters = {"a": "guess(0.5)", "sd": "guess(1.5)"}
    study = ly.Study(SPAN, parameters, f"bernoulli(logit={term} + x)", groups=groups)
    found = ly.evaluate(study, {"x": np.tile(x, 20), "g": np.arange(80) // 4}, criterion="D")
    assert_near(found, log_det(20 * slopes / chances[0] @ slopes.T), 0.01)


def test_the_binary_gain_against_a_sum_over_outcomes():
    x, grid = np.array([-1, 1.0]), special.ndtri((np.arange(40) + 0.5) / 40)
    a, z = (axis.ravel() for axis in np.meshgrid(grid, grid))
    one = binary_chances(a, np.exp(0.3 * z), x)
    joint = np.einsum("ti,tj,tk,tl->tijkl", one, one, one, one).reshape(len(a), -1)
    groups = {"g": ly.Group(4, 2, effects={"u": "normal(a, sd)"})}
    priors = {"a": STANDARD, "sd": "lognormal(0, 0.3)"}
    study = ly.Study(SPAN, priors, "bernoulli(logit=u + x)", groups=groups)
    found = ly.evaluate(study, {"x": np.tile(x, 4), "g": np.arange(8) // 2})
    assert_near(found, special.rel_entr(joint, joint.mean(axis=0)).sum(axis=1).mean(), 0.015)


@pytest.mark.parametrize("nested", [False, True])
def test_quadrature_on_a_linear_model_in_disguise(nested):
    """The cube of a cube root cannot be proved linear. Nested, there are four effects."""
    groups = {"g": ly.Group(5, None if nested else 6, effects={"u": "lognormal(a, sd)"})}
    mean = "log(sqrt(u) * sqrt(u) + 0*x)"
    if nested:
        groups["h"] = ly.Group(3, 2, effects={"v": "lognormal(log(u), 0.3)"}, within="g")
        mean = mean.replace("u", "v")
    parameters = GUESSES | {"sd": "guess(0.5)"}
    study = ly.Study(SPAN, parameters, f"normal({mean} + b*x, 0.4)", groups=groups, criterion="D")
    x, g, h = np.tile([-1, 1, 0, 1, -1, 0.5], 5), np.arange(30) // 6, np.arange(30) // 2
    found = ly.evaluate(study, {"x": x, "g": g, "h": h}, accuracy=0.02)
    covariance = 0.25 * same(g) + 0.09 * nested * same(h) + 0.16 * np.eye(30)
    assert "simulated" in found.method
    assert_near(found, normal_information(np.vander(x, 2), covariance, [1.0 * same(g)]), 0.02)
    if not nested:
        shrinkage = 1 - math.sqrt(0.25 / (0.25 + 0.16 / 6))
        assert found.diagnostics.shrinkage["u"] == pytest.approx(shrinkage, abs=1e-3)


def test_an_ode_equals_its_closed_form():
    groups = {"g": ly.Group(10, 3, effects={"k": "lognormal(log(K), sd)"})}
    sections = {"t": ly.Range(0, 5)}, {"K": "guess(0.5)", "sd": "guess(0.3)"}
    ode = ly.Ode("t", {"c": ly.State(initial=1, rate="-k * c")})
    solved = ly.Study(*sections, "normal(c, 0.05)", ode=ode, groups=groups, criterion="D")
    plain = ly.Study(*sections, "normal(exp(-k * t), 0.05)", groups=groups, criterion="D")
    runs = {"t": np.tile([0.5, 2, 4], 10), "g": np.arange(30) // 3}
    ours, truth = (ly.evaluate(study, runs, first_order=True) for study in (solved, plain))
    assert ours.value == pytest.approx(truth.value, abs=1e-4)
    ours, truth = (ly.evaluate(study, runs, accuracy=0.1) for study in (solved, plain))
    assert ours.value == pytest.approx(truth.value, abs=2e-3)  # on the same simulated members


def test_the_sizes_of_arms_are_chosen():
    """Neyman's allocation: members in proportion to the standard deviation of their means."""
    factors = {"x": ly.Levels([0, 1], per="g")}
    groups = {"g": ly.Group(1000, 2, 2, {"u": STANDARD})}
    response = "normal(a + b*x + (1 + 2*x) * u, 1e-3)"
    best = ly.design(
        ly.Study(factors, GUESSES, response, groups=groups, targets="b"), criterion="A"
    )
    assert best.table.groupby("x").g.nunique().tolist() == [250, 750]
    assert best.value == pytest.approx(-16 / 1000, rel=1e-4)


def test_counts_and_distinct_values_against_every_design():
    levels, limits = (
        [0, 1, 2, 4, 8],
        ["count(x == 0) >= 3", "distinct(x) <= 3", "count(x > 3) <= 2"],
    )
    response = "normal(a + b * x / (c + x), 1)"
    study = ly.Study(
        {"x": ly.Levels(levels)}, GUESSES | {"c": "guess(2)"}, response, constraints=limits
    )
    every = np.array(list(itertools.combinations_with_replacement(levels, 8)))
    allowed = [d for d in every if sum(d == 0) >= 3 and len(set(d)) <= 3 and sum(d > 3) <= 2]
    x = np.array(allowed)
    rows = np.stack([x**0, x / (2 + x), x / (2 + x) ** 2], axis=-1)
    best = ly.design(study, 8, criterion="D")
    assert best.value == pytest.approx(log_det(rows.mT @ rows).max())
    assert "distinct(x) <= 3" in ly.evaluate(study, [0, 0, 0, 1, 2, 8], criterion="D").notes[0]


@settings(max_examples=4)
@given(st.integers(2, 30), st.integers(3, 4), st.integers(1, 3), st.integers(0, 99))
def test_limits_hold_within_members(count, runs, arms, seed):
    factors = {"t": ly.Range(0, 8, min_gap=0.5), "heat": ly.Range(1, 2, per="experiment")}
    group = ly.Group(count, runs, arms, {"u": "lognormal(a, 0.3)"}, "count(t <= 0.7) == 2")
    response = "normal(u * exp(-b * heat * t), 0.1)"
    study = ly.Study(factors, GUESSES, response, groups={"g": group}, constraints="t < 1 or t > 3")
    table = ly.design(study, criterion="D", first_order=True, seed=seed, effort=0.1).table
    t = table.t.to_numpy().reshape(count, runs)
    assert (np.diff(t) >= 0.5 - 1e-9).all() and ((t <= 0.7).sum(axis=1) == 2).all()
    assert ((t < 1) | (t > 3)).all() and table.heat.nunique() == 1
    assert len(np.unique(t, axis=0)) <= arms


def blocked(**changes):
    groups = {"g": ly.Group(**{"count": 4, "runs": 2, "effects": {"u": "normal(0, s)"}} | changes)}
    factors = SPAN | {"w": ly.Levels([0, 1], per="g")}
    parameters = GUESSES | {"s": "guess(1)", "sd": "guess(1)"}
    return ly.Study(factors, parameters, "normal(a + b*x + u, sd)", groups=groups, criterion="D")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ly.evaluate(blocked(), {"x": [0, 1], "w": [0, 0]}), "no column 'g'"),
        (lambda: ly.evaluate(blocked(), [[0, 0, 1], [1, 1, 1]]), "w is set once for each g"),
        (lambda: ly.design(blocked(), 9), "hold 8 runs, not 9"),
        (lambda: blocked(runs=[2, 3]), "4 members but lists 2 sizes"),
        (lambda: ly.design(blocked(constraints="count(x > 0) == 3")), r"meets count\(x > 0\) == 3"),
        (lambda: ly.design(blocked(runs=1)), "No design can estimate s, sd"),
        (lambda: blocked(effects={"u": "discrete([0, 1])"}), "continuous distribution"),
        (lambda: ly.design(blocked(effects={"u": "normal(0, a)"})), "Effect u has no distribution"),
        (lambda: blocked(constraints="count(x > 0) > x"), "outside count"),
    ],
)
def test_one_message_names_the_cause(call, words):
    with pytest.raises(ly.LindleyError, match=words):
        call()


def test_weights_on_plans():
    factors, groups = (
        {"x": ly.Levels([0, 1], per="g")},
        {"g": ly.Group(9, 2, effects={"u": STANDARD})},
    )
    study = ly.Study(factors, GUESSES, "normal(a + b*x + (1 + 2*x) * u, 1e-3)", groups=groups)
    best = ly.design(study, criterion="A", targets="b", approximate=True)
    assert dict(zip(best.runs[:, 0], best.weights, strict=True)) == {0: 0.25, 1: 0.75}
    assert best.value == pytest.approx(-16, rel=1e-4)
    assert best.rounded.value == pytest.approx(-(1 / 2 + 9 / 7), rel=1e-4)


def test_windows_hold_when_each_member_slips_in_its_own_way():
    groups = {"g": ly.Group(6, 3, 2, {"u": "lognormal(a, 0.3)"})}
    factors, response = {"t": ly.Range(0, 8, min_gap=0.3)}, "normal(u * exp(-b * t), 0.1)"
    study = ly.Study(factors, GUESSES, response, groups=groups, criterion="D", first_order=True)
    best, rng = ly.design(study, windows=0.9), np.random.default_rng(0)
    alike = [np.tile(ends, 6) for ends in itertools.product([0, 1], repeat=3)]
    times = [
        best.windows[ends, np.arange(18), 0] for ends in [*alike, *rng.integers(2, size=(8, 18))]
    ]
    slips = [ly.evaluate(study, {"t": t, "g": best.runs[:, 1]}) for t in times]
    assert not any(slip.notes for slip in slips)
    assert 0.9 <= math.exp((min(slip.value for slip in slips) - best.value) / 2) < 0.92


def test_each_member_has_its_listed_size():
    table = ly.design(blocked(runs=[3, 4, 3, 2]), effort=0.1).table
    assert table.g.tolist() == [1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4]


def test_the_gain_from_many_members_in_disguise():
    groups = {"g": ly.Group(5000, 2, effects={"u": "lognormal(a, 0.5)"})}
    priors, response = dict.fromkeys("ab", STANDARD), "normal(log(u + 0*x) + b*x, 0.4)"
    runs = {"x": np.tile([-1, 1], 5000), "g": np.arange(10_000) // 2}
    found = ly.evaluate(ly.Study(SPAN, priors, response, groups=groups), runs)
    assert "fewer members" in found.method
    assert_near(found, (math.log1p(5000 / 0.33) + math.log1p(10_000 / 0.16)) / 2, 0.02)


def test_the_gain_when_the_data_say_little_about_each_effect():
    """The effect's posterior then follows its mean, by many of its own standard deviations."""
    groups = {"g": ly.Group(6, 2, effects={"u": "lognormal(a, 0.05)"})}
    study = ly.Study(SPAN, {"a": "normal(0, 1)"}, "normal(log(u + 0*x), 1)", groups=groups)
    found = ly.evaluate(study, {"x": np.zeros(12), "g": np.arange(12) // 2}, accuracy=0.03)
    assert found.method == "importance sampling"
    assert_near(found, math.log1p(6 / (0.05**2 + 1 / 2)) / 2, 0.04)


def test_a_label_is_the_same_member_however_it_is_spaced():
    groups = {"g": ly.Group(2, 2, effects={"u": "normal(a, 1)"})}
    study = ly.Study(SPAN, {"a": "normal(0, 1)"}, "normal(u + x, 1)", groups=groups)
    runs = {"x": [0, 1, 0, 1], "g": ["North A", " North\u00a0A ", "South", "South"]}
    assert ly.evaluate(study, runs).value == pytest.approx(math.log1p(2 / 1.5) / 2)
    with pytest.raises(ly.InputError, match="sums up"):
        ly.evaluate(study, {"x": [0, 1, 1], "g": ["A", "A", "Total"]})
