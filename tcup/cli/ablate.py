"""`tcup ablate`."""

from typing import Annotated

import typer

from tcup.cli.options import (
    AllowChangedCode,
    DataPath,
    Json,
    Overrides,
    References,
    Reuse,
    Revise,
    Spec,
    SplitName,
    SplitOption,
    print_json,
    printable,
    stdout_reserved,
)


def ablate(
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or an s3:// URI.")],
    spec: Spec = "ablation",
    data: DataPath = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Runs of each variant. [default: the spec's, or 3]")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="VARIANT", help="What the others are compared with.")
    ] = None,
    split: SplitOption = SplitName.test,
    references: References = None,
    overrides: Overrides = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to run on: auto or HOST:PORT.")] = None,
    reuse: Reuse = None,
    revise: Revise = False,
    allow_changed_code: AllowChangedCode = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run failed stages again.")] = False,
    as_json: Json = False,
) -> None:
    """Run a spec's named variants across seeds, and compare them."""
    from tcup import ablation
    from tcup.analysis.tables import comparison_tables
    from tcup.cli.progress import progress_listener
    from tcup.cli.tables import print_table

    with stdout_reserved():
        result = ablation.ablate(
            spec,
            out=out,
            data=data,
            seeds=seeds,
            baseline=baseline,
            split=split.value,
            references=references,
            overrides=overrides or (),
            address=address,
            reuse=reuse or (),
            retry_failed=retry_failed,
            revise=revise,
            listeners=[progress_listener()],
            allow_changed_code=allow_changed_code,
        )
    if as_json:
        return print_json(result)
    for table in comparison_tables(result):
        print_table(table)
    for variant in result["variants"]:
        for run in variant["missing"]:
            print(printable(f"Left out: {variant['name']}, seed {run['seed']}: {run['reason']}"))
        for run in variant["runs"]:
            if run["flags"]:
                print(printable(f"Flagged: {variant['name']}, seed {run['seed']}: {' '.join(run['flags'])}"))
    print(printable(f"Tables and plots: {result['folder']} (ablation.md, .tex and .csv; *.png, *.pdf)"))
    if result["tracking_uri"]:
        print(printable(f"MLflow: {result['tracking_uri']}"))
    return None
