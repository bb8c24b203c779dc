"""PyTorch classifiers."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ulib.black_box import BlackBox
from ulib.data.dataset import Dataset, as_inputs
from ulib.data.images import load_images
from ulib.data.user_data import ONE_TENSOR, as_dataset, examples
from ulib.errors import UlibError, unknown
from ulib.fleet import Loader, Readings, Recipe
from ulib.fleet.fleet import Rows
from ulib.fleet.jobs import Train
from ulib.fleet.networks import NetworkTrainer, ReadBatch, from_outputs, read_logits
from ulib.fleet.outputs import Logits, read_posteriors
from ulib.fleet.training import adam, descend, warm_cosine
from ulib.report import mean_interval
from ulib.tasks.answers import read_probabilities
from ulib.tasks.network import NetworkOptions, NetworkTask
from ulib.tasks.views import Views, output_shape
from ulib.unlearning.catalogue import CLASSIFIER

_STEPS = 600
_SMALL = 500_000  # parameters
_STARTS, _START_ROWS = 6, 512
_MOST_CLASSES_KEPT = 200  # beyond this, every model's posteriors would fill the memory


@dataclass(frozen=True, kw_only=True)
class AdamRecipe(Recipe):
    """Adam, which unlike SGD trains most models at one rate, however their inputs are scaled."""

    def __call__(self, model: nn.Module, loader: Loader) -> nn.Module:
        return descend(model, adam(model, self.lr), loader, epochs=self.epochs, rate=warm_cosine)


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions(NetworkOptions):
    augment: bool = False
    classes: Sequence[Any] | None = None


class ClassifierTask(NetworkTask):
    """An `nn.Module` that gives a logit for each class. The signal is the true class's log-odds."""

    signal = "logit"
    kind = "a PyTorch classifier"
    methods = CLASSIFIER
    option_type = ClassifierOptions
    options: ClassifierOptions

    def default_training(self, rows: int) -> tuple[Train, str]:
        batches = -(-rows // max(self.options.batch_size, 1))
        small = sum(weight.numel() for weight in self.build().parameters()) <= _SMALL
        epochs = min(max(round(_STEPS / batches), 10), 100)
        usual: dict[str, Any] = {"epochs": epochs, "lr": 1e-2 if small else 1e-3}
        recipe = AdamRecipe(**usual | self._given(), weight_decay=0)
        return recipe, f"Adam at {recipe.lr:g} with cosine decay, for {recipe.epochs} epochs"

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
            answers = BlackBox(model).probabilities(self.data.inputs(rows).cpu().numpy(), self.data.classes)
            readings = Readings.of(read_probabilities(answers, self.data.y[rows]))
        miscounted = readings.probs is not None and readings.probs.shape[2] != classes
        if miscounted or not np.isfinite(readings.signal).all():
            raise UlibError(f"The model must give {classes} finite logits, as model_factory's models do.")
        return readings

    def examples(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.data.x[rows], self.data.y[rows]

    def _holding(self, x: Tensor, y: Tensor) -> Self:
        task = copy.copy(self)
        task.data = replace(self.data, x=x, y=y)
        return task

    def _trainer(self, rows: int, device: str) -> NetworkTrainer:
        return replace(super()._trainer(rows, device), augment=self.options.augment)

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
        if len(parts) > 1 and any(isinstance(one, pd.DataFrame) for one in parts.values()):
            raise UlibError(
                "A trained network needs its inputs encoded as in training. Give each part as (x, y)."
            )
        parts = {
            name: load_images(os.fspath(one)) if isinstance(one, str | os.PathLike) else one
            for name, one in parts.items()
        }
        inputs, labels = zip(*(examples(one, name) for name, one in parts.items()), strict=True)
        if len({(x.shape[1:], x.dtype == torch.uint8) for x in inputs}) > 1:
            found = ", ".join(
                f"{name} {list(x.shape[1:])} {x.dtype}" for name, x in zip(parts, inputs, strict=True)
            )
            raise UlibError(f"The inputs must have one shape and type, and have: {found}.")
        x = self._suited(torch.cat(inputs) if len(parts) > 1 else inputs[0])
        given, outputs = np.concatenate(labels), _logits(self.build(), x[:2]).shape[1]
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
        return data, [len(part) for part in labels]

    def _suited(self, x: Tensor) -> Tensor:
        """`x` in the type that the model takes, for which any lazy layers are then sized."""
        model = self.build_distinct()
        dtype = next((weight.dtype for weight in model.parameters()), torch.float32)
        embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules())
        if embeds and not x.is_floating_point():
            x = x.long()
        elif not (x.dtype == torch.uint8 and dtype == torch.float32):
            x = as_inputs(x).to(dtype)
        if any(nn.parameter.is_lazy(tensor) for tensor in (*model.parameters(), *model.buffers())):
            self.factory = partial(_run_once, self.factory, torch.zeros_like(as_inputs(x[:2])))
        return x


def _loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return cross_entropy(model(x), y)


def _run_once(factory: Callable[[], nn.Module], x: Tensor) -> nn.Module:
    model = factory()
    with torch.no_grad():
        model.eval()(x)
    return model.train()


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
