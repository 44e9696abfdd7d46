"""Designs with groups as a user meets them: tables, run sheets, sizes and reports."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import lindley as ly

# A mean m is estimated from n members of k runs with variance (4 + 1 / k) / n.
MEAN = """
[factors]
t = { range = [0, 8], unit = "h" }
[parameters]
m = "guess(10)"
[groups.batch]
count = 6
runs = 2
arms = 1
effects.u = "normal(0, 2)"
[responses]
y = "normal(m + u + 0 * t, 1)"
[design]
criterion = "D"
"""
TWO_ARMS = "batch,t\nA,1\nB,3\nA,2\nC,2\nB,3\nC,1\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mean.toml").write_text(MEAN)
    (tmp_path / "two.csv").write_text(TWO_ARMS)


def line(groups, **factors):
    return ly.Study(factors, {"b": "normal(0, 1)"}, "normal(linear(b), 1)", groups=groups)


def plans(table, group):
    own = table.drop(columns=["run", "y", group], errors="ignore")
    return sorted(sorted(map(tuple, one.to_numpy())) for _, one in own.groupby(table[group]))


def test_each_plan_is_shown_once_with_relative_errors_and_shrinkage(command):
    result = ly.evaluate("mean.toml", "two.csv")
    table = result.runs_table()
    assert table.title == "3 batches, 6 runs, in 2 arms"
    assert table.header == ["arm", "batches", "t (h)", "replicates"]
    assert table.rows == [["1", "2", "1", "1"], ["", "", "2", "1"], ["2", "1", "3", "2"]]
    found = command("evaluate", "mean.toml", "two.csv", "--json").json
    assert found["design"][:2] == [{"batch": 1, "t": 1}, {"batch": 2, "t": 3}]
    assert found["relative_errors"]["m"] == pytest.approx(10 * (4.5 / 3) ** 0.5)
    assert found["diagnostics"]["shrinkage"]["u"] == pytest.approx(1 - (4 / 4.5) ** 0.5)
    assert "12.25" in repr(result) and "u 6%" in repr(result)


def test_what_may_be_zero_has_no_relative_error():
    priors = {"a": "normal(0.1, 1)", "b": "normal(10, 1)"}
    groups = {"batch": ly.Group(3, 2, effects={"u": "normal(0, 1)"})}
    study = ly.Study({"t": ly.Range(0, 8)}, priors, "normal(a + b*t + u, 1)", groups=groups)
    found = ly.evaluate(study, "two.csv").relative_errors
    assert np.isnan(found["a"]) and found["b"] > 0


def test_a_run_sheet_is_read_back_and_replaced(command):
    for _ in range(2):
        first = command(
            "evaluate", "mean.toml", "two.csv", "--json", "--run-sheet", "--out", "s.csv"
        )
        assert first.status == 0, first.err
    again = command("evaluate", "mean.toml", "s.csv", "--json").json
    assert again["value"] == pytest.approx(first.json["value"])


def test_a_run_sheet_is_random_within_nested_members_but_keeps_times_in_order():
    groups = {"subject": ly.Group(3), "visit": ly.Group(2, 4, within="subject")}
    study = line(groups, t=ly.Range(0, 9, unit="min"), x=ly.Range(0, 99))
    x = np.arange(24)
    given = {"subject": x // 8, "visit": x // 4 % 2, "t": 1 - x % 2, "x": x}
    sheets = [ly.evaluate(study, given, seed=seed).run_sheet() for seed in range(60)]
    for sheet in sheets:
        assert list(sheet["subject"]) == list(1 + x // 8) and list(sheet["t"]) == [0, 0, 1, 1] * 6
        assert (sheet["x"] // 8).groupby(sheet["subject"]).nunique().max() == 1
        assert (sheet["x"] // 4).groupby(sheet["visit"]).nunique().max() == 1
    assert {sheet["x"][0] for sheet in sheets} == set(range(1, 24, 2))


def test_members_keep_their_sizes_and_crossed_ones_their_pattern():
    unequal = line({"block": ly.Group(runs=[2, 1, 2])}, x=ly.Range(0, 9))
    crossed = line({"row": ly.Group(3), "column": ly.Group(3)}, x=ly.Range(0, 9))
    blocks = pd.DataFrame({"block": [1, 1, 2, 3, 3], "x": range(5)})
    square = pd.DataFrame({"row": np.arange(9) // 3, "column": np.arange(9) % 3, "x": range(9)})
    corners = set()
    for seed in range(12):
        sheet = ly.evaluate(unequal, blocks, seed=seed).run_sheet()
        assert list(sheet["block"]) == [1, 1, 2, 3, 3]
        assert plans(sheet, "block") == plans(blocks, "block")
        sheet = ly.evaluate(crossed, square, seed=seed).run_sheet()
        for name in ("row", "column"):
            assert plans(sheet[[name, "x"]], name) == plans(square[[name, "x"]], name)
        corners.add(sheet["x"][0])
    assert len(corners) > 3


@pytest.mark.parametrize(
    ("goal", "members"),
    [(["--precision", "m=0.3001"], 50), (["--precision", "m=1.3"], 3), (["--gain", 1], 13)],
)
def test_size_counts_members(command, goal, members):
    found = command("size", "mean.toml", *goal, "--json").json
    assert (found["members"], found["runs"], found["proved"]) == (members, 2 * members, False)
    assert members - 1 in [one["members"] for one in found["sizes"]]


def test_size_without_a_goal_and_beyond_reach(command):
    sizes = ly.size("mean.toml")
    assert list(sizes.table["members"]) == [1, 3, 6, 12] and "number of batches" in repr(sizes)
    assert np.allclose(sizes.table["sd(m)"] ** 2, 4.5 / sizes.table["members"])
    refused = command("size", "mean.toml", "--gain", 9, "--max-runs", 21)
    assert refused.status == 1 and "10 batches, the most allowed" in refused.err


def test_weights_belong_to_members():
    table = pd.read_csv("two.csv")
    table["weight"] = table["batch"].map({"A": 1, "B": 2, "C": 1})
    result = ly.evaluate("mean.toml", table)
    assert result.value == pytest.approx(-np.log(4.5))
    assert [row[1] for row in result.runs_table().rows] == ["0.5000", "", "0.5000"]
    with pytest.raises(ly.InputError, match="all the runs of one batch the same weight"):
        ly.evaluate("mean.toml", table.assign(weight=range(1, 7)))


def test_the_band_is_that_of_the_population():
    ax = ly.plots.predictive(ly.evaluate("mean.toml", "two.csv"), Figure().add_subplot())
    for area, sd in zip(ax.collections, (5**0.5, 2), strict=False):
        heights = area.get_paths()[0].vertices[:, 1]
        assert [heights.min(), heights.max()] == pytest.approx(
            stats.norm.interval(0.9, 10, sd), 0.02
        )
    assert [text.get_text() for text in ax.texts] == ["arm 1 (n = 2)", "arm 2 (n = 1)"]


@pytest.mark.parametrize("verb", [["evaluate", "two.csv"], ["compare", *["two.csv"] * 2], ["size"]])
def test_a_report(command, tmp_path, verb):
    done = command(verb[0], "mean.toml", *verb[1:], "--report", "report.html")
    assert done.status == 0, done.err
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("batches", "relative (%)", "Shrinkage", "<img"))
    assert "assumptions" not in page and "model is slow" not in page


def test_what_cannot_be_done_is_refused():
    result = ly.evaluate("mean.toml", "two.csv")
    for call in (ly.sensitivity, ly.plots.profile, ly.plots.gain, ly.plots.equivalence):
        with pytest.raises(ly.InputError, match="groups"):
            call(result)
    with pytest.raises(ly.InputError, match="one outermost group"):
        ly.size(line({"block": ly.Group(runs=[2, 3])}, x=ly.Range(0, 1)))
