"""The report as one HTML file that needs nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files

from tcup.analysis.figures.figure import Figure
from tcup.analysis.tables import Table, columns_of
from tcup.protocol.trainable import Transcript


@dataclass
class Section:
    title: str
    blocks: list[Figure | Table | Transcript | str] = field(default_factory=list)


def page(title: str, sections: Sequence[Section]) -> str:
    from jinja2 import Environment, StrictUndefined
    from plotly.offline import get_plotlyjs

    from tcup.analysis.figures.interactive import plotly_json

    templates = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.filters.update(plotly=plotly_json, columns=columns_of, kind=lambda block: type(block).__name__)
    template = templates.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(title=title, sections=sections, plotly=get_plotlyjs())
