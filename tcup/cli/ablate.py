"""`tcup ablate`."""

from typing import Annotated

import typer

from tcup.cli.options import (
    Address,
    AllowChangedCode,
    DataPath,
    Json,
    Out,
    Overrides,
    References,
    RetryFailed,
    Reuse,
    Revise,
    Spec,
    SplitName,
    SplitOption,
    print_json,
    show,
    stdout_reserved,
)


def ablate(
    out: Out,
    spec: Spec = "ablation",
    data: DataPath = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Runs of each variant. [default: the spec's, or 3]")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="VARIANT", help="What the others are compared with.")
    ] = None,
    split: SplitOption = SplitName.validation,
    references: References = None,
    overrides: Overrides = None,
    address: Address = None,
    reuse: Reuse = None,
    revise: Revise = False,
    allow_changed_code: AllowChangedCode = False,
    retry_failed: RetryFailed = False,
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
        print_json(result)
    else:
        for table in comparison_tables(result):
            print_table(table)
        show(f"Tables and plots: {result['folder']} (ablation.md, .tex and .csv; *.png, *.pdf)")
        if result["tracking_uri"]:
            show(f"MLflow: {result['tracking_uri']}")
    if result["problems"]:
        raise typer.Exit(1)
