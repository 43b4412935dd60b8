"""Keeps an ablation's tables and plots in the sweep's folder."""

from collections.abc import Mapping
from typing import Any

from tcup.analysis.figures.comparison import comparison_figures
from tcup.analysis.formats import DOCUMENTS, to_csv
from tcup.analysis.tables import comparison_rows, comparison_tables
from tcup.analysis.variants import COMPARISON
from tcup.errors import TcupError
from tcup.storage.schema import FORMAT
from tcup.storage.sweep import SweepStorage


def store_comparison(storage: SweepStorage, result: Mapping[str, Any]) -> dict[str, bytes]:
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
        storage.store.write_json(COMPARISON, {"format": FORMAT, **result, "folder": None})
        for name, content in files.items():
            storage.store.write(name, content)
    except OSError as error:
        raise TcupError(f"cannot write to {storage.store.location}: {error}") from None
    return files
