"""Reports, plots, notebook tables and run sheets."""

import base64
import math
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from conftest import EXAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import lindley as ly
from lindley.report.plots import style

TITLE = "<script>alert(1)</script> & {{ 7 * 7 }}"
LEVELS = ["=1+1", r"$\nosuch$", "<b>bold</b>", "_low 水"]
AWKWARD = f"""
title = '{TITLE}'
[factors]
x = {{ range = [0, 1], unit = '$ per $' }}
kind = {{ levels = [{", ".join(f"'{level}'" for level in LEVELS)}] }}
[parameters]
b = "normal(0, 1)"
c = "normal(1, 1)"
[responses]
y = "normal(linear(b), 1)"
z = "normal(c * x, 1)"
[design]
runs = 6
criterion = "D"
"""
LINE = """
[factors]
x = { range = [-1, 1] }
[parameters]
a = "normal(0, 1)"
b = "normal(2, 1)"
[responses]
y = "normal(a + b*x, 0.5)"
[design]
runs = 4
"""


def line():
    parameters = {"a": "normal(0, 1)", "b": "normal(2, 1)"}
    return ly.Study({"x": ly.Range(-1, 1)}, parameters, "normal(a + b*x, 0.5)")


def axes():
    return Figure().add_subplot()


def lettering(page):
    """All the text in the page's pictures."""
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    trees = (ElementTree.fromstring(base64.b64decode(one)) for one in pictures)
    return {"".join(text.itertext()) for tree in trees for text in tree.findall(".//{*}text")}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    (folder / "study.toml").write_text(AWKWARD, "utf-8")
    result = ly.design(folder / "study.toml")
    result.report(folder / "report.html")
    return result, folder / "report.html"


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        (
            "design line.toml",
            ["evenly spread", "prior predictive", "along each factor", "equivalence theorem",
             "expected posterior width", "Gain against runs", "Noise 2 times", "rank 2 of 2",
             "[responses]", "Lindley (1956)"],
        ),
        ("design line.toml --criterion D --approximate", ["support points", "evenly", "Kiefer"]),
        ("evaluate line.toml a.csv", ["evenly spread", "As stated"]),
        ("evaluate line.toml b.csv --criterion D", ["singular", "cannot estimate"]),
        ("compare line.toml a.csv b.csv --criterion A", ["The value of each design", "2. b.csv"]),
        ("next line.toml a.csv --criterion D", ["Before and after the data", "<td>3.25</td>"]),
        ("size line.toml --gain 2", ["2 runs are the fewest", "Precision against runs"]),
        ("select --size 2 --sites sites.csv --length-scale 1", ["Map of the sites", "Shewry"]),
    ],
)  # fmt: skip
def test_every_command_writes_a_report(command, tmp_path, monkeypatch, words, wanted):
    monkeypatch.chdir(tmp_path)
    tables = {"a.csv": "x,y\n0,0.5\n1,3.25\n", "b.csv": "x\n1\n1\n", "line.toml": LINE}
    for name, text in (tables | {"sites.csv": "x,y\n0,0\n0,1\n1,0\n3,3\n"}).items():
        (tmp_path / name).write_text(text)
    assert command(*words.split(), "--seed", 7, "--report", "report.html").status == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    for text in [*wanted, f"lindley {words}", "Seed: 7", f"lindley {ly.__version__}", "<img"]:
        assert text in page
    headings = re.findall("<h2>(.*)</h2>", page)
    assert (headings[0], headings[-1]) == ("Answer", "To repeat and cite")


def test_a_design_within_another_result_has_its_own_report(tmp_path):
    found = ly.compare(line(), [-1, 1], [0, 1], criterion="D")
    found.designs[1].report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "evenly spread" in page and "As stated" in page


def test_a_hopeless_path_is_refused_before_the_work(command, tmp_path):
    done = command("design", EXAMPLES / "pk.toml", "--report", tmp_path / "no" / "report.html")
    assert (done.status, done.out) == (2, "")


def test_a_report_replaces_neither_an_input_nor_the_table(command, tmp_path):
    (matrix := tmp_path / "c.csv").write_text("2,1\n1,2\n")
    for outputs in (["--report", matrix], ["--out", same := tmp_path / "s.csv", "--report", same]):
        done = command("select", "--covariance", matrix, "--size", 1, *outputs)
        assert done.status == 2 and "overwritten" in done.err
    assert matrix.read_text() == "2,1\n1,2\n"


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_a_browser_needs_no_network_and_shows_text_as_text(awkward):
    from playwright.sync_api import sync_playwright

    address, requests, complaints = awkward[1].as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "requestfailed"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(address)
        assert page.title() == page.inner_text("h1") == TITLE
        assert set(LEVELS) <= set(page.locator("td").all_inner_texts())
        assert page.locator("script, b").count() == 0
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) > 8 and min(widths) > 0
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert not complaints


def test_text_stays_text_in_pictures_and_notebooks(awkward):
    result, path = awkward
    assert {*LEVELS, "x ($ per $)"} <= lettering(path.read_text("utf-8"))
    fragment = result._repr_html_()
    assert "<table" in fragment and "&lt;b&gt;bold" in fragment
    assert "<script" not in fragment and "<b>" not in fragment


