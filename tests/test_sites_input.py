"""What `select` reads, what it refuses, and its command."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import gamma, kv
from sklearn.covariance import ledoit_wolf

import lindley as ly
from lindley.control import Control
from lindley.errors import InputError
from lindley.sites.readings import estimate

MATRIX = np.array([[2, 1, 0.5], [1, 3, 0], [0.5, 0, 4]])
READINGS = "date,a,b\nd1,1,20\nd2,3,11\nd3,4,17\nd4,2,13\n"
KERNEL = ly.Kernel("exponential", 500)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "input.csv").write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("2,1,0.5\n1,3,0\n0.5,0,4", [1, 2]),
        ("2 1 0.5\n1 3 0\n0.5 0 4", [1, 2]),
        ("a,b,c\n2,1,0.5\n1,3,0\n0.5,0,4", ["b", "c"]),
        ("11,12,13\n2,1,0.5\n1,3,0\n0.5,0,4", ["12", "13"]),
        ("\ufeffTitle\n\n;a;b;c\na;2;1;0,5\nb;1;3;0\nc;0,5;0;4", ["b", "c"]),
        (",a,b,c\nc,0.5,0,4\na,2,1,0.5\nb,1,3,0", ["b", "c"]),
        ("nm,1.5,2.5,3.5\n1.5,2,1,0.5\n2.5,1,3,0\n3.5,0.5,0,4", ["2.5", "3.5"]),
    ],
)
def test_a_matrix_as_people_save_it(file, text, selected):
    result = ly.select(file(text), 2)
    assert result.selected == selected
    assert result.value == pytest.approx(np.log(12))


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[1, 0.5], [0.4, 1]], {}, "not symmetric"),
        ([[1, 2], [2, 1]], {}, "correlation beyond 1"),
        (1.9 * np.eye(3) - 0.9, {}, "eigenvalue -0.8"),
        ([[0, 1], [1, 0]], {}, "distances"),
        (np.zeros((3, 3)), {}, "only zeros"),
        (np.ones((2, 3)), {}, "square"),
        (np.outer([1, 2, 3], [1, 2, 3]), {}, "above the rank"),
        (np.outer([1, 2, 3], [1, 2, 3]), {"required": 0}, "above the rank"),
        (np.ones((3, 3)), {}, "without duplicates"),
        (np.ones((3, 3)), {"required": [0, 1]}, "adds nothing"),
        (MATRIX, {"required": [0, 1, 2]}, "3 sites are required"),
        (MATRIX, {"forbidden": [0, 1]}, "not forbidden"),
        (MATRIX, {"required": 0, "forbidden": 0}, "Both required and forbidden"),
        (MATRIX, {"required": 3}, "rows from 0 to 2"),
        (MATRIX, {"readings": MATRIX}, "just one of"),
    ],
)
def test_a_bad_problem_is_named(matrix, options, message):
    with pytest.raises(InputError, match=message):
        ly.select(matrix, 2, **options)


@pytest.mark.parametrize("nu", [0.05, 0.5, 0.8, 1, 1.5, 2.5, 3.3, 20])
def test_matern_kernels_equal_their_definition(nu):
    distances = np.geomspace(1e-14, 25, 5000)
    r = np.sqrt(2 * nu) * distances
    truth = 2 ** (1 - nu) / gamma(nu) * r**nu * kv(nu, r)
    ours = ly.Kernel("matern", 1, nu).correlation(np.append(distances, [0, 1e9]))
    assert ours == pytest.approx([*truth, 1, 0], abs=1e-13)


def test_distances_cross_the_date_line_and_one_place_is_one_site(file):
    sites = file("Station,Latitude,Longitude,cost\na,0,179.5,1\nb,0,-179.5,900\nc,0,180.5,5")
    result = ly.select(size=2, sites=sites, kernel=KERNEL)
    assert result.selected == ["a", "b"]
    assert result.value == pytest.approx(np.log(1 - np.exp(-2 * 111.195 / 500)), abs=1e-4)


def test_other_columns_are_not_coordinates(file):
    sites = file("name,easting_m,northing_m,cost\na,0,0,1\nb,300,400,1\nc,30,40,9000")
    result = ly.select(size=2, sites=sites, kernel=KERNEL)
    assert result.value == pytest.approx(np.log(1 - np.exp(-2)))


def correlated(rows):
    return np.random.default_rng(0).multivariate_normal([5, 50, -9], MATRIX, rows)


def test_complete_readings_give_the_ledoit_wolf_correlations():
    data = correlated(40)
    spreads = data.std(0)
    truth = ledoit_wolf(data / spreads)[0] * np.outer(spreads, spreads)
    assert estimate(data, Control())[0] == pytest.approx(truth)


def test_gaps_do_not_bias_the_covariance():
    data = correlated(20_000)
    data[data[:, 0] > 5, 1] = np.nan  # what is left of this column has too low a mean and variance
    assert estimate(data, Control())[0] == pytest.approx(MATRIX, abs=0.12)


def test_dates_copies_and_dead_sensors_are_not_chosen():
    frame = pd.DataFrame(correlated(30), pd.date_range("2020", periods=30), ["a", "b", "c"])
    result = ly.select(size=3, readings=frame.assign(copy=frame.c, dead=7.0, empty=np.nan))
    assert result.selected == ["a", "b", "c"]
    assert "'dead', 'empty'" in repr(result).replace("\n", " ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (READINGS + "Mean,2.5,15.25", "row 6 sums up"),
        (READINGS + ",10,61", "row 6 sums up"),
        (READINGS + "d5,-999,12", "row 6, column 'a': -999 looks like a code"),
        ("date,station,value\nd1,11,2\nd1,12,1\nd2,11,7\nd2,12,3", "Pivot"),
        ("date,a,b\nd1,1,2\nd2,2,1", "Give more rows"),
    ],
)
def test_readings_that_would_mislead_are_refused(file, text, message):
    with pytest.raises(InputError, match=message):
        ly.select(size=1, readings=file(text))


def test_a_reading_among_its_like_is_no_gap_code(file):
    pressures = file("date,a,b\nd1,999,1001\nd2,1010,1002\nd3,1004,1003")
    assert ly.select(size=1, readings=pressures).selected == ["a"]


def command(*arguments):
    code = "import sys; sys.modules['jax'] = None; from lindley.cli import main; main()"
    line = [sys.executable, "-c", code, "select", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


def test_the_command_needs_no_jax_and_writes_json_and_a_table(file, tmp_path):
    matrix, out = file("a,b,c\n2,1,0.5\n1,3,0\n0.5,0,4"), tmp_path / "out.csv"
    done = command("--covariance", matrix, "--size", 2, "--require", "A", "--json", "--out", out)
    answer = json.loads(done.stdout)
    assert answer["selected"] == list(pd.read_csv(out).site) == ["a", "c"]
    assert [answer["value"], answer["upper_bound"]] == pytest.approx([np.log(7.75)] * 2)


def test_the_command_refuses_with_one_line(file):
    done = command("--covariance", file("1,0.5\n0.4,1"), "--size", 1)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "not symmetric" in done.stderr


def test_a_row_of_totals_is_not_a_site(tmp_path):
    (path := tmp_path / "sites.csv").write_text("site,x,y\nnorth,0,1\nsouth,2,3\nTotal,2,4\n")
    with pytest.raises(ly.InputError, match="row 4 seems to sum up"):
        ly.select(size=2, sites=path, kernel=ly.Kernel(length_scale=2))
