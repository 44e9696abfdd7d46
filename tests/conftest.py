import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import lindley as ly
from lindley.cli import main
from lindley.cli.cache import use_compilation_cache

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

EXAMPLES = Path(__file__).parents[1] / "examples"
CASES = Path(__file__).parent / "cases"


# Between them, these use every dependency.
OLDEST = (
    "test_command",
    "test_files",
    "test_users_files",
    "test_sites_input",
    "test_draws",
    "test_modes",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem in OLDEST or "constrained_climb" in item.name:
            item.add_marker("oldest")


@pytest.fixture(autouse=True, scope="session")
def compilation_cache(tmp_path_factory):
    """One for all the processes of a run, and never the user's own.

    JAX reports a cached compilation as it does any other, so tests can still count them.
    """
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # which keeps it from run to run
            use_compilation_cache()
        yield


@pytest.fixture(scope="session")
def example():
    return lambda name: ly.load(EXAMPLES / f"{name}.toml")


@pytest.fixture
def command(capsys, monkeypatch):
    """Run `lindley` in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lindley", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        answer = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=stop.value.code or 0, out=out, err=err, json=answer)

    return run
