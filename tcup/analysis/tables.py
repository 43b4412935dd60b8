"""The tables of each kind of result. They hold values as they are, and `formats` rounds and writes them."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from tcup.analysis.formats import Estimate, Rows, Table, columns_of, pairs, scope
from tcup.analysis.layout import PLAIN, Layout
from tcup.analysis.statistics import margin
from tcup.analysis.variants import (
    UNCHANGED,
    caveat,
    changed_nothing,
    comparison_caveat,
    headline_metrics,
    problems,
)

Result = Mapping[str, Any]

INFEASIBLE = "No feasible checkpoint: each of these is flagged or misses a floor"


def _scope(result: Result, split: str, entries: Rows = ()) -> str:
    """If the entries' shares of the data differ, `_shares` gives them a column instead."""
    shares = {entry["data_share"] for entry in entries} or {result["data_share"]}
    return scope(split, result["demo"], min(shares) if len(shares) == 1 else 1, result.get("data", ""))


def _shares(entries: Rows) -> list[dict[str, str]]:
    mixed = len({entry["data_share"] for entry in entries}) > 1
    return [{"trained on": f"{100 * entry['data_share']:g}%"} if mixed else {} for entry in entries]


def _with_ends(value: float | None, interval: Result | None, signed: bool = False) -> Estimate:
    ends = interval or {}
    return Estimate(value, ends.get("low"), ends.get("high"), signed=signed)


def with_margin(interval: Result | None, signed: bool = False) -> Estimate:
    """An interval that was cut at a bound has no margin, and shows its ends."""
    found = interval or {}
    return Estimate(found.get("mean"), found.get("low"), found.get("high"), margin(found), signed)


def _with_std(interval: Result | None) -> Estimate:
    found = interval or {}
    return Estimate(found.get("mean"), margin=found.get("std"))


def _flattened(intervals: Mapping[str, Result], suffix: str = "") -> dict[str, Any]:
    return {
        f"{name}{suffix}" + ("" if part == "mean" else f"_{part}"): value
        for name, interval in intervals.items()
        for part, value in interval.items()
    }


def _places(result: Result, entries: Rows) -> list[dict[str, Any]]:
    """The columns that say where each checkpoint comes from."""
    folders = result.get("folders", {})
    return [
        ({"folder": folders[entry["folder"]]} if len(folders) > 1 else {})
        | {"trial": entry["trial"], "step": f"{entry['stage']} {entry['step']}"}
        | share
        for entry, share in zip(entries, _shares(entries), strict=True)
    ]


def _first(title: str, shown: Rows, every: Rows) -> str:
    return title if len(shown) == len(every) else f"{title}: the first {len(shown)} of {len(every):,}"


def front_title(result: Result) -> str:
    return "Pareto front" if result["feasible"] or not result["front"] else INFEASIBLE


def points_table(title: str, result: Result, key: str, most: int | None = None) -> Table:
    """The checkpoints under `key`, such as `front` or `dropped`, with their objectives and parameters."""
    entries, objectives, split = result[key][:most], result["objectives"], result["reports_on"]
    rows = [
        place
        | {name: entry["metrics"][name] for name in objectives}
        | (
            {"flags": " ".join(entry["flags"])}
            if key == "flagged"
            else {"parameters": pairs(entry["params"])}
        )
        for entry, place in zip(entries, _places(result, entries), strict=True)
    ]
    title = f"{_first(title, entries, result[key])} {_scope(result, split, entries)}"
    return Table(title, rows, split, objectives)


