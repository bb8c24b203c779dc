"""`ulib plant` and `ulib verify`: checking a deletion pipeline with made-up people."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ulib.cli.outcome import finish
from ulib.cli.table_flags import TextColumns, reads_tables
from ulib.errors import UlibError


@reads_tables
def plant(
    data: Annotated[
        str, Argument(help="The real training data: a table, an .npz file, a folder of images, or texts.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the rows to train on, and the secrets.")],
    people: Annotated[
        int | None, Option(help="How many to make up; by default 2% of the rows in all.")
    ] = None,
    rows: Annotated[int | None, Option(help="The rows of each. More make a person easier to see.")] = None,
    key: Annotated[
        str | None, Option(envvar="ULIB_CANARY_KEY", help="A secret that fixes them; by default random.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that says whose a row is.")
    ] = None,
    regression: Annotated[
        bool | None, Option("--regression/--classification", help="By default the labels tell.")
    ] = None,
    text_column: TextColumns = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Make up people to add to your training data, so that `ulib verify` can check their deletion later."""
    import ulib
    from ulib.data.texts import column_roles
    from ulib.membership.canaries.storage import SECRETS

    canaries = ulib.plant(
        data,
        people=people,
        rows=rows,
        key=key,
        label=label,
        group=group,
        regression=regression,
        text_columns=column_roles(text_column),
        **reading,
    )
    file = canaries.save(out)
    typer.echo(
        f"{canaries}\n\n"
        f"1. Add the rows of {file} to your training data. {canaries.layout.whose!r} says whose each is.\n"
        f"2. Keep {out / SECRETS} private, and away from the pipeline that it checks.\n"
        "3. Send some of these people's deletion requests through your pipeline, and list them in a file.\n"
        f"4. Check the next release: ulib verify {out} --model MODEL --deleted FILE"
    )


@reads_tables
def verify(
    canaries: Annotated[Path, Argument(metavar="DIR", help="The folder that `ulib plant` wrote.")],
    model: Annotated[
        str,
        Option(
            "--model",
            metavar="MODEL",
            help="MODULE:NAME, the URL of an MLflow server, or a Hugging Face model's folder or name.",
        ),
    ],
    deleted: Annotated[
        Path, Option(metavar="FILE", help="Every canary deleted so far: one a line, or a column `person`.")
    ],
    before: Annotated[str | None, Option(metavar="MODEL", help="A model from before any deletion.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the report.")] = Path("ulib-verify"),
    max_trace: Annotated[float, Option(help="The largest share of the trace that passes.")] = 0.25,
    classes: Annotated[str | None, Option(metavar="A,B", help="The label of each output, in order.")] = None,
    labels_only: Annotated[
        bool, Option("--labels-only", help="The product never serves probabilities.")
    ] = False,
    tokenizer: Annotated[str | None, Option(help="For models that were saved without one.")] = None,
    template: Annotated[
        str | None, Option(help="All that precedes an answer, with {question} in it; \\n is a new line.")
    ] = None,
    system: Annotated[str | None, Option(help="The system prompt that training used.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="The most rows in a batch or a request.")] = None,
    timeout: Annotated[float, Option(help="For a URL: seconds a request.")] = 30.0,
    device: Annotated[str | None, Option(help="cpu, cuda or mps; by default the best at hand.")] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Ask whether a deployed model forgot the deleted canaries. Exit status: 0 PASS, 1 LEAK, 3 INCONCLUSIVE.

    A URL is sent the token in ULIB_MODEL_TOKEN, if that is set.
    """
    import ulib
    from ulib.endpoint import Endpoint
    from ulib.files import check_writable
    from ulib.loading import load_object
    from ulib.membership.canaries.deletions import read_names

    def load(name: str) -> Any:
        if "://" in name:
            return Endpoint(name, batch_size=batch_size or 500, timeout=timeout)
        if Path(name).is_file():
            raise UlibError(
                f"{name} is a file, and ulib never unpickles one. Load it in a module of your own, and give "
                "that as MODULE:NAME."
            )
        return load_object(name) if ":" in name and not Path(name).is_dir() else name

    check_writable(out)
    planted = ulib.Canaries.load(canaries)
    report = ulib.verify(
        load(model),
        planted,
        deleted=read_names(deleted, planted.layout.whose, **reading),
        before=None if before is None else load(before),
        max_trace=max_trace,
        classes=[name.strip() for name in classes.split(",")] if classes else None,
        labels_only=labels_only,
        tokenizer=tokenizer,
        template=template and template.replace("\\n", "\n"),
        system=system,
        batch_size=None if "://" in model else batch_size,
        device=device,
    )
    finish(report, out)
