"""Any PyTorch classifier as a pure function of its weights, so that probing never changes it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ulib.data.torch_datasets import ONE_TENSOR
from ulib.errors import UlibError
from ulib.fleet.outputs import Logits
from ulib.fleet.weights import copy_model

Weights = dict[str, Tensor]
Checkpoint = nn.Module | Mapping[str, Tensor]


def checked_inputs(inputs: Any, name: str) -> Tensor:
    """`inputs` as a tensor with one example a row."""
    if isinstance(inputs, Mapping) or (
        isinstance(inputs, tuple) and 1 < len(inputs) < 4 and min(map(np.ndim, inputs)) == 2
    ):
        raise UlibError(
            f"{name} holds {len(inputs)} arrays. {ONE_TENSOR} A few examples go in one array too."
        )
    try:
        tensor = inputs.detach() if isinstance(inputs, Tensor) else torch.from_numpy(np.array(inputs))
    except (TypeError, ValueError, RuntimeError) as error:
        raise UlibError(
            f"{name} must be a tensor or an array of inputs without labels, not this {type(inputs).__name__}."
        ) from error
    if tensor.ndim == 0:
        raise UlibError(f"{name} must hold one input a row, and is a single number.")
    if not all(block.isfinite().all() for block in tensor.split(4096)):
        raise UlibError(f"{name} contains NaN or infinite values. Remove or fill them.")
    return tensor


def checked_labels(labels: Any, count: int, classes: int) -> Tensor:
    """`labels` as one class number an input."""
    values = labels.cpu().numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    if values.shape != (count,):
        raise UlibError(f"labels must hold one class number for each of {count} inputs, not {values.shape}.")
    if values.dtype.kind not in "biuf" or not np.isin(values, np.arange(classes)).all():
        raise UlibError(f"labels must be the model's class numbers, 0 to {classes - 1}.")
    return torch.from_numpy(values.astype(np.int64))


def _private_copy(model: nn.Module, state: Mapping[str, Tensor] | None) -> nn.Module:
    if isinstance(model, torch.jit.ScriptModule):
        raise UlibError("A TorchScript model cannot be probed. Pass the nn.Module that it was made from.")
    module = copy_model(model).eval()
    if state is not None:
        try:
            module.load_state_dict(state)
        except (RuntimeError, TypeError) as error:
            raise UlibError(
                f"A checkpoint must be a copy of the model or its state_dict(). {error}"
            ) from error
    if any(weight.dtype == torch.float16 for weight in module.parameters()):
        module.float()  # the same weights, in a type whose gradients do not overflow
    for layer in module.modules():
        layer._backward_hooks.clear()  # those of training tools, such as Opacus, expect a training step
        if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these only in training mode
            layer.train().dropout = 0.0
    if isinstance(module, nn.DataParallel):
        return module.module
    return getattr(module, "_orig_mod", module)  # what torch.compile wraps


class Classifier:
    """A private copy of `model` in evaluation mode, at `checkpoint` if one is given."""

    def __init__(self, model: nn.Module, sample: Tensor, checkpoint: Checkpoint | None = None) -> None:
        if isinstance(checkpoint, nn.Module):
            model, checkpoint = checkpoint, None
        if not isinstance(model, nn.Module) or not list(model.parameters()):
            raise UlibError(
                f"The model must be a torch.nn.Module with weights, not a {type(model).__name__}."
            )
        module = _private_copy(model, checkpoint)
        trainable = (weight for weight in module.parameters() if weight.requires_grad)
        first = next(trainable, next(module.parameters()))
        self.device, self.dtype = first.device, first.dtype
        try:
            self.module = Logits(module, self.place(sample[:8]))
            with torch.no_grad():
                self.classes = self(self.place(sample[:8])).shape[1]
        except (RuntimeError, IndexError) as error:
            raise UlibError(
                f"The model cannot read {sample.dtype} inputs of shape {tuple(sample.shape[1:])}: {error}"
            ) from error
        named = dict(self.module.named_parameters())
        trained = [name for name, weight in named.items() if weight.requires_grad] or list(named)
        self.module.requires_grad_(False)
        self.weights: Weights = {name: named[name].detach() for name in trained}

    def __call__(self, inputs: Tensor, weights: Weights | None = None) -> Tensor:
        """Logits, one column a class."""
        return (functional_call(self.module, weights, (inputs,)) if weights else self.module(inputs)).float()

    def place(self, values: Tensor) -> Tensor:
        """`values` where the model is, in its precision."""
        return values.to(self.device, self.dtype if values.is_floating_point() else None)

    def over(self, function: Callable[..., Tensor], *columns: Tensor, most: int = 4096) -> Tensor:
        """`function` of batches of at most `most` rows of `columns`, gathered on the CPU."""
        size = min(most, self.rows_for(16 * columns[0][0].numel()))  # the layers hold more than the input
        batches = zip(*(column.split(size) for column in columns), strict=True)
        return torch.cat([function(*map(self.place, batch)).detach().cpu() for batch in batches])

    def rows_for(self, values_each: int) -> int:
        """How many rows of `values_each` numbers to work on at once: 16 MB on a CPU, more on a GPU."""
        return max(1, 2**22 * (1 if self.device.type == "cpu" else 16) // values_each)