def front_tables(result: Result, most: int | None = None, layout: Layout = PLAIN) -> list[Table]:
    """What `pareto` gives: the scores of its first `most` points, numbered from 1, and their parameters."""
    front, split, objectives = result["front"][:most], result["reports_on"], result["objectives"]
    any_ties = any(entry["tied_with"] is not None for entry in front)
    scores = []
    for index, (entry, place) in enumerate(zip(front, _places(result, front), strict=True), 1):
        row = {"#": index, **place}
        for name in objectives:
            row[name] = _with_ends(entry["metrics"][name], (entry["intervals"] or {}).get(name))
        if any_ties:
            row["ties"] = _runs([other + 1 for other in entry["tied_with"] or ()])
        notes = {"knee": entry["knee"], "flagged": entry["flags"]}
        row["note"] = ", ".join(filter(notes.get, notes))
        if layout.columns:
            ends = entry["intervals"] or {}
            row |= {
                name: _with_ends(value, ends.get(name))
                for name, value in entry["metrics"].items()
                if name not in row
            }
            row |= entry["params"]
        scores.append(row)
    title = _first(front_title(result), front, result["front"])
    if any(entry["intervals"] for entry in front):
        title += ", with 95% intervals over dialogues"
    title = f"{title} {_scope(result, split, front)}"
    if names := layout.chosen(columns_of(scores)):
        metrics = columns_of(entry["metrics"] for entry in front)
        return [Table(title, [{name: row.get(name) for name in names} for row in scores], split, metrics)]
    tables = [Table(title, scores, split, objectives)]
    if any(entry["params"] for entry in front):
        rows = [{"#": index, "parameters": pairs(entry["params"])} for index, entry in enumerate(front, 1)]
        tables.append(Table("The parameters of each point", rows))
    return tables


def _runs(places: Sequence[int]) -> str:
    """`1-3, 5`, or just how many if that would be long."""
    runs = [
        [place for _, place in run] for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0])
    ]
    text = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return text if len(text) <= 20 else f"{len(places)} points"


def front_numbers(result: Result) -> Table:
    """Everything about each point of a front, for a spreadsheet."""
    rows = []
    for entry in result["front"]:
        place = {name: entry[name] for name in ("trial", "stage", "step")}
        rows.append(
            place
            | {name: value for name, value in entry["metrics"].items() if name not in place}
            | _flattened(entry["intervals"] or {})
            | entry["params"]
            | {name: entry[name] for name in ("knee", "tied_with", "checkpoint", "folder", "data_share")}
            | {"flags": " ".join(entry["flags"] or ()), "feasible": result["feasible"]}
            | {"split": result["reports_on"]}
        )
    return Table("", rows)


def _seed_columns(seeds: Result, every: Rows) -> dict[str, Any]:
    """How many seeds count. If any of `every` has a failed or a flagged one, also which those are."""

    def named(entry: Result) -> dict[str, list[int]]:
        flagged = [run["seed"] for run in entry["runs"] if run["flags"]]
        return {"failed seeds": [run["seed"] for run in entry["missing"]], "flagged seeds": flagged}

    wanted = {kind for entry in every for kind, found in named(entry).items() if found}
    columns = {kind: ", ".join(map(str, found)) for kind, found in named(seeds).items() if kind in wanted}
    return {"seeds": len(seeds["seeds"]), **columns}


def _metrics(entries: Rows, result: Result, layout: Layout) -> list[str]:
    chosen = layout.chosen(columns_of(entry["metrics"] for entry in entries))
    return chosen or headline_metrics(entries, result["objectives"])


def comparison_tables(result: Result, layout: Layout = PLAIN) -> list[Table]:
    """An ablation's headline figures."""
    variants, split = result["variants"], result["split"]
    names, where = _metrics(variants, result, layout), _scope(result, split)
    doubt = "".join(f". {text}" for text in filter(None, [comparison_caveat(variants)]))
    means, spreads, differences = [], [], []
    for variant in variants:
        start = {"variant": variant["name"], **_seed_columns(variant, variants)}
        means.append(start | {n: with_margin(variant["metrics"].get(n)) for n in names} | variant["cost"])
        spreads.append(start | {n: _with_std(variant["metrics"].get(n)) for n in names})
        if paired := variant["difference"]:
            differences.append(
                {"variant": variant["name"]}
                | {n: with_margin(paired.get(n), True) for n in names}
                | {"note": UNCHANGED if changed_nothing(variant) else ""}
            )
    if not any(variant["seeds"][1:] for variant in variants):
        spreads.clear()
    tables = {
        f"Mean ± 95% interval over seeds {where}{doubt}": means,
        f"Mean ± standard deviation over seeds {where}": spreads,
        f"Difference from {result['baseline']}, paired by seed, ± 95% interval {where}{doubt}": differences,
    }
    return [Table(title, rows, split, names) for title, rows in tables.items() if rows]


