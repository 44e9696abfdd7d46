"""The manual's code runs, and its reference pages are complete."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import matplotlib
import pytest
from conftest import EXAMPLES
from typer.main import get_command

import lindley as ly
from lindley.cli import app
from lindley.criteria.catalogue import CRITERIA
from lindley.formulas.formula import FUNCTIONS
from lindley.models.families import FAMILIES
from lindley.study.file import CorrelationSection, GroupSection, StudyFile

DOCS = EXAMPLES.parent / "docs"
PAGES = sorted(path.name for path in DOCS.glob("*.md"))
BLOCK = re.compile(
    r"(?:`(?P<file>[\w-]+\.(?:toml|csv))`:\s*)?^```(?P<kind>\w*)\n(?P<text>.*?)^```", re.S | re.M
)
COMMANDS = get_command(app).commands


def text_of(page):
    return (DOCS / page).read_text("utf-8")


def check_toml(text):
    """A whole study must load. A part of one must have the right keys."""
    sections = tomllib.loads(text)
    if {"factors", "parameters"} <= set(sections) and {"responses", "rivals"} & set(sections):
        Path("block.toml").write_text(text, "utf-8")
        ly.load("block.toml")
    else:
        StudyFile.model_validate({"factors": {}} | sections)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs(page, tmp_path, monkeypatch, command):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    text, names = text_of(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block["file"]:
            Path(block["file"]).write_text(block["text"], "utf-8")
        if block["kind"] == "python":
            padding = "\n" * text.count("\n", 0, block.start("text"))
            exec(compile(padding + block["text"], DOCS / page, "exec"), names)
        elif block["kind"] == "toml":
            check_toml(block["text"])
        for line in re.findall(r"^lindley (.*)", block["text"], re.M):
            verb, *arguments = shlex.split(line, comments=True)
            if page == "tutorial.md":
                done = command(verb, *arguments)
                assert done.status == 0, done.err
            else:
                COMMANDS[verb].make_context(verb, arguments)


def test_the_tutorial_shows_the_study_that_new_writes(command, tmp_path):
    command("new", "pk", "--out", path := tmp_path / "pk.toml")
    shown = next(b for b in BLOCK.finditer(text_of("tutorial.md")) if b["kind"] == "toml")
    assert tomllib.loads(shown["text"]) == tomllib.loads(path.read_text())


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"[\w-]+\.md", (DOCS.parent / "mkdocs.yml").read_text())
    assert sorted(listed) == PAGES


def options():
    own = (verb.params for name, verb in COMMANDS.items() if name != "select")
    return {flag for params in own for one in params for flag in one.opts if flag[0] == "-"}


@pytest.mark.parametrize(
    ("page", "wanted"),
    [
        ("commands.md", options()),
        ("api.md", [f"ly.{name}" for name in ly.__all__]),
        ("criteria.md", CRITERIA),
        ("groups.md", [*GroupSection.model_fields, *CorrelationSection.model_fields]),
        ("reports.md", ly.plots.__all__),
        ("study-file.md", [*FAMILIES, *FUNCTIONS]),
        ("study-file.md", StudyFile.model_fields["design"].annotation.model_fields),
    ],
)
def test_a_reference_page_is_complete(page, wanted):
    missing = [name for name in wanted if not re.search(rf"`{re.escape(name)}\b", text_of(page))]
    assert not missing
