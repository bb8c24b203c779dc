"""The one reader for tables, as people save them."""

import codecs
import csv
import io
import os
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from ulib.data.cells import exact_text, is_number, typed_table
from ulib.errors import UlibError, unknown

MAX_TEXT_BYTES = 256 * 2**20
MAX_PARQUET_CELLS = 250_000_000
_ROWS_INSPECTED = 200
_FORMATS = "Save the table as CSV, TSV, Parquet or xlsx."
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

Name = TypeVar("Name", bound=Hashable)


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or xlsx file that has a row of column names.

    Separators, decimal commas, encodings, titles, blank rows, stray spaces and marks for a missing value
    (`?`, `NA`, nothing) are recognised. Codes such as `007` stay text. Whatever has two readings raises
    `UlibError` with the line, the value and the fix. Text and unpacked xlsx are limited to 256 MB, and
    Parquet to 250 million cells.
    """
    file = Path(path).expanduser()
    try:
        with file.open("rb") as stream:
            start = stream.read(4)
        if start == b"PAR1":
            return _read_parquet(file)
        if start == b"PK\x03\x04":
            return _frame(_sheet_rows(file), f"{file.name}, row", usual_mark=".")
        _check_size(file, file.stat().st_size)
        rows, separator = _text_rows(file)
    except OSError as error:
        raise UlibError(f"Cannot read {file}: {error.strerror or error}. Give a table's path.") from error
    return _frame(rows, f"{file.name}, line", usual_mark=None if separator == ";" else ".")


def find_column(columns: Iterable[Name], name: object) -> Name:
    """The column called `name`, ignoring letter case, spaces and underscores unless they tell two apart."""
    choices = list(columns)
    matches = [column for column in choices if column == name]
    matches = matches or [column for column in choices if _folded(column) == _folded(name)]
    if len(matches) > 1:
        raise UlibError(f"{name!r} could be any of the columns {matches}. Give each a name of its own.")
    if not matches:
        raise unknown("column", name, choices)
    return matches[0]


def _folded(name: object) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _tidy(cell: str) -> str:
    if cell.isascii():
        return cell.strip()
    return unicodedata.normalize("NFC", cell).replace("\ufeff", "").replace("\u200b", "").strip()


def _check_size(file: Path, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise UlibError(
            f"{file.name} holds {size >> 20:,} MB of text, and the limit is {MAX_TEXT_BYTES >> 20} MB. "
            "Save it as Parquet, or take a sample of its rows."
        )


def _read_parquet(file: Path) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        layout = pq.read_metadata(file)
        if (cells := layout.num_rows * layout.num_columns) > MAX_PARQUET_CELLS:
            raise UlibError(
                f"{file.name} has {cells:,} cells, and the limit is {MAX_PARQUET_CELLS:,}. Take a sample."
            )
        stored = pq.ParquetFile(file).read()
        table = stored.to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise UlibError(f"{file.name} is a damaged Parquet file ({error}). Save it again.") from error
    named = [level for level in table.index.names if level is not None and level not in table]
    table = (table.reset_index(named) if named else table).reset_index(drop=True)
    decimals = [field.name for field in stored.schema if pa.types.is_decimal(field.type)]
    table = table.astype(dict.fromkeys(decimals, float)).rename(columns=lambda name: _tidy(str(name)))
    _check_names(list(table), file.name)
    if table.empty:
        raise UlibError(f"{file.name} has no rows of data.")
    return table


def decode_text(file: Path) -> str:
    content = file.read_bytes()
    marked = [name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)]
    if not marked and 0 in content[:2]:
        marked = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in marked[:1] or ["utf-8-sig", "cp1252"]:
        try:
            text = content.decode(encoding).rstrip("\x1a\x00")
        except UnicodeDecodeError:
            continue
        if not re.search("[\x00-\x08]", text):
            return text
    raise UlibError(f"{file.name} is not text in UTF-8, UTF-16 or Windows-1252. {_FORMATS}")


def _split(text: str, separator: str, strict: bool = False) -> Iterator[_Row]:
    """The rows that hold anything, each with the line on which it starts."""
    if separator != "\t" and re.search(r'" +[,;|\r\n]', text):
        strict = False  # a space after a closing quote is harmless
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for fields in reader:
            if any(cells := list(map(_tidy, fields))):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict or "limit" in str(error):
            raise UlibError(
                f"line {line}: a quotation mark is not closed, or not doubled in a value."
            ) from error


def _text_rows(file: Path) -> tuple[list[_Row], str]:
    text = decode_text(file)
    if text.lstrip()[:2] in ('{"', "[{", "{\n", "[\n", "<?", "<!", "<h"):
        raise UlibError(f"{file.name} holds JSON or markup. {_FORMATS}")

    def regular_rows(separator: str) -> int:
        widths = Counter(len(row.cells) for row in islice(_split(text[: 2**20], separator), _ROWS_INSPECTED))
        return max((count for width, count in widths.items() if width > 1), default=0)

    try:
        if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
            separator, text = declared[1], text[declared.end() :]
        else:
            # The comma loses a tie, because it may be a decimal mark.
            separator = max("\t;|,", key=regular_rows) if re.search("[\t;|]", text[: 2**20]) else ","
        return list(_split(text, separator, strict=separator != "\t")), separator
    except UlibError as error:
        raise UlibError(f"{file.name}, {error} Correct it, or save the file again.") from error


def _sheet_rows(file: Path) -> list[_Row]:
    try:
        with zipfile.ZipFile(file) as archive:
            _check_size(file, sum(part.file_size for part in archive.infolist()))
        values, formulas = _sheets(file, computed=True), _sheets(file, computed=False)
    except UlibError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise UlibError(f"{file.name} is not a readable xlsx workbook ({error}). {_FORMATS}") from error
    sheets = {
        title: [_Row(line, cells) for line, row in enumerate(rows, 1) if any(cells := list(map(_shown, row)))]
        for title, rows in values.items()
    }
    tables = [title for title, rows in sheets.items() if sum(row.filled > 1 for row in rows) > 1]
    if len(tables) > 1:
        raise UlibError(f"{file.name} has tables on the sheets {tables}. Save the one you mean by itself.")
    title = tables[0] if tables else max(sheets, key=lambda title: len(sheets[title]))
    for line, (results, sources) in enumerate(zip(values[title], formulas[title], strict=True), 1):
        for result, source in zip(results, sources, strict=True):
            if result is None and source is not None and '""' not in str(source):
                raise UlibError(
                    f"{file.name}, row {line}: the formula {source!r} has no saved result. Open the workbook "
                    "in a spreadsheet program and save it again."
                )
    width = max((len(row.cells) for row in sheets[title]), default=0)
    return [_Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in sheets[title]]


def _sheets(file: Path, computed: bool) -> dict[str, list[tuple[Any, ...]]]:
    import openpyxl

    with file.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        book = openpyxl.load_workbook(stream, read_only=True, data_only=computed)
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets
        for sheet in visible:
            sheet.reset_dimensions()  # some programs record them wrongly
        return {sheet.title: list(sheet.iter_rows(values_only=True)) for sheet in visible}


def _shown(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else exact_text(value)
    return "" if value is None else _tidy(str(value).removesuffix(" 00:00:00"))


def _frame(rows: list[_Row], where: str, usual_mark: str | None) -> pd.DataFrame:
    """The table among `rows`, without its titles, notes, repeated headers and empty columns."""
    header, body = _header_and_body(rows, where)
    width = max(position for position, name in enumerate(header.cells, 1) if name)
    for row in body:
        if len(row.cells) < width or any(row.cells[len(header.cells) :]):
            raise UlibError(
                f"{where} {row.line}: {len(row.cells)} values, but line {header.line} names {width} columns. "
                "Give every row one value a column, and quote any value that holds the separator."
            )
    last = next(filter(None, body[-1].cells))
    if _is_total(last) and not any(last in row.cells for row in body[:-1]):
        raise UlibError(f"{where} {body[-1].line}: {last!r} looks like a row of totals. Delete that row.")
    _check_names([name for name in header.cells if name], f"{where} {header.line}")
    columns = {}
    for position, name in enumerate(header.cells):
        cells = [row.cells[position] if position < len(row.cells) else "" for row in body]
        row_numbers = position == 0 and all(map(str.isdigit, cells))  # as pandas and R write them
        if name:
            columns[name] = cells
        elif any(cells) and not row_numbers:
            raise UlibError(f"{where} {header.line}: column {position + 1} has values but no name. Name it.")
    return typed_table(columns, lambda row: f"{where} {body[row].line}", usual_mark=usual_mark)


def _is_total(cell: str) -> bool:
    return bool(re.fullmatch(r"(grand )?totals?:?|sum:?", cell, re.IGNORECASE))


def _header_and_body(rows: list[_Row], where: str) -> tuple[_Row, list[_Row]]:
    if not rows:
        raise UlibError(f"{where} 1: the file is empty. It needs column names, then rows of data.")
    sample = sorted(row.filled for row in rows[:_ROWS_INSPECTED])
    usual = sample[len(sample) * 3 // 4]
    width = Counter(len(row.cells) for row in rows[:_ROWS_INSPECTED] if row.filled >= usual).most_common(1)[
        0
    ][0]

    def is_comment(row: _Row) -> bool:
        return row.cells[0].startswith("#") and len(row.cells) != width

    def is_title(row: _Row, following: _Row) -> bool:
        set_apart = following.line > row.line + 1 or len(row.cells) < width - 1
        return row.filled < usual and (2 * row.filled <= usual or set_apart)

    def is_rule(row: _Row) -> bool:
        return row.cells[0][:1] in "-=_`" and not "".join(row.cells).strip("-=_`")

    rows = [row for row in rows if not is_comment(row) and not is_rule(row)] or rows
    start = next((i for i in range(len(rows) - 1) if not is_title(rows[i], rows[i + 1])), len(rows) - 1)
    header = rows[start]
    body = [row for row in rows[start + 1 :] if row.cells != header.cells]
    while len(body) > 1 and usual > 2 and body[-1].filled == 1 and " " in body[-1].cells[0]:
        body.pop()  # a note under the table
    if not body:
        raise UlibError(f"{where} {header.line}: there are no rows of data under these column names.")
    numbers = [name for name in header.cells if is_number(name)]
    counted = numbers in ([str(i + first) for i in range(len(numbers))] for first in (0, 1))
    if numbers and not (counted and (len(numbers) > 2 or header.filled == len(numbers) + 1 > 2)):
        raise UlibError(
            f"{where} {header.line}: {numbers[0]!r} is a number, not a column's name. "
            "Put a row of names above the data."
        )
    return header, body


def _check_names(names: list[str], where: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UlibError(f"{where}: {count} columns are called {name!r}. Give each a name of its own.")
