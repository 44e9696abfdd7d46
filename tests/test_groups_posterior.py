"""Posteriors from grouped data, against closed forms and brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp, roots_hermitenorm, softmax
from scipy.stats import multivariate_normal

import lindley as ly

SIZES, SD, NOISE = [1, 4, 3, 4, 2], 0.8, 0.5


def line(**changes):
    """A line with an intercept for each subject. Everything is jointly normal."""
    given = {
        "factors": {"x": ly.Range(-1, 1), "dose": ly.Range(0, 1, per="subject")},
        "parameters": {"a": "normal(0, 1)", "b": "normal(0, 1)"},
        "model": f"normal(u + b*x + dose, {NOISE})",
        "groups": {"subject": ly.Group(4, 2, effects={"u": f"normal(a, {SD})"})},
    }
    return ly.Study(**given | changes)


@pytest.fixture(scope="module")
def data():
    rng, member = np.random.default_rng(0), np.repeat(np.arange(len(SIZES)), SIZES)
    x, dose = rng.uniform(-1, 1, len(member)), member / 4
    y = 0.5 + rng.normal(0, SD, len(SIZES))[member] - x + dose + rng.normal(0, NOISE, len(x))
    names = np.array(["Ann", "Bo", "7", "Di", "Ed"])[member]
    return pd.DataFrame({"subject": names, "x": x, "dose": dose, "y": y})


def same(column):
    return np.asarray(column)[:, None] == np.asarray(column)


def conjugate(rows, covariance, y):
    """For y = rows @ theta + noise and a standard normal theta: mean, covariance and evidence."""
    after = np.linalg.inv(np.eye(rows.shape[1]) + rows.T @ np.linalg.solve(covariance, rows))
    evidence = multivariate_normal(cov=covariance + rows @ rows.T).logpdf(y)
    return after @ rows.T @ np.linalg.solve(covariance, y), after, evidence


def assert_agrees(found, means, sds, evidence, tolerance=0.03):
    assert np.array([*found.mean.values()]) / sds == pytest.approx(means / sds, abs=tolerance)
    assert [*found.sd.values()] == pytest.approx(sds, rel=tolerance)
    assert found.log_evidence == pytest.approx(evidence, abs=tolerance)
    assert found.to_dict()["converged"]
    assert not found.contradictions


def test_a_linear_mixed_model_from_two_files_matches_the_closed_form(data, tmp_path):
    data = data.assign(y=data.y.mask(data.index == 2)).sample(frac=1, random_state=0)
    data[:6].to_csv(first := tmp_path / "first.csv", index=False)
    data[6:].to_csv(second := tmp_path / "second.csv", index=False)
    found, seen = ly.next(line(), [first, second], criterion="D"), data.dropna()
    covariance = SD**2 * same(seen.subject) + NOISE**2 * np.eye(len(seen))
    rows = np.column_stack([np.ones(len(seen)), seen.x])
    mean, after, evidence = conjugate(rows, covariance, seen.y - seen.dose)
    assert_agrees(found.posterior, mean, np.sqrt(after.diagonal()), evidence)
    assert found.posterior.members == {"subject": 5}
    # New members follow the data's 7, and their information adds to that of the data.
    assert sorted(found.table.subject) == [8, 8, 9, 9, 10, 10, 11, 11]
    added = np.diag([4 / (SD**2 + NOISE**2 / 2), 8 / NOISE**2])
    total = np.linalg.inv(after) - np.eye(2) + added
    assert found.value == pytest.approx(np.linalg.slogdet(total)[1], abs=1e-3)


@pytest.mark.parametrize("within", ["subject", None])
def test_two_groups_with_correlated_lognormal_noise_match_the_closed_form(data, within):
    data = data.assign(day=np.arange(len(data)) % 2, y=np.exp(data.y))
    study = line(
        model=f"lognormal(u + w + b*x + dose, {NOISE})",
        groups={
            "subject": ly.Group(4, effects={"u": f"normal(a, {SD})"}),
            "day": ly.Group(2, 4, effects={"w": "normal(0, 0.3)"}, within=within),
        },
        correlation={"y": ly.Correlation("x", 0.4)},
    )
    subject, day, x = same(data.subject), same(data.day), data.x.to_numpy()
    covariance = SD**2 * subject + 0.09 * day * (subject if within else 1)
    covariance += NOISE**2 * np.exp(-abs(x[:, None] - x) / 0.4) * day * subject
    logs = np.log(data.y)
    mean, after, evidence = conjugate(np.column_stack([x**0, x]), covariance, logs - data.dose)
    assert_agrees(ly.update(study, data), mean, np.sqrt(after.diagonal()), evidence - logs.sum())


def test_binary_data_with_an_unknown_spread_match_brute_force():
    rng, x = np.random.default_rng(1), np.linspace(-1, 1, 4)
    y = rng.random((30, 4)) < expit(rng.normal(0.5, 1.5, (30, 1)) + x)
    study = ly.Study(
        {"x": ly.Range(-1, 1)},
        {"a": "normal(0, 1)", "sd": "lognormal(0, 0.5)"},
        "bernoulli(1 / (1 + exp(-u - x)))",
        groups={"plot": ly.Group(10, 4, effects={"u": "normal(a, sd)"})},
    )
    found = ly.update(study, {"plot": np.arange(120) // 4, "x": np.tile(x, 30), "y": y.ravel()})

    grid, (nodes, weights) = np.linspace(-4, 4, 61), roots_hermitenorm(80)
    a, z = (axis.ravel() for axis in np.meshgrid(grid, grid))
    theta = np.column_stack([a, np.exp(z / 2)])
    logs = -(a**2 + z**2) / 2 + np.log((grid[1] - grid[0]) ** 2 / (2 * np.pi))
    chance = expit((theta[:, :1] + theta[:, 1:] * nodes)[..., None] + x)
    for own, count in zip(*np.unique(y, return_counts=True, axis=0), strict=True):
        logs += count * np.log(np.where(own, chance, 1 - chance).prod(2) @ weights / weights.sum())
    mean = softmax(logs) @ theta
    assert_agrees(found, mean, np.sqrt(softmax(logs) @ (theta - mean) ** 2), logsumexp(logs))


def test_a_known_member_matches_the_conjugate_result(data):
    found = ly.next(line(), data, 2, member="Bo", criterion="laplace")
    # The unknowns are a, b, and each subject's own standard normal.
    members = SD * (data.subject.to_numpy()[:, None] == np.array(data.subject.unique()))
    rows = np.column_stack([np.ones(len(data)), data.x, members])
    mean, after, _ = conjugate(rows, NOISE**2 * np.eye(len(data)), data.y - data.dose)
    u, b = np.array([1, 0, 0, SD, 0, 0, 0]), np.eye(7)[1]
    sd = np.sqrt(u @ after @ u)
    assert found.posterior.mean["u"] == pytest.approx(u @ mean, abs=0.04 * sd)
    assert found.posterior.sd["u"] == pytest.approx(sd, rel=0.03)
    assert found.table[["subject", "dose"]].to_numpy().tolist() == [["Bo", 0.25]] * 2
    new = u + np.outer(found.table.x, b)
    later = np.linalg.inv(np.linalg.inv(after) + new.T @ new / NOISE**2)
    assert found.value == pytest.approx(np.log(sd / np.sqrt(u @ later @ u)), abs=0.02)
    assert "The effects of subject Bo" in str(found)


def test_a_wild_row_in_grouped_data_is_reported(data):
    wild = data.assign(y=data.y + 8 * (data.index == 7))
    assert "far from" in " ".join(ly.update(line(), wild).contradictions)


def test_groups_without_effects_are_ordinary_data(data):
    plain = {"factors": {"x": ly.Range(-1, 1)}, "model": "normal(a + b*x, 1)"}
    found = ly.update(line(**plain, groups={"subject": ly.Group(4, 2)}), data)
    mean, after, evidence = conjugate(np.vander(data.x, 2, True), np.eye(len(data)), data.y)
    assert_agrees(found, mean, np.sqrt(after.diagonal()), evidence)


def test_mistakes_are_named(data, tmp_path):
    with pytest.raises(ly.InputError, match="no column 'subject'"):
        ly.update(line(), data.drop(columns="subject"))
    data.to_csv(first := tmp_path / "first.csv", index=False)
    data[1:2].assign(dose=1).to_csv(second := tmp_path / "second.csv", index=False)
    with pytest.raises(ly.InputError, match=r"second.csv, row 2: dose is set once for each subj"):
        ly.update(line(), [first, second])
    with pytest.raises(ly.InputError, match=r"no response from subject 'Anne'.*Ann"):
        ly.next(line(), data, member="Anne")
    with pytest.raises(ly.InputError, match="hold 8 runs, not 3"):
        ly.next(line(), data, 3)
    with pytest.raises(ly.InputError, match="lindley next"):
        ly.Adaptive(line())
