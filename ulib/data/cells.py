"""Columns of text as numbers, dates, truth values or text. What has two readings gets a message."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ulib.errors import UlibError

_MISSING = {"", "?", "n/a", "#n/a", "nan", "null", "<na>", "\\n"}
# In a column of text these may be real values, such as a country's code or the answer "none".
NO_NUMBER = _MISSING | {"na", "n.a.", "none", "nil", "missing", "nat", "-", "--", "–", "—", "."}
_SPACING = " '’\u00a0\u2009\u202f"
_NUMBER = {
    mark: re.compile(
        rf"[+\-−]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+\-−]?\d+)?|inf|infinity"
        rf"|[1-9]\d{{0,2}}(?:[{other}{_SPACING}]\d{{3}})+(?:[{mark}]\d+)?)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in (".,", ",.")
}
TWO_READINGS = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_CODE = re.compile(r"0\d+|\d{16,}")
_FORMATTED = re.compile(
    r"[-+−(]?[$€£¥] ?-?[\d.,]+\)?|[-+−]?[\d.,]+\s?[%$€£¥]|\([\d.,]+\)|[\d.,]+-|'-?[\d.,]+"
)
_WITH_UNIT = re.compile(r"[<>~≤≥]=? ?[\d.,]+|-?[\d.,]*\d\s?(?!st$|nd$|rd$|th$|[A-Z]$)[^\d\s.,]{1,8}")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|(?:tem|o|em)ber)?"
_DATE = re.compile(
    r"(?:[12]\d{3}([-/.])\d\d?\1\d\d?|[0-3]?\d([-/.])[0-3]?\d\2[12]\d{3}|[0-3]?\d/[0-3]?\d/\d\d"
    rf"|(?:\d\d?[ -])?{_MONTH}[ -](?:\d\d?,? )?\d\d(?:\d\d)?)"
    r"(?:[ T]\d\d?:\d\d.{0,20})?",
    re.IGNORECASE,
)


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def option(name: str, value: object) -> str:
    """An option of `read_table` for a message, as a flag and as an argument."""
    shown = f'"{value}"' if isinstance(value, str) else value
    return f"--{name.replace('_', '-')} {shown} (in Python, {name}={shown})"


class TextColumn:
    """A column's distinct texts, each of which is read once."""

    def __init__(self, name: str, cells: Sequence[str], lines: Sequence[int], where: str) -> None:
        self.name, self.lines, self.where = name, lines, where
        self.codes, self.values = pd.factorize(np.array(cells, dtype=object))
        self.filled = np.flatnonzero([value.lower() not in NO_NUMBER for value in self.values])
        self.present = list(self.values[self.filled])
        self.marks = "".join(mark for mark in ".," if all(map(_NUMBER[mark].fullmatch, self.present)))
        self.as_text = f"If the column is text, give {option('as_text', name)}."

    def about(self, value: str, problem: str) -> str:
        line = self.lines[int(np.argmax(self.values[self.codes] == value))]
        return f"{self.where} {line}: {value!r} in column {self.name!r} {problem}"

    def share(self, values: Collection[str]) -> float:
        rows = np.bincount(self.codes)[self.filled]
        chosen = set(values)
        return rows[[value in chosen for value in self.present]].sum() / rows.sum() if chosen else 0

    def spread(self, typed: pd.Series | pd.Index) -> pd.Series:
        """A value for each row, from one for each text that is present."""
        return pd.Series(typed.array, self.filled).reindex(self.codes).reset_index(drop=True)


def typed_table(
    columns: Sequence[TextColumn],
    separator: str,
    decimal: str | None,
    date_format: str | None,
    text: Collection[str],
) -> pd.DataFrame:
    shown = {column.marks for column in columns if len(column.marks) == 1 and column.name not in text}
    others_mark = shown.pop() if len(shown) == 1 else None

    def typed(column: TextColumn) -> pd.Series:
        if column.name in text:
            return _text(column)
        if not column.present and "none" in map(str.lower, column.values):
            return _text(column)
        if (dates := _dates(column, date_format)) is not None:
            return dates
        if not column.marks:
            _check_words(column)
        elif not _holds_codes(column):
            return _numbers(column, decimal or _mark(column, separator, others_mark))
        return _truths_or_categories(column)

    return pd.DataFrame({column.name: typed(column) for column in columns})


def _mark(column: TextColumn, separator: str, others_mark: str | None) -> str:
    """The decimal mark, of which `1.234` alone says nothing."""
    value = next(filter(TWO_READINGS.fullmatch, column.present), None)
    if value is None or len(column.marks) == 1:
        return column.marks[0]
    mark = others_mark or ("." if "." in value and separator != ";" else "")
    small = value.replace(",", ".")
    large = re.sub("[.,]", "", value)
    readings = f"could be {small} or {large}"
    fix = f'Name the decimal mark, "." or ",", as in {option("decimal", ",")}.'
    # Between semicolons, another column's points may be those of a version or a code.
    if not mark or (separator + mark == ";." and any(map(str.isdigit, column.present))):
        raise UlibError(column.about(value, f"{readings}. {fix}"))
    if separator + mark not in (",.", ";,"):
        _warn(column.about(value, f"{readings}, and is read as {small if mark in value else large}. {fix}"))
    return mark