@settings(max_examples=40)
@given(st.text(r"$\^_{}%a ", max_size=40))
def test_no_label_is_read_as_mathematics(text):
    ax = axes()
    label = ax.set_xlabel(style.text(text))
    assert label.get_window_extent().width >= 0  # bad mathematics raises here
    assert not re.search(r"(?<!\\)\$", label.get_text())


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_run_sheet_is_filled_in_and_read_back(command, awkward, tmp_path, ending):
    result, study = awkward[0], awkward[1].with_name("study.toml")
    path = tmp_path / f"runs.{ending}"
    write = "design", study, "--run-sheet", "--out", path
    assert command(*write).status == command(*write).status == 0
    sheet = pd.read_csv(path) if ending == "csv" else pd.read_excel(path, engine="openpyxl")
    assert list(sheet) == ["run", "x", "kind", "y", "z"] and sheet[["y", "z"]].isna().all(axis=None)
    runs = list(zip(sheet["x"], sheet["kind"].str.lstrip("'"), strict=True))
    planned = list(result.table.itertuples(index=False, name=None))
    assert runs != planned and sorted(runs) == sorted(planned)
    if ending == "csv":
        assert not sheet["kind"].str.startswith("=").any()
        sheet.assign(y=[*[0.0] * 5, None], z=[*[2.0] * 5, None]).to_csv(path, index=False)
    else:
        book = openpyxl.load_workbook(path)
        assert {cell.data_type for cell in book.active["C"]} == {"s"}
        for row in range(2, 7):
            book.active[f"D{row}"], book.active[f"E{row}"] = 0.0, 2.0
        book.save(path)
    assert "responses filled in" in command(*write).err
    found = command("next", study, path, "--runs", 1, "--json").json["posterior"]
    assert (found["rows_used"], found["rows_skipped"]) == (5, 1)
    x = sheet["x"][:5]
    conjugate = (1 + 2 * x.sum()) / (1 + x @ x)
    assert found["parameters"]["c"]["mean"] == pytest.approx(conjugate, abs=0.04)


def test_the_band_is_the_prior_predictive():
    ax = axes()
    assert ly.plots.predictive(ly.evaluate(line(), [-1, 0.5]), ax) is ax
    for area, noise in zip(ax.collections[:2], (0.25, 0), strict=True):
        x, y = area.get_paths()[0].vertices.T
        assert abs(y - 2 * x) == pytest.approx(1.645 * np.sqrt(1 + x**2 + noise), rel=0.06)
    dots = np.asarray(ax.collections[2].get_offsets())
    assert dots == pytest.approx(np.array([[-1, -2], [0.5, 1]]), abs=0.06)


def test_the_curves_of_a_straight_line():
    """With runs at -1 and x, the determinant is (1 + x)^2, and the variance is 1 + x^2 at best."""
    result = ly.evaluate(line(), [-1, 1], criterion="D")
    x, change = ly.plots.profile(result, axes()).lines[1].get_data()
    assert change[x > -0.9] == pytest.approx(2 * np.log((1 + x[x > -0.9]) / 2), abs=1e-4)
    x, worth = ly.plots.equivalence(result, axes()).lines[0].get_data()
    assert worth == pytest.approx((1 + x**2) / 2, abs=1e-6)
    runs, values = ly.plots.gain(result, axes()).lines[0].get_data()
    assert values.astype(float) == pytest.approx(2 * np.log(4 * runs.astype(float)))
    bars = ly.plots.precision(result, axes()).containers[1]
    assert [bar.get_width() for bar in bars] == pytest.approx([1 / 3, 1 / 3], rel=0.01)


def test_a_plot_that_does_not_fit_says_so():
    result = ly.evaluate(line(), [1, 1], criterion="D")
    for plot, said in ((ly.plots.sites, "Selection"), (ly.plots.equivalence, "not singular")):
        with pytest.raises(ly.InputError, match=said):
            plot(result, axes())
    with pytest.raises(ly.InputError, match="Did you mean 'x'"):
        ly.plots.predictive(result, axes(), factor="X")


def test_a_report_spares_a_simulator(tmp_path):
    calls = []

    def simulator(x, k):
        calls.append(x)
        return ly.Normal(math.exp(-k * x), 0.1)

    study = ly.Study({"x": ly.Range(0, 2)}, {"k": stats.gamma(9, scale=0.1)}, simulator)
    result = ly.evaluate(study, [1], criterion="D", local=True)
    calls.clear()
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert len(calls) < 700
    assert "This model is slow" in page and "gamma(9, scale=0.1)" in page
    assert ly.sensitivity(result).efficiencies["As stated"] > 0.98  # the best is x = 1 / 0.9


def test_a_model_that_fails_away_from_the_design_still_has_a_report(tmp_path):
    study = ly.Study({"x": ly.Range(0, 2)}, {"a": "normal(1, 1)"}, "normal(a * log(x), 1)")
    ly.evaluate(study, [0.5, 2]).report(tmp_path / "report.html")
    assert "predictive band" in (tmp_path / "report.html").read_text("utf-8")
