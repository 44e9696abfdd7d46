"""The Shannon gain of given designs: its accuracy and speed."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import lindley as ly

Row = tuple[str, str, str]
EXAMPLES = Path(__file__).parent.parent / "examples"


class Case(NamedTuple):
    study: ly.Study
    runs: Any
    gain: float
    rule: str = "auto"


def example(name: str, response: str | None = None, **changes: Any) -> ly.Study:
    from dataclasses import replace

    study = ly.load(EXAMPLES / f"{name}.toml")
    return replace(study, responses={"y": response} if response else study.responses, **changes)


def reference_cases() -> dict[str, Case]:
    """Where there is a closed form, the rule sobol forces the general path."""
    even, unit = 1.6 * np.arange(1, 16)[:, None].clip(max=15 - 1e-12), {"x": ly.Range(0, 1)}
    runs = np.random.default_rng(0).uniform(-1, 1, (50, 9))
    rows = np.column_stack([np.ones(50), runs])
    linear = np.linalg.slogdet(np.eye(10) + rows.T @ rows)[1] / 2
    square = ly.Study(unit, {"theta": "normal(0, 1)"}, "normal(theta^2, 0.01)")
    line = ly.Study(unit, dict.fromkeys("ab", "normal(0, 1)"), "normal(a + b*x, 1)", targets="b")
    precise = example("decay", "normal(exp(-theta * x), 0.01)")
    return {
        "decay, 3 runs": Case(example("decay"), [[0.5]] * 3, 0.3174),
        "decay with sd 0.01, 10 runs": Case(precise, [[0.5]] * 10, 3.7903),
        "pk, 15 even runs": Case(example("pk"), even, 3.791),
        "pk with sd sqrt(0.1)": Case(example("pk", "normal(conc, sqrt(0.1))"), even, 6.661),
        "pk with sd 0.01": Case(example("pk", "normal(conc, 0.01)"), even, 16.951),
        "linear, 50 runs": Case(example("linear", criterion="shannon"), runs, linear, "sobol"),
        "a square, two modes": Case(square, [[1]], 4.0725),
        "a slope as the target": Case(line, [[1]] * 3, 0.2798, "sobol"),
    }
