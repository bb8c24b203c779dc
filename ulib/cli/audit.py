"""`ulib audit`."""

from functools import partial
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer

from ulib.cli.outcome import Names, finish
from ulib.cli.studies import Device, Scheduler, Workers
from ulib.cli.table_flags import TextColumns, reads_tables
from ulib.errors import UlibError
from ulib.files import check_writable


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


@reads_tables
def audit(
    data: Annotated[
        str, typer.Argument(help="A dataset's name, a folder of images, an .npz, a table or texts.")
    ],
    model: Annotated[
        str,
        _option(
            "Builds a fresh model; or mlp, cnn, resnet18; or a language model's folder or hub name.",
            "MODULE:NAME",
        ),
    ] = "",
    unlearn: Annotated[str, _option("A built-in method, or MODULE:NAME.", "METHOD")] = "",
    trainings: Annotated[int | None, _option("Train at most N models (8).", "N")] = None,
    out: Annotated[Path, _option("The folder for the report and evidence.npz.", "DIR")] = Path("ulib-audit"),
    plan: Annotated[bool, typer.Option("--plan", help="Train nothing, and write a plan in --out.")] = False,
    train: Annotated[str, _option("Your f(model, loader) -> model.", "MODULE:NAME")] = "",
    epochs: Annotated[int | None, _option("Of training.")] = None,
    lr: Annotated[float | None, _option("Of training.")] = None,
    batch_size: Annotated[int | None, _option("Of every loader (64).")] = None,
    augment: Annotated[bool, _option("Shift and flip images while training.")] = False,
    forget: Annotated[float | None, _option("The share of the training set to forget.")] = None,
    forget_class: Annotated[str | None, _option("Forget this class instead.")] = None,
    rounds: Annotated[int, _option("Serve what is to be forgotten in N requests, in turn.", "N")] = 1,
    test: Annotated[str, _option("Your own test split, in the form of DATA.", "PATH")] = "",
    metrics: Annotated[str, _option("Your f(model, retain, forget, test) -> float.", "MODULE:NAME,…")] = "",
    group: Annotated[str | None, _option("The column that says whose each row is.", "COLUMN")] = None,
    canaries: Annotated[int | None, _option("How many made-up records to plant.")] = None,
    stop_early: Annotated[
        bool | None, _option("Stop as soon as the verdict is clear, as by default.")
    ] = None,
    compare: Annotated[str, _option("More methods to show beside yours.", "A,B")] = "",
    trials: Annotated[int | None, _option("Tuning trials for each method.")] = None,
    shadows: Annotated[int | None, _option("Run the full audit, on N shadow models.", "N")] = None,
    system: Annotated[str | None, _option("The system prompt that training uses.")] = None,
    window: Annotated[int | None, _option("Cut texts to this many tokens, if training does.")] = None,
    text_column: TextColumns = None,
    task: Annotated[str, _option("Your subclass of ulib.tasks.Task.", "MODULE:NAME")] = "",
    clean_start: Annotated[bool, _option("Declare that the starting weights never saw DATA.")] = False,
    cache_key: Annotated[str | None, _option("Change this to train again.", "TEXT")] = None,
    auc_margin: Annotated[float, _option("The AUC must lie within 0.5 ± this.")] = 0.05,
    max_tpr: Annotated[float | None, _option("The full audit's limit on the TPR at 1% FPR (0.03).")] = None,
    min_models: Annotated[int | None, _option("The full audit's PASS needs this many models (24).")] = None,
    accuracy_margin: Annotated[float, _option("Test accuracy must be within this of Retrain's.")] = 0.05,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    seed: Annotated[int, _option("Of the split and every model.")] = 0,
    names: Names = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Audit an unlearning method. Exit status: 0 PASS, 1 LEAK, 3 INCONCLUSIVE."""
    from ulib import membership
    from ulib.data.texts import column_roles
    from ulib.loading import load_object

    if not (plan or (model and unlearn)):
        raise UlibError("Give --model and --unlearn, or --plan for models that you train yourself.")
    check_writable(out)
    factory, dataset, people = _load(data, "" if plan else model, group, reading)
    design: dict[str, Any] = {
        "group": people,
        "forget": forget,
        "forget_class": forget_class,
        "canaries": canaries,
        "seed": seed,
    }
    if plan:
        file = membership.write_plan(dataset, out, trainings=8 if trainings is None else trainings, **design)
        typer.echo(
            f"Train as {out / 'rows.csv'} and {file} say, fill in the latter, and give it to `ulib attack`."
        )
        return
    test_split = None
    if test:
        _, test_split, test_people = _load(test, model, group, reading)
        if isinstance(people, dict):
            design["group"] = {**people, "test": test_people["data"]}
    report = membership.audit(
        factory,
        dataset,
        unlearn,
        trainings=trainings,
        shadows=shadows,
        rounds=rounds,
        test=test_split,
        metrics=[load_object(name.strip()) for name in metrics.split(",") if name],
        train=load_object(train) if train else None,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        augment=augment,
        system=system,
        window=window,
        text_columns=column_roles(text_column),
        stop_early=stop_early,
        compare=compare or (),
        trials=trials,
        task=load_object(task) if task else None,
        clean_start=clean_start,
        cache_key=cache_key,
        auc_margin=auc_margin,
        max_tpr=max_tpr,
        min_models=min_models,
        accuracy_margin=accuracy_margin,
        device=device,
        workers=workers,
        scheduler=scheduler,
        **design,
    )
    finish(report, out, names)


def _load(data: str, model: str, group: str | None, reading: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The factory, the data in the form that its kind of model takes, and whose each row is."""
    from ulib.data import load_images, read_table
    from ulib.data.people import take_group
    from ulib.data.texts import is_texts, text_rows
    from ulib.data.user_data import as_dataset
    from ulib.fleet import model_factory
    from ulib.loading import load_object

    is_checkpoint = any(Path(model).glob("*config.json")) or ("/" in model and ":" not in model)
    is_hub_name = is_texts(data) and ":" not in model
    if model and (is_checkpoint or is_hub_name):
        return model, text_rows(data, data, **reading) if reading else data, group
    own = load_object(model) if ":" in model else None
    if own is not None and not (callable(own) and {"shape", "classes"} & signature(own).parameters.keys()):
        read = partial(text_rows, name=data) if is_texts(data) else read_table
        return own, read(data, **reading) if reading else data, group

    # A built-in model, a factory that asks for the data's shape, and a plan all need the examples first.
    people = None
    if group:
        parts, people = take_group({"data": read_table(data, **reading)}, group)
        dataset = as_dataset(parts["data"])
    else:
        dataset = load_images(data, **reading)
    return model_factory(model, dataset) if model else None, dataset, people
