"""The options of `read_table`, as flags of every command that reads a table."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

TextColumns = Annotated[
    list[str] | None,
    Option(metavar="ROLE=COLUMN", help="For texts, a column with an unusual name, as in answer=reply."),
]
_FLAGS: dict[str, tuple[Any, str, str]] = {
    "separator": (str, "CHARACTER", "the character between columns."),
    "encoding": (str, "NAME", "a code page such as cp1251."),
    "sheet": (str, "NAME", "the sheet of a workbook."),
    "header_line": (int, "N", "the line of the column names."),
    "last_line": (int, "N", "the line of the last row of data."),
    "decimal": (str, ".|,", "the decimal mark."),
    "date_format": (str, "LAYOUT", "dates as in %d/%m/%Y."),
    "as_text": (list[str], "COLUMN", "keep this column as text."),
    "missing": (list[str], "MARK", "this also means no value."),
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's argument `reading` with the flags. It receives those that were given."""

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        reading = {name: value for name in _FLAGS if (value := options.pop(name)) is not None}
        command(*arguments, **options, reading=reading)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "reading"]
    for name, (kind, metavar, meaning) in _FLAGS.items():
        flag = Annotated[kind | None, Option(metavar=metavar, help=f"In a table: {meaning}")]  # type: ignore[valid-type]
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag))
    run.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in own}
    return run
