"""Results as rows of cells, and those as CSV or Markdown in which a user's text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tcup.analysis.comparison import headline_metrics

Rows = list[dict[str, Any]]


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def to_csv(rows: Rows) -> str:
    text, columns = io.StringIO(), columns_of(rows)
    lines = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r]|\s*[=+\-@]", cell) else cell


def to_markdown(rows: Rows) -> str:
    def line(cells: Iterable[Any]) -> str:
        texts = (
            re.sub(r"[\\|`*\[\]<>&~$]|\b_|_\b", r"\\\g<0>", " ".join(str(cell).split())) for cell in cells
        )
        return f"| {' | '.join(texts)} |\n"

    columns = columns_of(rows)
    body = (line(row.get(name, "") for name in columns) for row in rows)
    return "".join([line(columns), "|---" * len(columns) + "|\n", *body])


def number(value: Any, sign: str = "") -> str:
    if value is None:
        return "-"
    if not isinstance(value, int | float) or isinstance(value, bool):
        return str(value)
    if isinstance(value, int) or abs(value) >= 1000:
        return format(value, f"{sign},.0f")
    return format(value, f"{sign}.2g" if 0 < abs(value) < 0.1 else f"{sign}.2f")


def plus_minus(interval: Mapping[str, float | None] | None, sign: str = "") -> str:
    """`81.20 ± 1.35`: a mean, and half the width of its interval."""
    mean, high = (interval["mean"], interval["high"]) if interval else (None, None)
    return number(mean, sign) + ("" if mean is None or high is None else f" ± {number(high - mean)}")


def comparison_tables(result: Mapping[str, Any]) -> dict[str, Rows]:
    """An ablation's headline figures as text, by title."""
    names, variants = headline_metrics(result), result["variants"]
    any_flagged = any(variant["flagged"] for variant in variants)
    where = f"{result['data']}, {result['split']}{', demo scores' if result['demo'] else ''}"
    tables = {
        f"Mean ± 95% interval over seeds ({where})": [
            {"variant": variant["name"], "seeds": len(variant["seeds"])}
            | {name: plus_minus(variant["metrics"].get(name)) for name in names}
            | ({"flagged": variant["flagged"]} if any_flagged else {})
            | {name: number(value) for name, value in variant["cost"].items()}
            for variant in variants
        ],
        f"Difference from {result['baseline']}, paired by seed": [
            {"variant": variant["name"]}
            | {name: plus_minus(variant["difference"].get(name), "+") for name in names}
            for variant in variants
            if variant["difference"]
        ],
    }
    return {title: rows for title, rows in tables.items() if rows}


def comparison_rows(variants: Sequence[Mapping[str, Any]]) -> Rows:
    """Every figure of an ablation, as numbers."""
    return [
        {"variant": variant["name"], "seeds": len(variant["seeds"]), "flagged": variant["flagged"]}
        | _spread(variant["metrics"], "")
        | _spread(variant["difference"] or {}, "_difference")
        | variant["cost"]
        for variant in variants
    ]


def _spread(intervals: Mapping[str, Mapping[str, Any]], suffix: str) -> dict[str, Any]:
    return {
        f"{name}{suffix}" + ("" if part == "mean" else f"_{part}"): value
        for name, interval in intervals.items()
        for part, value in interval.items()
    }
