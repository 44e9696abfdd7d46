"""Pyro, pyapprox and pyoptex, side by side with Lindley. Install them with the extra `peers`.

Gains are compared at equal accuracy, and designs at equal score. All times are warm.
"""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from gain import example, reference_cases
from scipy import special, stats
from timing import once, warm

import lindley as ly

HEADER = ("case", "peer", "ours", "ratio")
Row = tuple[str, ...]
PATIENCE = 120  # seconds


def rows(shared: Path | None) -> Iterator[Row]:
    for package, cases in {"pyro": _pyro, "pyapprox": _pyapprox, "pyoptex": _pyoptex}.items():
        yield from cases() if find_spec(package) else [(package, "not installed", "", "")]


def _against(
    case: str, peer: str, batch: Callable[[], float], study: ly.Study, runs: object, accuracy: float
) -> Row:
    """The peer averages independent batches until its standard error is small enough."""
    batch()
    batches = []
    while len(batches) < 4 or stats.sem([one.answer for one in batches]) > accuracy:
        batches.append(once(batch))
        if (seconds := sum(one.seconds for one in batches)) > PATIENCE:
            break
    values = [one.answer for one in batches]
    ours = warm(partial(ly.evaluate, study, runs, accuracy=accuracy))
    return (
        f"gain of {case}, to {accuracy}",
        f"{peer}: {np.mean(values):.4f} ± {stats.sem(values):.4f} in {seconds:.2f} s",
        f"{ours.answer.value:.4f} ± {ours.answer.error:.4f} in {ours.seconds:.3f} s",
        f"{seconds / ours.seconds:.0f}x",
    )


def _concentration(exp: Callable, t: object, ke: object, ka: object, volume: object) -> object:
    return 400 / volume * ka / (ka - ke) * (exp(-ke * t) - exp(-ka * t))


def _pyro() -> Iterator[Row]:
    """Nested Monte Carlo, with the fewest inner draws whose bias is about the accuracy asked."""
    import pyro
    import pyro.distributions as dist
    import torch
    from pyro.contrib.oed.eig import nmc_eig

    torch.set_num_threads(1)
    pyro.set_rng_seed(0)
    pyro.enable_validation(False)

    def pk(t: torch.Tensor) -> None:
        with pyro.plate_stack("draws", t.shape[:-1]):
            prior = dist.LogNormal(torch.tensor([0.1, 1, 20]).log(), 0.05**0.5)
            mean = _concentration(torch.exp, t, *pyro.sample("b", prior.to_event(1)).split(1, -1))
            pyro.sample("y", dist.Normal(mean, (0.1 + 0.01 * mean**2).sqrt()).to_event(1))

    def logistic(x: torch.Tensor) -> None:
        with pyro.plate_stack("draws", x.shape[:-2]):
            low = torch.tensor([-3, 4, 5, -6, -2.5])
            b = pyro.sample("b", dist.Uniform(low, low + 6).to_event(1))
            pyro.sample("y", dist.Bernoulli(logits=(x @ b[..., None])[..., 0]).to_event(1))

    def batch(model: Callable, design: np.ndarray, inner: int) -> float:
        return float(nmc_eig(model, torch.tensor(design).float(), "y", "b", N=128, M=inner))

    study, times, *_ = reference_cases()["pk, 15 even runs"]
    yield _against("pk", "Pyro", partial(batch, pk, np.ravel(times), 16384), study, times, 0.01)
    runs = ly.design(study := example("logistic"), criterion="D").runs
    theirs = partial(batch, logistic, np.column_stack([np.ones(16), runs]), 4096)
    yield _against("logistic, 16 runs", "Pyro", theirs, study, runs, 0.01)


def _pyapprox() -> Iterator[Row]:
    """With its Numba kernels, Sobol points outside, and Gauss nodes or Sobol points inside."""
    from pyapprox.expdesign import GaussianOEDInnerLoopLikelihood, KLOEDObjective
    from pyapprox.util.backends.numpy import NumpyBkd

    rng, backend = np.random.default_rng(0), NumpyBkd()

    def batch(means: Callable, inner: Callable, outer: int, size: int, variance: float) -> float:
        nodes, weights = inner()
        n = len(shapes := means(nodes))
        points = stats.qmc.Sobol(size + n, rng=rng).random(outer).T
        likelihood = GaussianOEDInnerLoopLikelihood(np.full(n, variance), backend)
        noise = np.ascontiguousarray(special.ndtri(points[size:]))
        objective = KLOEDObjective(
            likelihood, means(points[:size]), noise, shapes, None, weights, backend
        )
        return objective.expected_information_gain(np.ones((n, 1)))

    def decay(u: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * (0.5 + 4.5 * u)).repeat(10, axis=0)

    nodes, weights = special.roots_sh_legendre(512)
    theirs = partial(batch, decay, lambda: (nodes[None], weights), 4096, 1, 1e-4)
    case = "decay with sd 0.01, 10 runs"
    yield _against(case, "pyapprox", theirs, *reference_cases()[case][:2], 0.0004)

    study, times, *_ = reference_cases()[case := "pk with sd sqrt(0.1)"]

    def pk(u: np.ndarray) -> np.ndarray:
        theta = np.array([[0.1], [1], [20]]) * np.exp(0.05**0.5 * special.ndtri(u))
        return _concentration(np.exp, times, *theta)

    def inner() -> tuple[np.ndarray, None]:
        return stats.qmc.Sobol(3, rng=rng).random(2**18).T, None

    yield _against(case, "pyapprox", partial(batch, pk, inner, 128, 3, 0.1), study, times, 0.01)


def _pyoptex() -> Iterator[Row]:
    """Its best of 1,000 tries, against the least effort of ours that scores as well."""
    from pyoptex._seed import set_seed
    from pyoptex.doe import fixed_structure as doe
    from pyoptex.doe.fixed_structure.metric import Dopt
    from pyoptex.utils.model import model2Y2X, partial_rsm_names

    study = example("quadratic")
    factors = [doe.Factor(name, type="continuous") for name in study.factors]
    terms = model2Y2X(partial_rsm_names(dict.fromkeys(study.factors, "quad")), factors)
    problem = doe.create_parameters(factors, doe.default_fn(factors, Dopt(), terms), study.runs)
    set_seed(0)
    with contextlib.redirect_stderr(io.StringIO()):
        doe.create_fixed_structure_design(problem, n_tries=1)
        theirs = once(lambda: doe.create_fixed_structure_design(problem, n_tries=1000)[0])
    score = ly.evaluate(study, theirs.answer).value
    for effort in (2.0**k for k in itertools.count(-4)):
        ours = warm(partial(ly.design, study, effort=effort))
        if ours.answer.value >= score or ours.seconds > PATIENCE:
            break
    yield (
        "design of quadratic, D, 40",
        f"pyoptex: {score:.3f} in {theirs.seconds:.1f} s",
        f"{ours.answer.value:.3f} in {ours.seconds:.2f} s",
        f"{theirs.seconds / ours.seconds:.0f}x",
    )
