"""What Hugging Face's classifiers of texts and of images share."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from ulib.data.dataset import Dataset
from ulib.data.user_data import Part, as_labels
from ulib.errors import UlibError
from ulib.fleet import Readings
from ulib.fleet.fleet import Rows
from ulib.fleet.models.classifiers import classifier_kind, is_named, opened, own_labels, saved_at
from ulib.tasks.classifier import ClassifierTask

_FINE_TUNING = {"epochs": 3, "lr": 5e-5}  # the defaults of transformers' Trainer

Prepare = Callable[[nn.Module], nn.Module]


class HubClassifierTask(ClassifierTask):
    """The factory is a function, or else a folder, a hub name, a model or a pipeline to start from.

    Each existing model reads the examples through its own tokenizer or image processor, and its outputs are
    matched to the classes by the names in its configuration.
    """

    auto_class: ClassVar[str]

    def read_model(
        self, model: Any, rows: np.ndarray, *, viewed: int = 0, retained: Rows = (), device: str = "cpu"
    ) -> Readings:
        options: dict[str, Any] = {"viewed": viewed, "retained": retained, "device": device}
        if not _is_model(model):
            return super().read_model(model, rows, **options)
        network = opened(model, self.auto_class)
        parts, prepare = self._encoded(model)
        task = copy.copy(self)
        task.data = replace(self.data, x=torch.cat([part.x for part in parts.values()]), redraws=None)
        if self._named_outputs and (own := own_labels(model)):
            network.register_forward_hook(partial(_reorder, _output_order(own, list(self.data.classes))))
        return ClassifierTask.read_model(task, prepare(network), rows, **options)

    def _keep(self, parts: Mapping[str, Any]) -> None:
        """Hold on to the examples as they were given, so that each model can encode them its own way."""
        raise NotImplementedError

    def _encoded(self, model: Any) -> tuple[dict[str, Part], Prepare]:
        """The parts as `model` takes them, and what makes a network of its kind take such tensors."""
        raise NotImplementedError

    def _usual_training(self, rows: int) -> dict[str, Any]:
        return _FINE_TUNING if saved_at(self._start) else super()._usual_training(rows)

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        self._start = self.factory if _is_model(self.factory) else self.build_distinct()
        self._keep(parts)
        encoded, prepare = self._encoded(self._start)
        labels = np.concatenate([as_labels(part.targets, name) for name, part in encoded.items()])
        self._named_outputs = False
        if self.options.classes is None and (names := self._class_names(labels)):
            self.options = replace(self.options, classes=names)
            self._named_outputs = True
        count = max(int(labels.max()) + 1, 2) if self.options.classes is None else len(self.options.classes)
        self.factory = partial(_fresh, self.factory, self.auto_class, count, prepare)
        return super()._join(encoded)

    def _class_names(self, labels: np.ndarray) -> list[Any] | None:
        """The label of each output, or None if the labels are the outputs' numbers."""
        present = np.unique(labels).tolist()
        own = own_labels(self._start) if classifier_kind(self._start) else None
        if own and (spelt := _spelt_as(own, present)):
            return spelt
        return None if labels.dtype.kind == "i" and present[0] >= 0 else present


def _is_model(source: Any) -> bool:
    return is_named(source) or classifier_kind(source) is not None


def _fresh(factory: Any, auto_class: str, classes: int, prepare: Prepare) -> nn.Module:
    return prepare(opened(factory, auto_class, classes) if _is_model(factory) else factory())


def _spelt_as(own: list[str], labels: list[Any]) -> list[str] | None:
    """A model's names of its outputs in the spelling of `labels`, or None if it lacks one of those."""
    spellings = {str(label).casefold(): str(label) for label in labels}
    if not spellings.keys() <= {name.casefold() for name in own}:
        return None
    return [spellings.get(name.casefold(), name) for name in own]


def _output_order(own: list[str], classes: list[str]) -> list[int]:
    spelt = _spelt_as(own, classes)
    if spelt is None or len(own) != len(classes):
        raise UlibError(
            f"The model calls its outputs {own[:10]}, and the labels are {classes[:10]}. Pass classes=[...], "
            "with the label of each output in order."
        )
    return [spelt.index(label) for label in classes]


def _reorder(order: list[int], model: nn.Module, inputs: Any, outputs: Any) -> Any:
    outputs.logits = outputs.logits[:, order]
    return outputs