def comparison_numbers(result: Result) -> Table:
    """Every figure of an ablation, for a spreadsheet."""
    rows = [
        {"variant": variant["name"], **_seed_columns(variant, result["variants"])}
        | {"flagged": variant["flagged"]}
        | _flattened(variant["metrics"])
        | _flattened(variant["difference"] or {}, "_difference")
        | variant["cost"]
        | {"split": result["split"], "data_share": result["data_share"]}
        for variant in result["variants"]
    ]
    return Table("", rows)


def system_tables(result: Result, layout: Layout = PLAIN) -> list[Table]:
    """What `compare` gives."""
    systems, split, base = result["systems"], result["split"], result["baseline"]
    names, where = _metrics(systems, result, layout), _scope(result, split, systems)
    scores, differences, dialogues = [], [], []
    for system, share in zip(systems, _shares(systems), strict=True):
        start, ends = {"system": system["name"], **share}, system["intervals"] or {}
        scores.append(start | {n: _with_ends(system["metrics"].get(n), ends.get(n)) for n in names})
        paired = {n: system["difference"].get(n, {}) for n in names}
        differences.append(
            start | {n: _with_ends(each.get("mean"), each, True) for n, each in paired.items()}
        )
        if system["solves"] is not None:
            counts = {"only it solves": len(system["solves"]), "only it fails": len(system["fails"])}
            dialogues.append(start | counts)
    settings = [
        {"": name} | {each["name"]: _setting(each["settings"][name]) for each in systems}
        for name in systems[0]["settings"]
    ]
    resampled = any(system["intervals"] for system in systems)
    plain, paired_too = (
        (", with 95% intervals over dialogues", ", with paired 95% intervals") if resampled else ("", "")
    )
    tables = [
        Table(f"Scores{plain} {where}", scores, split, names),
        Table(f"Difference from {base}{paired_too} {where}", differences[1:], split, names),
        Table(
            f"Dialogues, against {base} {where}", dialogues[1:], split, ["only it solves", "only it fails"]
        ),
        Table("Settings that differ", settings),
    ]
    return [table for table in tables if table.records]


def _setting(value: Any) -> Any:
    """With more digits than a score, so that values that differ look different."""
    return f"{value:.6g}" if isinstance(value, float) else value


def confirmation_tables(result: Result) -> list[Table]:
    """A pick beside its fresh runs, for each split that they were scored on, and the runs that went wrong."""
    fresh = result["confirmation"]
    doubt = "".join(f". {text}" for text in filter(None, [caveat([fresh["seeds"]])]))
    tables = []
    for split, picked, means in (
        (fresh["reports_on"], result["metrics"], fresh["metrics"]),
        ("test", result["test"], fresh["test"] or {}),
    ):
        rows = [
            {"metric": name, "picked": picked.get(name)}
            | {"mean ± 95% interval": with_margin(interval), "mean ± std": _with_std(interval)}
            for name, interval in means.items()
            if name in result["validation"]
        ]
        title = f"The same step with {len(fresh['seeds'])} fresh seeds {_scope(result, split)}{doubt}"
        tables.append(Table(title, rows, split, ["picked", "mean ± 95% interval", "mean ± std"]))
    tables.append(Table("Fresh seeds that failed or are flagged", [{"": each} for each in problems(fresh)]))
    return [table for table in tables if table.records]


def audit_table(scores: Mapping[str, Result], audit: Result | None, split: str = "validation") -> Rows:
    """A row for each metric, and a column for each set of scores. The audit is of the first, on `split`."""
    columns = dict(scores)
    if audit:
        first = next(iter(columns))
        columns[first] = {**columns[first], **audit["measures"]}
        columns |= {f"{name} ({split})": each for name, each in audit["references"].items()}
    rows = []
    for name in columns_of(columns.values()):
        row = {title: values.get(name) for title, values in columns.items()}
        if any(isinstance(value, int) for value in row.values()):  # An audit holds its counts as floats.
            row = {title: value if value is None or value % 1 else int(value) for title, value in row.items()}
        rows.append({"metric": name, **row})
    return rows
