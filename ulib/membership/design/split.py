"""Splitting a user's examples into the parts of an audit, according to what is to be forgotten."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ulib.data.dataset import Dataset
from ulib.data.people import check_apart
from ulib.errors import UlibError, unknown
from ulib.tasks import Task

FEWEST_ROWS = 30
_TEST_ROWS, _VALIDATION_ROWS = 2000, 1000


@dataclass(frozen=True, eq=False)
class Split:
    """The rows of each part. All the rows of a person lie in one part.

    Attributes:
        named: The rows that the user asked to forget, if any. No model may keep one.
        free: The other rows to train on, with the people in random order.
        person: For each row of the data, the number of its person. Without people, each row is one.
        by_class: Whether the named rows are a class.
        share: The share of a training set to forget, if the user asked for one.
        rounds: The number of requests in which a model is asked to forget.
    """

    named: np.ndarray
    free: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    person: np.ndarray
    by_class: bool = False
    share: float | None = None
    rounds: int = 1

    def count_people(self, rows: np.ndarray) -> int:
        return len(np.unique(self.person[rows]))

    def first_people(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The `rows` of the first `count` people to appear in them, and the other rows."""
        place, _ = pd.factorize(self.person[rows])
        return rows[place < count], rows[place >= count]


def split_rows(task: Task, forget: Any, forget_class: object, seed: int, rounds: int = 1) -> Split:
    """Set test and validation rows aside. The arguments are those of `ulib.audit`.

    If the task has a second part, that is the user's own test split.
    """
    if forget is not None and forget_class is not None:
        raise UlibError("Give forget or forget_class, not both.")
    data = task.data
    share = _share(forget) if isinstance(forget, Real) else None
    listed = np.zeros(0, int) if forget is None or share else _indices(forget, task.sizes[0])
    of_class = np.zeros(0, int) if forget_class is None else _rows_of_class(data, forget_class)
    if task.people is None:
        person = np.arange(len(data))
        listed, others = _without_copies(data, listed) if len(listed) else (listed, data.distinct)
    else:
        request = np.concatenate([listed, of_class])
        people = task.people[: task.sizes[0]]
        request = request[request < len(people)]
        check_apart(people[request], np.delete(people, request), "both to forget and to keep")
        person, _ = pd.factorize(task.people)
        others = np.setdiff1d(np.arange(len(data)), listed)
    own_test = np.setdiff1d(np.arange(task.sizes[0], len(data)), task.left_out)
    listed = np.setdiff1d(listed, task.left_out)
    others = np.setdiff1d(others, np.concatenate([task.left_out, own_test]))

    people = np.random.default_rng(seed).permutation(np.unique(person[others]))
    if len(people) < FEWEST_ROWS:
        unit = "distinct examples" if task.people is None else "people"
        raise UlibError(
            f"An audit needs at least {FEWEST_ROWS} {unit} besides any that you name, and there are "
            f"{len(people)}. A verdict usually takes a thousand."
        )
    place = pd.Index(people).get_indexer(person[others])
    test_people = 0 if len(own_test) else min(len(people) // 8, _TEST_ROWS)
    sizes = test_people, min(len(people) // 12, _VALIDATION_ROWS)
    ends = np.searchsorted(np.sort(place), np.cumsum(sizes))
    test, validation, free = np.split(others[np.argsort(place, kind="stable")], ends)

    in_class = np.isin(free, of_class)
    named = np.concatenate([listed, free[in_class]])
    test = np.concatenate([test, np.random.default_rng(seed).permutation(own_test)])
    split = Split(named, free[~in_class], validation, test, person, forget_class is not None, share, rounds)
    names_rows = share is None and not (forget is None and forget_class is None)
    if names_rows and split.count_people(named) < 2:
        raise too_few_targets(split.count_people(named))
    return split


def too_few_targets(count: int) -> UlibError:
    return UlibError(
        f"That leaves {count} examples or people to audit, which is too few. Forget more, or check single "
        "records with ulib.audit_model."
    )


def _share(forget: Any) -> float:
    if not 0 < forget <= 0.5:
        raise UlibError(
            f"forget as a share of the training set must be above 0 and at most 0.5, not {forget!r}. "
            "For a class use forget_class, and for single examples a list of indices."
        )
    return float(forget)


def _rows_of_class(data: Dataset, label: object) -> np.ndarray:
    name = str(label.item() if hasattr(label, "item") else label)
    if name not in data.classes:
        raise unknown("class", name, data.classes)
    return np.flatnonzero(data.y.numpy() == data.classes.index(name))


def _indices(forget: Any, rows: int) -> np.ndarray:
    chosen = np.asarray(sorted(forget) if isinstance(forget, set) else forget)
    if chosen.dtype == bool and chosen.shape == (rows,):
        return np.flatnonzero(chosen)
    if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= rows:
        raise UlibError(
            f"forget must be a share such as 0.1, a list of indices from 0 to {rows - 1}, or a mask of "
            f"{rows} truth values. For a class use forget_class."
        )
    return np.unique(chosen).astype(np.int64)


def _without_copies(data: Dataset, named: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct named rows, and the other distinct rows. A copy left behind would never be forgotten."""
    order = np.concatenate([named, np.setdiff1d(np.arange(len(data)), named)])
    kept = Dataset(data.name, data.x[order], data.y[order]).distinct
    return order[kept[kept < len(named)]], order[kept[kept >= len(named)]]
