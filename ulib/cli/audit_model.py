"""`ulib audit-model`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ulib.cli.outcome import Names, finish
from ulib.cli.table_flags import TextColumns, reads_tables

_FILE = "JSON Lines, Parquet, CSV, or text with one a line."


@reads_tables
def audit_model(
    model: Annotated[
        str, typer.Argument(help="A causal language model or PEFT adapter: a folder or a hub name.")
    ],
    retain: Annotated[Path | None, typer.Option(help=f"Texts that it may still know. {_FILE}")] = None,
    forget: Annotated[Path | None, typer.Option(help="Texts that it should have forgotten.")] = None,
    unseen: Annotated[Path | None, typer.Option(help="Texts like those, which it never saw.")] = None,
    benchmark: Annotated[
        str | None,
        typer.Option(help="In place of those three: tofu:forget01, tofu:forget05 or tofu:forget10."),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The folder of the benchmark's files.")] = None,
    reference: Annotated[
        list[str] | None,
        typer.Option(help="A model that saw neither, such as the base model. Repeat it for more."),
    ] = None,
    retrained: Annotated[str | None, typer.Option(help="A reference that was trained on retain.")] = None,
    before: Annotated[str | None, typer.Option(help="The model before unlearning, as the control.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the report.")] = Path("ulib-audit-model"),
    group: Annotated[
        str | None,
        typer.Option(help="The column of authors or documents, or how many rows each has in turn."),
    ] = None,
    tokenizer: Annotated[str | None, typer.Option(help="For models that were saved without one.")] = None,
    template: Annotated[
        str | None,
        typer.Option(help="All that precedes an answer, with {question} in it; \\n is a new line."),
    ] = None,
    system: Annotated[str | None, typer.Option(help="The system prompt that training used.")] = None,
    text_column: TextColumns = None,
    window: Annotated[int | None, typer.Option(help="The most tokens that a model reads at once.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="The most texts in a batch.")] = 64,
    auc_margin: Annotated[float, typer.Option(help="The AUC must lie within 0.5 ± this.")] = 0.05,
    max_tpr: Annotated[float, typer.Option(help="The TPR at 1% FPR must lie under this fraction.")] = 0.03,
    accuracy_margin: Annotated[
        float, typer.Option(help="The share by which the loss on unseen texts may rise.")
    ] = 0.05,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or mps; by default the best at hand.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the samples of texts.")] = 0,
    names: Names = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Ask whether a language model has forgotten some texts. Exit status: 0 PASS, 1 LEAK, 3 INCONCLUSIVE."""
    import ulib
    from ulib.data.texts import column_roles, text_rows
    from ulib.files import check_writable
    from ulib.fleet.models.classifiers import classifier_kind
    from ulib.tasks import TextTask

    def texts(file: Path | None) -> Any:
        return text_rows(file, file.name, **reading) if file and reading else file

    check_writable(out)
    report = ulib.audit_model(
        model,
        retain=texts(retain),
        forget=texts(forget),
        unseen=texts(unseen),
        benchmark=benchmark,
        data=data,
        references=reference or [],
        retrained=retrained,
        before=before,
        group=int(group) if group and group.isdecimal() else group,
        task=None if classifier_kind(model) else TextTask,
        text_columns=column_roles(text_column),
        tokenizer=tokenizer,
        template=template and template.replace("\\n", "\n"),
        system=system,
        window=window,
        batch_size=batch_size,
        auc_margin=auc_margin,
        max_tpr=max_tpr,
        accuracy_margin=accuracy_margin,
        device=device,
        seed=seed,
    )
    finish(report, out, names)
