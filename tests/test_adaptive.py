"""The ask-and-tell loop."""

from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import lindley as ly
from lindley.posterior.strata import Stratum

X = {"x": ly.Range(-1, 1)}
NORMALS = {"a": "normal(0, 1)", "b": "normal(0, 1)"}
LINE = ly.Study(X, NORMALS, "normal(a + b*x, 0.5)")


def run(loop, measure, steps):
    for _ in range(steps):
        asked = loop.ask()
        loop.tell(asked, measure(**asked))


def test_it_follows_the_conjugate_posterior_for_a_thousand_steps():
    rng, loop = np.random.default_rng(0), ly.Adaptive(LINE)
    x = rng.uniform(-1, 1, 1000)
    y = 4 - 3 * x + 0.5 * rng.normal(size=1000)
    for setting, result in zip(x, y, strict=True):
        loop.tell({"x": setting}, result)
    basis = np.vander(x, 2, increasing=True)
    covariance = np.linalg.inv(np.eye(2) + basis.T @ basis / 0.25)
    mean, sds = covariance @ basis.T @ y / 0.25, np.sqrt(np.diag(covariance))
    for summary, within in ((loop, 0.1), (loop.posterior, 0.01)):
        assert abs((list(summary.mean.values()) - mean) / sds).max() < within
        assert list(summary.sd.values()) == pytest.approx(sds, rel=within)


@pytest.mark.parametrize("sd", [5, 0.5, 1e-4])
def test_it_asks_for_the_best_run_at_any_noise(sd):
    loop = ly.Adaptive(ly.Study(X, NORMALS, f"normal(a + b*x, {sd})"))
    for _ in range(30):
        loop.tell({"x": -1}, 0.0)
    assert loop.ask()["x"] > 0.9
    assert loop.gain == pytest.approx(np.log1p(2 / sd**2) / 2, rel=0.15)


@pytest.mark.parametrize("criterion", ["shannon", "squared-error"])
def test_it_serves_the_targets(criterion):
    model = "normal(3*a*(1 - x) + b*x, 1)"
    study = ly.Study({"x": ly.Levels([0, 0.5, 1])}, NORMALS, model, criterion=criterion)
    assert ly.Adaptive(study).ask() == {"x": 0}
    assert ly.Adaptive(study.asking(targets=["b"])).ask() == {"x": 1}


def test_it_tells_rivals_apart():
    rivals = {
        "flat": ly.Rival(model="normal(a, 1)"),
        "bump": ly.Rival(model="normal(a + 1 - x^2, 1)"),
    }
    loop, rng = (
        ly.Adaptive(ly.Study(X, {"a": "normal(0, 0.1)"}, rivals=rivals)),
        np.random.default_rng(0),
    )
    assert abs(loop.ask()["x"]) < 0.3
    run(loop, lambda x: 1 - x**2 + rng.normal(), 40)
    assert loop.posterior.models["bump"] > 0.99


def test_a_frequency_among_many_aliases(tmp_path):
    study = ly.Study(
        {"t": ly.Range(0, 300)}, {"w": "uniform(0, 1)"}, "bernoulli(0.5 + 0.45*cos(w*t))"
    )
    loop, rng = ly.Adaptive(study, tmp_path / "shots.csv"), np.random.default_rng(0)
    run(loop, lambda t: rng.random() < 0.5 + 0.45 * np.cos(0.7 * t), 120)
    shots, grid = pd.read_csv(tmp_path / "shots.csv"), np.linspace(0, 1, 20_001)
    chances = 0.5 + 0.45 * np.cos(np.outer(grid, shots.t))
    weights = special.softmax(stats.bernoulli.logpmf(shots.y, chances).sum(axis=1))
    sd = np.sqrt(weights @ (grid - weights @ grid) ** 2)
    assert weights[abs(grid - 0.7) < 0.003].sum() > 0.9
    assert loop.mean["w"] == pytest.approx(weights @ grid, abs=0.2 * sd)


