"""`ulib.plant` and `ulib.Canaries`: made-up people to add to real training data."""

import hashlib
import os
import secrets
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ulib.data.dataset import content_hash
from ulib.data.text_files import is_json
from ulib.errors import UlibError, check_whole
from ulib.membership.canaries import storage
from ulib.membership.canaries.examples import read_real_data
from ulib.membership.canaries.shifts import decoys_needed
from ulib.membership.made_up.generator import Generator, MadeUp

SHARE = 0.02  # of the data's rows, at most, unless the user asks for more
_USUAL_PEOPLE, _FEW_PEOPLE, _MOST_PEOPLE = 60, 20, 100
_USUAL_IMAGES = 30  # a model of images needs many rows to remember one, so there is room for fewer
_USUAL_ROWS, _MOST_ROWS = 4, 16
_PEOPLE_LIMIT = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Canaries:
    """Made-up people to train on, and the secrets with which `ulib.verify` checks their deletion.

    Attributes:
        x: The inputs to add to the training data, in the data's own form and types.
        y: Their labels, or None for a language model's texts.
        person: Whose each row is.
        people: Each person's name once.
        date: The day on which they were made up.
    """

    planted: MadeUp
    decoys: MadeUp
    people: np.ndarray
    date: str
    layout: storage.Layout

    @cached_property
    def person(self) -> np.ndarray:
        return self.people[self.planted.person]

    @cached_property
    def x(self) -> Any:
        x, group = self.planted.x, self.layout.group
        if group is None or not isinstance(x, pd.DataFrame):
            return x
        x[group] = pd.Series(self.person).astype(self.layout.group_dtype)
        return x[[name for name in self.layout.columns or x if name in x]]

    @cached_property
    def y(self) -> Any:
        return self.planted.y

    @property
    def fingerprint(self) -> str:
        """A hash that tells these canaries from others, and gives away nothing about them."""
        values = self.planted.style.codebook.levels.to_csv().encode()
        return content_hash(values, self.planted.codes, self.planted.label_numbers, self.decoys.codes)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the rows to train on, and `secrets.npz`, which only its owner can read.

        The rows are in `rows.csv` or `rows.parquet` for a table, `rows.jsonl` for texts, and `rows.npz` for
        arrays and images, each with its `person`. Returns the path of that file. Other canaries are never
        overwritten, since they may be in a model already.
        """
        folder = Path(folder).expanduser()
        if (folder / storage.SECRETS).exists() and self.load(folder).fingerprint != self.fingerprint:
            raise UlibError(
                f"{folder} holds other canaries, which could never be checked if they were overwritten. "
                "Choose another folder, or remove that one if no model was trained on them."
            )
        return storage.save(folder, self.planted, self.decoys, self.people, self.date, self.layout)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. A file that was changed since is refused."""
        return cls(*storage.load(Path(folder).expanduser()))

    def __repr__(self) -> str:
        people, rows, _ = self.planted.codes.shape
        return f"Canaries: {people} made-up people with {rows} rows each, from {self.date}"


