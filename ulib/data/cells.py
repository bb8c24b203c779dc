"""Columns of text to numbers, without guessing: what could mean two things is refused."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from ulib.errors import UlibError

_MISSING = {"", "?", "n/a", "#n/a", "nan", "null", "<na>", "\\n"}
# In a column of text these may be real values, such as a country's code or the answer "none".
_MISSING_NUMBER = _MISSING | {"na", "n.a.", "none", "nil", "missing", "-", "--", "–", "—", "."}
_SPACING = "[ '’\u00a0\u2009\u202f]"
_NUMBER = {
    mark: re.compile(
        rf"[+\-−]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+\-−]?\d+)?|inf|infinity"
        rf"|[1-9]\d{{0,2}}(?:(?:[{other}]|{_SPACING})\d{{3}})+(?:[{mark}]\d+)?)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(other + _SPACING[1:-1]))
    for mark, other in (".,", ",.")
}
_TWO_READINGS = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_DECORATED = re.compile(
    r"[+\-−(]?[$€£¥] ?-?[\d.,]+\)?|[+\-−]?[\d.,]+\s?[%$€£¥]|\([\d.,]+\)|[\d.,]+-|'-?[\d.,]+"
)
_CODE = re.compile(r"0\d+|\d{16,}")

Refuse = Callable[[str, str], UlibError]


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def exact_text(number: float) -> str:
    """A number as text that has one reading, whatever the decimal mark of the cells around it."""
    return f"{number!r}0" if _TWO_READINGS.fullmatch(repr(number)) else repr(number)


def typed_table(
    columns: Mapping[str, Sequence[str]], place: Callable[[int], str], *, usual_mark: str | None
) -> pd.DataFrame:
    """Each column as numbers, truth values or text.

    `place` names a row for a message. `usual_mark` settles `1.234` when nothing in the file does.
    """
    distinct = {name: pd.factorize(np.array(cells, dtype=object)) for name, cells in columns.items()}
    marks = {name: _possible_marks(values) for name, (_, values) in distinct.items()}
    proven = {possible for possible in marks.values() if len(possible) == 1}
    file_mark = proven.pop() if len(proven) == 1 else None
    table = {}
    for name, (codes, values) in distinct.items():

        def refuse(value: str, problem: str, name: str = name) -> UlibError:
            return UlibError(f"{place(columns[name].index(value))}: {value!r} in column {name!r} {problem}")

        if marks[name] and not any(map(_CODE.fullmatch, values) if _whole(values) else ()):
            mark = marks[name] if len(marks[name]) == 1 else file_mark or _settle(values, usual_mark, refuse)
            typed = _numbers(values, mark)
        else:
            if not marks[name]:
                _refuse_spoilt_numbers(values, np.bincount(codes), refuse)
            typed = _text(values)
            _warn_of_respellings(name, typed)
        table[name] = typed.take(codes).reset_index(drop=True)
    return pd.DataFrame(table)


def _present(values: np.ndarray) -> list[str]:
    return [value for value in values if value.lower() not in _MISSING_NUMBER]


def _whole(values: np.ndarray) -> bool:
    return all(value.isdigit() for value in _present(values))


def _possible_marks(values: np.ndarray) -> str:
    """The decimal marks under which every value is a number."""
    present = _present(values)
    if not present and any(value.lower() == "none" for value in values):
        return ""
    return "".join(mark for mark, pattern in _NUMBER.items() if all(map(pattern.fullmatch, present)))


def _settle(values: np.ndarray, usual_mark: str | None, refuse: Refuse) -> str:
    for value in filter(_TWO_READINGS.fullmatch, values):
        if usual_mark is None or usual_mark not in value:
            raise refuse(
                value,
                f"could be {value.replace(',', '.')} or {re.sub('[.,]', '', value)}. Save the file without "
                "thousands separators, with commas between columns and a decimal point.",
            )
    return usual_mark or "."


def _numbers(values: np.ndarray, mark: str) -> pd.Series:
    plain = ["nan" if v.lower() in _MISSING_NUMBER else v.translate(_TO_PYTHON[mark]) for v in values]
    if all(value.lstrip("+-").isdigit() and len(value) < 19 for value in plain):
        return pd.Series([int(value) for value in plain], dtype="int64")
    return pd.Series([float(value) for value in plain], dtype="float64")


def _refuse_spoilt_numbers(values: np.ndarray, counts: np.ndarray, refuse: Refuse) -> None:
    """One bad cell must not quietly turn a column of numbers into categories."""
    rows = {v: int(n) for v, n in zip(values, counts, strict=True) if v.lower() not in _MISSING_NUMBER}
    words = [value for value in rows if not is_number(value)]
    if rows and not words:
        odd = min(
            ([value for value in rows if not pattern.fullmatch(value)] for pattern in _NUMBER.values()),
            key=len,
        )
        raise refuse(odd[0], "has another decimal mark than the rest. Use one mark throughout the column.")
    if words and all(map(_DECORATED.fullmatch, words)):
        raise refuse(words[0], "is a formatted number. Save plain numbers, as the model expects them.")
    share_of_words = sum(rows[word] for word in words) / max(sum(rows.values()), 1)
    measured = any(re.search("[.,]", value) for value in rows.keys() - set(words))
    if words and (share_of_words <= 0.1 or (measured and share_of_words < 0.5)):
        raise refuse(
            words[0],
            "is not a number, but most of the column is. Correct it or leave it empty. If the column "
            "really is text, save the table as Parquet, which keeps each column's type.",
        )


def _text(values: np.ndarray) -> pd.Series:
    # R writes NA for a missing value, but among two-letter codes it is Namibia or North America.
    among_codes = any(re.fullmatch("[A-Z]{2}", value) for value in values if value not in ("NA", "NO"))
    missing = [value.lower() in _MISSING or (value == "NA" and not among_codes) for value in values]
    text = pd.Series(np.where(missing, np.nan, values).tolist())
    truths = [{"true": True, "false": False}.get(value.lower(), np.nan) for value in values]
    return pd.Series(truths) if (pd.isna(truths) == missing).all() else text


def _warn_of_respellings(name: str, categories: pd.Series) -> None:
    """Text is never altered, but `Male` beside `male` in a short list of categories is seldom meant."""
    spellings: dict[str, str] = {}
    for value in categories if len(categories) <= 20 else ():
        if isinstance(value, str) and len(value) > 2:
            first = spellings.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)
            if first != value:
                warnings.warn(
                    f"Column {name!r} holds both {first!r} and {value!r}, which are read as two values. "
                    "If they are one, spell it one way.",
                    stacklevel=2,
                )
                return
