"""The tables of each kind of result: as text to read, and as numbers for a spreadsheet."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from tcup.analysis.formats import Rows, Table, columns_of
from tcup.analysis.statistics import margin
from tcup.analysis.variants import caveat, comparison_caveat, deviations, headline_metrics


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
    """`81.20 ± 1.35`: a mean, and half the width of its interval. One cut at a bound shows its ends."""
    interval = interval or {}
    if (half := margin(interval)) is None:
        return _with_range(interval.get("mean"), interval, sign)
    return f"{number(interval['mean'], sign)} ± {number(round(half, 10))}"


def plus_minus_std(interval: Mapping[str, float | None] | None, std: float | None) -> str:
    return number(interval and interval["mean"]) + ("" if std is None else f" ± {number(round(std, 10))}")


def _where(result: Mapping[str, Any], split: str) -> str:
    return f"({result['data']}, {split}{', demo scores' if result['demo'] else ''})"


def comparison_tables(result: Mapping[str, Any]) -> list[Table]:
    """An ablation's headline figures."""
    variants, split = result["variants"], result["split"]
    names, where = headline_metrics(variants, result["objectives"]), _where(result, split)
    any_flagged = any(variant["flagged"] for variant in variants)
    spreads = [deviations(run["metrics"] for run in variant["runs"]) for variant in variants]
    doubt = (text := comparison_caveat(variants)) and f". {text}"
    tables = {
        f"Mean ± 95% interval over seeds {where}{doubt}": [
            {"variant": variant["name"], "seeds": len(variant["seeds"])}
            | {name: plus_minus(variant["metrics"].get(name)) for name in names}
            | ({"flagged": variant["flagged"]} if any_flagged else {})
            | {name: number(value) for name, value in variant["cost"].items()}
            for variant in variants
        ],
        f"Mean ± standard deviation over seeds {where}": [
            {"variant": variant["name"], "seeds": len(variant["seeds"])}
            | {name: plus_minus_std(variant["metrics"].get(name), std.get(name)) for name in names}
            for variant, std in zip(variants, spreads, strict=True)
            if any(each["seeds"][1:] for each in variants)
        ],
        f"Difference from {result['baseline']}, paired by seed, ± 95% interval {where}{doubt}": [
            {"variant": variant["name"]}
            | {name: plus_minus(variant["difference"].get(name), "+") for name in names}
            for variant in variants
            if variant["difference"]
        ],
    }
    return [Table(title, rows, split, names) for title, rows in tables.items() if rows]


def comparison_rows(result: Mapping[str, Any]) -> Rows:
    """Every figure of an ablation, as numbers."""
    return [
        {"variant": variant["name"], "seeds": len(variant["seeds"]), "flagged": variant["flagged"]}
        | _spread(variant["metrics"], "")
        | _spread(variant["difference"] or {}, "_difference")
        | variant["cost"]
        | {f"{name}_std": value for name, value in variant["std"].items()}
        | {"split": result["split"]}
        for variant in result["variants"]
    ]


def system_tables(result: Mapping[str, Any]) -> list[Table]:
    """What `compare` gives."""
    systems, split = result["systems"], result["split"]
    names, where = headline_metrics(systems, result["objectives"]), _where(result, split)
    resampled = any(system["intervals"] for system in systems)
    scores = [
        {"system": system["name"]}
        | {n: _with_range(system["metrics"].get(n), (system["intervals"] or {}).get(n)) for n in names}
        for system in systems
    ]
    differences = [
        {"system": system["name"]}
        | {n: _with_range(each["mean"], each, "+") for n in names if (each := system["difference"].get(n))}
        for system in systems[1:]
    ]
    dialogues = [
        {
            "system": system["name"],
            "only it solves": len(system["solves"]),
            "only it fails": len(system["fails"]),
        }
        for system in systems[1:]
        if system["solves"] is not None
    ]
    settings = [
        {"": name} | {each["name"]: _setting(each["settings"][name]) for each in systems}
        for name in systems[0]["settings"]
    ]
    base = result["baseline"]
    tables = [
        Table(f"Scores{', with 95% intervals over dialogues' * resampled} {where}", scores, split, names),
        Table(
            f"Difference from {base}{', with paired 95% intervals' * resampled} {where}",
            differences,
            split,
            names,
        ),
        Table(f"Dialogues, against {base} {where}", dialogues, split, ["only it solves", "only it fails"]),
        Table("Settings that differ", settings),
    ]
    return [table for table in tables if table.rows]


def _setting(value: Any) -> str:
    """With more digits than a score, so that values that differ look different."""
    return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _spread(intervals: Mapping[str, Mapping[str, Any]], suffix: str) -> dict[str, Any]:
    return {
        f"{name}{suffix}" + ("" if part == "mean" else f"_{part}"): value
        for name, interval in intervals.items()
        for part, value in interval.items()
    }


