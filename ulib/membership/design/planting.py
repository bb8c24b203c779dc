"""Planting canaries in the data of an audit: targets that a model can get right only by remembering them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ulib.membership.design.split import Split
from ulib.membership.made_up.generator import Generator, NoGenerator
from ulib.tasks import Task

_MOST_CANARIES = 400
# Canaries cost accuracy, so by default their rows are at most this share of the data. A shadow trains on
# half of them. A wrong label on a real input costs more, because it lies among the real examples.
_MADE_UP_SHARE, _MISLABELLED_SHARE = 0.2, 0.05
_ROWS_OF_AN_IMAGE = 4  # a model of images hardly remembers a single one
_SAMPLE_ROWS = 2000  # of real data, for the generator to imitate


class Planted(NamedTuple):
    """A task with canaries in `rows`. `person` numbers their canaries, and `scored` marks those to read."""

    task: Task
    rows: np.ndarray
    person: np.ndarray
    scored: np.ndarray


Planter = Callable[[Task, Split, np.ndarray, int | None, int | None, int], Planted]


def plant_canaries(
    task: Task, split: Split, retained: np.ndarray, count: int | None, most_rows: int | None, seed: int
) -> Planted:
    """Add `count` made-up people to the data. Where no generator fits it, `mislabel` real rows instead."""
    if count == 0:
        return _nobody(task)
    if task.signal == "log_prob":  # texts, whose tokens the task draws at random
        return _in_place(task, split, retained, _count(count, _MADE_UP_SHARE, split, most_rows), seed)
    sample = retained[:_SAMPLE_ROWS]
    x, y = task.examples(sample)
    rows_each = _ROWS_OF_AN_IMAGE if getattr(x, "ndim", 0) >= 3 else 1
    people = _count(count, _MADE_UP_SHARE, split, most_rows, rows_each)
    if people < 2:
        return _nobody(task)
    try:
        generator = Generator.fit(
            x, y, seed=seed, people=split.person[sample], regression=not task.data.classes
        )
        made_up = generator.make_up(people, rows_each, seed)
    except NoGenerator:
        return mislabel(task, split, retained, count, most_rows, seed)
    names = None if task.people is None else np.char.add("canary ", made_up.person.astype(str))
    planted = task.with_added(made_up.x, made_up.y, names)
    rows = np.arange(len(task.data), len(planted.data))
    return Planted(planted, rows, made_up.person, scored=np.arange(len(rows)) % rows_each == 0)


def mislabel(
    task: Task, split: Split, retained: np.ndarray, count: int | None, most_rows: int | None, seed: int
) -> Planted:
    """Give `count` of the retained people wrong labels. All the labels of one person move alike."""
    return _in_place(task, split, retained, _count(count, _MISLABELLED_SHARE, split, most_rows), seed)


def _in_place(task: Task, split: Split, retained: np.ndarray, count: int, seed: int) -> Planted:
    """Turn the rows of `count` retained people into canaries."""
    rows, _ = split.first_people(retained, min(count, split.count_people(retained) // 2))
    if count < 2 or (planted := task.planted(rows, seed)) is None:
        return _nobody(task)
    person, _ = pd.factorize(split.person[rows])
    return Planted(planted, rows, person, scored=np.ones(len(rows), bool))


def _count(
    asked: int | None, share: float, split: Split, most_rows: int | None, rows_each: float | None = None
) -> int:
    """How many canaries to plant. By default each has as many rows as a real person."""
    rows_each = rows_each or len(split.free) / split.count_people(split.free)
    count = min(_MOST_CANARIES, int(share * len(split.free) / rows_each)) if asked is None else asked
    return count if most_rows is None else min(count, int(most_rows / rows_each))


def _nobody(task: Task) -> Planted:
    return Planted(task, np.zeros(0, int), np.zeros(0, int), np.zeros(0, bool))
