"""Kinds of model. A `Task` says how to hold data, train, unlearn and read a signal."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from torch import nn

from ulib.data.dataset import Dataset
from ulib.data.people import people_of, take_group
from ulib.data.texts import is_texts
from ulib.errors import UlibError
from ulib.fleet.models.classifiers import is_named, is_pipeline
from ulib.fleet.seeds import seeded
from ulib.tasks.classifier import ClassifierTask
from ulib.tasks.estimator import EstimatorTask
from ulib.tasks.recognise import estimator_regresses, hub_task, is_labelled, network_regresses
from ulib.tasks.regressor import NetworkRegressorTask, RegressorTask
from ulib.tasks.task import Task
from ulib.tasks.text import TextTask
from ulib.tasks.text_classifier import TextClassifierTask
from ulib.tasks.unfitted import is_estimator

__all__ = ["Task"]


def make_task(
    kind: type[Task] | None,
    factory: Any,
    parts: Mapping[str, Any],
    keywords: Mapping[str, Any],
    group: Any = None,
) -> Task:
    """The task of an audit, by default the built-in one that suits.

    Args:
        parts: The user's collections of examples, by name.
        keywords: The audit's keywords that concern the model. Those that are None or False were not given.
        group: Whose each row is.
    """
    if not (kind is None or (isinstance(kind, type) and issubclass(kind, Task))):
        raise UlibError(f"task must be a subclass of ulib.tasks.Task, the class itself, not {kind!r}.")
    kind = kind or task_for(factory, parts, group)
    given = {name: value for name, value in keywords.items() if value is not None and value is not False}
    if unused := sorted(given.keys() - {field.name for field in fields(kind.option_type)}):
        raise UlibError(f"{' and '.join(unused)} would play no part in auditing {kind.kind}. Leave that out.")
    parts, group = take_group(parts, group, texts=issubclass(kind, TextTask | TextClassifierTask))
    task = kind(factory, parts, kind.option_type(**given))
    if group is not None:
        task.people = people_of(group, dict(zip(parts, task.sizes, strict=True)))
        task.notes.append(
            f"The {len(task.data):,} rows belong to {len(np.unique(task.people)):,} people, by group. "
            "Each person is forgotten whole, and counts once in every interval."
        )
    elif (repeats := len(task.data) - len(task.data.distinct)) >= max(len(task.data) / 20, 10):
        apart = f" but for the columns {task.numbering}" if task.numbering else ""
        task.notes.append(
            f"{repeats:,} of {len(task.data):,} rows repeat another{apart}, and only one copy of each is "
            "audited. If people have several rows, name them with group=, or the intervals will be too "
            "narrow."
        )
        warnings.warn(task.notes[-1], stacklevel=3)
    return task


def task_for(factory: Any, parts: Mapping[str, Any], group: Any = None) -> type[Task]:
    """The built-in task that suits a model and its data."""
    with seeded(0):
        is_model = isinstance(factory, nn.Module) or is_pipeline(factory)
        model = factory() if callable(factory) and not is_model else factory
    if classifier := hub_task(model, parts):
        return classifier
    if reads_text(model, parts):
        return TextTask
    if is_estimator(model):
        return RegressorTask if estimator_regresses(model) else EstimatorTask
    if network_regresses(model, take_group(parts, group)[0]):
        return NetworkRegressorTask
    passages = any(isinstance(one, Dataset) and one.y.ndim > 1 for one in parts.values())
    return TextTask if passages else ClassifierTask


def reads_text(model: Any, parts: Mapping[str, Any]) -> bool:
    """Whether the data are texts for a language model. Of a file, only the model can tell."""
    named = is_named(model)
    if not (named or isinstance(model, nn.Module)) or hub_task(model, parts):
        return False
    generates = named or getattr(model, "can_generate", bool)()
    if generates and any(isinstance(one, str | os.PathLike) for one in parts.values()):
        return True
    return any(is_texts(one) and not is_labelled(one, generates) for one in parts.values())
