"""The rows of a file of texts. Unlike the cells of a table, a text keeps every character that it has."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from ulib.data.cells import option
from ulib.data.tables import MAX_TEXT_BYTES, read_table
from ulib.errors import UlibError, unknown
from ulib.files import read_text

_FORMATS = "Save the texts as JSON Lines, CSV, Parquet, xlsx, or a .txt file with one text a line."
_JSON = {".json", ".jsonl", ".ndjson"}
_JSON_START = re.compile(r'\s*(\[\s*)*\{\s*"|\s*\[\s*"')
_HEADER = re.compile(r"text|\w*([,;\t|]\w+)+", re.ASCII)
_SPACE = re.compile(r"\s*")

Lines = dict[int, list[str]]  # the cells of each row, by the line on which it starts


def is_json(file: Path) -> bool:
    return bool(_JSON & _suffixes(file))


def read_rows(
    file: Path,
    *,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_line: int | None = None,
    last_line: int | None = None,
    **unused: Any,
) -> list[Any]:
    """What the file holds for each text: a string, a list, or a mapping from columns to cells.

    A file such as `.txt` has one text a line, unless it holds JSON, starts with names of columns, or has a
    tab in every line. The other arguments are those of `read_table`.
    """
    if unused:
        raise UlibError(
            f"Texts are read as they are written, so {', '.join(unused)} plays no part. Leave it out."
        )
    suffixes = _suffixes(file)
    if suffixes & {".parquet", ".pq"}:
        return read_table(file).to_dict("records")
    if suffixes & {".xlsx", ".xlsm"}:
        return _records(_sheet_lines(file, sheet), f"{file.name}, row", header_line, last_line)
    content = read_text(file, limit=MAX_TEXT_BYTES, advice=_FORMATS, encoding=encoding)
    if is_json(file) or _JSON_START.match(content):
        return _json_rows(content, file.name)
    lines = content.split("\n")
    filled = [line for line in lines[(header_line or 1) - 1 : last_line] if line.strip()]
    first = filled[0] if filled else ""
    if not separator and ".csv" not in suffixes and filled and all("\t" in line for line in filled):
        separator = "\t"  # a spreadsheet that was saved as text
    between = (separator or max(",;\t|", key=first.count)).replace("\\t", "\t")
    is_table = separator or suffixes & {".csv", ".tsv"}
    if not (is_table or _HEADER.fullmatch(first.replace('"', ""))):
        return filled
    where = f"{file.name}, line"
    return _records(_csv_lines(content, between, where, first), where, header_line, last_line)


def _suffixes(file: Path) -> set[str]:
    return {suffix.lower() for suffix in file.suffixes}


def _json_rows(content: str, name: str) -> list[Any]:
    """One array, or one value after another. TOFU's `.json` files are of the second kind."""
    decoder = json.JSONDecoder(parse_float=str)  # an answer of 1.50 stays 1.50
    values, end = [], 0
    while (start := _SPACE.match(content, end).end()) < len(content):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            raise UlibError(
                f"{name}, line {error.lineno}, is not JSON: {error.msg}. Give one object a line, or "
                "one array."
            ) from error
        values.append(value)
    only = values[0] if len(values) == 1 else None
    if isinstance(only, dict) and ("data" in only or all(isinstance(cell, dict) for cell in only.values())):
        raise UlibError(
            f"{name} holds all its rows inside one object. Give one object a line, or one array. In pandas "
            "that is to_json(orient='records', lines=True)."
        )
    return only if isinstance(only, list) else values


def _csv_lines(content: str, separator: str, where: str, header: str) -> Lines:
    if len(separator) != 1 or separator in '"\r\n':
        raise UlibError(f"The separator is one character, or \\t for a tab, not {separator!r}.")
    csv.field_size_limit(MAX_TEXT_BYTES)
    # Spaces around the names of the columns show that those around the cells are padding too.
    padded = any(name != name.strip() for name in header.split(separator))
    reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=padded, strict=True)
    lines, line = {}, 1
    try:
        for cells in reader:
            lines[line] = [cell.strip() for cell in cells] if padded else cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UlibError(
            f"{where} {line}: a quotation mark is not closed, or not doubled in a text. Correct it, or "
            "save the texts as JSON Lines."
        ) from error
    return lines


def _sheet_lines(file: Path, title: str | None) -> Lines:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_TEXT_BYTES:
                raise UlibError(f"unpacked it is too large: the limit is {MAX_TEXT_BYTES >> 20} MB")
        sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=str, na_filter=False)
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise UlibError(f"{file.name} is not a readable xlsx workbook ({error}). {_FORMATS}") from error
    filled = [name for name, cells in sheets.items() if not cells.empty] or list(sheets)
    if title is None and len(filled) > 1:
        raise UlibError(
            f"{file.name} has the sheets {filled}. Choose one, as in {option('sheet', filled[0])}."
        )
    if (title := title or filled[0]) not in sheets:
        raise unknown("sheet", title, sheets)
    return dict(enumerate(sheets[title].fillna("").to_numpy().tolist(), 1))


def _records(
    lines: Lines, where: str, header_line: int | None, last_line: int | None
) -> list[dict[str, Any]]:
    """The rows under the first that is filled, which names the columns. An empty cell is None."""
    lines = {
        line: cells for line, cells in lines.items() if (header_line or 1) <= line <= (last_line or line)
    }
    top = next((line for line, cells in lines.items() if "".join(cells).strip()), None)
    if top is None:
        return []
    header = lines[top]
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise UlibError(
                f"{where} {top}: {count} columns are called {name!r}. Give each a name of its own."
            )
    records = []
    for line, cells in lines.items():
        is_empty_text = cells == [""] and len(header) == 1
        if line <= top or cells == header or not (is_empty_text or "".join(cells).strip()):
            continue
        # pandas writes row numbers in a first column without a name.
        strays = [cell for at, cell in enumerate(cells) if at and not (at < len(header) and header[at])]
        if len(cells) < len(header) or any(strays):
            raise UlibError(
                f"{where} {line} does not fit the columns that line {top} names ({', '.join(header):.80}). "
                "Put quotation marks around any text that holds the separator. If the names are on another "
                f"line, say so, as in {option('header_line', line)}."
            )
        records.append({name: cell or None for name, cell in zip(header, cells, strict=False) if name})
    return records
