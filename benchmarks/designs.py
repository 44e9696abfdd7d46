"""The standard design problems, through the whole command with an empty compilation cache."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import EXAMPLES, command, warm

import lindley as ly

HEADER = ("case", "score", "cold", "cached", "warm", "memory", "published", "target")
PROBLEMS = [
    ("pk", "shannon", 15, "4.475", "4.505 in 15 s"),
    ("logistic", "shannon", 16, "3.388", "3.400 in 20 s"),
    ("logistic", "shannon", 6, "1.994", "2.001 in 6 s"),
    ("logistic", "D", 16, "-2.997", "-2.885 in 5 s"),
    ("logistic", "D", 48, "2.684", "2.760 in 6 s"),
    ("compartment", "D", 18, "15.769", "15.774 in 4 s; 0.5 s warm"),
    ("quadratic", "D", 40, "", "84.47 in 5 s"),
]


def rows(shared: Path | None) -> Iterator[tuple[str, ...]]:
    yield "`lindley --help`", "", f"{command('--help').seconds:.2f} s", "", "", "", "", "0.3 s"
    for name, criterion, runs, *theirs in PROBLEMS:
        study = EXAMPLES / f"{name}.toml"
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "design.csv")
            options = "--criterion", criterion, "--runs", runs, "--json", "--out", out
            cold, cached = (command("design", study, *options, cache=Path(folder)) for _ in "12")
            score = refereed(shared, study, out, criterion) if shared else cold.answer["value"]
        again = warm(partial(ly.design, study, runs, criterion=criterion))
        times = (f"{one.seconds:.1f} s" for one in (cold, cached, again))
        yield (
            f"{name}, {criterion}, {runs}",
            f"{score:.4f}",
            *times,
            f"{cold.megabytes:.0f} MB",
            *theirs,
        )
    for case, study in weighing_problems().items():
        found, seconds, _ = warm(partial(ly.design, study, approximate=0.999999))
        assert found.efficiency_bound >= 0.999999
        yield case, f"{found.value:.7f}", "", "", f"{seconds:.2f} s", "", "", "1.5 s warm"


def refereed(shared: Path, study: Path, design: Path, criterion: str) -> float:
    referee = [sys.executable, shared / "referee.py", study, design, "--criterion", criterion]
    return float(subprocess.check_output(referee).split()[0])


def weighing_problems() -> dict[str, ly.Study]:
    grid = {f"x{j}": ly.Levels(np.linspace(-1, 1, 11).tolist()) for j in range(5)}
    points = pd.DataFrame(np.random.default_rng(0).standard_normal((100_000, 20))).add_prefix("x")
    return {
        "weights, quadratic on 11^5 points": ly.Study(
            grid, {"b": "guess(0)"}, "normal(quadratic(b), 1)", criterion="D"
        ),
        "weights, 100,000 x 20 regressors": ly.Study(
            dict.fromkeys(points, ly.Range(-10, 10)),
            {f"b{x}": "guess(0)" for x in points},
            f"normal({' + '.join(f'b{x} * {x}' for x in points)}, 1)",
            criterion="D",
            candidates=points,
        ),
    }
