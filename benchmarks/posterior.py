"""Updating on data, and the ask-and-tell loop."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from timing import EXAMPLES, once, warm

import lindley as ly

Row = tuple[str, str, str]
SHOTS, TRIALS = 50, 100


def _simulate(study: ly.Study, truth: list[float], runs: Any, rng: np.random.Generator) -> Any:
    family = study.likelihood(np.array([truth]), np.reshape(runs, (-1, 1)))[0]
    return family.quantile(rng.random(family.arrays[0].shape))[0]


def _updates() -> Iterable[Row]:
    study, rng = ly.load(EXAMPLES / "pk.toml"), np.random.default_rng(0)
    for count in (15, 300, 10_000):
        times = rng.uniform(0, 24, count)
        data = {"t": times, "y": _simulate(study, [0.12, 1.3, 17], times, rng)}
        seconds = warm(partial(ly.update, study, data)).seconds
        yield f"update, pk, {count:,} rows, warm", f"{seconds:.2f} s", ""


def _theophylline(path: Path) -> Iterable[Row]:
    """The first subject's early samples choose the rest; all eleven choose a later occasion's."""
    subject = pd.read_csv(path).query("Subject == 1")
    parameters = {
        "ka": "90% between 0.5 and 5",
        "ke": "90% between 0.04 and 0.16",
        "V": "90% between 0.3 and 0.7",
        "sigma": "90% between 0.3 and 1.5",
        "dose": subject.Dose.iloc[0],
    }
    curve = "dose / V * ka / (ka - ke) * (exp(-ke * Time) - exp(-ka * Time))"
    for data, earliest in ((subject[:5], 2.5), (subject, 0)):
        factors = {"Time": ly.Range(earliest, 24, min_gap=0.25)}
        study = ly.Study(factors, parameters, responses={"conc": f"normal({curve}, sigma)"})
        start = time.process_time()
        found = ly.next(study, data, runs=3)
        yield (
            f"theophylline, subject 1: 3 times from {earliest} to 24 h, after {len(data)} samples",
            f"{', '.join(f'{t:g}' for t in found.runs.ravel())} h; "
            f"gain {found.value:.3f} ± {found.error:.3f} nats; {time.process_time() - start:.1f} s",
            f"above the evenly spread design's {found.to_dict()['even']['value']:.3f} nats",
        )


def _steps() -> Iterable[Row]:
    study = ly.Study(
        {"t": ly.Range(0, 10)},
        {
            "w": "uniform(1, 5)",
            "A": "uniform(0.5, 1)",
            "B": "normal(0, 0.1)",
            "T": "uniform(4, 16)",
        },
        "normal(A * cos(w*t) * exp(-t/T) + B, 0.2)",
        candidates={"t": np.linspace(0.05, 10, 200)},
    )
    loop, rng = ly.Adaptive(study), np.random.default_rng(0)

    def step() -> None:
        run = loop.ask()
        loop.tell(run, _simulate(study, [3.3, 0.8, 0.05, 6], run["t"], rng)[0])

    times = 1000 * np.array([once(step).seconds for _ in range(550)])
    for first in (1, 501):
        some = times[first - 1 : first + 49]
        yield (
            f"ask and tell, 4 parameters, 200 candidates, steps {first} to {first + 49}",
            f"mean {some.mean():.0f} ms, slowest {some.max():.0f} ms",
            "50 ms",
        )


def _frequency() -> Iterable[Row]:
    """A qubit's frequency from single shots, with true values drawn from the prior."""
    study = ly.Study(
        {"t": ly.Range(0, 100)},
        {"w": "uniform(0, 1)"},
        "bernoulli(0.5 + 0.48 * cos(w*t) * exp(-t/200))",
    )
    fixed, rng = ly.design(study, SHOTS).runs, np.random.default_rng(0)
    grid = np.linspace(0, 1, 20_001)[:, None]

    def judged(truth: float, runs: Any, results: Any) -> tuple[float, float]:
        """The information gained and the error of the median, by a grid and not by the sampler."""
        logs = study.likelihood(grid, np.reshape(runs, (-1, 1)))[0].log_prob(results).sum(axis=1)
        weights = np.exp(logs - np.logaddexp.reduce(logs))
        median = grid[np.searchsorted(np.cumsum(weights), 0.5), 0]
        return weights @ np.log(weights * len(grid) + 1e-300), abs(median - truth)

    def adaptive(truth: float, seed: int) -> tuple[float, float]:
        loop, runs, results = ly.Adaptive(study, seed=seed), [], []
        for _ in range(SHOTS):
            runs.append(loop.ask()["t"])
            results.append(_simulate(study, [truth], runs[-1], rng)[0])
            loop.tell({"t": runs[-1]}, results[-1])
        return judged(truth, runs, np.array(results))

    truths = (np.arange(TRIALS) + rng.random(TRIALS)) / TRIALS
    outcomes = {
        "best fixed design": [judged(w, fixed, _simulate(study, [w], fixed, rng)) for w in truths],
        "ask and tell": [adaptive(w, seed) for seed, w in enumerate(truths)],
    }
    for name, each in outcomes.items():
        gains, errors = np.transpose(each)
        yield (
            f"frequency from {SHOTS} shots, {name}",
            f"gain {gains.mean():.2f} ± {gains.std() / np.sqrt(TRIALS):.2f} nats; "
            f"error: median {np.median(errors):.4f}, rms {np.sqrt(np.mean(errors**2)):.4f}",
            "above the fixed design's gain" if name == "ask and tell" else "",
        )


def rows(shared: Path | None) -> Iterator[Row]:
    yield from _updates()
    if shared:
        yield from _theophylline(shared / "data" / "theoph.csv")
    yield from _steps()
    yield from _frequency()
