"""`ulib attack`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ulib.cli.outcome import Names, finish
from ulib.cli.table_flags import reads_tables


@reads_tables
def attack(
    evidence: Annotated[
        Path,
        typer.Argument(
            help="An .npz file, or a table with the columns model, example, role, original, unlearned."
        ),
    ],
    out: Annotated[
        Path, typer.Option(help="The folder for the report: HTML, JSON, Markdown and JUnit XML.")
    ] = Path("ulib-attack"),
    auc_margin: Annotated[float, typer.Option(help="The AUC must lie within 0.5 ± this.")] = 0.05,
    max_tpr: Annotated[
        float | None, typer.Option(help="For many shadows, the TPR at 1% FPR must lie under this (0.03).")
    ] = None,
    min_models: Annotated[
        int | None, typer.Option(help="For many shadows, PASS needs this many models (24).")
    ] = None,
    accuracy_margin: Annotated[
        float, typer.Option(help="Test accuracy must be within this of Retrain's.")
    ] = 0.05,
    method: Annotated[str, typer.Option(help="The unlearning method's name in the results.")] = "unlearned",
    seed: Annotated[int, typer.Option(min=0, help="For the attacks that draw random numbers.")] = 0,
    names: Names = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Attack saved signals of unlearned models. Exit status: 0 PASS, 1 LEAK, 3 INCONCLUSIVE."""
    from ulib import membership

    report = membership.attack(
        membership.Evidence.load(evidence, **reading) if reading else evidence,
        auc_margin=auc_margin,
        max_tpr=max_tpr,
        min_models=min_models,
        accuracy_margin=accuracy_margin,
        method=method,
        seed=seed,
    )
    finish(report, out, names)
