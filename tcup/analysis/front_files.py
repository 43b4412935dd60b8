"""A front's table and plot, as files."""

from importlib.util import find_spec

from tcup.analysis.evaluations import Evaluations
from tcup.analysis.figures.front import front_figure
from tcup.analysis.front import described_front
from tcup.analysis.pool import Pool, Sweep
from tcup.analysis.sheets import front_rows, front_tables
from tcup.analysis.tables import to_csv, to_markdown
from tcup.record.record import Record
from tcup.record.snapshot import Snapshot


def front_files(record: Record, snapshot: Snapshot) -> dict[str, bytes]:
    """From the record alone, so no model is loaded. Without matplotlib there is no plot."""
    pool = Pool([Sweep(record.header.name, record, snapshot, Evaluations(record))])
    result = described_front(pool)
    if not result["front"]:
        return {}
    files = {
        "front.md": to_markdown(front_tables(result)).encode(),
        "front.csv": to_csv(front_rows(result)).encode(),
    }
    if find_spec("matplotlib"):
        from tcup.analysis.figures.pictures import picture

        files["front.png"] = picture(front_figure(pool, result["front"], {}), "png")
    return files