def test_it_never_compiles_after_the_first_step():
    study = ly.Study(X, NORMALS, lambda x, a, b: ly.Normal(a * jnp.sin(3 * x + b), 0.3))
    loop, rng, events = ly.Adaptive(study), np.random.default_rng(0), []

    def listen(event, *_, **__):
        events.append(event)

    run(loop, lambda x: 0.0, 1)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        run(loop, lambda x: np.sin(3 * x) + 0.3 * rng.normal(), 60)
        assert not events
        jax.jit(lambda x: x + 1)(0)
        assert events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_new_loop_goes_on_exactly_where_the_last_stopped(tmp_path):
    factors = {"x": ly.Range(0, 3), "site": ly.Levels(["=arm", "leg, left"])}
    responses = {"u": 'normal(sin(a*x) + b*(site == "=arm"), 0.3)', "n": "poisson(exp(b))"}
    study, path = ly.Study(factors, NORMALS, None, responses), tmp_path / "data.csv"
    loop = ly.Adaptive(study, path)
    run(loop, lambda x, site: {"u": np.sin(x) / 3, "n": 1}, 8)
    loop.tell(loop.ask(), {"u": 0.1})
    loop.tell(loop.ask(), {"u": np.nan, "n": None})
    again = ly.Adaptive(study, path)
    assert (again.ask(), again.mean, again.count) == (loop.ask(), loop.mean, 9)
    assert ly.update(study, path).skipped == 1


@pytest.mark.parametrize(
    ("start", "added"),
    [
        ("", "x,y\n0.5,1.25\n"),
        ("y,x\n", "1.25,0.5\n"),
        ("Monday\r\nnote;Y;x (m)\r\nfirst;0,1;1", "\r\n;1,25;0,5\r\n"),
    ],
)
def test_a_file_keeps_its_layout(tmp_path, start, added):
    (path := tmp_path / "data.csv").write_bytes(start.encode())
    ly.Adaptive(LINE, path).tell({"x": 0.5}, 1.25)
    assert path.read_bytes().decode() == start + added
    assert ly.update(LINE, path).history.values[-1] == 1.25


@pytest.mark.parametrize(
    ("asked", "result", "words"),
    [({"x": 0}, 2, "impossible"), ({"t": 0}, 1, "keys: x"), ({"x": 0}, {"z": 1}, "keys: y")],
)
def test_a_bad_result_changes_nothing(tmp_path, asked, result, words):
    loop = ly.Adaptive(ly.Study(X, NORMALS, "bernoulli(logit=a + b*x)"), tmp_path / "data.csv")
    with pytest.raises(ly.InputError, match=words):
        loop.tell(asked, result)
    assert not loop.count
    assert not list(tmp_path.iterdir())


def test_limits_hold_until_nothing_is_left():
    levels = {"x": ly.Levels([-1, 0, 0.5, 1])}
    study = ly.Study(levels, NORMALS, "normal(a + b*x, 1)", max_replicates=2, constraints="x < 1")
    loop = ly.Adaptive(ly.update(study, {"x": [-1], "y": [0]}).study)
    run(loop, lambda x: 0.0, 5)
    assert sorted(loop.posterior.history.runs.ravel()) == [-1, -1, 0, 0, 0.5, 0.5]
    with pytest.raises(ly.NoAnswer, match="max_replicates = 2"):
        loop.ask()


def test_a_budget_buys_the_most_for_its_cost():
    study = ly.Study({"x": ly.Levels([1, 2])}, NORMALS, "normal(a*x, 5)", cost="x^4", budget=20)
    loop = ly.Adaptive(study)
    assert loop.ask() == {"x": 1}
    run(loop, lambda x: 0.0, 20)
    with pytest.raises(ly.NoAnswer, match="budget"):
        loop.ask()


def test_a_result_that_nothing_explains_is_taken_back(tmp_path):
    study = ly.Study(X, {"a": "uniform(0, 1)"}, "normal(a, 1e-160)")
    (path := tmp_path / "data.csv").write_text("x,y\n0,\n")
    loop = ly.Adaptive(study, path)
    with pytest.raises(ly.NoAnswer, match="was not recorded"):
        loop.tell({"x": 0}, 7)
    assert (loop.count, path.read_text()) == (0, "x,y\n0,\n")
    assert loop.mean["a"] == pytest.approx(0.5, abs=0.01)


def test_a_result_outlasts_an_interruption(tmp_path, monkeypatch):
    loop = ly.Adaptive(LINE, tmp_path / "data.csv")
    with monkeypatch.context() as patch:
        patch.setattr(Stratum, "absorb", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            loop.tell({"x": 0}, 1)
    assert ly.Adaptive(LINE, tmp_path / "data.csv").mean == loop.mean
    assert loop.mean["a"] == pytest.approx(0.8, abs=0.05)


def test_an_existing_run_counts_once_when_it_is_made():
    model, levels = "normal(a + b*x, 1)", {"x": ly.Levels([0, 1])}
    loop = ly.Adaptive(ly.Study(levels, NORMALS, model, max_replicates=2, existing={"x": [1]}))
    for x in (0, 0, 1):
        loop.tell({"x": x}, 0.0)
    assert loop.ask() == {"x": 1}
