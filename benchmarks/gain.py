"""The Shannon gain of given designs: its accuracy and speed."""

import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from timing import EXAMPLES, warm

import lindley as ly
from lindley.api.session import working
from lindley.estimators.pool import Pool
from lindley.estimators.simulation import Simulation

Row = tuple[str, str, str]


class Case(NamedTuple):
    study: ly.Study
    runs: Any
    gain: float
    rule: str = "auto"


def example(name: str, response: str | None = None, **changes: Any) -> ly.Study:
    study = ly.load(EXAMPLES / f"{name}.toml")
    return replace(study, responses={"y": response} if response else study.responses, **changes)


def reference_cases() -> dict[str, Case]:
    """Where there is a closed form, the rule sobol forces the general path."""
    even, unit = np.linspace(1.6, 24, 15)[:, None], {"x": ly.Range(0, 1)}
    runs = np.random.default_rng(0).choice([-1.0, 1.0], (50, 9))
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


def _given(name: str, case: Case, target: str) -> Row:
    result, seconds, _ = warm(lambda: ly.evaluate(case.study, case.runs, rule=case.rule))
    ours = f"{result.value:.4f} ± {result.error:.5f} in {seconds:.3f} s"
    return f"Shannon gain, {name}, warm", ours, f"{case.gain:.4f} {target}"


def _pairs(case: Case, count: int) -> Row:
    """`count` data sets against as many draws, with the simulation of both counted."""

    def nested() -> None:
        with working() as settings:
            simulation = Simulation(case.study, case.runs, settings)
            pool = Pool(simulation, count)
            for start in range(0, count, 4096):
                pool.weigh(simulation.batch(start, start + 4096))

    rate = count**2 / warm(nested).seconds / 1e6
    tracemalloc.start()
    nested()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    name = f"Likelihood pairs a second, pk, {count:,} x {count:,}"
    return name, f"{rate:.0f} million, in {peak:.0f} MB", "250 million"


def rows(shared: Path | None) -> Iterator[Row]:
    cases = reference_cases()
    for count in (2**13, 2**15):
        yield _pairs(cases["pk, 15 even runs"], count)
    if shared:
        published = shared / "designs" / "logistic-shannon-16.published.csv"
        case = Case(example("logistic"), published, 3.3878)
        yield _given("logistic, the published 16 runs", case, "± 0.001 in 0.2 s")
    for name, case in cases.items():
        tight = name.startswith("decay with")
        yield _given(name, case, "± 0.0004 in 0.05 s" if tight else "within 0.02, in 2 s")
