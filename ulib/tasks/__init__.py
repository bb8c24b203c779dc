"""Kinds of model. A `Task` says how to hold data, train, unlearn and read a signal."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ulib.data.dataset import Dataset
from ulib.fleet.seeds import seeded
from ulib.tasks.classifier import ClassifierTask
from ulib.tasks.estimator import EstimatorTask, is_estimator
from ulib.tasks.task import Task
from ulib.tasks.text import TextTask

__all__ = ["ClassifierTask", "EstimatorTask", "Task", "TextTask"]


def task_for(factory: Any, parts: Mapping[str, Any]) -> type[Task]:
    """The built-in task that suits a model and its data."""
    with seeded(0):
        model = factory() if callable(factory) and not isinstance(factory, nn.Module) else factory
    if is_estimator(model):
        return EstimatorTask
    passages = any(isinstance(one, Dataset) and one.y.ndim > 1 for one in parts.values())
    return TextTask if passages else ClassifierTask
