"""How a command ends: 0 done or PASS, 1 LEAK, 2 could not run, 3 INCONCLUSIVE."""

import functools
import traceback
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from ulib.errors import UlibError, exit_is_failure

if TYPE_CHECKING:
    from ulib.report import Report

_STATUS = {None: 0, "PASS": 0, "LEAK": 1, "INCONCLUSIVE": 3}
_COULD_NOT_RUN, _INTERRUPTED = 2, 130

Names = Annotated[
    bool, typer.Option("--names", help="Write people's own names into the saved files, not pseudonyms.")
]


class WritesReport(TyperCommand):
    """A command that has its `--out` to itself while it runs.

    It removes the earlier report there before anything can fail, so that no failure looks like that report.
    A file that the command line names stays, and so do the command's `caches`.
    """

    caches: tuple[str, ...] = ()

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and not set(ctx.help_option_names) & set(args):
            guarded(self._clear_out)(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        from ulib.report.folder import reserved

        guarded(ctx.with_resource)(reserved(Path(ctx.params["out"])))
        return super().invoke(ctx)

    def _clear_out(self, args: list[str]) -> None:
        from ulib.report.folder import clear_report, reserved

        words = [part for word in args for part in (word.split("=", 1) if word[:2] == "--" else [word])]
        default = next(option.default for option in self.params if option.name == "out")
        out = Path(dict(pairwise(words)).get("--out", str(default)))
        with reserved(out):
            clear_report(out, keep=[*map(Path, words), *(out / name for name in self.caches)])


def finish(report: "Report", out: Path, names: bool = False) -> NoReturn:
    """Save the report in `out`, print it, and exit with the verdict's status."""
    page = report.save(out, names=names)
    typer.echo(report if names else report.without_names())  # CI keeps its logs
    typer.echo(f"\nReport: {page}")
    raise typer.Exit(_STATUS[report.verdict])


def guarded(command: Callable[..., Any]) -> Callable[..., None]:
    """Python's own status for a crash is 1, which a script would take for LEAK."""

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        try:
            with exit_is_failure():
                command(*arguments, **options)
        except (typer.Exit, typer.BadParameter):
            raise
        except UlibError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(_COULD_NOT_RUN) from None
        except KeyboardInterrupt:
            typer.echo("Interrupted. Finished models stay in the cache for the next run.", err=True)
            raise typer.Exit(_INTERRUPTED) from None
        except Exception:
            typer.echo(traceback.format_exc(), err=True, nl=False)
            raise typer.Exit(_COULD_NOT_RUN) from None

    return run
