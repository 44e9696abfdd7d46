"""Moves that a gradient cannot make: put one run somewhere else."""

from dataclasses import replace

import numpy as np

from lindley.control import Control
from lindley.criteria.objective import Objective
from lindley.factors import Levels
from lindley.space.allowed import box_runs, distances, local_scale, place, project
from lindley.space.space import Space, row_keys

_PAYERS = 8  # the runs that are asked, at each step, what they could save
_MANY_TWINS = 8  # replicates, from which they are worth moving together


def options_for(
    space: Space,
    design: np.ndarray,
    i: int,
    pool: np.ndarray,
    count: int,
    rng: np.random.Generator,
    nudging: bool = False,
) -> np.ndarray:
    """Up to `count` places for run i: beside the others, along one factor, or anywhere.

    With `nudging`, some are close by, for a criterion with steps that no gradient can climb.
    """
    run, others = design[i], np.delete(design, i, axis=0)
    anywhere = pool if len(pool) <= count else pool[rng.integers(len(pool), size=2 * count)]
    beside = rng.permutation(others)[:count]
    if space.candidates is not None:
        some = pool if len(pool) <= 4096 else pool[rng.integers(len(pool), size=4096)]
        near = some[np.argsort(distances(space, some, run))[: count // 2]]
    else:
        near = _along_one_factor(space, run, rng)
        if nudging:
            near = np.vstack([_nudged(space, run, count // 2, rng), near])
        if space.gaps.any():
            beside = rng.permutation(np.vstack([beside - space.gaps, beside + space.gaps]))
            beside = np.clip(beside, space.low, space.high)
        if space.constraints:
            near = project(space, near)
    kinds = [beside, near, anywhere]
    # Take from each kind in turn, so that all are represented.
    turn = np.concatenate(
        [np.arange(len(kind)) * pace for kind, pace in zip(kinds, (2, 1, 2), strict=True)]
    )
    options = np.vstack(kinds)[np.argsort(turn, kind="stable")]
    options = options[np.sort(np.unique(row_keys(options), return_index=True)[1])]
    usable = (options != run).any(axis=1) & space.allows(options)
    return options[usable & space.fits(others, options) if space.coupled else usable][:count]


def _nudged(space: Space, run: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    along = np.eye(len(run))[rng.choice(np.flatnonzero(space.continuous), count)]
    steps = rng.choice([-0.1, 0.1], count) * 0.03 ** rng.random(count)
    return (run + steps[:, None] * along * local_scale(space, run)).clip(space.low, space.high)


def _along_one_factor(space: Space, run: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = len(run)
    listed = [len(f.levels) for f in space.factors.values() if isinstance(f, Levels)]
    count = min(max([*listed, 4 * bool(space.continuous.any())]), 16)
    steps = (np.arange(count)[:, None] + rng.random(size)) / count
    steps[0, space.continuous], steps[-1, space.continuous] = 0, 1
    values = box_runs(space, steps)
    return rng.permutation(
        np.where(np.eye(size, dtype=bool), values[:, None], run).reshape(-1, size)
    )


def scored_options(
    objective: Objective, design: np.ndarray, i: int, options: np.ndarray, count: int
) -> np.ndarray:
    """The change in value for each option. They are padded to `count`, to compile once."""
    padded = np.vstack([options, np.tile(design[i], (count + 1 - len(options), 1))])
    values = objective.replaced(design, i, padded)
    return np.nan_to_num(values[: len(options)] - values[-1], nan=-np.inf)


def sweep(
    objective: Objective,
    space: Space,
    design: np.ndarray,
    pool: np.ndarray,
    count: int,
    most: int,
    rng: np.random.Generator,
    control: Control,
) -> tuple[np.ndarray, float, int]:
    """Give up to `most` runs their best option. Returns the design, its rise and the tries."""
    design, rise, tried, settled = design.copy(), 0.0, 0, set()
    nudging = bool(space.continuous.any()) and objective.kernels[0].model.has_steps
    for i in rng.permutation(len(design)):
        if control.expired or tried >= most:
            break
        if design[i].tobytes() in settled or not len(
            options := options_for(space, design, i, pool, count, rng, nudging)
        ):
            continue
        gains, tried = scored_options(objective, design, i, options, count), tried + 1
        if gains.max() > 1e-7:
            twins = np.flatnonzero((design == design[i]).all(axis=1))
            design[i], rise = options[gains.argmax()], rise + gains.max()
            if len(twins) >= _MANY_TWINS and not space.coupled:
                design, more = _followed(objective, design, design[i], twins[twins != i])
                rise += more
        else:
            settled.add(design[i].tobytes())  # its replicates would fare no better
    return design, rise, tried


def _followed(
    objective: Objective, design: np.ndarray, run: np.ndarray, twins: np.ndarray
) -> tuple[np.ndarray, float]:
    """Ever more replicates follow one that has moved to `run`, for as long as that pays."""
    first = value = objective.value(design)
    for k in range(1, len(twins).bit_length()):
        trial = design.copy()
        trial[twins[: 2**k]] = run
        if not (new := objective.value(trial)) > value:
            break
        design, value = trial, new
    return design, (value - first if value > first else 0.0)


def afford(
    objective: Objective,
    space: Space,
    design: np.ndarray,
    pool: np.ndarray,
    count: int,
    rng: np.random.Generator,
    kept: np.ndarray,
) -> np.ndarray:
    """Bring a design within the budget by the moves that lose least for what they save.

    One exchange cannot make a run dearer once the budget is spent; the `kept` runs do so here.
    """
    design, unpriced = design.copy(), replace(space, budget=None)
    for _ in range(4 * len(kept) + 2):
        costs = space.costs(design)
        if (excess := costs.sum() - (space.budget or np.inf)) <= 0:
            break
        moves = []
        for i in rng.permutation(np.setdiff1d(np.arange(len(design)), kept))[:_PAYERS]:
            options = options_for(unpriced, design, i, pool, count, rng)
            savings = costs[i] - space.costs(options)
            if len(options := options[savings > 0]):
                saved = np.minimum(savings[savings > 0], excess)
                rates = scored_options(objective, design, i, options, count) / saved
                moves.append((rates.max(), i, options[rates.argmax()]))
        if not moves:
            break
        _, i, cheaper = max(moves, key=lambda move: move[0])
        design[i] = cheaper
    return place(space, design, pool)
