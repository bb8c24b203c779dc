"""Any PyTorch classifier as a pure function of its weights, so that probing never changes it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ulib.errors import UlibError
from ulib.fleet.readings import logits_of

Weights = dict[str, Tensor]
Checkpoint = nn.Module | Mapping[str, Tensor]


def checked_inputs(inputs: Any, name: str) -> Tensor:
    """`inputs` as a tensor with one example a row."""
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
    # torch.nn.utils.prune leaves computed tensors on its layers, which deepcopy refuses.
    held = (value for layer in model.modules() for value in vars(layer).values())
    computed = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    module = copy.deepcopy(model, computed).eval()
    if state is not None:
        try:
            module.load_state_dict(state)
        except (RuntimeError, TypeError) as error:
            raise UlibError(
                f"A checkpoint must be a copy of the model or its state_dict(). {error}"
            ) from error
    for layer in module.modules():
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
        self.module = _private_copy(model, checkpoint)
        named = dict(self.module.named_parameters())
        trained = [name for name, weight in named.items() if weight.requires_grad] or list(named)
        self.module.requires_grad_(False)
        self.weights: Weights = {name: named[name].detach() for name in trained}
        self.device, self.dtype = named[trained[0]].device, named[trained[0]].dtype
        self._probabilities = False
        try:
            outputs = self(self.place(sample[:8]))
        except (RuntimeError, IndexError) as error:
            raise UlibError(
                f"The model cannot read {sample.dtype} inputs of shape {tuple(sample.shape[1:])}: {error}"
            ) from error
        self.classes = outputs.shape[1]
        one_sigmoid = isinstance([*self.module.modules()][-1], nn.Sigmoid) and not outputs[:, 0].any()
        self._probabilities = one_sigmoid or bool(
            outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 1e-4
        )

    def __call__(self, inputs: Tensor, weights: Weights | None = None) -> Tensor:
        """Logits, one column a class."""
        outputs = functional_call(self.module, weights, (inputs,)) if weights else self.module(inputs)
        logits = logits_of(outputs, probabilities=self._probabilities).float()
        if len(logits) != len(inputs):
            raise UlibError("The model must return one row of logits an input, [inputs, classes].")
        return logits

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
