"""What a page is made of, beside a result's own paragraphs and tables."""

from collections.abc import Callable
from dataclasses import dataclass

from lindley.results.blocks import Block


@dataclass(frozen=True)
class Picture:
    title: str
    draw: Callable[..., object]  # takes `ax`
    height: float = 1.0  # relative to the usual


@dataclass(frozen=True)
class Gallery:
    """Pictures that one explanation serves."""

    title: str
    text: str
    pictures: list[Picture]


@dataclass(frozen=True)
class Code:
    title: str
    text: str


@dataclass(frozen=True)
class Listing:
    title: str
    lines: list[str]


Item = Block | Gallery | Code | Listing
Sections = dict[str, list[Item]]  # by heading; an empty one is left out
