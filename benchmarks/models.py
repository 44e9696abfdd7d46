"""Differential equations, simulators and workers."""

import math
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from timing import EXAMPLES

import lindley as ly
from lindley.results.design import Design

Row = tuple[str, str, str]


def pk() -> ly.Study:
    return ly.load(EXAMPLES / "pk-ode.toml")


def transit() -> ly.Study:
    """A dose passes through 19 compartments, and is then removed at a rate that saturates."""
    states = {f"x{i}": ly.State(rate=f"k * (x{i - 1} - x{i})") for i in range(1, 19)}
    states["x0"] = ly.State(initial=100, rate="-k * x0")
    states["c"] = ly.State(rate="k * x18 - vm * c / (km + c)")
    medians = {"k": 3, "vm": 5, "km": 20, "V": 10}
    priors = {name: ly.LogNormal(math.log(median), 0.2) for name, median in medians.items()}
    ode = ly.Ode("t", states)
    return ly.Study({"t": ly.Range(0, 48)}, priors, "normal(c / V, 0.3)", ode=ode, runs=12)


def robertson() -> ly.Study:
    states = {
        "a": ly.State(initial=1, rate="-k1 * a + k3 * b * c"),
        "b": ly.State(rate="k1 * a - k3 * b * c - k2 * b^2"),
        "c": ly.State(rate="k2 * b^2"),
    }
    medians = {"k1": 0.04, "k2": 3e7, "k3": 1e4}
    priors = {name: ly.LogNormal(math.log(median), 0.2) for name, median in medians.items()}
    responses = {"ya": "normal(a, 0.01)", "yb": "normal(b, 1e-6)"}
    ode = ly.Ode("t", states)
    return ly.Study({"t": ly.Range(0, 1e4)}, priors, None, responses, ode=ode, runs=4)


def _designed(name: str) -> tuple[np.ndarray, str]:
    runs = ly.design(globals()[name]()).runs
    # ru_maxrss would start at the parent's peak.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1]
    megabytes = int(peak.split()[0]) // 1000
    return runs, f"{time.process_time():.0f} s, {megabytes:,} MB"


def _cold(name: str) -> tuple[np.ndarray, str]:
    """In a new process, so that imports and compilation count."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_designed, name).result()


def _shortfall(explicit: ly.Study, best: Design, runs: np.ndarray) -> str:
    ours, theirs = ly.compare(explicit, runs, best, accuracy=0.002).designs
    return f"{theirs.value - ours.value:z.4f} nats short"


def _counted(explicit: ly.Study, best: Design) -> Iterator[Row]:
    calls = []

    def model(t: float, ke: float, ka: float, V: float, dose: float) -> ly.Normal:
        conc = dose / V * ka / (ka - ke) * (math.exp(-ke * t) - math.exp(-ka * t))
        calls.append(t)
        return ly.Normal(conc, math.sqrt(0.1 + 0.01 * conc**2))

    study = ly.Study(explicit.factors, explicit.parameters, model)
    runs = ly.design(study, explicit.runs).runs
    yield "pk as a simulator", f"{len(calls):,} calls, {_shortfall(explicit, best, runs)}", ""
    calls.clear()
    means = explicit.likelihood(explicit.prior.mean[None], runs)[0].mean[0]
    ly.update(study, {"t": runs[:, 0], "y": 1.1 * means})
    yield "the same, update on 15 rows", f"{len(calls):,} calls", ""


def _sleepy(x: float, theta: float) -> ly.Normal:
    mean = math.exp(-theta * x)
    time.sleep(0.05)
    return ly.Normal(mean, 0.35)


def two_workers() -> Row:
    """By the clock, including the start of the processes."""
    seconds, designs = [], []
    for workers in (2, 1):  # the run on workers also pays for compiling
        study = ly.Study({"x": ly.Range(0, 2)}, {"theta": ly.Uniform(0.5, 5)}, _sleepy)
        start = time.perf_counter()
        designs.append(ly.design(study, 3, workers=workers).runs)
        seconds.append(time.perf_counter() - start)
    same = "the same design" if np.array_equal(*designs) else "DIFFERENT DESIGNS"
    found = f"{seconds[1] / seconds[0]:.2f}x ({seconds[1]:.0f} s to {seconds[0]:.0f} s), {same}"
    return "a simulator of 50 ms a call, two workers against one", found, "1.7x"


def rows(shared: Path | None) -> Iterator[Row]:
    explicit = ly.load(EXAMPLES / "pk.toml")
    best, (runs, cost) = ly.design(explicit), _cold("pk")
    yield "pk as an ODE", f"{cost}, {_shortfall(explicit, best, runs)}", "60 s, 0.01 nats"
    yield "an ODE of 20 states, 12 runs", _cold("transit")[1], "2 GB"
    yield "Robertson's stiff ODE, 4 runs", _cold("robertson")[1], ""
    yield from _counted(explicit, best)
    yield two_workers()
