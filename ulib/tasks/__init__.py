"""Kinds of model. A `Task` says how to hold data, train, unlearn and read a signal."""

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from ulib.data.dataset import Dataset
from ulib.data.texts import is_texts
from ulib.fleet.seeds import seeded
from ulib.tasks.classifier import ClassifierTask
from ulib.tasks.estimator import EstimatorTask, is_estimator
from ulib.tasks.task import Task
from ulib.tasks.text import TextTask

__all__ = ["Task"]


def task_for(factory: Any, parts: Mapping[str, Any]) -> type[Task]:
    """The built-in task that suits a model and its data."""
    with seeded(0):
        model = factory() if callable(factory) and not isinstance(factory, nn.Module) else factory
    if reads_text(model, parts):
        return TextTask
    if is_estimator(model):
        return EstimatorTask
    passages = any(isinstance(one, Dataset) and one.y.ndim > 1 for one in parts.values())
    return TextTask if passages else ClassifierTask


def reads_text(model: Any, parts: Mapping[str, Any]) -> bool:
    """Whether the data are texts for a language model. Of a file, only the model can tell."""
    named = isinstance(model, str | os.PathLike) and "://" not in os.fspath(model)
    if not (named or isinstance(model, nn.Module)):
        return False
    generates = named or getattr(model, "can_generate", bool)()
    return any(is_texts(one) or (generates and isinstance(one, str | os.PathLike)) for one in parts.values())
