"""Runs and designs that a space allows: pools, even designs, and the nearest allowed ones."""

import math
from collections.abc import Callable

import numpy as np

from lindley.errors import InputError
from lindley.factors import Levels, names_of
from lindley.space.space import Space

MAX_GRID = 2_000_000  # runs: a longer list would take hundreds of megabytes
NEARBY = 8192  # runs of a pool, among which the nearest is near enough
_PROJECTION_STEPS = 30  # linear constraints take one, and one more for each bound that is met
_THIN = 0.05  # of the box: rejection sampling leaves too few runs in a smaller region
_DECADES = 100  # the ratio of a range's ends from which a log scale is usual


def box_runs(space: Space, uniforms: np.ndarray) -> np.ndarray:
    factors = space.factors.values()
    return np.column_stack([f.spread(u) for f, u in zip(factors, uniforms.T, strict=True)])


def _sobol(count: int, space: Space, rng: np.random.Generator) -> np.ndarray:
    from scipy.stats import qmc

    return qmc.Sobol(len(space.factors), rng=rng).random_base2(math.ceil(math.log2(count)))


def listed_runs(space: Space) -> np.ndarray | None:
    """Every run allowed, if they can be listed."""
    if space.candidates is not None:
        runs = space.candidates
    else:
        codes = [f.codes for f in space.factors.values() if isinstance(f, Levels)]
        if space.continuous.any() or math.prod(map(len, codes)) > MAX_GRID:
            return None
        runs = np.stack(np.meshgrid(*codes, indexing="ij"), axis=-1).reshape(-1, len(codes))
    return _unless_empty(space, runs[space.allows(runs)], runs)


def _unless_empty(space: Space, allowed: np.ndarray, tried: np.ndarray) -> np.ndarray:
    if len(allowed):
        return allowed
    alone = [c.text for c in space.constraints if not c.holds(project(space, tried[:512], c)).any()]
    named = alone[0] if alone else " and ".join(c.text for c in space.constraints) + " together"
    among = "the candidates" if space.candidates is not None else "the factors' ranges and levels"
    raise InputError(f"No run within {among} can meet {named}. Relax the constraints.")


def project(space: Space, runs: np.ndarray, *only: object) -> np.ndarray:
    """Slide runs towards meeting the constraints, by Gauss-Newton steps. Some may not get there."""
    constraints = [c for c in space.constraints if not only or c in only]
    free = np.flatnonzero(space.continuous)
    if not constraints or not len(free):
        return runs
    equal = np.concatenate([c.equalities for c in constraints])

    def margins(at: np.ndarray) -> np.ndarray:
        return np.hstack([c.margins(at) for c in constraints])

    runs, open_rows = runs.copy(), np.arange(len(runs))
    for _ in range(_PROJECTION_STEPS):
        now = margins(runs[open_rows])
        unmet = (np.where(equal, abs(now), -now) > 1e-13).any(axis=1)
        open_rows, now = open_rows[unmet], now[unmet]
        if not len(open_rows):
            break
        x, binding = runs[open_rows], equal | (now < 1e-9)
        slopes = run_slopes(space, margins, x) * binding[..., None]
        wanted = np.where(equal, -now, np.maximum(-now, 0))[..., None]
        for _ in range(2):  # the second pass holds the factors that the first pushed out of range
            step = (np.linalg.pinv(slopes, rcond=1e-7) @ wanted)[..., 0]
            held = np.where(step < 0, x[:, free] <= space.low[free], x[:, free] >= space.high[free])
            slopes = slopes * ~held[:, None]
        x[:, free] += step * space.width[free]
        runs[open_rows] = np.clip(x, space.low, space.high)
    return runs


def run_slopes(
    space: Space, function: Callable[[np.ndarray], np.ndarray], runs: np.ndarray
) -> np.ndarray:
    """(runs, outputs, continuous factors): central differences, by fractions of each range."""
    steps = 1e-6 * np.diag(space.width)[space.continuous]
    moved = runs + np.stack([steps, -steps])[:, :, None]  # in one call, which is most of the cost
    above, below = function(moved.reshape(-1, runs.shape[1])).reshape(*moved.shape[:3], -1)
    return np.moveaxis(above - below, 0, -1) / 2e-6


