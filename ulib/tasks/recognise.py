"""Telling from a model and its data which built-in task suits them."""

import os
import re
import warnings
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from ulib.data.dataset import as_inputs
from ulib.data.labelled_tables import LABEL_NAMES, as_frame, first_named
from ulib.data.texts import text_rows
from ulib.data.torch_datasets import LabelledItems, as_pairs
from ulib.data.user_data import Part, read_part
from ulib.fleet.models.classifiers import (
    IMAGES,
    TEXTS,
    classifier_kind,
    has_image_processor,
    is_named,
    setting,
)
from ulib.fleet.outputs import output_tensor
from ulib.fleet.seeds import seeded
from ulib.fleet.weights import modes_kept
from ulib.tasks.image_classifier import ImageClassifierTask
from ulib.tasks.task import Task
from ulib.tasks.tensors import in_type_of
from ulib.tasks.text_classifier import TextClassifierTask

_SAMPLE = 200
_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration")


def hub_task(model: Any, parts: Mapping[str, Any]) -> type[Task] | None:
    """For a Hugging Face classifier, or a saved model that is to be fine-tuned as one."""
    kind = classifier_kind(model)
    if kind is None and is_named(model):
        generates = any(map(_GENERATES.search, setting(model, "architectures") or ["CausalLM"]))
        if has_image_processor(model) and not generates:
            kind = IMAGES
        elif any(is_labelled(one, generates) for one in parts.values()):
            kind = TEXTS
    return {TEXTS: TextClassifierTask, IMAGES: ImageClassifierTask, None: None}[kind]


def estimator_regresses(model: Any) -> bool:
    from sklearn.base import is_regressor

    return hasattr(model, "__sklearn_tags__") and is_regressor(model)


def network_regresses(model: Any, parts: Mapping[str, Any]) -> bool:
    """Whether the targets are fractions, or are whole numbers, such as ratings, with one output for each."""
    if not isinstance(model, nn.Module):
        return False
    try:
        with warnings.catch_warnings(action="ignore"), seeded(0):
            sample = _sample(parts.get("retain", next(iter(parts.values()))))
            if sample is None or not _are_quantities(sample.targets):
                return False
            return bool((sample.targets % 1 > 0).any()) or _answers_each(model, sample)
    except Exception:  # the classifier's task meets the same failure, and explains it
        return False


def is_labelled(data: Any, generates: bool) -> bool:
    """To a model that generates text, a column called `label` is just another column."""
    if isinstance(data, tuple) and len(data) == 2:
        return not any(isinstance(one, str | Mapping) for one in data[1:]) and len(data[1]) > 2
    if generates:
        return False
    if isinstance(data, str | os.PathLike):
        data = text_rows(data, "data")
    table = None if hasattr(data, "with_format") else as_frame(data)
    first = next(iter(data), None) if table is None else table
    return isinstance(first, Mapping | pd.DataFrame) and first_named(first, LABEL_NAMES) is not None


def _sample(data: Any) -> Part | None:
    if isinstance(data, str | os.PathLike) and not Path(data).expanduser().is_file():
        return None  # a named dataset, or a folder of classes
    if (pairs := as_pairs(data)) is not None:
        if pairs.streams and iter(pairs.items) is pairs.items:
            return None  # looking would use its examples up
        rows = [] if pairs.streams else np.unique(np.linspace(0, len(pairs) - 1, _SAMPLE, dtype=int)).tolist()
        items = islice(pairs.items, _SAMPLE) if pairs.streams else (pairs.items[row] for row in rows)
        data = LabelledItems(list(items), pairs.collate)
    return read_part(data, "data")


def _are_quantities(targets: np.ndarray) -> bool:
    numbers = targets.astype(float).reshape(len(targets), -1)
    are_probabilities = numbers.shape[1] > 1 and numbers.min() >= 0 and np.allclose(numbers.sum(1), 1)
    return len(np.unique(numbers[np.isfinite(numbers)])) > 2 and not are_probabilities


@torch.no_grad()
def _answers_each(model: nn.Module, sample: Part) -> bool:
    x = as_inputs(in_type_of(model, sample.x[:2])).to(next(model.parameters()).device)
    with modes_kept(model):
        return output_tensor(model.eval()(x)).numel() == sample.targets[:2].size
