"""The search, the bounds and the proof, against enumeration and closed forms."""

import signal
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lindley as ly
from lindley.control import Control
from lindley.sites import bounds, branch_and_bound, exchange
from lindley.sites.covariance import Covariance
from lindley.sites.kernels import Kernel
from lindley.sites.relaxations import RELAXATIONS, extended_factorisation


def examples(count):
    return settings(derandomize=True, max_examples=count, deadline=None, database=None)


def random_matrix(rng, n, kind):
    """A covariance, and a size that its rank allows."""
    rank = int(rng.integers(2, n)) if kind == "singular" else n + 2
    factor = rng.normal(size=(n, rank))
    if kind == "scaled":
        factor *= 10 ** rng.uniform(-4, 4, (n, 1))
    if kind == "duplicates":
        factor[0], factor[1], rank = factor[2], -2 * factor[3], n - 2
    matrix = factor @ factor.T
    if kind == "smooth":
        points = rng.random((n, 2))
        matrix = np.exp(-(((points[:, None] - points) ** 2).sum(2)) / 0.3)
    return matrix, int(rng.integers(1, min(rank, n - 1) + 1))


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    kind = draw(st.sampled_from(["plain", "singular", "scaled", "duplicates", "smooth"]))
    return *random_matrix(rng, draw(st.integers(5, 12)), kind), rng


def enumerated(matrix, size):
    subsets = np.array(list(combinations(range(len(matrix)), size)))
    return subsets, np.linalg.slogdet(matrix[subsets[:, :, None], subsets[:, None]])[1]


def wrap(matrix):
    return Covariance.of(matrix, 1e-12 * matrix.diagonal())


@examples(40)
@given(problems(), st.booleans())
def test_the_answer_equals_brute_force_under_its_bound(problem, prove):
    matrix, size, _ = problem
    best = enumerated(matrix, size)[1].max()
    result = ly.select(matrix, size, exact=prove)
    chosen = np.ix_(result.selected, result.selected)
    assert len(set(result.selected)) == size
    assert result.value == pytest.approx(best, abs=1e-6)
    assert result.value == pytest.approx(np.linalg.slogdet(matrix[chosen])[1], abs=1e-6)
    assert result.upper_bound >= best
    assert result.optimal or not prove


@examples(100)
@given(problems(), st.sampled_from([1, 2, 30]))
def test_each_plane_lies_above_every_subset_wherever_its_solver_stops(problem, iterations):
    matrix, size, rng = problem
    subsets, values = enumerated(matrix, size)
    start = bounds.Iterate(rng.normal(0, 3, len(matrix)))
    relaxations = [one.oracle(matrix, size) for one in RELAXATIONS]
    pool = rng.permutation(len(matrix))[: size + 1]
    planes = [extended_factorisation(wrap(matrix), size, pool, rng.random(size + 1))]
    for relaxation in filter(None, relaxations):
        planes.append(
            bounds.mirror_ascent(relaxation, size, start, iterations, -np.inf, Control()).plane
        )
    for plane in planes:
        assert (plane.offset + plane.scores[subsets].sum(1) >= values - 1e-8).all()


