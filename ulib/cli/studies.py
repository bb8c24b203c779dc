"""`ulib book`, `run`, `list` and `init`."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ulib.errors import UlibError

Scale = Annotated[
    str | None, typer.Option(metavar="S", help="quick (the default; no download), laptop or paper.")
]
Device = Annotated[str | None, typer.Option(metavar="D", help="cpu, cuda or mps. Default: cuda, else cpu.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes. Default: one a core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask cluster.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be trained, and for how long.")]


class PairedOption(TyperCommand):
    """Reads `-p NAME VALUE` as `-p NAME=VALUE`, since typer cannot repeat an option that takes two values."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        waiting = list(args)
        joined = []
        while waiting:
            joined.append(waiting.pop(0))
            if joined[-1] in ("-p", "--parameter") and len(waiting) > 1 and "=" not in waiting[0]:
                has_value = waiting[1] != "-p" and not waiting[1].startswith("--")
                joined.append(f"{waiting.pop(0)}={waiting.pop(0)}" if has_value else waiting.pop(0))
        if sum(word.partition("=")[0] == "--sweep" for word in joined) > 1:
            ctx.fail("Give --sweep once: it varies one parameter.")
        return super().parse_args(ctx, joined)


def book(
    directory: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="Run the notebooks of this folder, from `ulib init`."),
    ] = None,
    scale: Scale = None,
    published: Annotated[
        bool, typer.Option("--published", help="Show the stored run on the real data, computing nothing.")
    ] = False,
    out: Annotated[Path, typer.Option(metavar="OUT", help="The book is OUT/html/index.html.")] = Path(
        "_build"
    ),
    chapter: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run only this study or chapter; the rest come from the edition."),
    ] = None,
    refresh_edition: Annotated[
        bool, typer.Option("--refresh-edition", help="Run at laptop scale, and store that in book/edition.")
    ] = False,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
) -> None:
    """Run every study and build the book."""
    from ulib.studies import book as books
    from ulib.studies import edition

    if published and (scale or chapter or refresh_edition):
        raise UlibError(
            "--published computes nothing, so it takes no --scale, --chapter or --refresh-edition."
        )
    if refresh_edition and scale not in (None, edition.SCALE):
        raise UlibError(f"The edition is run at {edition.SCALE} scale. Leave out --scale.")
    if directory and (published or refresh_edition):
        raise UlibError(
            "The edition is of ulib's own notebooks. Leave out the folder, or the edition's flag."
        )
    folder = directory and directory.resolve()
    out = out.resolve()
    scale = edition.SCALE if refresh_edition else scale
    chosen = [] if published else books.choose(scale, chapter or [], folder)
    environment = _environment(device, workers, scheduler)
    _warn_without_a_gpu(scale, device, scheduler)
    # A reader's notebooks run in their own folder, as they do in JupyterLab.
    with chdir(folder or "."):
        if dry_run:
            books.dry_run(chosen, environment, typer.echo)
            return
        page = books.build(chosen, out, environment, typer.echo, refresh=refresh_edition)
    typer.echo(f"Open the book: {page.as_uri()}")


def run(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="A name from `ulib list`, or a notebook.")],
    scale: Scale = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option("-p", "--parameter", metavar="NAME VALUE", help="Set a parameter; a list is a,b,c."),
    ] = None,
    sweep: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="NAME V1,V2", help="Run once for each value of a parameter, and compare."),
    ] = None,
    chapter: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start from this chapter's values; see `ulib list`.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: results/STUDY.")] = None,
    export: Annotated[
        bool, typer.Option("--export", help="Also save figures as PDF and SVG, tables as Markdown and LaTeX.")
    ] = False,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
) -> None:
    """Run one study, and save its notebook, report.html and results.json."""
    from ulib.studies.catalog import prepare

    changes = dict(map(_pair, parameter or []))
    prepared = prepare(study, scale, changes, variant=chapter)
    environment = _environment(device, workers, scheduler)
    folder = out or Path("results", prepared.name)
    _warn_without_a_gpu(scale, device, scheduler)

    from ulib.studies import run as runs
    from ulib.studies import sweep as sweeps

    swept = sweeps.by_value(study, scale, changes, chapter, *sweep) if sweep else []
    if dry_run:
        for one in swept or [prepared]:
            if sweep:
                typer.echo(one.name)
            typer.echo(runs.dry_run(one, environment))
        return
    if sweep:
        sweeps.sweep(sweep[0], swept, folder, environment, typer.echo, export=export)
    else:
        runs.run(prepared, folder, environment, export=export)
    typer.echo(f"Report: {folder / 'report.html'}")


def list_studies(
    study: Annotated[str | None, typer.Argument(metavar="[STUDY]", help="A study, or a notebook.")] = None,
) -> None:
    """List the studies, or one study's parameters at each scale."""
    from ulib.studies.listing import describe, overview

    typer.echo(describe(study) if study else overview())


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or existing folder.")],
    scale: Scale = None,
    student: Annotated[bool, typer.Option("--student", help="Leave out the exercises' solutions.")] = False,
) -> None:
    """Copy the notebooks to edit or hand out, with a scale's values filled in."""
    from ulib.studies.copies import write_copies

    write_copies(directory, scale or "quick", student=student)
    typer.echo(
        f"The notebooks are in {directory}. Open them in JupyterLab, give one to `ulib run`, or bind them "
        f"with `ulib book {directory}`."
    )


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UlibError(f"-p {name} lacks a value. Write: -p {name} VALUE")
    return name, value


def _warn_without_a_gpu(scale: str | None, device: str | None, scheduler: str | None) -> None:
    if scale == "paper":
        from ulib.fleet import Compute

        if Compute.choose(device, None, scheduler).device == "cpu":
            message = "paper scale is meant for GPUs, and will run on the CPU. See the manual's Install."
            typer.echo(f"Warning: {message} --dry-run estimates the time.", err=True)


def _environment(device: str | None, workers: int | None, scheduler: str | None) -> dict[str, str]:
    asked = {"ULIB_DEVICE": device, "ULIB_WORKERS": workers, "ULIB_SCHEDULER": scheduler}
    for name in filter(os.environ.get, ("ULIB_DATA", "ULIB_CACHE")):  # the kernel may start in another folder
        asked[name] = str(Path(os.environ[name]).expanduser().absolute())
    return {name: str(value) for name, value in asked.items() if value is not None}
