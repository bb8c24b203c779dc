"""What PyTorch classifiers and regressors share: each takes one tensor of inputs."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from ulib.data.dataset import as_inputs
from ulib.data.labelled_tables import as_frame, image_column
from ulib.data.tables import read_table
from ulib.data.torch_datasets import Redraws, as_pairs
from ulib.data.user_data import read_part
from ulib.errors import UlibError
from ulib.fleet import Loader, Recipe
from ulib.fleet.jobs import Train
from ulib.fleet.networks import NetworkTrainer
from ulib.fleet.training import adam, descend, warm_cosine
from ulib.tasks.network import NetworkOptions, NetworkTask

_STEPS = 600
_SMALL = 500_000  # parameters


@dataclass(frozen=True, kw_only=True)
class AdamRecipe(Recipe):
    """Adam, which unlike SGD trains most models at one rate, however their inputs are scaled."""

    def __call__(self, model: nn.Module, loader: Loader) -> nn.Module:
        return descend(model, adam(model, self.lr), loader, epochs=self.epochs, rate=warm_cosine)


@dataclass(frozen=True, kw_only=True)
class TensorOptions(NetworkOptions):
    augment: bool = False


class TensorTask(NetworkTask):
    """An `nn.Module` that is called with one batch of inputs."""

    options: TensorOptions
    default_recipe: ClassVar[type[Recipe]] = AdamRecipe

    def default_training(self, rows: int) -> tuple[Train, str]:
        recipe = self.default_recipe(**self._usual_training(rows) | self._given(), weight_decay=0)
        return recipe, f"Adam at {recipe.lr:g} with cosine decay, for {recipe.epochs} epochs"

    def examples(self, rows: np.ndarray) -> tuple[Any, Any]:
        return self.data.x[rows], self.data.y[rows]

    def _usual_training(self, rows: int) -> dict[str, Any]:
        batches = -(-rows // max(self.options.batch_size, 1))
        small = sum(weight.numel() for weight in self.build().parameters()) <= _SMALL
        return {"epochs": min(max(round(_STEPS / batches), 10), 100), "lr": 1e-2 if small else 1e-3}

    def _holding(self, x: Any, y: Any) -> Self:
        task = copy.copy(self)
        task.data = replace(self.data, x=x, y=y)
        return task

    def _trainer(self, rows: int, device: str) -> NetworkTrainer:
        return replace(super()._trainer(rows, device), augment=self.options.augment)

    def _for_black_box(self, rows: np.ndarray) -> Any:
        """These inputs as a function or a URL receives them."""
        return self.data.inputs(rows).cpu().numpy()

    def _joined(self, parts: Mapping[str, Any]) -> tuple[Tensor, list[np.ndarray], Redraws | None]:
        """All the inputs in the model's type, the targets of each part, and any random transform."""
        if len(parts) > 1 and any(map(_needs_encoding, parts.values())):
            raise UlibError(
                "A network needs all its inputs encoded as in training, and each of these tables would be "
                "standardised by itself. Encode them alike, and give each as (x, y)."
            )
        inputs, targets, sources = zip(*(read_part(one, name) for name, one in parts.items()), strict=True)
        if len({(x.shape[1:], x.dtype == torch.uint8) for x in inputs}) > 1:
            found = ", ".join(
                f"{name} {list(x.shape[1:])} {x.dtype}" for name, x in zip(parts, inputs, strict=True)
            )
            raise UlibError(f"The inputs must have one shape and type, and have: {found}.")
        starts = accumulate(map(len, inputs[:-1]), initial=0)
        random = {start: one for start, one in zip(starts, sources, strict=True) if one is not None}
        if random:
            self.notes.append(
                "The dataset has a random transform. Training draws it afresh for each batch, and each "
                "example is scored on one fixed draw."
            )
        x = self._suited(torch.cat(inputs) if len(parts) > 1 else inputs[0])
        return x, list(targets), Redraws(random) if random else None

    def _suited(self, x: Tensor) -> Tensor:
        """`x` in the type that the model takes, for which any lazy layers are then sized."""
        model = self.build_distinct()
        x = in_type_of(model, x)
        if any(nn.parameter.is_lazy(tensor) for tensor in (*model.parameters(), *model.buffers())):
            self.factory = partial(_run_once, self.factory, torch.zeros_like(as_inputs(x[:2])))
        return x


def in_type_of(model: nn.Module, x: Tensor) -> Tensor:
    """Whole numbers are codes if the model has embeddings. Pixels stay small until a batch is cut."""
    dtype = next((weight.dtype for weight in model.parameters()), torch.float32)
    embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules())
    are_pixels = x.dtype == torch.uint8 and x.ndim == 4  # a vision transformer embeds its positions
    if embeds and not (x.is_floating_point() or are_pixels):
        return x.long()
    return x if x.dtype == torch.uint8 and dtype == torch.float32 else as_inputs(x).to(dtype)


def _needs_encoding(part: Any) -> bool:
    """Whether it is a table, whose columns would be standardised by their own statistics."""
    if isinstance(part, str | os.PathLike):
        file = Path(part).expanduser()
        part = read_table(file) if not file.is_dir() and file.suffix.lower() != ".npz" else None
    table = as_frame(part) if as_pairs(part) is None else None
    return table is not None and image_column(table) is None


def _run_once(factory: Callable[[], nn.Module], x: Tensor) -> nn.Module:
    model = factory()
    with torch.no_grad():
        model.eval()(x)
    return model.train()
