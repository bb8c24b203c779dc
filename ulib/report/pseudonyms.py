"""Numbers in place of people's names, for everything that is written to disk."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.text import Text

_WORD = re.compile(r"\w+")
_MENTION = re.compile(r"\b([Pp]erson) “(.*?)”", re.DOTALL)
_ADDRESS = re.compile(r"(?<![\w.+'%-])\w[\w.+'%-]*@(?:[\w-]+\.)+[^\W\d_]{2,}\b")
_PSEUDONYM = re.compile(r"anon-(\d+)")
# A name such as 17 or "Low" also occurs in sentences that are about nobody.
_COMMON = re.compile(r"[^\W\d_]*|[\W\d]*|.{,3}")


def mention(person: object) -> str:
    """How a sentence or a figure names a person, so that the name can be told from other words."""
    return f"person “{person}”"


def people_in(table: pd.DataFrame) -> list[Any]:
    columns = _with_index_as_columns(table).items()
    return [name for title, column in columns if _holds_people(title, column) for name in column.dropna()]


def _holds_people(title: object, column: pd.Series) -> bool:
    """A column `record` holds row numbers, or else the names of those whose rows were judged together."""
    name = str(title).lower()
    return name == "person" or (name == "record" and not pd.api.types.is_numeric_dtype(column))


def _with_index_as_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index() if any(name is not None for name in table.index.names) else table.copy()


class Pseudonyms:
    """Calls people `anon-1`, `anon-2` and so on, in the order in which they first appear in `people`.

    A hash would not do, since anyone could hash a list of addresses and look for them. A name that is a
    pseudonym already stays, so a file that is read and saved again keeps its numbers.

    Example:
        >>> Pseudonyms(["kim", "ana", "kim"]).of(["ana", "kim"]).tolist()
        ['anon-2', 'anon-1']
    """

    def __init__(self, people: Iterable[Any]) -> None:
        names = list(dict.fromkeys(map(str, people)))
        taken = [int(match[1]) for name in names if (match := _PSEUDONYM.fullmatch(name))]
        self._last = max(taken, default=0)
        self._given: dict[str, str] = {}
        # For each word, the distinctive names that hold it as their first, with its position in them.
        self._by_first_word: dict[str, list[tuple[str, int]]] = defaultdict(list)
        self.of(names)

    def of(self, people: Iterable[Any]) -> np.ndarray:
        """The pseudonym of each of `people`. Someone new gets the next number."""
        return np.array([self._one(str(person)) for person in people], dtype=str)

    def who_is_who(self) -> dict[str, str]:
        """The name behind each pseudonym that has been given."""
        return {pseudonym: name for name, pseudonym in self._given.items()}

    def in_text(self, text: str) -> str:
        """`text` without names: those that `mention` wrote, distinctive ones, and any e-mail address."""
        text = _MENTION.sub(lambda match: f"{match[1]} {self._one(match[2])}", text)
        pieces = []
        done = 0
        for word in _WORD.finditer(text) if self._by_first_word else ():
            if found := self._name_at(text, word, not_before=done):
                start, name = found
                pieces += [text[done:start], self._given[name]]
                done = start + len(name)
        return _ADDRESS.sub(lambda match: self._one(match[0]), "".join(pieces) + text[done:])

    def in_data(self, item: Any) -> Any:
        """`item` without names in its text, at any depth of dictionaries and lists."""
        if isinstance(item, Mapping):
            return {self.in_data(key): self.in_data(value) for key, value in item.items()}
        if isinstance(item, list | tuple | np.ndarray):
            return [self.in_data(value) for value in item]
        return self.in_cell(item)

    def in_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """`table` with pseudonyms in its columns of people, and in any text."""
        renamed = _with_index_as_columns(table)
        for position, (title, column) in enumerate(renamed.items()):
            if _holds_people(title, column):
                renamed.isetitem(position, column.map(lambda name: self._one(str(name)), na_action="ignore"))
            elif not pd.api.types.is_numeric_dtype(column):
                renamed.isetitem(position, column.map(self.in_cell))
        return renamed.rename(columns=self.in_cell)

    def in_figure(self, figure: Figure) -> Figure:
        """Change the names in `figure` itself, and return it."""
        for axes in figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                # The labels of ticks are written anew at each drawing, so changing their text is not enough.
                labels = [label.get_text() for label in axis.get_ticklabels()]
                renamed = [self.in_text(label) for label in labels]
                if renamed != labels:
                    axis.set_ticks(axis.get_ticklocs(), renamed)
        for text in figure.findobj(Text):
            text.set_text(self.in_text(text.get_text()))
        return figure

    def in_cell(self, cell: Any) -> Any:
        return self.in_text(cell) if isinstance(cell, str) else cell

    def _one(self, name: str) -> str:
        if _PSEUDONYM.fullmatch(name):
            return name
        if name not in self._given:
            self._last += 1
            self._given[name] = f"anon-{self._last}"
            if not _COMMON.fullmatch(name) and (first := _WORD.search(name)):
                self._by_first_word[first[0]].append((name, first.start()))
        return self._given[name]

    def _name_at(self, text: str, word: re.Match[str], not_before: int) -> tuple[int, str] | None:
        """The longest name that begins with this word of the text, and where it starts."""
        found = []
        for name, offset in self._by_first_word.get(word[0], ()):
            start = word.start() - offset
            if start >= not_before and text.startswith(name, start):
                ends_inside_a_word = _WORD.match(text, start + len(name)) and _WORD.match(name[-1])
                if not ends_inside_a_word:
                    found.append((start, name))
        return max(found, key=lambda one: len(one[1]), default=None)
