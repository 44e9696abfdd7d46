"""`lindley new`, and the study file's schema."""

import json
import re
import tomllib
from importlib.resources import files

import pandas as pd
import pytest
from conftest import EXAMPLES as SHIPPED

import lindley as ly
from lindley.cli.new import EXAMPLES, SCHEMA_FILE
from lindley.criteria.catalogue import CRITERIA

GROUPED = {"population": ("patient", "dose", 20, 3), "split-plot": ("firing", "heat", 6, 4)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in GROUPED])
def test_an_example_can_be_designed(command, name):
    assert command("new", name).status == 0
    found = command("design", f"{name}.toml", "--json", "--effort", 0.01, "--accuracy", 0.05).json
    assert len(found["design"]) == ly.load(f"{name}.toml").runs
    assert found["even"]["difference"] < 0


@pytest.mark.parametrize("name", GROUPED)
def test_an_example_with_groups_can_be_designed(command, name):
    assert command("new", name).status == 0
    found = command("design", f"{name}.toml", "--json", "--effort", 0.01, "--first-order").json
    group, factor, count, runs = GROUPED[name]
    members = pd.DataFrame(found["design"]).groupby(group)[factor]
    assert list(members.size()) == [runs] * count and members.nunique().max() == 1
    assert not found["unidentified"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_line_that_is_commented_out_works(command, tmp_path, name):
    command("new", name, "--out", path := tmp_path / "study.toml")
    text = path.read_text()
    assert text.count("#") > 4
    for line in re.finditer(r"^# (\w+) = ", text, re.M):
        before = re.sub(rf"^{line[1]} = .*", "", text[: line.start()], flags=re.M)
        path.write_text(before + text[line.start() + 2 :])
        assert ly.load(path).text != text


def test_every_example_is_offered(command):
    kept = {one.name.removesuffix(".toml") for one in (files("lindley.cli") / "studies").iterdir()}
    assert kept == set(EXAMPLES)
    done = command("new")
    assert ly.load("study.toml").runs
    assert all(name in done.out for name in EXAMPLES[1:])


def test_no_file_is_overwritten(command, tmp_path):
    for name in ("pk.toml", SCHEMA_FILE):
        (tmp_path / name).write_text("mine")
    refused = command("new", "pk")
    assert refused.status == 2 and "--out" in refused.err
    assert command("new", "enzyme").status == 0
    assert [(tmp_path / name).read_text() for name in ("pk.toml", SCHEMA_FILE)] == ["mine"] * 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["enzime"], "Did you mean 'enzyme'"),
        (["mine.toml"], "--out"),
        (["pk", "--out", "nowhere/pk.toml"], "does not exist"),
        (["pk", "--schema"], "takes no example"),
    ],
)
def test_bad_input_writes_nothing(command, tmp_path, arguments, said):
    refused = command("new", *arguments)
    assert refused.status == 2 and said in refused.err
    assert not list(tmp_path.iterdir())


def test_the_schema_beside_a_study_accepts_studies_and_finds_slips(command, tmp_path):
    from jsonschema import Draft202012Validator

    (tmp_path / "sub").mkdir()
    command("new", "--out", path := tmp_path / "sub" / "study.toml")
    named = re.match(r"#:schema (.*)", path.read_text())[1]
    schema = json.loads((path.parent / named).read_text())
    assert schema == json.loads(command("new", "--schema").out)
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    for study in [*SHIPPED.glob("*.toml"), *(files("lindley.cli") / "studies").iterdir()]:
        validator.validate(tomllib.loads(study.read_text()))
    good = tomllib.loads(path.read_text())
    assert all(validator.is_valid(good | {"design": {"criterion": one}}) for one in CRITERIA)
    for slip in ({"run": 3}, {"runs": "three"}, {"criterion": "Z"}):
        assert not validator.is_valid(good | {"design": slip})