def _numbers(column: TextColumn, mark: str) -> pd.Series:
    if mark not in column.marks:
        odd = next(value for value in column.present if not _NUMBER[mark].fullmatch(value))
        problem = f"is not a number with the decimal mark {mark!r}. {column.as_text}"
        raise UlibError(column.about(odd, problem))
    plain = str.maketrans(dict.fromkeys(".," + _SPACING) | {mark: ".", "−": "-"})
    texts = pd.Series([value.translate(plain) for value in column.present], dtype=object)
    whole = len(texts) and all(value.lstrip("+-").isdigit() and len(value) < 19 for value in texts)
    numbers = texts.astype("int64" if whole else "float64")
    fractions = numbers[(numbers % 1 > 0) & numbers.duplicated(keep=False)]
    if len(fractions):
        first, second = (column.present[at] for at in fractions.index[fractions == fractions.iloc[0]][:2])
        _warn(column.about(second, f"is read as the same number as {first!r}. {column.as_text}"))
    return column.spread(numbers)


def _holds_codes(column: TextColumn) -> bool:
    codes = list(filter(_CODE.fullmatch, column.present)) if all(map(str.isdigit, column.present)) else []
    if codes and column.share(codes) < 0.5:
        _warn(column.about(codes[0], f"looks like a code, so no value is read as a number. {column.as_text}"))
    return bool(codes)


def _check_words(column: TextColumn) -> None:
    """A few odd cells, or a unit in each, must not quietly turn numbers into categories."""
    words = [value for value in column.present if not is_number(value)]
    if not words:
        odd = min(([v for v in column.present if not p.fullmatch(v)] for p in _NUMBER.values()), key=len)[0]
        raise UlibError(column.about(odd, f"has another decimal mark than the rest. {column.as_text}"))
    if all(map(_FORMATTED.fullmatch, words)):
        raise UlibError(column.about(words[0], f"is a formatted number. Save it plain. {column.as_text}"))
    share = column.share(words)
    distinct = len(column.present)
    measured = any(re.search("[.,]", value) for value in set(column.present) - set(words))
    units = all(map(_WITH_UNIT.fullmatch, words))
    if share <= (0.49 if measured else 0.1) or (distinct > 10 and (units or len(words) <= distinct / 5)):
        fix = f"Correct it, or give {option('missing', words[0])} if it means no value. {column.as_text}"
        raise UlibError(column.about(words[0], f"is not a plain number. {fix}"))
    if share <= 0.9 or units:
        _warn(column.about(words[0], f"is not a plain number, so no value is read as one. {column.as_text}"))


def _dates(column: TextColumn, date_format: str | None) -> pd.Series | None:
    """The column as dates, if it holds dates. Times with an offset become UTC."""

    def parsed(layout: str) -> pd.Index:
        dates = pd.to_datetime(column.present, format=layout, errors="coerce", utc=True)
        return dates.tz_localize(None).as_unit("us")

    try:
        if date_format and column.present and not (given := parsed(date_format)).hasnans:
            return column.spread(given)
    except (ValueError, re.error) as error:
        raise UlibError(f"{date_format!r} is no layout of a date, as %d/%m/%Y is ({error}).") from error
    dated = [] if column.marks else list(filter(_DATE.fullmatch, column.present))
    if column.share(dated) <= 0.5:
        return None
    layouts = {date_format or "ISO8601", "ISO8601"}
    if not date_format and not dated[0][:4].isdigit():
        with warnings.catch_warnings(action="ignore"):  # that a date contradicts `dayfirst`
            guesses = {guess_datetime_format(v, dayfirst=first) for v in dated[:9] for first in (True, False)}
        layouts |= {guess for guess in guesses if guess and "%Y" in guess}
    readings = sorted(map(parsed, sorted(layouts)), key=lambda dates: dates.isna().sum())
    fix = f"Name the layout, as in {option('date_format', '%d/%m/%Y')}. {column.as_text}"
    if readings[0].isna().all():
        _warn(column.about(dated[0], f"looks like a date, but is read as text. {fix}"))
        return _text(column)
    if readings[0].hasnans:
        odd = column.present[readings[0].isna().argmax()]
        raise UlibError(column.about(odd, f"is no date in a layout that the column shares. {fix}"))
    for other in readings[1:]:
        if not other.hasnans and (differs := other != readings[0]).any():
            at = differs.argmax()
            both = f"could be {readings[0][at]:%d %B %Y} or {other[at]:%d %B %Y}"
            raise UlibError(column.about(column.present[at], f"{both}. {fix}"))
    return column.spread(readings[0])


def _text(column: TextColumn) -> pd.Series:
    # R writes NA for a missing value, but among two-letter codes it is Namibia or North America.
    among_codes = any(re.fullmatch("[A-Z]{2}", value) for value in column.present if value != "NO")
    missing = [value.lower() in _MISSING or (value == "NA" and not among_codes) for value in column.values]
    return pd.Series(np.where(missing, np.nan, column.values)[column.codes].tolist())


def _truths_or_categories(column: TextColumn) -> pd.Series:
    """Text is never altered, but `Male` beside `male` in a short list of categories is seldom meant."""
    text = _text(column)
    if len(column.present) > 20:
        return text
    truths = text.str.lower().map({"true": True, "false": False})
    if truths.isna().equals(text.isna()):
        return truths
    spellings: dict[str, str] = {}
    for value in column.present:
        folded = unicodedata.normalize("NFKC", value).casefold()
        plain = folded.rstrip(".").replace("’", "'").replace("–", "-")
        first = spellings.setdefault(plain, value)
        if first != value and len(value) > 2:
            problem = f"is read as another value than {first!r}. If they are one, spell it so."
            _warn(column.about(value, problem))
            break
    return text


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
