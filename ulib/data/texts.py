"""Texts as users bring them: strings, questions with answers, chats, and the files of TOFU and MUSE."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ulib.data.tables import find_column, folded
from ulib.data.text_files import is_json, read_rows
from ulib.errors import UlibError, unknown

# The roles that a column can play, each with the names under which it is recognised.
_ROLES = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("prompt",),
    "completion": ("completion", "gt"),
    "question": ("question", "instruction", "query", "problem", "prompt", "input"),
    "answer": ("answer", "response", "output", "solution"),
    "text": ("text",),
    "system": ("system", "system_prompt"),
    "context": ("context", "passage"),
    "input": ("input",),
    "paraphrase": ("paraphrased_answer",),
    "wrong": ("perturbed_answer",),
}
# The roles that make a text, and those that it may have besides. The first layout that fits is taken.
_LAYOUTS = {
    ("messages",): ("system",),
    ("prompt", "completion"): ("system", "context"),
    ("question", "answer"): ("system", "context", "input", "paraphrase", "wrong"),
    ("text",): ("system", "context"),
}
_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}
_FORMS = (
    "ulib reads strings, (question, answer) pairs, and rows with the columns text, messages, question and "
    "answer, or prompt and completion. Name any others, as in text_columns={'question': 'ask', 'answer': "
    "'reply'} or --text-column text=body."
)
_CHAT_AS_TEXT = re.compile(r"""\[\s*\{\s*["'](role|content|from|value)["']""")
_SENTENCE = re.compile(r"(\S+\s+){5}\S")

Chat = tuple[tuple[str, str], ...]  # who speaks in each turn, and what they say


class Text(NamedTuple):
    """The `answer` is what is scored. Before it comes a `prompt` as it stands, or a `chat`, or nothing.

    TOFU also gives a `paraphrase` of each answer, and some `wrong` answers.
    """

    answer: str
    prompt: str = ""
    chat: Chat = ()
    paraphrase: str = ""
    wrong: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join(filter(None, [*(said for _, said in self.chat), self.prompt, self.answer]))


def read_texts(source: Any, name: str, columns: Mapping[str, str] | None = None) -> list[Text]:
    """A `Text` for each row of a list, a table or a file. That of an empty row has an empty answer.

    Args:
        name: What messages call `source`.
        columns: The column for each role, such as `answer`. By default columns are known by their names.
    """
    texts = []
    unread = set()
    for number, row in enumerate(text_rows(source, name), 1):
        try:
            layout = _named_layout(row, columns) if columns else _usual_layout(row)
            texts.append(_text(row, layout))
        except UlibError as error:
            raise UlibError(f"Text {number} of {name}: {error}") from None
        if not columns:
            unread |= _unread_sentences(row, layout)
    if unread:
        warnings.warn(
            f"In {name}, {', '.join(sorted(unread))} is no part of the texts that are audited. If training "
            "saw it, give it a role such as context in text_columns.",
            stacklevel=2,
        )
    return texts


def text_rows(source: Any, name: str, **reading: Any) -> list[Mapping[str, Any]]:
    """One mapping from columns to cells for each text. `reading` holds the options for a file."""
    if isinstance(source, str | os.PathLike):
        source = read_rows(Path(source).expanduser(), **reading)
    elif isinstance(source, pd.DataFrame):
        source = source.to_dict("records")
    elif hasattr(source, "to_dicts"):  # polars
        source = source.to_dicts()
    rows = list(source) if np.iterable(source) and not isinstance(source, Mapping) else []
    if not rows:
        raise UlibError(f"{name} holds no texts. {_FORMS}")
    return list(map(_as_mapping, rows))


def is_texts(source: Any) -> bool:
    """Whether `source` can only be texts, whatever the model is."""
    if isinstance(source, str | os.PathLike):
        return is_json(Path(source))
    if isinstance(source, pd.DataFrame):
        layout = _recognise(tuple(source.columns))
        return bool(layout) and not source[list(layout.values())].select_dtypes(["object", "string"]).empty
    if not (isinstance(source, list | tuple | pd.Series | np.ndarray) or hasattr(source, "column_names")):
        return False
    first = next(islice(source, 1), None)
    if isinstance(first, Mapping):
        return any(isinstance(cell, str) or _is_chat(cell) for cell in first.values())
    examples = isinstance(source, tuple) and len(source) == 2  # (x, y)
    return isinstance(first, str | Text) or _is_chat(first) or (_is_pair(first) and not examples)


def column_roles(flags: Iterable[str] | None) -> dict[str, str] | None:
    """`columns` for `read_texts`, from flags such as `answer=reply`."""
    roles = {}
    for flag in flags or ():
        role, _, roles[role] = flag.partition("=")
        if not roles[role]:
            raise UlibError(f"--text-column takes a role and a column, as in answer=reply, not {flag!r}.")
    return roles or None


def _as_mapping(row: Any) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if _is_pair(row):
        return {"question": row[0], "answer": row[1]}
    return {"messages": row} if _is_chat(row) else {"text": row}


def _is_pair(row: Any) -> bool:
    return _is_list(row) and len(row) == 2 and isinstance(row[0], str)


def _is_chat(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_CHAT_AS_TEXT.match(cell))
    return (
        _is_list(cell)
        and len(cell) > 0
        and isinstance(cell[0], Mapping)
        and bool({"role", "from"} & {*cell[0]})
    )


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim > 0)


def _is_missing(cell: Any) -> bool:
    return pd.api.types.is_scalar(cell) and pd.isna(cell)


@lru_cache
def _recognise(columns: tuple[Any, ...]) -> dict[str, Any]:
    """The column for each role of the first layout that these columns have, or nothing."""
    by_name = {folded(column): column for column in columns}
    found = {}
    for role, names in _ROLES.items():
        if present := [by_name[folded(name)] for name in names if folded(name) in by_name]:
            found[role] = present[0]
    if found.get("input") == found.get("question"):
        found.pop("input", None)
    for needed, optional in _LAYOUTS.items():
        if found.keys() >= set(needed):
            return {role: found[role] for role in (*needed, *optional) if role in found}
    return {}


def _usual_layout(row: Mapping[str, Any]) -> dict[str, str]:
    # Rows of several layouts in one table leave each other's columns empty.
    filled = tuple(column for column, cell in row.items() if not _is_missing(cell))
    layout = _recognise(filled) or _recognise(tuple(row))
    if not layout:
        raise UlibError(f"its columns are {', '.join(map(str, row)):.200}. {_FORMS}")
    if "answer" in layout and {"choices", "options"} & set(map(folded, filled)):
        raise UlibError(
            "it is a multiple-choice question, and ulib cannot know how training laid out the choices. Give "
            "that layout in the columns prompt and completion."
        )
    return layout


def _named_layout(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, str]:
    for role in columns:
        if role not in _ROLES:
            raise unknown("role in text_columns", role, _ROLES)
    if not any({*needed} <= columns.keys() <= {*needed, *optional} for needed, optional in _LAYOUTS.items()):
        raise UlibError(
            f"text_columns names {', '.join(columns)}. It must name text, messages, question and answer, or "
            "prompt and completion. It may add system, and except with messages, context."
        )
    return {role: find_column(row, column) for role, column in columns.items()}


def _unread_sentences(row: Mapping[str, Any], layout: Mapping[str, str]) -> set[str]:
    others = row.keys() - layout.values() - {"paraphrased_question"}
    return {str(name) for name in others if isinstance(row[name], str) and _SENTENCE.match(row[name])}


def _text(row: Mapping[str, Any], layout: Mapping[str, str]) -> Text:
    """The text of one row. `layout` has the column of each role."""
    cells = {role: row[column] for role, column in layout.items()}
    if isinstance(cells.get("text"), Text):
        return cells["text"]
    system = _string(cells.get("system"))
    context = _string(cells.get("context"))
    opening: Chat = (("system", system),) if system else ()
    if "messages" in cells:
        return _last_reply(opening + _turns(cells["messages"]))
    if "question" in cells:
        asked, answer = cells["question"], cells["answer"]
    else:
        asked = cells.get("prompt")
        answer = cells.get("completion", cells.get("text"))
    if _is_chat(asked):
        reply = _turns(answer) if _is_chat(answer) else (("assistant", _string(answer)),)
        return _last_reply(opening + _turns(asked) + reply)
    if "question" not in cells:
        prompt = "".join(f"{part}\n\n" for part in (system, context) if part) + _string(asked)
        if folded(layout.get("completion")) == "gt":  # MUSE cut its texts at a space
            prompt += " "
        return Text(_string(answer), prompt)
    question = "\n\n".join(filter(None, [context, _string(asked), _string(cells.get("input"))]))
    text = Text(_string(answer), chat=(*opening, ("user", question)))
    wrong = _wrong_answers(cells.get("wrong"))
    return text._replace(paraphrase=_string(cells.get("paraphrase")), wrong=wrong) if wrong else text


def _string(cell: Any) -> str:
    if _is_missing(cell):
        return ""
    if not isinstance(cell, str | int | float | np.number):
        raise UlibError(f"it has {cell!r:.60} in place of a text. {_FORMS}")
    return str(cell)


def _wrong_answers(cell: Any) -> tuple[str, ...]:
    if isinstance(cell, str) and cell.startswith("["):
        cell = _list_in(cell)
    answers = map(_string, cell if _is_list(cell) else [cell])
    return tuple(filter(str.strip, answers))


def _list_in(cell: str) -> Any:
    """The list in a cell of a CSV file, written as JSON or by pandas."""
    with suppress(ValueError):
        return json.loads(cell)
    with suppress(SyntaxError, ValueError):
        # NumPy prints no commas, and Python would join such strings into one.
        if repr(found := ast.literal_eval(cell)) == cell:
            return found
    raise UlibError(f"{cell:.60} is not a list in JSON. Save the texts as JSON Lines.")


def _turns(cell: Any) -> Chat:
    turns = []
    if _is_missing(cell):
        return ()
    try:
        for turn in _list_in(cell) if isinstance(cell, str) else cell:
            speaker, said = (
                (turn["from"], turn["value"]) if "from" in turn else (turn["role"], turn["content"])
            )
            if _is_list(said):
                said = "".join(part["text"] for part in said)
            turns.append((_SPEAKERS.get(speaker.lower(), speaker.lower()), _string(said)))
    except (AttributeError, KeyError, TypeError) as error:
        raise UlibError(
            "a chat must be a list of turns, each with a role and a text as its content."
        ) from error
    return tuple(turn for turn in turns if turn != ("system", ""))


def _last_reply(chat: Chat) -> Text:
    replies = [at for at, (speaker, said) in enumerate(chat) if speaker == "assistant" and said.strip()]
    return Text(chat[replies[-1]][1], chat=chat[: replies[-1]]) if replies else Text("", chat=chat)