@pytest.mark.parametrize("open_nodes", [10**7, 0])
def test_branch_and_bound_finds_the_optimum_from_a_poor_subset(open_nodes, monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_MAX_OPEN", open_nodes)

    @examples(60)
    @given(problems())
    def check(problem):
        matrix, size, _ = problem
        subsets, values = enumerated(matrix, size)
        poor = subsets[np.argmin(np.where(values > values.max() - 5, values, np.inf))]
        tree = branch_and_bound.BranchAndBound(wrap(matrix), poor, Control())
        bound = tree.search(values.max() + 100)
        assert tree.value == pytest.approx(values.max(), abs=2e-6)
        assert values.max() - 1e-8 <= bound <= values.max() + 2e-6

    check()


@examples(30)
@given(problems())
def test_required_and_forbidden_sites(problem):
    matrix, size, rng = problem
    keep, avoid = rng.permutation(np.arange(1, len(matrix)))[:2]
    subsets, values = enumerated(matrix, size)
    best = values[(subsets == keep).any(1) & (subsets != avoid).all(1)].max()
    if best > values.max() - 20:  # the constraints leave a regular subset
        result = ly.select(matrix, size, required=[keep], forbidden=[avoid], exact=True)
        assert result.order[0] == keep and avoid not in result.selected
        assert result.value == pytest.approx(best, abs=1e-6)
        assert best <= result.upper_bound <= best + 1e-5


def test_low_rank_updates_track_the_determinant():
    rng = np.random.default_rng(1)
    matrix = random_matrix(rng, 30, "plain")[0]
    state = exchange.Subset(wrap(matrix), np.arange(8))
    for _ in range(100):
        i, j = rng.integers(8), rng.choice(np.setdiff1d(np.arange(30), state.chosen))
        promised = state.value + float(state.gains()[i, j])
        state.swap(i, j)
        truth = np.linalg.slogdet(matrix[np.ix_(state.chosen, state.chosen)])[1]
        assert state.value == pytest.approx(truth, abs=1e-9)
        assert promised == pytest.approx(truth, abs=1e-5)


def test_an_exponential_kernel_on_a_line_is_best_sampled_evenly():
    result = ly.select(size=6, sites=np.arange(41.0), kernel=Kernel("exponential", 10), exact=True)
    assert result.selected == [0, 8, 16, 24, 32, 40]
    assert result.value == pytest.approx(5 * np.log(1 - np.exp(-1.6)))  # a Markov process


def test_many_sites_need_no_matrix_and_still_get_a_bound():
    n, size = 12_001, 11
    tracemalloc.start()
    result = ly.select(size=size, sites=np.linspace(0, 10, n), kernel=Kernel("exponential", 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    best = 10 * np.log(1 - np.exp(-1))
    assert peak < 8 * n * n / 5
    assert best - 1e-3 < result.value <= best + 1e-9 < result.upper_bound < best / 2


def test_remaining_variances_and_the_gain_curve():
    matrix = random_matrix(np.random.default_rng(2), 12, "plain")[0]
    result = ly.select(matrix, 5, forbidden=[3])
    for k in range(5):
        seen = result.order[: k + 1]
        inner = matrix[np.ix_(seen, seen)]
        left = (matrix - matrix[:, seen] @ np.linalg.solve(inner, matrix[seen])).diagonal()
        assert result.gain_curve[k] == pytest.approx(np.linalg.slogdet(inner)[1])
        assert result.unexplained[k] == pytest.approx(left.sum() / matrix.trace())
    assert result.remaining_variances == pytest.approx(left, abs=1e-10)
    assert (np.diff(result.new_variances) <= 0).all()


@pytest.mark.parametrize("stage", ["Choosing", "Exchanging", "Bounding", "Proving"])
def test_ctrl_c_gives_the_best_so_far_with_a_valid_bound(stage):
    matrix = random_matrix(np.random.default_rng(3), 16, "plain")[0]

    def interrupt(now, _):
        if now.startswith(stage):
            signal.raise_signal(signal.SIGINT)

    result = ly.select(matrix, 8, exact=True, progress=interrupt)
    assert result.stopped_early and len(result.selected) == 8
    assert result.value - 1e-9 <= enumerated(matrix, 8)[1].max() <= result.upper_bound
    assert "Stopped early" in repr(result)


def test_a_time_limit_ends_a_hopeless_proof():
    points = np.random.default_rng(4).random((300, 2))
    result = ly.select(
        size=40, sites=points, kernel=Kernel(length_scale=0.2), exact=True, time_limit=0.2
    )
    assert result.stopped_early and result.gap > 0 and len(result.selected) == 40


def test_the_same_seed_gives_the_same_answer():
    points, kernel = np.random.default_rng(5).random((80, 2)), Kernel(length_scale=0.2)
    first, second = (ly.select(size=15, sites=points, kernel=kernel, seed=7) for _ in range(2))
    assert first.to_dict() == second.to_dict()


@pytest.mark.parametrize("size", [1, 20, 40])
def test_ties_are_proved_without_enumeration(size):
    result = ly.select(0.5 + 0.5 * np.eye(40), size, exact=True)
    assert result.optimal
    assert result.value == pytest.approx((size - 1) * np.log(0.5) + np.log(0.5 + size / 2))
