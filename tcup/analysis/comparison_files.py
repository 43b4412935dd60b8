"""Keeps an ablation's tables and plots in the sweep's folder."""

from collections.abc import Mapping
from typing import Any

from tcup.analysis.comparison import COMPARISON
from tcup.analysis.figures.comparison import comparison_figures
from tcup.analysis.sheets import comparison_rows, comparison_tables
from tcup.analysis.tables import DOCUMENTS, to_csv
from tcup.errors import TcupError
from tcup.record.entries import FORMAT
from tcup.record.record import Record


def store_comparison(record: Record, result: Mapping[str, Any]) -> dict[str, bytes]:
    """Write the files, and give those that belong in MLflow too."""
    from tcup.analysis.figures.pictures import picture

    tables, figures = comparison_tables(result), comparison_figures(result)
    files = {
        **{f"ablation.{kind}": write(tables).encode() for kind, write in DOCUMENTS.items()},
        "ablation.csv": to_csv(comparison_rows(result)).encode(),
        **{f"{figure.name}.{kind}": picture(figure, kind) for figure in figures for kind in ("png", "pdf")},
    }
    try:
        # Without the folder's path, so that it can move.
        record.store.write_json(COMPARISON, {"format": FORMAT, **result, "folder": None})
        for name, content in files.items():
            record.store.write(name, content)
    except OSError as error:
        raise TcupError(f"cannot write to {record.store.location}: {error}") from None
    return files
