"""How a design may move: by the exchange of one run, or by sliding along its ranges."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lindley.factors import Levels
from lindley.space.allowed import box_runs, distances, local_scale, project, run_slopes
from lindley.space.space import Space, first_of_each, row_keys

_RANKED = 4096  # candidates that are ranked by their distance from a run
_BLOCK = 120  # SLSQP is cubic in its variables, so a larger design slides a block at a time
_CLEARANCE = 1e-9  # SLSQP ends within this of its constraints, on either side


def exchange_options(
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
        some = pool if len(pool) <= _RANKED else pool[rng.integers(len(pool), size=_RANKED)]
        near = some[np.argsort(distances(space, some, run))[: count // 2]]
    else:
        near = _along_one_factor(space, run, rng)
        if nudging and space.slides:
            near = np.vstack([_nudged(space, run, count // 2, rng), near])
        if space.gaps.any():
            beside = rng.permutation(np.vstack([beside - space.gaps, beside + space.gaps]))
            beside = np.clip(beside, space.low, space.high)
        near = project(space, near)
    # Take from each kind in turn, and twice from the near ones, so that all are represented.
    turn = np.r_[2 * np.arange(len(beside)), np.arange(len(near)), 2 * np.arange(len(anywhere))]
    options = np.vstack([beside, near, anywhere])[np.argsort(turn, kind="stable")]
    options = options[np.sort(first_of_each(row_keys(options)))]
    return options[(options != run).any(axis=1) & space.accepts(others, options)][:count]


def _nudged(space: Space, run: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Steps along one range, log-uniform from 0.3% to 10% of the local scale."""
    along = np.eye(len(run))[rng.choice(np.flatnonzero(space.continuous), count)]
    steps = rng.choice([-0.1, 0.1], count) * 0.03 ** rng.random(count)
    return (run + steps[:, None] * along * local_scale(space, run)).clip(space.low, space.high)


