"""The pictures that fit a result, each with a few words on how to read it."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from lindley.priors.marginals import Guess
from lindley.report import plots
from lindley.report.parts import Gallery, Item, Picture
from lindley.report.plots import style
from lindley.report.plots.figures import MOST_BARS, drawn_parameters, shares_left
from lindley.results.curves import curves_of
from lindley.results.design import Design
from lindley.results.plans import outermost
from lindley.results.posterior import Posterior

_MOST = 12  # pictures of one kind


def single(
    title: str, text: str, plot: Callable[..., object], of: object, rows: int = 0
) -> Gallery:
    """`rows` is the number of named rows that need room."""
    return Gallery(title, text, [Picture(title, partial(plot, of), max(1, rows / 14))])


def several(title: str, text: str, pictures: list[Picture]) -> list[Gallery]:
    cut = f" These are the first {_MOST} of {len(pictures)}." * (len(pictures) > _MOST)
    return [Gallery(title, text + cut, pictures[:_MOST])] if pictures else []


def of_design(result: Design) -> Iterator[Item]:
    """Those that need no other design to be scored."""
    study, bands = result.study, []
    few = len(study.factors) <= 3  # with more, one factor's band says little and comes last
    if _predicts(result):
        known = "posterior" if study.history else "prior"
        members = bool(study.population and study.population.effects)
        bands = several(
            "The plans over the population's band"
            if members
            else f"The runs over the {known} predictive band",
            "The darker band holds 90% of the curves, and any lighter one 90% of the data. Each "
            "run is drawn at its own median prediction."
            + f" Each curve is a new member's, with parameters from the {known} or as guessed."
            * members
            + " The other factors vary as they do in the design." * (len(study.factors) > 1),
            [
                Picture(f"{y} against {x}", partial(plots.predictive, result, factor=x, response=y))
                for y in study.likelihood.responses
                for x in study.factors
            ],
        )
    yield from bands * few
    if study.groups:
        text = (
            "Each column is a run; colour gives each factor's setting."
            if len(study.factors) > 1 or not outermost(study)
            else "Each row is a plan. A larger dot is a run that the plan repeats."
        )
        yield single("The plans", text, plots.runs, result, len(study.factors))
    elif len(study.factors) > 1 or result.weights is not None:
        text = {
            1: "The share of the runs that each point gets.",
            2: "A larger dot has a larger share of the runs.",
        }.get(len(study.factors), "Each column is a run; colour gives each factor's setting.")
        yield single("The runs", text, plots.runs, result, len(study.factors))
    label, shares = shares_left(result)
    if count := len(shares):
        yield single(
            f"Prior against expected {'posterior width' if label == 'posterior' else label}",
            "A short bar is a parameter that the design pins down."
            + " The prior here is what is known after the data." * bool(study.history)
            + f" These are the {MOST_BARS} least learned." * (count > MOST_BARS),
            plots.precision,
            result,
            min(count, MOST_BARS),
        )
    if not study.layout and curves_of(result).relaxed:
        yield single(
            "The equivalence theorem",
            "At the best weighted design no run is worth more than the limit, and its own runs "
            "touch it."
            + " A design of whole runs can only come near that."
            * (result.weights is None),
            plots.equivalence,
            result,
        )
    yield from bands * (not few)


def of_alternatives(result: Design) -> Iterator[Item]:
    """Those that score the design's neighbours."""
    curves, names = curves_of(result), np.array(list(result.study.factors))
    if len(curves.growth) > 1:
        yield single(
            "Gain against runs",
            "This design thinned or repeated, with no new search and no regard to gaps or budgets. "
            "The command lindley size finds the best design of each size.",
            plots.gain,
            result,
        )
    if curves.movable:
        basis = "the search's fixed draws" if curves.objective.trusted else "an approximation"
        yield from several(
            "The criterion along each factor",
            "Each curve moves one run from its dot while the others stay, with no regard to gaps. "
            f"A flat curve is a setting that matters little. The curves come from {basis}.",
            [
                Picture(f"The criterion along {x}", partial(plots.profile, result, factor=x))
                for x in map(str, names[curves.movable])
            ],
        )


def of_each(named: list[tuple[str, Design]]) -> list[Gallery]:
    def draw(name: str, one: Design, ax: Axes) -> None:
        plot = plots.predictive if len(one.study.factors) == 1 and _predicts(one) else plots.runs
        plot(one, ax).figure.suptitle(style.text(name, 40))

    pictures = [Picture(name, partial(draw, name, one)) for name, one in named]
    return several("The runs of each design", "In the order given.", pictures)


def _predicts(result: Design) -> bool:
    """Guesses of zero for every coefficient are mere placeholders."""
    study, prior = result.study, result.study.prior
    # A parameter that only the effects read, such as their spread, is no coefficient.
    model = study.population.conditional if study.population else None
    direct = np.isin(prior.names, list(model.reads) if model else prior.names)
    return not prior.are(Guess).all() or not direct.any() or bool(prior.mean[direct].any())


def of_posterior(found: Posterior) -> list[Gallery]:
    return several(
        "Before and after the data",
        "Each parameter's distribution, with the others averaged out.",
        [
            Picture(f"{name} before and after", partial(plots.posterior, found, parameter=name))
            for name in drawn_parameters(found)
        ],
    )
