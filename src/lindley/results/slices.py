"""Runs along one factor, and what the model predicts there."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from lindley.effort.costs import affordable
from lindley.effort.reports import BAND_SECONDS
from lindley.factors import Levels, decode, describe, names_of
from lindley.models.families import Family
from lindley.numerics.arrays import precise
from lindley.priors.rules import uniforms
from lindley.space.allowed import project
from lindley.space.space import Space, row_keys
from lindley.study.study import Study

_MOST_GROUPS = 5  # more bands than this hide each other
_FEWEST_DRAWS, _MOST_DRAWS = 32, 1024  # a band is ragged with fewer, and no smoother with more
_FEWEST_SETTINGS, _MOST_SETTINGS = 20, 160  # likewise, along the axis
_PROJECTIONS = 30  # alternating, between a mixture's equations and the moved factor's setting


def settings_of(space: Space, j: int, count: int, near: np.ndarray) -> np.ndarray:
    """At most `count` settings of factor j, in order. They crowd in on `near`, and include it."""
    factor, near = list(space.factors.values())[j], np.unique(near)
    if space.continuous[j]:
        knots = np.unique([space.low[j], *thinned(near, count // 4), space.high[j]])
        steps = np.linspace(0, len(knots) - 1, count // 3 + 1)
        crowded = np.interp(steps, np.arange(len(knots)), knots)
        even = np.linspace(knots[0], knots[-1], count - len(steps) - len(knots))
        return np.unique([*knots, *crowded, *even])
    listed = factor.codes if isinstance(factor, Levels) else near
    listed = listed if space.candidates is None else space.candidates[:, j]
    own = thinned(near, count // 4)
    return np.union1d(own, thinned(np.unique(listed), count - len(own)))


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]


def moved(space: Space, run: np.ndarray, j: int, values: np.ndarray) -> np.ndarray:
    """The run with factor j at each value. In a mixture, the other factors make up the rest."""
    runs = np.tile(run, (len(values), 1))
    runs[:, j] = values
    if equations := [c for c in space.constraints if c.equalities.any()]:
        for _ in range(_PROJECTIONS):
            runs = project(space, runs, *equations)
            if abs(runs[:, j] - values).max() < 1e-6 * (space.high[j] - space.low[j]):
                break
            runs[:, j] = values
        return project(space, runs, *equations)
    return runs


def along(space: Space, run: np.ndarray, j: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The run moved along factor j, and whether each place is allowed to a run by itself."""
    runs = moved(space, run, j, settings_of(space, j, count, run[j]))
    if space.candidates is None:
        return runs, space.allows(runs)
    line = space.candidates[(np.delete(space.candidates == run, j, axis=1)).all(axis=1)]
    return runs, np.isin(row_keys(runs), row_keys(line))


@dataclass(frozen=True)
class Band:
    """Each of `centre` and `data` is (3, settings): the 5%, 50% and 95% points."""

    label: str
    settings: np.ndarray
    centre: np.ndarray  # of the response's middle
    data: np.ndarray  # of an observation
    runs: np.ndarray  # (2, runs): each one's setting, and its median prediction


@precise()
def bands(study: Study, design: np.ndarray, j: int, response: int, seed: int) -> list[Band]:
    """One for each rival model or level of a categorical factor, if they are few; or else one.

    In a population, each draw is a new member, with effects of its own.
    """
    space, model, prior = study.space, study.likelihood, study.prior
    if population := study.population:
        model = population.conditional
    design, rng = np.unique(design, axis=0), np.random.default_rng(seed)
    # Where even a ragged band is beyond the budget, as for a simulator, take the least of both.
    coarse = _MOST_SETTINGS * _FEWEST_DRAWS * model.cost > BAND_SECONDS
    values = settings_of(space, j, _FEWEST_SETTINGS if coarse else _MOST_SETTINGS, design[:, j])
    most = _FEWEST_DRAWS if coarse else _MOST_DRAWS
    count = affordable(BAND_SECONDS, model.cost * len(values), _FEWEST_DRAWS, most)
    points, size = uniforms(count, len(model.unknown) + 1, rng), len(prior.names)
    theta, noise = prior.values(prior.latent(points[:, :size])), points[:, -1:]
    if population:
        theta = population.hierarchy.inputs(theta, ndtri(points[:, size:-1]))

    def band(label: str, draws: np.ndarray, own: np.ndarray) -> Band:
        # The other factors vary as they do in the design: each of some runs takes a share of draws.
        anchors = own[np.unique(np.delete(own, j, axis=1), axis=0, return_index=True)[1]]
        anchors = rng.permutation(anchors)[: min(16, len(draws))]
        parts = []
        for k, anchor in enumerate(anchors):
            runs, some = moved(space, anchor, j, values), draws[k :: len(anchors)]
            allowed = space.allows(runs)
            runs[~allowed] = anchor
            family = model.compute(theta[some], runs)[response]
            pair = [_middle(family), family.quantile(noise[some])]
            parts.append(np.where(allowed & family.valid, pair, np.nan))
        pooled, points = np.concatenate(parts, axis=1), np.full((3, 2, len(values)), np.nan)
        seen = np.isfinite(pooled).any(axis=1).all(axis=0)
        points[..., seen] = np.nanquantile(pooled[..., seen], [0.05, 0.5, 0.95], axis=1)
        shown = thinned(own, 200)
        middles = np.median(_middle(model.compute(theta[draws], shown)[response]), axis=0)
        return Band(label, values, points[:, 0], points[:, 1], np.stack([shown[:, j], middles]))

    every = np.arange(count)
    if study.rivals and len(study.rivals) <= _MOST_GROUPS:
        groups = {name: every[theta[:, 0] == i] for i, name in enumerate(study.rivals)}
        return [band(name, draws, design) for name, draws in groups.items() if len(draws) > 7]
    for k, (name, factor) in enumerate(study.factors.items()):
        # A number that is set for each member, such as a dose, parts the members as a name does.
        codes = factor.codes if isinstance(factor, Levels) else np.unique(design[:, k])
        if k != j and (names_of(factor) or factor.per) and len(codes) <= _MOST_GROUPS:
            groups = {
                describe(decode({name: factor}, [code])): design[design[:, k] == code]
                for code in codes
            }
            return [band(label, every, own) for label, own in groups.items() if len(own)]
    return [band("", every, design)]


def _middle(family: Family) -> np.ndarray:
    """The mean of a count, whose median moves in steps, and otherwise the median."""
    return family.frozen().mean() if family.discrete else family.quantile(np.array(0.5))
