"""Time and memory of whole commands against size, on studies that no default was chosen for."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from timing import command

HEADER = ("case", "size", "time", "memory", "value")
Job = tuple[str, int, str, list[object]]  # its name, size, study text and command

ENZYME = """
factors.s = { range = [0, 50] }
factors.i = { range = [0, 10] }
parameters.v = "90% between 5 and 20"
parameters.km = "90% between 1 and 9"
parameters.ki = "90% between 0.5 and 4"
responses.y = "normal(v * s / (km * (1 + i / ki) + s), 0.5)"
"""


def surface(factors: int, response: str, prior: str = "normal(0, 1)", design: str = "") -> str:
    ranges = "".join(f"factors.x{j} = {{ range = [-1, 1] }}\n" for j in range(factors))
    return f'{ranges}parameters.b = "{prior}"\nresponses.y = "{response}"\n{design}'


def jobs(folder: Path) -> Iterator[Job]:
    rng = np.random.default_rng(0)
    for criterion in ("shannon", "D"):
        for runs in (5, 50, 500):
            options = ["design", "--runs", runs, "--criterion", criterion]
            yield f"runs: enzyme inhibition, {criterion}", runs, ENZYME, options
    for factors in (2, 20):
        study = surface(factors, "bernoulli(logit=linear(b))", "uniform(-1, 2)")
        for criterion in ("shannon", "D"):
            options = ["design", "--runs", 3 * factors + 3, "--criterion", criterion]
            yield f"factors: logistic, {criterion}", factors, study, options
    for factors, size in ((2, 6), (9, 55)):
        options = ["design", "--runs", size + 10]
        study = surface(factors, "normal(quadratic(b), 1)")
        yield "parameters: quadratic surface, shannon", size, study, options
        study = surface(factors, "poisson(exp(1 + quadratic(b)))", "normal(0, 0.2)")
        yield "parameters: Poisson surface, shannon", size, study, options
    for count in (1000, 1_000_000):
        table = pd.DataFrame(rng.uniform(-1, 1, (count, 4)).round(4)).add_prefix("x")
        table.to_csv(folder / "allowed.csv", index=False)
        study = surface(4, "normal(quadratic(b), 1)", design='design.candidates = "allowed.csv"')
        yield (
            "candidates: quadratic surface, D",
            count,
            study,
            ["design", "--runs", 30, "--criterion", "D"],
        )
    for count in (100, 10_000):
        s, i = rng.uniform(0, 50, count), rng.uniform(0, 10, count)
        y = rng.normal(12 * s / (4 * (1 + i / 2) + s), 0.5)
        pd.DataFrame({"s": s, "i": i, "y": y}).to_csv(folder / "data.csv", index=False)
        yield "rows of data: next", count, ENZYME, ["next", folder / "data.csv", "--runs", 5]
    for count in (50, 500):
        pd.DataFrame({"s": s, "i": i})[:count].to_csv(folder / "runs.csv", index=False)
        yield "runs: evaluate, shannon", count, ENZYME, ["evaluate", folder / "runs.csv"]
    for most in (16, 500):
        yield "most runs: size, shannon", most, ENZYME, ["size", "--max-runs", most]


def rows(shared: Path | None) -> Iterator[tuple[str, ...]]:
    with tempfile.TemporaryDirectory() as name:
        study = Path(name, "study.toml")
        for case, size, text, (verb, *options) in jobs(study.parent):
            study.write_text(text)
            answer, seconds, megabytes = command(verb, study, *options, "--json")
            value = f"{answer['value']:.3f} ± {answer['error']:.3f}"
            yield case, f"{size:,}", f"{seconds:.1f} s", f"{megabytes:.0f} MB", value
