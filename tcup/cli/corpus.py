"""`tcup data` and `tcup score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tcup
from tcup.cli.options import (
    DataPath,
    Json,
    References,
    SplitName,
    SplitOption,
    console,
    note,
    print_json,
    printable,
)
from tcup.errors import InputError

if TYPE_CHECKING:
    from tcup.scoring.assessment import Scores


def download(
    name: Annotated[str, typer.Argument(help="multiwoz, dstc2, frames or demo.")],
    to: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Default: a folder in the cache.")] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetch the same files from this folder on the web.")
    ] = None,
    json: Json = False,
) -> None:
    """Fetch a corpus, check it, and print the path to give to --data."""
    from tcup.data import catalogue

    path = catalogue.download(name, to, mirror=mirror, progress=True)
    if json:
        print_json(catalogue.data_info(path))
    else:
        note("Give this path to --data:")
        print(path)


def info(
    path: Annotated[Path, typer.Argument(help="A corpus as downloaded: archive or folder.")],
    json: Json = False,
) -> None:
    """Read a corpus into the cache and describe it."""
    from tcup.cli.tables import pairs, print_rows, shown

    summary: dict[str, Any] = dict(tcup.data_info(path))
    if json:
        print_json(summary)
        return
    splits, human, databases = summary.pop("splits"), summary.pop("human", {}), summary.pop("databases", {})
    if summary.get("success_from", "goals") is None:
        summary["success_from"] = (
            "nothing. It has no goals, and its users request no slot, so it gives no Success"
        )
    for key, value in summary.items():
        text = (
            pairs(value)
            if isinstance(value, dict)
            else ", ".join(value)
            if isinstance(value, list)
            else shown(value)
        )
        print(printable(f"{key}: {text or '-'}"))
    for domain, table in databases.items():
        about = f"{table['file']}, {table['rows']:,} rows with {', '.join(table['columns'])}"
        print(printable(f"database of {domain}: {about}; an offer is {table['name'] or 'not scored'}"))
    scores = {
        split: {f"humans' {name}": value for name, value in own.items()} for split, own in human.items()
    }
    print_rows("", [{"split": split, **size, **scores.get(split, {})} for split, size in splits.items()])


_SHOWN = (
    *("inform", "success", "bleu", "combined", "avg_length", "cond_entropy", "unigrams", "trigrams"),
    *("key_placeholders", "repetition"),
)


def score(
    predictions: Annotated[Path, typer.Argument(help="JSON: a list of responses for each dialogue.")],
    data: DataPath = None,
    split: SplitOption = SplitName.test,
    references: References = None,
    allow_short: Annotated[
        bool, typer.Option("--allow-short", help="Accept dialogues that lack their last turns.")
    ] = False,
    partial: Annotated[
        bool,
        typer.Option("--partial", help="Leave out the dialogues that the file lacks, rather than fail them."),
    ] = False,
    json: Json = False,
) -> None:
    """Score any system's responses."""
    from tcup.scoring.assessment import score as score_file

    if data is None:
        raise InputError("give the corpus with --data PATH; `tcup data download multiwoz` gets it")
    result = score_file(predictions, data, split.value, references, allow_short=allow_short, partial=partial)
    if json:
        print_json(result)
    else:
        _show(result)


def _show(result: "Scores") -> None:
    from tcup.cli.tables import print_rows, scores_table, scores_title

    rows: dict[str, Any] = {"this system": result, **result["audit"]["references"]}
    scores = {name: {key: row[key] for key in _SHOWN if key in row} for name, row in rows.items()}
    what = f"{result['dialogues']:,} dialogues"
    if result["partial"]:
        what += " (partial)"
    elif result["missing_dialogues"]:
        what += f", and {result['missing_dialogues']:,} missing that count as failed"
    out = console()
    out.print(scores_table(scores_title(what, result["split"], result["demo"]), scores), "")
    print_rows("By domain", [{"domain": domain, **row} for domain, row in result["domains"].items()])
    out.print(f"Scored with {result['states']} states and {result['active_domains']} active domains.")
    for name, cause in result["unmeasured"].items():
        out.print(f"This corpus gives no {name}, as {cause}.")
    if result["success_from"] not in ("goals", None):
        out.print(
            f"Success is judged by the {result['success_from']} of {result['judged_dialogues']:,} dialogues."
        )
    for flag in result["audit"]["flags"]:
        out.print(f"Flagged: {flag}")
