"""Many small models run as one."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.functional import batch_norm, conv2d

from ulib.fleet.models.vision import ChannelsLast, FlattenPixels

# Layers that draw no random numbers and keep each model's examples apart under vmap.
_ELEMENTWISE = (nn.ReLU, nn.GELU, nn.Tanh, nn.Identity)
_DENSE = {nn.Sequential, nn.Flatten, nn.Linear, *_ELEMENTWISE}
_CONVOLUTIONAL = {ChannelsLast, FlattenPixels, nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d}
_SMALL = 500_000  # parameters; a larger model fills a core or a GPU by itself
_CPU_STACK, _ACCELERATOR_STACK = 24, 96


class Stack(nn.Module):
    """Models of one architecture, with each tensor stacked along a new first axis.

    It takes the models' batches one after another, and scales gradients so that a loss averaged over the
    whole batch gives each model the gradient of its own average. Code written for one model, with an
    optimiser that works element by element, therefore trains all of them unchanged.
    """

    def __init__(self, models: Sequence[nn.Module]) -> None:
        super().__init__()
        self.size = len(models)
        self.body = copy.deepcopy(models[0])
        states = [model.state_dict() for model in models]
        for name, tensor in self.body.state_dict(keep_vars=True).items():
            tensor.data = torch.stack([state[name] for state in states])

    def forward(self, x: Tensor) -> Tensor:
        outputs = _run(self.body, x.unflatten(0, (self.size, -1))).flatten(0, 1)
        if outputs.requires_grad:
            outputs.register_hook(lambda gradient: gradient * self.size)
        return outputs

    def states(self) -> list[dict[str, Tensor]]:
        """The state dict of each model."""
        stacked = self.body.state_dict()
        return [{name: tensors[model] for name, tensors in stacked.items()} for model in range(self.size)]


def _run(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply stacked layers to `[models, batch, ...]`; common ones directly, as vmap is costly."""
    if type(layer) is nn.Sequential:
        for inner in layer:
            x = _run(inner, x)
        return x
    if type(layer) in _ELEMENTWISE:
        return layer(x)
    if type(layer) is nn.Linear and layer.bias is not None and x.ndim == 3:
        # In this order the weight's gradient comes out in the weight's own layout, and is not copied.
        return torch.baddbmm(layer.bias.unsqueeze(2), layer.weight, x.mT).mT
    if type(layer) is ChannelsLast:
        return x.permute(1, 3, 4, 0, 2).contiguous().permute(3, 0, 4, 1, 2)
    if x.ndim == 5 and (wide := _side_by_side(layer, x)) is not None:
        return wide.unflatten(1, (len(x), -1)).transpose(0, 1)
    if tensors := layer.state_dict(keep_vars=True):
        return vmap(lambda own, batch: functional_call(layer, own, (batch,)))(dict(tensors), x)
    return layer(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def _side_by_side(layer: nn.Module, x: Tensor) -> Tensor | None:
    """The models as groups of channels in one wide layer, which keeps channels-last where vmap would not."""
    wide = x.transpose(0, 1).flatten(1, 2)
    if type(layer) is nn.MaxPool2d:
        return layer(wide)
    if type(layer) is nn.Conv2d and layer.padding_mode == "zeros":
        weight = layer.weight.flatten(0, 1)
        bias = _joined(layer.bias)
        groups = len(x) * layer.groups
        return conv2d(wide, weight, bias, layer.stride, layer.padding, layer.dilation, groups)
    if type(layer) is nn.BatchNorm2d and layer.momentum is not None and layer.num_batches_tracked is not None:
        if layer.training:
            layer.num_batches_tracked.add_(1)
        mean = _joined(layer.running_mean)
        variance = _joined(layer.running_var)
        weight = _joined(layer.weight)
        bias = _joined(layer.bias)
        return batch_norm(wide, mean, variance, weight, bias, layer.training, layer.momentum, layer.eps)
    return None


def _joined(stacked: Tensor | None) -> Any:
    return None if stacked is None else stacked.view(-1)


def stack_size(model: nn.Module, batch_bytes: int, device: torch.device, memory: int) -> int:
    """How many copies of `model` to run as one, on a GPU with this much free `memory`, or on another device.

    Stacked convolutions are slower than a loop on a CPU, and are channels-last, which MPS gets wrong.
    """
    allowed = _DENSE | _CONVOLUTIONAL if device.type == "cuda" else _DENSE
    plain = all(
        type(m) in allowed and not (m._forward_hooks or m._forward_pre_hooks) for m in model.modules()
    )
    untied = len(list(model.parameters())) == len(list(model.named_parameters(remove_duplicate=False)))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    if not (plain and untied) or parameters > _SMALL:
        return 1
    if not memory:
        return _CPU_STACK
    # Weights, gradients, optimiser state and teachers, then activations. A guess too high is halved later.
    per_model = 32 * parameters + 64 * batch_bytes
    return max(1, min(_ACCELERATOR_STACK, memory // (2 * per_model)))
