"""Finding the table among a file's rows. No row that holds anything is left out without a word."""

import re
import warnings
from collections import Counter
from itertools import islice, pairwise, takewhile

from ulib.data.cells import NO_NUMBER, is_number, option
from ulib.errors import UlibError

Rows = dict[int, list[str]]  # the cells of each row that holds anything, by the line on which it starts

_ROWS_INSPECTED = 200
SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|avg|mean|median|summe|gesamt):?", re.IGNORECASE)
_YEAR = re.compile(r"(1[89]|20|21)\d\d")


def header_and_body(
    rows: Rows, where: str, header_line: int | None, last_line: int | None
) -> tuple[int, Rows]:
    """The line of the column names, and the rows of data. A line that is given is taken on trust."""
    rows = {line: row for line, row in rows.items() if (header_line or 0) <= line <= (last_line or line)}
    if not rows or (header_line and header_line not in rows):
        raise UlibError(f"{where} {header_line or 1} is empty. It should hold column names, above the data.")
    sample = dict(islice(rows.items(), _ROWS_INSPECTED))
    usual = sorted(map(_filled, sample.values()))[len(sample) * 3 // 4]
    width = Counter(len(row) for row in sample.values() if _filled(row) >= usual).most_common(1)[0][0]

    def is_remark(row: list[str]) -> bool:
        is_rule = row[0][:1] in "-=_`" and not "".join(row).strip("-=_`")
        return is_rule or (row[0].startswith("#") and len(row) != width)

    def is_title(line: int, following: int) -> bool:
        set_apart = following > line + 1 or len(rows[line]) < width - 1
        return _filled(rows[line]) < usual and (2 * _filled(rows[line]) <= usual or set_apart)

    lines = [line for line, row in rows.items() if line == header_line or not is_remark(row)] or list(rows)
    below_titles = (line for line, after in pairwise(lines) if not is_title(line, after))
    top = header_line or next(below_titles, lines[-1])
    body = {line: rows[line] for line in lines if line > top and rows[line] != rows[top]}
    if not last_line and usual > 1:
        body = _without_notes(body, width)
        _refuse_summary(body, where)
    if not body:
        raise UlibError(f"{where} {top}: there are no rows of data under these column names.")
    if not header_line:
        _refuse_data_as_names(rows[top], list(islice(body.values(), _ROWS_INSPECTED)), where, top)
    if skipped := [line for line in rows if line != top and line not in body]:
        quoted = ", ".join(f"{line} ({' '.join(rows[line]).strip()[:40]!r})" for line in skipped[:3])
        if len(skipped) > 3:
            quoted += f" and {len(skipped) - 3} more"
        warnings.warn(
            f"{where} {quoted}: left out as a title, a "
            "note or a repeated header. To mark the table's ends yourself, give "
            f"{option('header_line', top)} and {option('last_line', max(body))}.",
            stacklevel=3,
        )
    return top, body


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _without_notes(body: Rows, width: int) -> Rows:
    """A lone phrase at the end is a note only where something sets it apart from a sparse row."""
    lone = len(list(takewhile(lambda row: _filled(row) == 1 and row[0], reversed(body.values()))))
    for above, line in pairwise(list(body)[-lone - 1 :]):
        row = body[line]
        set_apart = len(row) < width or line > above + 1 or ": " in row[0] or is_number(body[above][0])
        if set_apart and re.search(r"[^\W\d]{2}\W? ", row[0]):
            return {earlier: row for earlier, row in body.items() if earlier < line}
    return body


def _refuse_summary(body: Rows, where: str) -> None:
    for line in list(body)[-3:]:
        label, *figures = filter(None, body[line])
        is_summary = SUMMARY.fullmatch(label) and (line == max(body) or all(map(is_number, figures)))
        if is_summary and sum(label in row for row in body.values()) == 1:
            raise UlibError(
                f"{where} {line}: {label!r} looks like a row of totals or averages. End the table above it "
                f"with {option('last_line', line - 1)}. If it is data, give --last-line {max(body)}."
            )


def _refuse_data_as_names(names: list[str], body: list[list[str]], where: str, line: int) -> None:
    """A word above numbers shows a header. Failing that, no name may look like a value of its column."""
    numbers = list(filter(is_number, names))
    counted = numbers in ([str(first + step) for step in range(len(numbers))] for first in (0, 1))
    counted &= len(numbers) > 2 or _filled(names) == len(numbers) + 1 > 2
    doubtful = []
    for position, name in enumerate(names):
        values = [row[position] for row in body if position < len(row) and row[position]]
        if is_number(name):
            if not counted and (not _YEAR.fullmatch(name) or all(map(_YEAR.fullmatch, values))):
                doubtful.append(name)
        elif name in values:
            doubtful.append(name)
        elif name.lower() not in NO_NUMBER and 2 * sum(map(is_number, values)) > len(values):
            return
    if doubtful:
        raise UlibError(
            f"{where} {line}: {doubtful[0]!r} looks like a value, so the header may be missing. Put a row of "
            f"column names above the data. If these are the names, give {option('header_line', line)}."
        )
