"""Turns a report's sections into one HTML page that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from tcup.analysis.charts import Figure, vega_lite
from tcup.analysis.formats import Table, columns_of, to_html
from tcup.protocol.trainable import Transcript

if TYPE_CHECKING:
    from jinja2 import Environment


@dataclass(frozen=True)
class Choice:
    """A point of the front, whose blocks show when the reader chooses it."""

    name: str
    """As `pick --point` takes it."""
    summary: str
    command: str
    blocks: Sequence[Table | Transcript | str]
    audited: bool


@dataclass
class Section:
    title: str
    blocks: list[Figure | Table | Transcript | Choice | str] = field(default_factory=list)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("tcup.analysis", ".")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters.update(
        spec=vega_lite, html=to_html, columns=columns_of, kind=lambda block: type(block).__name__
    )
    return templates


@cache
def _vega() -> str:
    import vl_convert

    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")


def rendered(section: Section) -> str:
    return _templates().get_template("section.html").render(section=section)


def page(title: str, sections: Sequence[str], live: bool = False) -> str:
    """`sections` are `rendered`. A `live` page asks its server for newer ones."""
    return (
        _templates().get_template("page.html").render(title=title, sections=sections, vega=_vega(), live=live)
    )
