"""The command, its JSON and its files; and what importing the package costs."""

import signal
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from conftest import EXAMPLES

import lindley as ly

DECAY = EXAMPLES / "decay.toml"


def test_design_groups_replicates_and_gives_the_error(command):
    done = command("design", DECAY)
    assert done.status == 0
    for said in ("replicates", "0.45", "0.3192", "nats", "evenly spread"):
        assert said in done.out


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx"])
def test_a_saved_design_has_the_same_value(command, tmp_path, ending):
    found = command("design", DECAY, "--json", "--out", out := tmp_path / f"design.{ending}").json
    assert {"criterion", "method", "seed", "value", "error", "design", "unidentified"} <= set(found)
    again = command("evaluate", DECAY, out, "--json").json
    assert (again["design"], again["value"]) == (found["design"], found["value"])


def test_an_approximate_design_has_weights_and_a_bound(command, tmp_path):
    options = "--criterion", "D", "--json"
    found = command("design", DECAY, "--approximate", *options, "--out", tmp_path / "w.csv").json
    assert sum(point["weight"] for point in found["design"]) == pytest.approx(1)
    assert found["efficiency_bound"] >= 0.999
    again = command("evaluate", DECAY, tmp_path / "w.csv", *options).json
    assert again["value"] == pytest.approx(found["value"])


def test_compare_gives_differences_sharper_than_the_values(example):
    even = np.linspace(1, 24, 15)
    table = ly.compare(example("pk"), even, even * 0.99).table
    worse = table.loc[table.value.idxmin()]
    assert worse.difference == pytest.approx(table.value.min() - table.value.max())
    assert 0 < worse.difference_error < worse.error


def test_a_singular_design_is_strict_json(command, tmp_path):
    pd.DataFrame({"t": [1, 1, 2]}).to_csv(tmp_path / "d.csv", index=False)
    done = command("evaluate", EXAMPLES / "compartment.toml", tmp_path / "d.csv", "--json")
    assert "Infinity" not in done.out
    assert done.json["unidentified"] == ["ke", "ka", "scale"]


def test_a_question_without_an_answer_has_status_1(command):
    done = command("design", EXAMPLES / "compartment.toml", "--runs", 2)
    assert (done.status, done.out) == (1, "")
    assert "3 runs" in done.err


def test_a_run_outside_the_range_is_named(command, tmp_path):
    (tmp_path / "d.csv").write_text("x\n1\n2.5\n")
    done = command("evaluate", DECAY, tmp_path / "d.csv")
    assert done.status == 2
    assert "row 3" in done.err
    assert "0 to 2" in done.err


def test_an_input_is_never_overwritten(command, tmp_path):
    (path := tmp_path / "d.csv").write_text("x,note\n1,mine\n")
    assert command("evaluate", DECAY, path, "--out", path).status == 2
    assert path.read_text() == "x,note\n1,mine\n"


def test_ctrl_c_gives_the_best_design_so_far(example):
    pressed = []

    def press_once(stage, fraction):
        if stage == "Searching" and fraction > 0 and not pressed:
            pressed.append(signal.raise_signal(signal.SIGINT))

    result = ly.design(example("compartment"), effort=1000, progress=press_once)
    assert result.stopped_early
    assert result.value > 15


def test_help_loads_no_heavy_library():
    heavy = {"jax", "numpy", "scipy", "pandas", "matplotlib", "pydantic"}
    code = f"import sys, lindley.cli; sys.exit(sorted({heavy} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_hosts_precision_is_left_alone(example):
    result = ly.design(example("decay"))
    assert not jax.config.jax_enable_x64
    assert type(result.runs) is np.ndarray
    assert result.runs.dtype == np.float64


def test_a_second_call_compiles_nothing(example, caplog):
    ly.design(example("compartment"), effort=0.1)
    with jax.log_compiles():
        ly.design(example("compartment"), effort=0.1, seed=1)
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]


def test_a_closed_pipe_does_not_lose_the_file(tmp_path):
    code = "from lindley.cli import main; main()"
    arguments = [sys.executable, "-c", code, "design", DECAY, "--out", tmp_path / "d.csv"]
    arguments += ["--criterion", "D", "--local"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert len(pd.read_csv(tmp_path / "d.csv")) == 3


@pytest.mark.parametrize("kind", [list, np.array, jax.numpy.array, pd.Series])
def test_a_design_can_be_any_array(kind):
    assert ly.evaluate(DECAY, kind([0.5] * 3)).value == pytest.approx(0.3174, abs=1e-4)


def test_a_factor_named_weight_is_not_overwritten_by_the_weights():
    study = ly.Study({"weight": ly.Range(50, 90)}, {"b": "guess(0)"}, "normal(linear(b), 1)")
    with pytest.raises(ly.InputError, match="Rename"):
        ly.design(study, criterion="D", approximate=True)
