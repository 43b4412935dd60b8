"""Results as rows of cells, and those as CSV or Markdown in which a user's text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from tcup.analysis.comparison import headline_metrics

Rows = list[dict[str, Any]]


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def to_csv(rows: Rows) -> str:
    text, columns = io.StringIO(), columns_of(rows)
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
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


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={number(value)}" for name, value in values.items())


def plus_minus(interval: Mapping[str, float | None] | None, sign: str = "") -> str:
    """`81.20 ± 1.35`: a mean, and half the width of its interval."""
    mean, high = (interval["mean"], interval["high"]) if interval else (None, None)
    return number(mean, sign) + (
        "" if mean is None or high is None else f" ± {number(round(high - mean, 10))}"
    )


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


def front_table(result: Mapping[str, Any]) -> Rows:
    """What `pareto` gives, as text. Points are numbered from 1."""
    front = result["front"]
    any_ties = any(entry["tied_with"] is not None for entry in front)
    return [
        {"#": place, "trial": entry["trial"], "step": f"{entry['stage']} {entry['step']}"}
        | {
            name: _with_range(entry["metrics"][name], (entry["intervals"] or {}).get(name))
            for name in result["objectives"]
        }
        | ({"ties": _runs([index + 1 for index in entry["tied_with"] or ()])} if any_ties else {})
        | {"note": ", ".join(["knee"] * entry["knee"] + ["flagged"] * bool(entry["flags"]))}
        | {"parameters": pairs(entry["params"])}
        for place, entry in enumerate(front, 1)
    ]


def _with_range(value: float, interval: Mapping[str, float] | None) -> str:
    ends = [number(end) if abs(end) >= 999 else f"{end:.3g}" for end in (interval or {}).values()]
    return number(value) + (f" [{', '.join(ends)}]" if ends else "")


def _runs(places: Sequence[int]) -> str:
    """`1-3, 5`"""
    runs = [
        [place for _, place in run] for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0])
    ]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def front_rows(front: Sequence[Mapping[str, Any]]) -> Rows:
    """Everything about each point of a front, as numbers."""
    return [
        {name: entry[name] for name in ("trial", "stage", "step")}
        | entry["metrics"]
        | _spread(entry["intervals"] or {}, "")
        | entry["params"]
        | {"knee": entry["knee"], "tied_with": entry["tied_with"], "flags": " ".join(entry["flags"] or ())}
        | {"checkpoint": entry["checkpoint"]}
        for entry in front
    ]


def audit_table(scores: Mapping[str, Mapping[str, Any]], audit: Mapping[str, Any] | None) -> Rows:
    """A row for each metric, with a column for each set of scores. The audit belongs to the first."""
    columns = dict(scores)
    if audit:
        first = next(iter(columns))
        columns |= {first: {**columns[first], **audit["measures"]}, **audit["references"]}
    rows = []
    for name in columns_of(columns.values()):
        row = {title: values.get(name) for title, values in columns.items()}
        counts = all(value is None or value % 1 == 0 for value in row.values())
        rows.append(
            {"metric": name}
            | {
                title: number(int(value) if counts and value is not None else value)
                for title, value in row.items()
            }
        )
    return rows
