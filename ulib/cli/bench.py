"""`ulib bench`."""

from pathlib import Path
from typing import Annotated

import typer

from ulib.cli.outcome import finish
from ulib.cli.studies import Device


def bench(
    device: Device = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the report.")] = Path("ulib-bench"),
    only: Annotated[
        str,
        typer.Option(
            metavar="NAMES",
            help="Any of verdict, time_to_accuracy, mlp_fleet, cnn_fleet, comparison, attack, epsilon, "
            "gradients and scaling, with commas between.",
        ),
    ] = "",
    rounds: Annotated[int, typer.Option(metavar="N", help="How often each way is timed.")] = 3,
) -> None:
    """Time ulib beside the field's usual practice.

    It takes some minutes and all cores, so run it on an idle machine.
    """
    from ulib.bench.suite import benchmark
    from ulib.bench.summary import markdown
    from ulib.files import check_writable

    check_writable(out)
    names = [name.strip() for name in only.split(",") if name.strip()]
    report = benchmark(device=device, only=names, rounds=rounds, tell=lambda text: typer.echo(text, err=True))
    typer.echo(markdown(report))
    finish(report, out)
