"""`ulib audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ulib.cli.outcome import finish
from ulib.cli.studies import Device
from ulib.cli.table_flags import reads_tables
from ulib.errors import UlibError


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


@reads_tables
def audit(
    data: Annotated[str, typer.Argument(help="A dataset's name, a folder of images, an .npz or a table.")],
    model: Annotated[str, _option("Builds a fresh model; or mlp, cnn, resnet18.", "MODULE:NAME")] = "",
    unlearn: Annotated[str, _option("A built-in method, or MODULE:NAME.", "METHOD")] = "",
    trainings: Annotated[
        int | None, _option("Train at most N models, not the full audit's 144.", "N")
    ] = None,
    out: Annotated[Path, _option("The folder for the report and evidence.npz.", "DIR")] = Path("ulib-audit"),
    plan: Annotated[bool, typer.Option("--plan", help="Train nothing, and write a plan in --out.")] = False,
    train: Annotated[str, _option("Your f(model, loader) -> model.", "MODULE:NAME")] = "",
    epochs: Annotated[int | None, _option("Of training.")] = None,
    lr: Annotated[float | None, _option("Of training.")] = None,
    batch_size: Annotated[int, _option("Of every loader.")] = 64,
    forget: Annotated[float | None, _option("The share of the training set to forget.")] = None,
    forget_class: Annotated[str | None, _option("Forget this class instead.")] = None,
    canaries: Annotated[int | None, _option("How many targets get a wrong label.")] = None,
    stop_early: Annotated[bool, _option("Stop as soon as the verdict is clear.")] = True,
    compare: Annotated[str, _option("More methods to show beside yours.", "A,B")] = "",
    trials: Annotated[int | None, _option("Tuning trials for each method.")] = None,
    shadows: Annotated[int, _option("Of the full audit.")] = 48,
    task: Annotated[str, _option("Your subclass of ulib.tasks.Task.", "MODULE:NAME")] = "",
    clean_start: Annotated[bool, _option("Declare that the starting weights never saw DATA.")] = False,
    cache_key: Annotated[str | None, _option("Change this to train again.", "TEXT")] = None,
    device: Device = None,
    seed: Annotated[int, _option("Of the split and every model.")] = 0,
    *,
    reading: dict[str, Any],
) -> None:
    """Audit an unlearning method. Exit status: 0 PASS, 1 LEAK, 3 INCONCLUSIVE."""
    from ulib import membership
    from ulib.data import load_images
    from ulib.fleet import model_factory
    from ulib.loading import load_object

    design: dict[str, Any] = {
        "forget": forget,
        "forget_class": forget_class,
        "canaries": canaries,
        "seed": seed,
    }
    if plan:
        file = membership.write_plan(
            load_images(data, **reading), out, trainings=8 if trainings is None else trainings, **design
        )
        typer.echo(
            f"Train as {out / 'rows.csv'} and {file} say, fill in the latter, and give it to `ulib attack`."
        )
        return
    if not (model and unlearn):
        raise UlibError("Give --model and --unlearn, or --plan for models that you train yourself.")
    dataset = load_images(data, **reading)
    report = membership.audit(
        model_factory(model, dataset),
        dataset,
        unlearn,
        trainings=trainings,
        shadows=shadows,
        train=load_object(train) if train else None,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        stop_early=stop_early,
        compare=compare or (),
        trials=trials,
        task=load_object(task) if task else None,
        clean_start=clean_start,
        cache_key=cache_key,
        device=device,
        **design,
    )
    finish(report, out)
