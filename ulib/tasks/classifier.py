"""PyTorch classifiers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ulib.black_box import BlackBox
from ulib.data.dataset import Dataset, as_inputs
from ulib.data.images import load_images
from ulib.data.torch_datasets import ONE_TENSOR
from ulib.data.user_data import as_dataset, as_labels
from ulib.errors import UlibError, unknown
from ulib.fleet import Readings
from ulib.fleet.fleet import Rows
from ulib.fleet.networks import ReadBatch, from_outputs, read_logits
from ulib.fleet.outputs import Logits, read_posteriors
from ulib.report import mean_interval
from ulib.tasks.answers import read_probabilities
from ulib.tasks.tensors import TensorOptions, TensorTask
from ulib.tasks.views import Views, output_shape
from ulib.unlearning.catalogue import CLASSIFIER

_STARTS, _START_ROWS = 6, 512
_MOST_CLASSES_KEPT = 200  # beyond this, every model's posteriors would fill the memory


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions(TensorOptions):
    classes: Sequence[Any] | None = None


class ClassifierTask(TensorTask):
    """An `nn.Module` that gives a logit for each class. The signal is the true class's log-odds."""

    signal = "logit"
    kind = "a PyTorch classifier"
    methods = CLASSIFIER
    option_type = ClassifierOptions
    options: ClassifierOptions

    def read_batch(self) -> ReadBatch:
        keeps_probs = len(self.data.classes) <= _MOST_CLASSES_KEPT
        return partial(from_outputs, read_posteriors) if keeps_probs else read_logits

    def views(self) -> Views:
        return Views(read_logits, partial(from_outputs, output_shape), _loss, rate=0.01)

    def read_model(
        self, model: Any, rows: np.ndarray, *, viewed: int = 0, retained: Rows = (), device: str = "cpu"
    ) -> Readings:
        classes = len(self.data.classes)
        if isinstance(model, nn.Module):
            readings = super().read_model(model, rows, viewed=viewed, retained=retained, device=device)
        else:
            answers = BlackBox(model).probabilities(self._for_black_box(rows), self.data.classes)
            readings = Readings.of(read_probabilities(answers, self.data.y[rows]))
        miscounted = readings.probs is not None and readings.probs.shape[2] != classes
        if miscounted or not np.isfinite(readings.signal).all():
            raise UlibError(f"The model must give {classes} finite logits, as model_factory's models do.")
        return readings

    def _doubt_about_start(self, rows: np.ndarray, device: str) -> str | None:
        """Pretrained weights with a little noise differ between seeds, but they are right too often."""
        if doubt := super()._doubt_about_start(rows, device):
            return doubt
        rows = np.random.default_rng(0).permutation(rows)[:_START_ROWS]
        y = self.data.y[rows]
        accuracies = []
        for model in map(self.build, range(_STARTS)):
            correct = _logits(model, self.data.x[rows], device).argmax(1) == y
            accuracies.append(np.mean([correct[y == label].float().mean() for label in y.unique()]))
        start = mean_interval(accuracies)
        chance = 1 / len(y.unique())
        luck = min(0.1, 2 * chance) + 2 * np.sqrt(chance * (1 - chance) / len(rows))
        if not start.low > chance + luck:
            return None
        return (
            f"Before any training, the factory's models are right on {start.value:.0%} of the data, where "
            f"chance is {chance:.0%}."
        )

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        """The parts as one dataset that suits the model, with labels that index its outputs."""
        if len(parts) == 1:
            parts = {name: _loaded(one) for name, one in parts.items()}
        x, targets, redraws = self._joined(_with_one_numbering(parts))
        labels = [as_labels(one, name) for name, one in zip(parts, targets, strict=True)]
        given = np.concatenate(labels)
        outputs = _logits(self.build(), x[:2]).shape[1]
        if self.options.classes is not None:
            numbers = {str(name): number for number, name in enumerate(self.options.classes)}
            for stranger in set(map(str, given)) - numbers.keys():
                raise unknown("label", stranger, numbers)
            data = Dataset("data", x, torch.tensor([numbers[str(name)] for name in given]), tuple(numbers))
        else:
            whole = parts.get("data")
            whole = whole if isinstance(whole, Dataset) else as_dataset((x, given), outputs=outputs)
            data = replace(whole, x=x)
        if len(parts) > 1 and len(data.classes) != outputs:  # a trained model's outputs have their order
            raise UlibError(
                f"The model has {outputs} outputs, and there are {len(data.classes)} labels "
                f"({', '.join(data.classes[:10])}). Pass classes=[...], with the label of each output in "
                "order."
            )
        if len(data.classes) > outputs:
            raise UlibError(
                f"The data has {len(data.classes)} classes, and the model {outputs} outputs. Give it one for "
                "each."
            )
        return replace(data, redraws=redraws), [len(part) for part in labels]


def _loaded(data: Any) -> Any:
    """A named dataset, or a file with any names of its classes. An `.npz` may hold codes, so it waits."""
    is_named = isinstance(data, str | os.PathLike) and not os.fspath(data).lower().endswith(".npz")
    return load_images(os.fspath(data)) if is_named else data


def _with_one_numbering(parts: Mapping[str, Any]) -> Mapping[str, Any]:
    """Datasets that were loaded apart number their classes differently if one of them lacks a class."""
    datasets = {name: one for name, one in parts.items() if isinstance(one, Dataset)}
    if len({one.classes for one in datasets.values()}) < 2:
        return parts
    return {
        **parts,
        **{name: (one.x, np.array(one.classes)[one.y.numpy()]) for name, one in datasets.items()},
    }


def _loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return cross_entropy(model(x), y)


@torch.no_grad()
def _logits(model: nn.Module, x: Tensor, device: str = "cpu") -> Tensor:
    model.to(device).eval()
    try:
        model = Logits(model, as_inputs(x[:2].to(device)))
        return torch.cat([model(as_inputs(batch.to(device, copy=True))).cpu() for batch in x.split(128)])
    except Exception as error:
        error.add_note(f"The model was given a batch of your inputs, of shape {list(x[:128].shape)}.")
        if isinstance(error, TypeError):
            error.add_note(ONE_TENSOR)
        raise
