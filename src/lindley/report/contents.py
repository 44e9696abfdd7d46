"""What goes on the page of each kind of result, and in what order."""

from lindley.control import Control
from lindley.report import galleries, plots
from lindley.report.credits import credits
from lindley.report.galleries import single
from lindley.report.parts import Item, Sections
from lindley.results.base import Result
from lindley.results.blocks import Block, Table
from lindley.results.comparison import Comparison
from lindley.results.design import Design
from lindley.results.format import plural
from lindley.results.posterior import Next, Posterior
from lindley.results.selection import Selection
from lindley.results.sensitivity import Sensitivity
from lindley.results.size import Sizes, size_of, unit_of

_LONG = 8  # rows of runs, past which the sentences about them go first


def contents(result: Result, command: str) -> tuple[str, str, Sections]:
    """The study's title, the kind of result, and the sections."""
    design: Design | None = None
    match result:
        case Next():
            kind, design, sections = "The next runs", result, _next(result)
        case Design():
            kind, design, sections = "Design of an experiment", result, _design(result)
        case Comparison():
            kind, design, sections = "Designs compared", result.best, _comparison(result)
        case Sizes():
            design, sections = result.design, _sizes(result)
            kind = f"How many {plural(unit_of(design.study))}"
        case Sensitivity():
            kind, design, sections = "Sensitivity", result.design, _sensitivity(result)
        case Posterior():
            kind = "After the data"
            sections = {"Answer": [*result.blocks()], "Pictures": [*galleries.of_posterior(result)]}
        case Selection():
            kind, sections = "Choice of sites", _selection(result)
        case _:
            raise TypeError(f"{type(result).__name__} has no report.")
    study = result.before if isinstance(result, Posterior) else design.study if design else None
    sections["To repeat and cite"] = credits(result, design, study, command)
    return study.title if study else "", kind, sections


def _design(result: Design) -> Sections:
    if Control.current().expired:
        return {"Answer": [*_answer(result)], "Diagnostics": [*result.diagnostic_blocks()]}
    pictures = list(galleries.of_design(result))
    if result.study.layout:
        checks: list[Block] | None = []
    elif (checks := result.robustness) is None:
        reason = "The search stopped early" if result.stopped_early else "This model is slow"
        checks = [
            f"{reason}, so the checks that score other designs are left out. In Python, "
            "ly.sensitivity, ly.plots.profile and ly.plots.gain make them."
        ]
    else:
        pictures += galleries.of_alternatives(result)
    return {
        "Answer": [*_answer(result)],
        "Pictures": pictures,
        "If the assumptions are wrong": [*(checks or [])],
        "Diagnostics": [*result.diagnostic_blocks()],
    }


def _answer(result: Design) -> list[Block]:
    """A long table must not bury the gain."""
    blocks, table = result.answer(), result.runs_table()
    if len(table.rows) > _LONG:
        at = blocks.index(table)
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
            f"{rank}. {name}": [one.runs_table(), *one.diagnostic_blocks()]
            for rank, (name, one) in enumerate(named, 1)
        },
    }


def _sizes(result: Sizes) -> Sections:
    chosen, units = result.design, plural(unit_of(result.design.study))
    pictures: list[Item] = [
        single(f"Gain against {units}", "The best design found of each size.", plots.gain, result)
    ]
    if any(sd < float("inf") for sd in result.designs[-1].standard_deviations().values()):
        text = "For up to six parameters."
        pictures.append(single(f"Precision against {units}", text, plots.precision, result))
    shown: list[Item] = [] if result.runs else [chosen.runs_table()]
    shown += [] if Control.current().expired else galleries.of_design(chosen)
    return {
        "Answer": [*sorted(result.blocks(), key=lambda block: isinstance(block, Table))],
        "Pictures": pictures,
        f"The design of {size_of(chosen)} {units}": shown,
        "Diagnostics": [*chosen.diagnostic_blocks()],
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
