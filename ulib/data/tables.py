"""The one reader for tables, as people save them."""

import csv
import io
import os
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from ulib.data.cells import TWO_READINGS, TextColumn, option, typed_table
from ulib.data.layout import Rows, header_and_body
from ulib.errors import UlibError, unknown
from ulib.files import read_text

MAX_TEXT_BYTES = 256 * 2**20
MAX_PARQUET_CELLS = 250_000_000
_FORMATS = "Save the table as CSV, TSV, Parquet or xlsx."
_SEPARATOR = f"If spaces or something else separate the columns, say so, as in {option('separator', ' ')}."

Name = TypeVar("Name", bound=Hashable)


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_line: int | None = None,
    last_line: int | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    as_text: str | Iterable[str] = (),
    missing: str | Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or xlsx file that has a row of column names, as the commands do.

    No row is left out, and no column of numbers becomes text, without a warning. What has two readings gets
    a message with its line, column and value, and the option that settles it. Parquet needs no options.

    Args:
        path: The file. Text may be compressed, as in `table.csv.gz`.
        separator: The character between columns.
        encoding: For text that is not UTF-8, UTF-16 or Windows-1252, such as `cp1251`.
        sheet: The sheet of a workbook.
        header_line: The line, counted from 1, that holds the column names.
        last_line: The line of the last row of data.
        decimal: The decimal mark, `.` or `,`.
        date_format: The layout of dates, such as `%d/%m/%Y`.
        as_text: Columns that stay text, whatever they look like. `*` is all columns of a text file or sheet.
        missing: Further marks for a missing value, such as `.a` or `-999`.
    """
    file = Path(path).expanduser()
    text, missing = ({each} if isinstance(each, str) else set(map(str, each)) for each in (as_text, missing))
    if decimal not in (None, ".", ","):
        raise UlibError(f'The decimal mark is "." or ",", not {decimal!r}.')
    try:
        with file.open("rb") as stream:
            start = stream.read(4)
    except OSError as error:
        raise UlibError(f"Cannot read {file}: {error.strerror}. Give a table's path.") from error
    if start == b"PAR1":
        table = _read_parquet(file)
        return table.astype({find_column(table, name): "string" for name in text - {"*"}})
    if start == b"PK\x03\x04" and file.suffix.lower() != ".zip":
        rows = _sheet_rows(file, sheet, decimal or ".")
        between = ""
        where = f"{file.name}, row"
    else:
        rows, between = _text_rows(file, encoding, separator)
        where = f"{file.name}, line"
    top, body = header_and_body(rows, where, header_line, last_line)
    joined = [name for name in rows[top] if re.search("[;\t]" if len(rows[top]) > 1 else " ", name)]
    if joined and between and not separator:
        warnings.warn(f"{where} {top}: {joined[0]!r} is read as one column. {_SEPARATOR}", stacklevel=2)
    columns = _columns(rows[top], top, body, where, between)
    if missing:
        columns = {
            name: ["" if cell in missing else cell for cell in cells] for name, cells in columns.items()
        }
    lines = list(body)
    text = set(columns) if "*" in text else {find_column(columns, name) for name in text}
    named = [TextColumn(name, cells, lines, where) for name, cells in columns.items()]
    return typed_table(named, between, decimal, date_format, text)


def find_column(columns: Iterable[Name], name: object) -> Name:
    """The column called `name`, ignoring letter case, spaces and underscores unless they tell two apart."""
    choices = list(columns)
    matches = [column for column in choices if column == name]
    matches = matches or [column for column in choices if folded(column) == folded(name)]
    if len(matches) > 1:
        raise UlibError(f"{name!r} could be any of the columns {matches}. Give each a name of its own.")
    if not matches:
        raise unknown("column", name, choices)
    return matches[0]


def folded(name: object) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _tidy(cell: str) -> str:
    if cell.isascii():
        return cell.strip()
    return unicodedata.normalize("NFC", cell).replace("\ufeff", "").replace("\u200b", "").strip()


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
    kinds = {pa.types.is_decimal: "float64", pa.types.is_date: "datetime64[us]"}
    casts = {field.name: kind for field in stored.schema for test, kind in kinds.items() if test(field.type)}
    table = table.astype(casts).rename(columns=lambda name: _tidy(str(name)))
    repeated = table.columns.duplicated()
    for name, copy in table.loc[:, repeated].items():
        _check_same(name, copy.equals(table[name].iloc[:, 0]), file.name)
    if table.empty:
        raise UlibError(f"{file.name} has no rows of data.")
    return table.loc[:, ~repeated]


def _text_rows(file: Path, encoding: str | None, separator: str | None) -> tuple[Rows, str]:
    import clevercsv

    text = read_text(file, limit=MAX_TEXT_BYTES, encoding=encoding, advice=_FORMATS)
    if text.lstrip()[:2] in ('{"', "[{", "{\n", "[\n", "<?", "<!", "<h"):
        raise UlibError(f"{file.name} holds JSON or markup. {_FORMATS}")
    if separator is None:
        dialect = clevercsv.Detector().detect(text[: 2**16] or ",", delimiters=list(",;|\t"))
        if dialect is None:
            raise UlibError(f"{file.name} has no clear separator. Name it, as in {option('separator', ';')}.")
        separator = dialect.delimiter or ","
    if len(separator := separator.replace("\\t", "\t")) != 1 or separator in '"\r\n':
        raise UlibError(f"The separator is one character, or \\t for a tab, not {separator!r}.")
    text = re.sub(rf'(?<=[^"]") +(?={re.escape(separator)}|\n|$)', "", text)  # harmless after a closing quote
    # pandas' parser would fill up a row that is cut short, and does not say on which line a row starts.
    strict = separator != "\t"
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    rows, line = {}, 1
    try:
        for fields in reader:
            if separator == "\t" and reader.line_num > line and "\t" in "".join(fields):
                raise csv.Error("a value has swallowed the rows below it")
            if any(cells := list(map(_tidy, fields))):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        problem = "a quotation mark is not closed, or not doubled in a value. Correct it."
        raise UlibError(f"{file.name}, line {line}: {problem} {_SEPARATOR}") from error
    return rows, separator


def _sheet_rows(file: Path, title: str | None, mark: str) -> Rows:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_TEXT_BYTES:
                raise UlibError(f"unpacked it is too large: the limit is {MAX_TEXT_BYTES >> 20} MB")
        values = _sheets(file, title, computed=True)
        formulas = _sheets(file, title, computed=False)
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise UlibError(f"{file.name} is not a readable xlsx workbook ({error}). {_FORMATS}") from error
    sheets = {name: [[_shown(cell, mark) for cell in row] for row in rows] for name, rows in values.items()}
    tables = [name for name, rows in sheets.items() if sum(sum(map(bool, row)) > 1 for row in rows) > 1]
    if title is None and len(tables) > 1:
        choice = option("sheet", tables[0])
        raise UlibError(f"{file.name} has tables on the sheets {tables}. Choose one, as in {choice}.")
    title = title or (tables[0] if tables else max(sheets, key=lambda name: len(sheets[name])))
    if title not in sheets:
        raise unknown("sheet", title, sheets)
    for line, (results, sources) in enumerate(zip(values[title], formulas[title], strict=True), 1):
        for result, source in zip(results, sources, strict=True):
            if result.value is None and source.value is not None and '""' not in str(source.value):
                raise UlibError(
                    f"{file.name}, row {line}: the formula {source.value!r} has no saved result. Open the "
                    "workbook in a spreadsheet program and save it again."
                )
    width = max(map(len, sheets[title]), default=0)
    return {line: row + [""] * (width - len(row)) for line, row in enumerate(sheets[title], 1) if any(row)}


def _sheets(file: Path, title: str | None, computed: bool) -> dict[str, list[tuple[Any, ...]]]:
    import openpyxl

    with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # about styles and extensions
        book = openpyxl.load_workbook(stream, read_only=True, data_only=computed)
        offered = [each for each in book.worksheets if each.sheet_state == "visible" or each.title == title]
        for sheet in offered:
            sheet.reset_dimensions()  # some programs record them wrongly
        return {sheet.title: list(sheet.iter_rows()) for sheet in offered}


def _shown(cell: Any, mark: str) -> str:
    """A cell as text that reads back exactly, with the leading zeros that its format gives a code."""
    value = cell.value
    if type(value) not in (int, float):
        return "" if value is None else _tidy(str(value).removesuffix(" 00:00:00"))
    if value % 1 or abs(value) >= 1e15:
        written = repr(value).replace(".", mark)
        return f"{written}0" if TWO_READINGS.fullmatch(repr(value)) else written
    zeros = re.fullmatch(r"0[0\\ -]+", cell.number_format or "")
    return str(int(value)).zfill(zeros[0].count("0") if zeros else 0)


def _columns(names: list[str], top: int, body: Rows, where: str, separator: str) -> dict[str, list[str]]:
    if separator == " " and all(len(row) == len(names) + 1 for row in body.values()):
        names = ["", *names]  # R gives its row numbers no place in the header
    width = max(position for position, name in enumerate(names, 1) if name)
    for line, row in body.items():
        if len(row) < width or any(row[len(names) :]):
            raise UlibError(
                f"{where} {line}: {len(row)} values, but line {top} names {width} columns. "
                "Give every row one value a column, and quote any value that holds the separator."
            )
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(names):
        cells = [row[position] if position < len(row) else "" for row in body.values()]
        row_numbers = position == 0 and all(map(str.isdigit, cells))  # as pandas and R write them
        if name in columns:
            _check_same(name, cells == columns[name], f"{where} {top}")
        elif name:
            columns[name] = cells
        elif any(cells) and not row_numbers:
            raise UlibError(f"{where} {top}: column {position + 1} has values but no name. Name it.")
    return columns


def _check_same(name: str, same_values: bool, where: str) -> None:
    """A joined export often lists a column twice. That is harmless only if both copies agree."""
    if not same_values:
        raise UlibError(
            f"{where}: several columns are called {name!r}, and their values differ. Give each a name of "
            "its own."
        )
    warnings.warn(f"{where}: the column {name!r} is there twice, and one copy is read.", stacklevel=4)
