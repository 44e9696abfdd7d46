"""What goes on the page of each kind of result, and in what order."""

from dataclasses import replace

import numpy as np

from lindley.api.scoring import beside_even, contrast
from lindley.api.sensitivity import sensitivity
from lindley.control import Control
from lindley.criteria.catalogue import criterion_for
from lindley.numerics.arrays import precise
from lindley.report import galleries, plots
from lindley.report.credits import credits
from lindley.report.curves import curves_of
from lindley.report.galleries import single
from lindley.report.parts import Item, Page
from lindley.results.base import Block, Result, Table
from lindley.results.comparison import Comparison
from lindley.results.design import Design
from lindley.results.posterior import Next, Posterior
from lindley.results.selection import Selection
from lindley.results.sensitivity import Sensitivity
from lindley.results.size import Sizes, precisions
from lindley.results.wording import answer, diagnosis, runs_table
from lindley.space.allowed import even_design, even_designs
from lindley.study.study import Study

Sections = dict[str, list[Item]]
_LONG = 8  # rows of runs, past which the sentences about them go first


def contents(result: Result, command: str) -> Page:
    study: Study | None
    match result:
        case Next():
            kind, study, sections = "The next runs", result.study, _next(result)
        case Design():
            kind, study, sections = "Design of an experiment", result.study, _design(result)
        case Comparison():
            kind, study, sections = "Designs compared", result.best.study, _comparison(result)
        case Sizes():
            kind, study, sections = "How many runs", result.design.study, _sizes(result)
        case Sensitivity():
            kind, study, sections = "Sensitivity", result.design.study, _sensitivity(result)
        case Posterior():
            kind, study = "After the data", result.before
            sections = {"Answer": [*result.blocks()], "Pictures": [*galleries.of_posterior(result)]}
        case Selection():
            kind, study, sections = "Choice of sites", None, _selection(result)
        case _:
            raise TypeError(f"{type(result).__name__} has no report.")
    sections["To repeat and cite"] = credits(result, study, command)
    title = study.title if study else ""
    return Page(title or kind, f"Lindley · {kind}" if title else "Lindley", sections)


def _design(result: Design) -> Sections:
    if Control.current().expired:
        return {"Answer": [*_answer(result)], "Diagnostics": [*diagnosis(result)]}
    curves = curves_of(result)
    pictures, checks = list(galleries.of_design(result)), list[Item]()
    if result.stopped_early or curves.slow:
        reason = "The search stopped early" if result.stopped_early else "This model is slow"
        checks.append(
            f"{reason}, so the checks that score other designs are left out. In Python, "
            "ly.sensitivity, ly.plots.profile and ly.plots.gain make them."
        )
    else:
        pictures += galleries.of_alternatives(result)
        if curves.defined and not (curves.singular or callable(result.study.criterion)):
            checks += sensitivity(result, accuracy=curves.criterion.settings.accuracy).blocks()
    return {
        "Answer": [*_answer(_with_even(result))],
        "Pictures": pictures,
        "If the assumptions are wrong": checks,
        "Diagnostics": [*diagnosis(result)],
    }


@precise()
def _with_even(result: Design) -> Design:
    """Only a search for whole runs has already set its design against an evenly spread one."""
    curves = curves_of(result)
    space = curves.space
    if result.even or result.stopped_early or curves.singular or curves.slow or not curves.defined:
        return result
    criterion = criterion_for(result.study, replace(curves.criterion.settings, accuracy=None))
    if result.weights is not None:
        count = max(result.study.runs or 0, len(result.runs))
        even = even_design(space.uncoupled, count, curves.pool)
        weighted = criterion.relaxed(curves.pool[:256]) or criterion
        estimate = weighted.assess(even, np.full(count, 1 / count))  # type: ignore[call-arg]
    elif space.admits(result.runs):
        return beside_even(criterion, result, even_designs(space, len(result.runs), curves.pool))
    else:
        return result
    return replace(result, even=contrast(criterion, estimate, result))


def _answer(result: Design) -> list[Block]:
    """The page's heading has the study's title, and a long table must not bury the gain."""
    blocks, table = list(answer(result)), runs_table(result, "")
    at = blocks.index(runs_table(result, result.study.title))
    blocks[at] = table
    if len(table.rows) > _LONG:
        tables = (i for i, block in enumerate(blocks) if i > at and isinstance(block, Table))
        blocks.insert(next(tables, len(blocks)) - 1, blocks.pop(at))
    return blocks


def _next(result: Next) -> Sections:
    sections, found = _design(result), result.posterior
    return {
        "Answer": [*found.warnings(), *sections.pop("Answer")],
        "What the data show": [*found.findings(), *galleries.of_posterior(found)],
        **sections,
    }


def _comparison(result: Comparison) -> Sections:
    picture = single(
        "The value of each design",
        "The bars are two errors either side. Differences are known more finely than this, since "
        "all designs were scored on the same random numbers.",
        plots.comparison,
        result,
        len(result.designs),
    )
    named = list(zip(result.names, result.designs, strict=True))
    return {
        "Answer": [*result.blocks()],
        "Pictures": [picture, *galleries.of_each(named)],
        **{
            f"{rank}. {name}": [runs_table(one, ""), *diagnosis(one)]
            for rank, (name, one) in enumerate(named, 1)
        },
    }


def _sizes(result: Sizes) -> Sections:
    chosen = result.design
    pictures: list[Item] = [
        single("Gain against runs", "The best design found of each size.", plots.gain, result)
    ]
    if any(sd < float("inf") for sd in precisions(result.designs[-1]).values()):
        text = "For up to six parameters."
        pictures.append(single("Precision against runs", text, plots.precision, result))
    shown: list[Item] = [] if result.runs else [runs_table(chosen, "")]
    shown += [] if Control.current().expired else galleries.of_design(chosen)
    return {
        "Answer": [*sorted(result.blocks(), key=lambda block: isinstance(block, Table))],
        "Pictures": pictures,
        f"The design of {len(chosen.runs)} runs": shown,
        "Diagnostics": [*diagnosis(chosen)],
    }


def _sensitivity(result: Sensitivity) -> Sections:
    text = "Against the best design found for each changed study."
    picture = single("Efficiency kept", text, plots.sensitivity, result)
    return {
        "Answer": [*result.blocks()],
        "Pictures": [picture] if result.scenarios else [],
        "The design": [*_answer(result.design)],
    }


def _selection(result: Selection) -> Sections:
    mapped = len(result.coordinates or {}) > 1
    text = "The share of its variance that each other site keeps once the chosen ones are observed."
    return {
        "Answer": [*result.blocks()],
        "Pictures": [
            single("Map of the sites" if mapped else "The sites", text, plots.sites, result),
            single(
                "Gain against sites",
                "The chosen sites, added in the order of the table. The first few need not be the "
                "best subset of their own size. The curve falls once a site's new variance is "
                "below 1, which depends on the units.",
                plots.gain,
                result,
            ),
            single(
                "Variance against sites",
                "The share of all the sites' variance that is left as the chosen ones are added.",
                plots.precision,
                result,
            ),
        ],
    }
