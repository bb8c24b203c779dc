"""Asking a model about made-up people, through the task that an audit would use."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from ulib.errors import UlibError
from ulib.fleet.models.classifiers import classifier_kind, is_named
from ulib.membership.made_up.generator import MadeUp, Style
from ulib.membership.model.audit import factory_like
from ulib.tasks import Task, TextTask, make_task
from ulib.tasks.regressor import NetworkRegressorTask, RegressorTask
from ulib.tasks.unfitted import is_estimator

_NUMBERS_IN_A_BATCH = 2**26  # thousands of large images would not fit in memory


class Replies(NamedTuple):
    """A model's `signal` on each person, any probabilities of classes, and notes on how it was read."""

    signal: np.ndarray
    probs: np.ndarray | None
    notes: list[str]


def ask(
    model: Any, people: MadeUp, kind: type[Task] | None, keywords: Mapping[str, Any], device: str
) -> Replies:
    """`keywords` are the task's. The order is random, so that a drifting server treats everyone alike."""
    order = np.random.default_rng(0).permutation(len(people.codes))
    batches = -(-len(order) * int(np.prod(people.style.x_form.shape)) // _NUMBERS_IN_A_BATCH)
    signals, probs = [], []
    for rows in np.array_split(order, batches):
        batch = MadeUp(people.style, people.codes[rows], people.label_numbers[rows])
        task = _task(model, batch, kind, keywords)
        readings = task.read_model(model, np.arange(len(rows)), device=device)
        signals.append(readings.signal[0])
        if readings.probs is not None:
            probs.append(readings.probs[0])
    signal = np.concatenate(signals)[np.argsort(order)].astype(float)
    if unscored := int((~np.isfinite(signal)).sum()):
        raise UlibError(
            f"The model gave no finite answer for {unscored:,} of {len(signal):,} made-up people. Make sure "
            "that it works on the rows of `canaries.x`."
        )
    notes = task.notes if isinstance(task, TextTask) else []
    return Replies(signal, np.concatenate(probs) if probs else None, notes)


def _task(model: Any, people: MadeUp, kind: type[Task] | None, keywords: Mapping[str, Any]) -> Task:
    from sklearn.dummy import DummyRegressor

    style = people.style
    if style.labels is None:
        _check_language_model(model)
        return make_task(kind or TextTask, None, {"canaries": people.x}, keywords)
    if kind is None:
        _check_takes_tables(model, style)
    # A task learns the classes from its examples, and no made-up person has a rare one.
    every_label = np.arange(len(style.labels))
    samples = MadeUp(style, people.codes[np.zeros_like(every_label)], every_label)
    parts = {"canaries": (people.x, people.y), "labels": (samples.x, samples.y)}
    factory = factory_like(model, [], 0, kind)
    # A function does not say that it regresses, and two distinct targets could pass for a network's classes.
    if style.regression and kind is None and not is_estimator(model):
        is_network = isinstance(model, nn.Module)
        kind, factory = (NetworkRegressorTask, factory) if is_network else (RegressorTask, DummyRegressor())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* rows repeat another")  # a repeated decoy does no harm
        return make_task(kind, factory, parts, keywords)


def _check_takes_tables(model: Any, style: Style) -> None:
    is_plain_network = isinstance(model, nn.Module) and classifier_kind(model) is None
    if is_plain_network and (columns := [*style.codebook.levels.select_dtypes(exclude=["number", "bool"])]):
        raise UlibError(
            f"A network takes numbers, and the canaries' columns {columns[:5]} hold none. Give a "
            "function that encodes the rows as training did, and returns the network's probabilities."
        )


def _check_language_model(model: Any) -> None:
    if not (is_named(model) or isinstance(model, nn.Module)):
        raise UlibError(
            "These canaries are texts without labels, so the model must be a causal language model: a "
            "network, a folder or a hub name. For a classifier of texts, plant canaries in (texts, labels)."
        )
