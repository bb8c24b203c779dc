"""Texts as users bring them: strings, questions with answers, chats, and the files of TOFU and MUSE."""

import json
import os
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ulib.data.tables import MAX_TEXT_BYTES, folded, read_table
from ulib.errors import UlibError
from ulib.files import read_text

_LAYOUTS = (("question", "answer"), ("prompt", "gt"), ("prompt", "completion"), ("messages",), ("text",))
_FORMS = (
    "Give a list of strings or of (question, answer) pairs, a text file with one text a line, or JSON Lines "
    f"or a table with the columns {', or '.join(' and '.join(layout) for layout in _LAYOUTS)}."
)


class Text(NamedTuple):
    """What is scored, and what precedes it: a `prompt` as it stands, or the roles and turns of a `chat`."""

    answer: str
    prompt: str = ""
    chat: tuple[tuple[str, str], ...] = ()
    paraphrase: str = ""
    wrong: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join(filter(None, [*(turn for _, turn in self.chat), self.prompt, self.answer]))


def is_texts(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return bool({".json", ".jsonl"} & _suffixes(source))
    if isinstance(source, pd.DataFrame):
        return _layout(set(map(folded, source))) is not None
    if not (isinstance(source, list | tuple | pd.Series | np.ndarray) or hasattr(source, "column_names")):
        return False
    first = next(islice(source, 1), None)
    if isinstance(first, Mapping):
        return any(isinstance(cell, str) for cell in first.values()) or "messages" in first
    examples = isinstance(source, tuple) and len(source) == 2  # (x, y)
    return isinstance(first, str) or (_is_pair(first) and not examples)


def read_texts(source: Any, name: str) -> list[Text]:
    return [_text(row, f"Text {number} of {name}") for number, row in enumerate(text_rows(source, name), 1)]


def text_rows(source: Any, name: str, **reading: Any) -> list[Mapping[str, Any]]:
    """One mapping for each text of a list, a table or a file."""
    if isinstance(source, str | os.PathLike):
        source = _read(Path(source).expanduser(), reading)
    if isinstance(source, pd.DataFrame):
        source = source.to_dict("records")
    if not (np.iterable(source) and (rows := list(source))) or isinstance(source, Mapping):
        raise UlibError(f"{name} holds no texts. {_FORMS}")
    return [
        row
        if isinstance(row, Mapping)
        else {"question": row[0], "answer": row[1]}
        if _is_pair(row)
        else {"text": row}
        for row in rows
    ]


def _suffixes(file: str | os.PathLike[str]) -> set[str]:
    return {suffix.lower() for suffix in Path(file).suffixes}


def _text(row: Mapping[str, Any], place: str) -> Text:
    cells = {folded(name): cell for name, cell in row.items()}
    if (layout := _layout(set(cells))) is None:
        raise UlibError(f"{place} has the columns {', '.join(map(str, row))}. {_FORMS}")

    def string(cell: Any) -> str:
        if not (isinstance(cell, str | int | float) and pd.notna(cell) and str(cell).strip()):
            raise UlibError(f"{place} has {cell!r:.60} in place of a text. Fill it in, or leave the row out.")
        return str(cell)

    if layout == ("messages",):
        try:
            *chat, (_, answer) = ((turn["role"], string(turn["content"])) for turn in cells["messages"])
        except (KeyError, TypeError, ValueError) as error:
            raise UlibError(
                f"{place}: messages must be a list, each with a role and some content."
            ) from error
        return Text(answer, chat=tuple(chat))
    *asked, answer = (string(cells[column]) for column in layout)
    if layout[0] != "question":
        return Text(answer, "".join(asked) + " " * (layout[-1] == "gt"))
    text, wrong = Text(answer, chat=(("user", asked[0]),)), cells.get("perturbedanswer")
    if isinstance(paraphrase := cells.get("paraphrasedanswer"), str) and isinstance(
        wrong, str | list | np.ndarray
    ):
        return text._replace(paraphrase=string(paraphrase), wrong=tuple(map(string, np.atleast_1d(wrong))))
    return text


def _layout(columns: set[str]) -> tuple[str, ...] | None:
    return next((layout for layout in _LAYOUTS if columns.issuperset(layout)), None)


def _is_pair(row: Any) -> bool:
    return isinstance(row, tuple | list | np.ndarray) and len(row) == 2 and isinstance(row[0], str)


def _read(file: Path, reading: dict[str, Any]) -> Any:
    if not {".json", ".jsonl", ".txt"} & _suffixes(file):
        # An answer such as 1.50 or a date is scored as it was written.
        options: dict[str, Any] = reading | {"as_text": "*"}
        return read_table(file, **options)
    content = read_text(file, limit=MAX_TEXT_BYTES, advice=_FORMS, encoding=reading.get("encoding"))
    lines = {number: line.strip() for number, line in enumerate(content.split("\n"), 1) if line.strip()}
    if ".txt" in _suffixes(file):
        return list(lines.values())
    rows, number = [], 1
    try:
        if re.match(
            r"\s*\[" if ".json" in _suffixes(file) else r"\s*\[\s*\{", content
        ):  # a line may be a pair
            return json.loads(content)
        for number in lines:  # TOFU's .json files are JSON Lines
            rows.append(json.loads(lines[number]))
    except json.JSONDecodeError as error:
        raise UlibError(
            f"{file.name}, line {number + error.lineno - 1}, is not JSON: {error.msg}. Give one object a "
            "line, or one array."
        ) from error
    return rows