def plant(
    data: Any,
    *,
    people: int | None = None,
    rows: int | None = None,
    key: str | None = None,
    label: str | None = None,
    group: Any = None,
    regression: bool | None = None,
    text_columns: Mapping[str, str] | None = None,
    **reading: Any,
) -> Canaries:
    """Make up people to add to your training data, so that `ulib.verify` can check their deletion later.

    `data` is not changed. No canary is a real row, or holds a value that only a few real people have.

    Args:
        data: The real training data: `(x, y)`, a table with a column of labels, a torch `Dataset`, texts
            for a language model, or the path of any of these.
        people: How many to make up. By default their rows add at most 2% to the data.
        rows: How many rows each has. More rows make a person easier to recognise.
        key: Any text. The same key and data give the same canaries, so keep it secret. By default a random
            one.
        label: A table's column of labels. By default it is the one called `label`, `target`, `class` or `y`,
            else the last.
        group: Whose each real row is: a column's name, or an array. A column is filled in for the canaries
            too, and the model is not shown it.
        regression: Whether the labels are quantities. By default they are if they are numbers that seldom
            repeat.
        text_columns: For a language model's table whose columns have unusual names, as for `ulib.audit`.
        reading: For a table in a file, the options of `ulib.data.read_table`.

    Example:
        >>> import ulib
        >>> from sklearn.datasets import make_classification
        >>> canaries = ulib.plant(make_classification(10_000, random_state=0))
        >>> canaries.x.shape, len(set(canaries.person))
        ((200, 20), 50)
    """
    key = secrets.token_hex() if key is None else str(key)
    digest = hashlib.sha256(key.encode()).digest()
    seed = int.from_bytes(digest)
    real = read_real_data(data, label=label, group=group, are_texts=bool(text_columns), reading=reading)
    generator = Generator.fit(real.x, real.y, seed=seed, people=real.people, regression=regression)
    form = generator.style.x_form
    people, rows = _size(len(real.x), people, rows, _USUAL_IMAGES if form.holds_images else _USUAL_PEOPLE)
    planted = generator.make_up(people, rows, seed + 1)
    decoys = generator.make_up(decoys_needed(people), 1, seed + 2)
    names = _names(people, real.group, tag=hashlib.sha256(digest).hexdigest()[:4])
    layout = storage.Layout(
        columns=real.columns,
        group=None if real.group is None else real.group.name,
        group_dtype=None if real.group is None else str(real.group.dtype),
        text_columns=dict(text_columns) if text_columns else None,
        file_type=_file_type(data, real.y),
    )
    return Canaries(planted, decoys, names, datetime.now(UTC).date().isoformat(), layout)


def _file_type(data: Any, labels: Any) -> str:
    """How a table of the canaries' rows is saved: like the data's own file, if it can be."""
    file = Path(data) if isinstance(data, str | os.PathLike) else Path()
    if file.suffix.lower() in (".parquet", ".pq"):
        return "parquet"
    return "jsonl" if labels is None or is_json(file) else "csv"


def _size(real_rows: int, people: int | None, rows: int | None, usual_people: int) -> tuple[int, int]:
    """The people and the rows of each. Whichever is not given is chosen to fit in 2% of the data."""
    room = int(SHARE * real_rows)
    if people is not None:
        check_whole("people", people, 2)
        if people > _PEOPLE_LIMIT:
            raise UlibError(
                f"people can be at most {_PEOPLE_LIMIT}, since each needs 400 decoys. Give fewer."
            )
    if rows is not None:
        check_whole("rows", rows, 1)
    elif people is not None:
        rows = int(np.clip(room // people, 1, _MOST_ROWS))
    else:
        fewest_rows = int(np.clip(room // _FEW_PEOPLE, 2, _USUAL_ROWS))
        rows = int(np.clip(room // usual_people, fewest_rows, _MOST_ROWS))
    if people is None:
        people = min(room // rows, _MOST_PEOPLE)
    if people < 2:
        raise UlibError(
            f"2% of {real_rows:,} rows leave no room for two canaries of {rows} rows. To plant more than 2%, "
            "give people and rows yourself."
        )
    if people * rows > real_rows:
        raise UlibError(
            f"{people:,} people of {rows:,} rows would outnumber the {real_rows:,} real rows. Plant fewer."
        )
    if people * rows > room:
        warnings.warn(
            f"The canaries add {people * rows / real_rows:.1%} to the data. Over 2% can cost accuracy.",
            stacklevel=3,
        )
    return people, rows


def _names(count: int, real: pd.Series | None, tag: str) -> np.ndarray:
    """The tag keeps one planting's list of deletions from being taken for another's."""
    if real is None or real.dtype.kind not in "iuf":
        return np.array([f"canary-{tag}-{number:0{len(str(count))}}" for number in range(1, count + 1)])
    # With one digit more than any real id, they stay clear of new customers too.
    first = 9 * 10 ** len(str(int(real.max())))
    if pd.Series([first + count]).astype(real.dtype, errors="ignore").iloc[0] != first + count:
        first = int(real.max())
    return first + np.arange(1, count + 1)
