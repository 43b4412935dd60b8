"""`tcup score`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tcup.cli.options import DataPath, Json, References, SplitName, SplitOption
from tcup.cli.output import console, note, print_json
from tcup.errors import InputError

_ROWS = {
    "inform": ("Inform", ".1f"),
    "success": ("Success", ".1f"),
    "bleu": ("BLEU", ".2f"),
    "combined": ("Combined", ".2f"),
    "avg_length": ("Mean length", ".2f"),
    "cond_entropy": ("Conditional entropy", ".2f"),
    "unigrams": ("Distinct unigrams", ",d"),
    "trigrams": ("Distinct trigrams", ",d"),
    "key_placeholders": ("Key placeholders a turn", ".2f"),
    "repetition": ("Repetition, %", ".1f"),
}


def register(app: typer.Typer) -> None:
    app.command()(score)


def score(
    predictions: Annotated[Path, typer.Argument(help="JSON: a list of responses for each dialogue.")],
    data: DataPath = None,
    split: SplitOption = SplitName.test,
    references: References = None,
    allow_short: Annotated[
        bool, typer.Option("--allow-short", help="Accept dialogues that lack their last turns.")
    ] = False,
    json: Json = False,
) -> None:
    """Score any system's MultiWOZ responses."""
    from tcup.api.score import score as score_file

    if data is None:
        raise InputError("give the corpus with --data PATH; `tcup data download multiwoz` gets it")
    result = score_file(predictions, data, split.value, references, allow_short=allow_short)
    for warning in result["warnings"]:
        note(f"warning: {warning}")
    if json:
        print_json(result)
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    from rich.table import Column, Table

    def table(*headers: str) -> Table:
        return Table(headers[0], *(Column(header, justify="right") for header in headers[1:]), box=None)

    beside = result["audit"]["references"]
    scores = table("", "This system", "Human", "Every placeholder")
    for key, (label, style) in _ROWS.items():
        scores.add_row(
            label,
            *(format(row[key], style) for row in (result, beside["human"], beside["every_placeholder"])),
        )
    domains = table("Domain", "Dialogues", "Inform", "Success")
    for domain, row in result["domains"].items():
        domains.add_row(domain, f"{row['dialogues']:,}", f"{row['inform']:.1f}", f"{row['success']:.1f}")

    out = console()
    if result["demo"]:
        out.print("Demo scores: this corpus is generated, and they compare with nothing published.")
    out.print(
        f"{result['dialogues']:,} {result['split']} dialogues, "
        f"with {result['states']} states and {result['active_domains']} active domains."
    )
    out.print("", scores, "", domains)
    for flag in result["audit"]["flags"]:
        out.print(f"Flagged: {flag}")