def front_tables(result: Mapping[str, Any], most: int | None = None) -> list[Table]:
    """What `pareto` gives: the scores of its first `most` points, numbered from 1, and their parameters."""
    front, split, objectives = result["front"][:most], result["reports_on"], result["objectives"]
    any_ties = any(entry["tied_with"] is not None for entry in front)
    scores = [
        {"#": place}
        | _origin(entry, result)
        | {
            name: _with_range(entry["metrics"][name], (entry["intervals"] or {}).get(name))
            for name in objectives
        }
        | ({"ties": _runs([index + 1 for index in entry["tied_with"] or ()])} if any_ties else {})
        | {"note": ", ".join(["knee"] * entry["knee"] + ["flagged"] * bool(entry["flags"]))}
        for place, entry in enumerate(front, 1)
    ]
    title = "Pareto front" if len(front) == len(result["front"]) else f"The first {most} points of the front"
    if any(entry["intervals"] for entry in front):
        title += ", with 95% intervals over dialogues"
    tables = [Table(f"{title} {_where(result, split)}", scores, split, objectives)]
    if any(entry["params"] for entry in front):
        rows = [{"#": place, "parameters": pairs(entry["params"])} for place, entry in enumerate(front, 1)]
        tables.append(Table("The parameters of each point", rows))
    return tables


def dropped_table(result: Mapping[str, Any], most: int | None = None) -> Table:
    """The steps that the front would have, had their weights been kept."""
    dropped, objectives = result["dropped"], result["objectives"]
    rows = [
        _origin(entry, result)
        | {name: number(entry["metrics"][name]) for name in objectives}
        | {"parameters": pairs(entry["params"])}
        for entry in dropped[:most]
    ]
    part = "" if len(rows) == len(dropped) else f": the first {most} of {len(dropped):,}"
    return Table(
        f"Would be on the front, but their weights were dropped{part}", rows, result["reports_on"], objectives
    )


def blend_table(result: Mapping[str, Any]) -> Table:
    """What `blend` gives."""
    objectives, split = result["objectives"], result["reports_on"]
    rows = [
        {"trial": entry["trial"]}
        | {name: number(entry["metrics"][name]) for name in objectives}
        | {"parameters": pairs(entry["params"])}
        for entry in result["blends"]
    ]
    return Table(f"Blends on the front {_where(result, split)}", rows, split, objectives)


def _origin(entry: Mapping[str, Any], result: Mapping[str, Any]) -> dict[str, Any]:
    folder = {"folder": result["folders"][entry["folder"]]} if len(result["folders"]) > 1 else {}
    return folder | {"trial": entry["trial"], "step": f"{entry['stage']} {entry['step']}"}


def _with_range(value: float | None, interval: Mapping[str, float | None] | None, sign: str = "") -> str:
    ends = [end for name in ("low", "high") if (end := (interval or {}).get(name)) is not None]
    texts = [number(end, sign) if abs(end) >= 999 else f"{round(end, 10):{sign}.3g}" for end in ends]
    return number(value and round(value, 10), sign) + (f" [{', '.join(texts)}]" if ends else "")


def _runs(places: Sequence[int]) -> str:
    """`1-3, 5`, or just how many if that would be long."""
    runs = [
        [place for _, place in run] for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0])
    ]
    text = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return text if len(text) <= 20 else f"{len(places)} points"


def front_rows(result: Mapping[str, Any]) -> Rows:
    """Everything about each point of a front, as numbers."""
    return [
        {name: entry[name] for name in ("trial", "stage", "step")}
        | entry["metrics"]
        | _spread(entry["intervals"] or {}, "")
        | entry["params"]
        | {"knee": entry["knee"], "tied_with": entry["tied_with"], "flags": " ".join(entry["flags"] or ())}
        | {"checkpoint": entry["checkpoint"], "folder": entry["folder"], "split": result["reports_on"]}
        for entry in result["front"]
    ]


def confirmation_tables(result: Mapping[str, Any]) -> list[Table]:
    """A pick beside its fresh runs, for each split that they were scored on."""
    fresh, demo = result["confirmation"], ", demo scores" * result["demo"]
    doubt = (text := caveat([fresh["seeds"]])) and f". {text}"
    splits = [
        (fresh["reports_on"], result["metrics"], fresh["metrics"], fresh["std"]),
        ("test", result["test"], fresh["test"], fresh["test_std"]),
    ]
    return [
        Table(
            f"The same step with {len(fresh['seeds'])} fresh seeds ({split}{demo}){doubt}",
            [
                {
                    "metric": name,
                    "picked": number(picked.get(name)),
                    "mean ± 95% interval": plus_minus(interval),
                    "mean ± std": plus_minus_std(interval, std[name]),
                }
                for name, interval in means.items()
                if name in result["validation"]
            ],
            split,
            ["picked", "mean ± 95% interval", "mean ± std"],
        )
        for split, picked, means, std in splits
        if means
    ]


def audit_table(scores: Mapping[str, Mapping[str, Any]], audit: Mapping[str, Any] | None) -> Rows:
    """A row for each metric, with a column for each set of scores. The audit is of the first: validation."""
    columns = dict(scores)
    if audit:
        first = next(iter(columns))
        columns[first] = {**columns[first], **audit["measures"]}
        columns |= {f"{name} (validation)": each for name, each in audit["references"].items()}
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
