"""The `ulib` command. Commands import what they need when they run, so that `--help` is instant."""

import io
import sys
import warnings
from typing import Annotated

import typer

import ulib
from ulib.cli import attack, audit, audit_model, bench, cache, canaries, fuzz, studies
from ulib.cli.outcome import WritesReport, guarded

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(guarded(studies.book))
app.command(cls=studies.PairedOption)(guarded(studies.run))
app.command("list")(guarded(studies.list_studies))
app.command()(guarded(studies.init))
app.command(cls=WritesReport)(guarded(audit.audit))
app.command(cls=WritesReport)(guarded(attack.attack))
app.command(cls=WritesReport)(guarded(audit_model.audit_model))
app.command()(guarded(canaries.plant))
app.command(cls=WritesReport)(guarded(canaries.verify))
app.command(cls=fuzz.Command)(guarded(fuzz.fuzz))
app.command(cls=WritesReport)(guarded(bench.bench))
app.command()(guarded(cache.cache))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"ulib {ulib.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Did the model really forget? Run the book's studies, or audit a model of your own.

    Exit status: 0 done or PASS, 1 LEAK, 2 could not run, 3 INCONCLUSIVE.
    """


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe has no ε or ±
        sys.stdout.reconfigure(errors="replace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    app(args=arguments, prog_name="ulib")
