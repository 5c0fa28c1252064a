"""One self-contained HTML page. All text is escaped, so users' words stay words."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
from matplotlib.figure import Figure

from valuefn.core.words import number


@dataclass(frozen=True)
class Section:
    """A heading with any of: paragraphs, named facts, figures, and a table with one mapping a row.

    The one with no title is the page's answer.
    """

    title: str
    text: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    figures: Sequence[Figure] = ()
    rows: Sequence[Mapping[str, Any]] = ()
    folded: bool = False


Page = tuple[str, list[Section]]
"""A title, and what follows it."""


def render(title: str, sections: Sequence[Section]) -> str:
    loader = jinja2.PackageLoader("valuefn", "report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(picture=_picture, cell=_cell)
    return environment.get_template("page.html").render(title=title, sections=sections)


def png(figure: Figure, **options: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", **options)
    return image.getvalue()


def _picture(figure: Figure) -> str:
    return f"data:image/png;base64,{base64.b64encode(png(figure, dpi=160)).decode()}"


def _cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return number(value)
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_cell(item)}" for key, item in value.items() if item is not None)
    return f"{value:,}" if type(value) is int else str(value)
