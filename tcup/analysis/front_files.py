"""A front's table and plot, as files."""

from importlib.util import find_spec

from tcup.analysis.evaluations import Evaluations
from tcup.analysis.figures.front import front_figure
from tcup.analysis.front import described_front
from tcup.analysis.sheets import front_rows, front_table, to_csv, to_markdown
from tcup.record.record import Record
from tcup.record.snapshot import Snapshot


def front_files(record: Record, snapshot: Snapshot) -> dict[str, bytes]:
    """From the record alone, so no model is loaded. Without matplotlib there is no plot."""
    result = described_front(snapshot, Evaluations(record))
    if not result["front"]:
        return {}
    figure = front_figure(snapshot, result["front"], {})
    files = {
        "front.md": f"{figure.title}\n\n{to_markdown(front_table(result))}".encode(),
        "front.csv": to_csv(front_rows(result["front"])).encode(),
    }
    if find_spec("matplotlib"):
        from tcup.analysis.figures.pictures import picture

        files["front.png"] = picture(figure, "png")
    return files