def _along_one_factor(space: Space, run: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each factor at up to 16 stratified values. A range offers both its ends, and two more."""
    listed = [len(f.levels) for f in space.factors.values() if isinstance(f, Levels)]
    count = min(max([*listed, 4 * space.slides]), 16)
    steps = (np.arange(count)[:, None] + rng.random(len(run))) / count
    steps[0, space.continuous], steps[-1, space.continuous] = 0, 1
    return rng.permutation(one_factor_changed(run, box_runs(space, steps)).reshape(-1, len(run)))


def one_factor_changed(run: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(values, factors, factors): the run with each factor in turn set from each row of values."""
    return np.where(np.eye(len(run), dtype=bool), values[:, None], run)


def coordinate_levels(space: Space) -> np.ndarray | None:
    """(factors, most), padded with NaN: the values among which each factor can change by itself.

    A range offers its ends and its middle. None if any limit ties the factors or runs together.
    """
    if space.constraints or space.coupled or space.candidates is not None:
        return None
    each = [
        factor.codes if isinstance(factor, Levels) else np.linspace(factor.low, factor.high, 3)
        for factor in space.factors.values()
    ]
    most = max(map(len, each))
    return np.array([np.pad(own, (0, most - len(own)), constant_values=np.nan) for own in each])


def uses_left(space: Space, pool: np.ndarray) -> np.ndarray | None:
    """How often each run may be chosen. None if that depends on which others are."""
    if space.gaps.any() or space.budget:
        return None
    made = (row_keys(pool)[:, None] == row_keys(space.taken)).sum(axis=1)
    return (space.max_replicates or np.inf) - made


def room(
    space: Space, runs: np.ndarray, fixed: np.ndarray, share: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value of each factor, before a bound or the gap to a fixed run.

    A run may use only a `share` of the slack beside that gap.
    """
    low, high = (np.tile(bound, (len(runs), 1)) for bound in (space.low, space.high))
    for j in np.flatnonzero(space.gaps):
        walls, here = np.r_[-np.inf, np.sort(fixed[:, j]), np.inf], runs[:, j]
        below = walls[np.searchsorted(walls, here, "left") - 1] + space.gaps[j]
        above = walls[np.searchsorted(walls, here, "right")] - space.gaps[j]
        low[:, j] = np.maximum(low[:, j], share * below + (1 - share) * here)
        high[:, j] = np.minimum(high[:, j], share * above + (1 - share) * here)
    return np.minimum(low, runs), np.maximum(high, runs)


def stepped(space: Space, runs: np.ndarray, j: int, steps: np.ndarray) -> np.ndarray:
    """Each run moved along factor j and onto the constraints, or left as it is if that fails."""
    moved = runs + np.outer(steps, np.arange(runs.shape[1]) == j)
    moved = project(space, moved.clip(space.low, space.high))
    return np.where(space.allows(moved)[:, None], moved, runs)


def slides_freely(space: Space) -> bool:
    """Whether bounds are the only limits on sliding."""
    return not (space.constraints or space.gaps.any() or space.priced)


def sliding_blocks(space: Space, design: np.ndarray) -> list[np.ndarray]:
    """The runs that slide together. Neighbours across a gap are in one block where they can be."""
    size = len(design) if slides_freely(space) else max(1, _BLOCK // space.continuous.sum())
    order = np.argsort(design[:, space.gaps.argmax()], kind="stable")
    return [order[start : start + size] for start in range(0, len(design), size)]


class Slide:
    """The continuous factors of some runs as a vector u for SciPy. It is zero at the design."""

    def __init__(self, space: Space, design: np.ndarray, moving: np.ndarray) -> None:
        self.space, self.design, self.moving = space, design, moving
        self.fixed = np.delete(design, moving, axis=0)
        self.where = np.ix_(moving, np.flatnonzero(space.continuous))
        self.start = design[self.where]
        self.scale = local_scale(space, design)[self.where] / 4  # an optimiser's first step is 1
        ends = room(space, design, np.vstack([space.taken, self.fixed]))
        self.ends = [end[self.where] for end in ends]
        self.bounds = np.column_stack([((e - self.start) / self.scale).ravel() for e in self.ends])

    def design_at(self, u: np.ndarray) -> np.ndarray:
        moved = self.design.copy()
        moved[self.where] = np.clip(
            self.start + self.scale * u.reshape(self.start.shape), *self.ends
        )
        return moved

    def gradient(self, by_design: np.ndarray) -> np.ndarray:
        return (by_design[self.where] * self.scale).ravel()

    def constraints(self) -> Iterator[dict[str, Any]]:
        """The gaps, the constraints and the budget, as SLSQP takes them."""
        space, identity = self.space, np.eye(len(self.moving))
        for j in np.flatnonzero(space.gaps):
            neighbours = np.diff(identity[np.argsort(self.design[self.moving, j])], axis=0)
            yield self._limit("ineq", lambda x, j=j: x[:, [j]] / space.gaps[j], neighbours, -1)
        for own in space.constraints:
            movable = abs(run_slopes(space, own.margins, own.box)).max(axis=(0, 2)) > 0
            for kind, parts in (("eq", own.equalities), ("ineq", ~own.equalities)):
                if (k := parts & movable).any():
                    yield self._limit(kind, lambda x, c=own, k=k: c.margins(x)[:, k], identity, 0)
        if (cost := space.cost) and (budget := space.budget):
            left, total = 1 - cost(self.fixed).sum() / budget, np.ones((1, len(self.moving)))
            yield self._limit(
                "ineq", lambda x: np.nan_to_num(cost(x))[:, None] / budget, -total, left
            )

    def _limit(
        self, kind: str, of_runs: Callable[..., np.ndarray], mix: np.ndarray, offset: float
    ) -> dict[str, Any]:
        """mix @ of_runs(runs) + offset, where `of_runs` gives (runs, outputs)."""
        space, shift = self.space, offset - _CLEARANCE * (kind == "ineq")

        def value(u: np.ndarray) -> np.ndarray:
            return (mix @ of_runs(self.design_at(u)[self.moving])).ravel() + shift

        def jacobian(u: np.ndarray) -> np.ndarray:
            slopes = run_slopes(space, of_runs, self.design_at(u)[self.moving])
            slopes = slopes * (self.scale / space.width[space.continuous])[:, None]
            return np.einsum("ai,iof->aoif", mix, slopes).reshape(-1, self.scale.size)

        return {"type": kind, "fun": value, "jac": jacobian}

    def admitted(self, u: np.ndarray) -> np.ndarray:
        """The design at u, drawn back until every limit is met: SLSQP may stop outside them."""
        space, old, moved = self.space, self.design, self.design_at(u)
        if slides_freely(space):
            return moved
        moved = project(space, moved)
        for _ in range(12):  # each run that breaks a constraint goes half of the way back
            moved = np.where(space.allows(moved)[:, None], moved, project(space, (moved + old) / 2))
        for fraction in (1, 1 - 1e-6, 0.999, 0.9, 0.5):  # and then all the runs together
            trial = moved if fraction == 1 else old + fraction * (moved - old)
            trial = np.where(space.allows(trial)[:, None], trial, old)
            if space.clash(trial) is None:
                return trial
        return old