def pool_of_runs(space: Space, rng: np.random.Generator, count: int = 4096) -> np.ndarray:
    """The runs allowed, or a spread of them that favours where optima lie, in random order."""
    if (listed := listed_runs(space)) is not None:
        return rng.permutation(listed)
    # A quarter each: vertices, the three-level grid, faces of the box, and its inside.
    uniforms = _sobol(count, space, rng)
    free, quarter = space.continuous, count // 4
    corners, thirds, mixed, inner = (uniforms[i * quarter : (i + 1) * quarter] for i in range(4))
    corners[:, free] = corners[:, free].round()
    thirds[:, free] = np.floor(3 * thirds[:, free]) / 2
    mixed[:, free] = np.clip(2 * mixed[:, free] - 0.5, 0, 1)
    logged = free & space.starts_near_zero  # half of the inside, over six decades (e^14)
    inner[::2, logged] = np.expm1(14 * inner[::2, logged]) / np.expm1(14)
    runs = box_runs(space, uniforms)
    if space.marks:
        runs = np.vstack([runs, _on_features(space, rng.permutation(runs)[: count // 2], rng)])
    runs = project(space, runs)
    return rng.permutation(np.unique(_unless_empty(space, runs[space.allows(runs)], runs), axis=0))


def _on_features(space: Space, runs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The runs, with most of their marked factors moved to a mark or near one."""
    for j, (at, scales) in space.marks.items():
        chosen = rng.integers(len(at), size=len(runs))
        near = at[chosen] + scales[chosen] * rng.uniform(-1, 1, len(runs)) / 32
        moved = rng.random(len(runs)) < (1 if len(space.marks) == 1 else 0.75)
        runs[moved, j] = near[moved]
    return runs.clip(space.low, space.high)


def uniform_runs(space: Space, count: int, rng: np.random.Generator) -> np.ndarray:
    """About `count` runs, spread uniformly over those allowed."""
    if (listed := listed_runs(space)) is not None:
        return listed if len(listed) <= 32 * count else rng.choice(listed, count, replace=False)
    runs = box_runs(space, _sobol(count * (4 if space.constraints else 1), space, rng))
    if (allowed := space.allows(runs)).mean() > _THIN:
        return runs[allowed]
    # Differential-evolution Metropolis: differences of allowed runs keep to a mixture's plane.
    runs = rng.choice(pool_of_runs(space, rng), count)
    for _ in range(40 * int(space.continuous.sum())):
        step = (rng.permutation(runs) - rng.permutation(runs)) * space.continuous
        moved = runs + step * rng.random((count, 1)) ** 2
        runs = np.where(space.allows(moved)[:, None], moved, runs)
    return runs


def distances(space: Space, runs: np.ndarray, to: np.ndarray) -> np.ndarray:
    """Squared, in fractions of each range. Any two names are equally far apart."""
    apart = (runs - to) / space.width
    named = np.array([bool(names_of(factor)) for factor in space.factors.values()])
    return (np.where(named, apart != 0, apart) ** 2).sum(axis=-1)


def local_scale(space: Space, runs: np.ndarray) -> np.ndarray:
    """How far is far: the range; or less near a narrow feature, or for a time or dose near zero."""
    width, near_zero = space.width, (space.low >= 0) & (runs > 0)
    scale = np.where(near_zero, np.clip(4 * runs, 1e-7 * width, width), width)
    for j, (at, scales) in space.marks.items():
        nearest = (scales + 4 * abs(runs[..., j, None] - at)).min(axis=-1)
        scale[..., j] = np.minimum(scale[..., j], nearest)
    return scale


def place(space: Space, wanted: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """A design near `wanted` that meets every limit. The wanted runs are each allowed."""
    if not space.coupled:
        return wanted
    pool = pool[: max(NEARBY, 4 * len(wanted))]
    least = space.costs(pool).min() if space.budget is not None else 0
    design = wanted[:0]
    for i, run in enumerate(wanted):
        reserve = least * (len(wanted) - i - 1)
        if not space.fits(design, run[None], reserve)[0]:
            if not len(options := pool[space.fits(design, pool, reserve)]):
                return _packed(space, len(wanted), pool, least)
            run = options[distances(space, options, run).argmin()]
        design = np.vstack([design, run])
    return design


def _packed(space: Space, count: int, pool: np.ndarray, least: float) -> np.ndarray:
    """Fill from the low end, which leaves the most room."""
    gapped, design = space.gaps > 0, pool[:0]
    for i in range(count):
        options = pool
        if (gapped & space.continuous).any():
            edges = np.vstack([space.taken, design[-1:]]) + space.gaps
            tight = np.where(gapped, np.minimum(edges, space.high)[:, None], pool[:32])
            tight = tight.reshape(-1, pool.shape[1])
            options = np.vstack([tight[space.allows(tight)], pool])
        options = options[space.fits(design, options, least * (count - i - 1))]
        if not len(options):
            # Filling from one end is sure to fit the most only along a single factor.
            sure = len(space.factors) == 1 or not gapped.any()
            verdict = "cannot meet" if sure else "could not be fitted within"
            raise InputError(
                f"{count} runs {verdict} {space.joint_limits} among the runs allowed"
                f"{f'; {i} can' if i and space.budget is None else ''}. "
                "Ask for fewer runs, or relax that limit."
            )
        order = (
            options[:, gapped] @ (1 / space.gaps[gapped]) if gapped.any() else space.costs(options)
        )
        run = options[order.argmin()]
        if space.constraints and (gapped & space.continuous).any():
            run = _lowered(space, design, run, least * (count - i - 1))
        design = np.vstack([design, run])
    return design


def _lowered(space: Space, design: np.ndarray, run: np.ndarray, reserve: float) -> np.ndarray:
    """The run moved down to the very edge of its allowed stretch, which a pool only comes near."""
    for j in np.flatnonzero(space.gaps):
        for step in (run[j] - space.low[j]) / 16.0 ** np.arange(1, 15):
            trials = np.tile(run, (17, 1))
            trials[:, j] -= step * np.arange(17)
            usable = space.accepts(design, trials, reserve)
            run = trials[last_in_a_row(usable)]
        # The limits leave room for rounding, which must not pile up from run to run.
        neat = run.copy()
        neat[j] = round(run[j], 7 - math.floor(math.log10(space.gaps[j])))
        run = neat if space.accepts(design, neat[None], reserve)[0] else run
    return run


def last_in_a_row(holds: np.ndarray) -> int:
    """The index before the first failure, or 0."""
    return max(int(np.append(holds, False).argmin()) - 1, 0)


def spans_decades(space: Space) -> np.ndarray:
    """The factors that a person might space on a log scale."""
    ranged = np.array([not isinstance(factor, Levels) for factor in space.factors.values()])
    return ranged & (space.low > 0) & (space.high >= _DECADES * space.low)


def random_design(
    space: Space, count: int, pool: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return place(space, rng.choice(pool, count, replace=len(pool) < count), pool)


def even_design(space: Space, count: int, pool: np.ndarray, log: bool = False) -> np.ndarray:
    """What one might do without Lindley: each factor evenly spaced, in a Latin hypercube.

    With `log`, a range that spans decades is evenly spaced in its logarithm.
    """
    ranks = _sobol(count, space, np.random.default_rng(0))[:count].argsort(axis=0).argsort(axis=0)
    steps = ranks / (count - 1) if count > 1 else ranks + 0.5
    wanted = box_runs(space, np.where(space.continuous, steps, (ranks + 0.5) / count))
    if log:
        geometric = (space.low * (space.high / space.low) ** steps).clip(space.low, space.high)
        wanted = np.where(spans_decades(space), geometric, wanted)
    wanted = project(space, wanted)
    for i in np.flatnonzero(~space.allows(wanted) | (space.candidates is not None)):
        wanted[i] = pool[distances(space, pool[:NEARBY], wanted[i]).argmin()]
    return place(space, in_order(wanted), pool)


def even_designs(space: Space, count: int, pool: np.ndarray) -> dict[str, np.ndarray]:
    """On each scale that a person might use."""
    scales = ["linear", "log"][: 1 + bool(spans_decades(space).any())]
    return {scale: even_design(space, count, pool, scale == "log") for scale in scales}


def in_order(design: np.ndarray) -> np.ndarray:
    return design[np.lexsort(design.T[::-1])]
