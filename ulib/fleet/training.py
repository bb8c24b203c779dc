"""The one gradient loop, and the recipe that trains originals with it."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain, repeat

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ulib.errors import UlibError
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import Logits

Loss = Callable[[Tensor, Tensor], Tensor]


def sgd(model: nn.Module, lr: float, momentum: float = 0.9, weight_decay: float = 5e-4) -> torch.optim.SGD:
    return torch.optim.SGD(trainable(model), lr, momentum, weight_decay=weight_decay, fused=True)


def adam(model: nn.Module, lr: float) -> torch.optim.Adam:
    return torch.optim.Adam(trainable(model), lr, fused=True)


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def _precision(model: nn.Module, device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 rounds inputs to 8 bits, which loses a column of years, so a model must ask for it."""
    on_cpu = device.type == "cpu"  # where it pays only for wide layers, and only with instructions for it
    wish = "cpu_bfloat16" if on_cpu else "mixed_precision"
    if not any(getattr(layer, wish, False) is True for layer in model.modules()):
        return nullcontext()
    able = torch.cpu.get_capabilities().get("avx512_bf16") if on_cpu else has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16) if able else nullcontext()


def descend(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    batches: Loader,
    loss: Loss | None = None,
    *,
    epochs: int = 1,
    rate: Callable[[float], float] | None = None,
) -> nn.Module:
    """Minimise `loss(x, y)`, by default cross-entropy. `rate` scales the step size as progress goes 0 to 1.

    No value is read back, so an accelerator never waits for the host.
    """
    # Gradients and Adam's averages underflow in float16, so such weights are trained in float32.
    halved = [t for t in (*model.parameters(), *model.buffers()) if t.dtype == torch.float16]
    _cast(halved, torch.float32)
    classifier = model
    if loss is None and batches.labels.ndim == 2 and len(batches) and not isinstance(model, Logits):
        classifier = Logits(model, batches.first_inputs())
    model.train()
    group = optimizer.param_groups[0]
    precision = _precision(model, batches.x.device)
    peak = group["lr"]
    steps = epochs * len(batches)
    for step, (x, y) in enumerate(chain.from_iterable(repeat(batches, epochs))):
        group["lr"] = peak * rate(step / steps) if rate else peak
        with torch.enable_grad(), precision:
            value = loss(x, y) if loss else _cross_entropy(classifier(x), y)
        value.backward()
        optimizer.step()
        for parameter in group["params"]:
            parameter.grad = None
    group["lr"] = peak
    _cast(halved, torch.float16)
    return model


def _cast(tensors: Iterable[Tensor], dtype: torch.dtype) -> None:
    for tensor in tensors:
        tensor.data = tensor.data.to(dtype)


def _cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """A few classes do not fill a CPU's vector registers, so there the examples are put last."""
    narrow = isinstance(logits, Tensor) and logits.ndim == 2 and logits.shape[1] < 16
    if narrow and logits.is_cpu and y.ndim == 1:
        return cross_entropy(logits.T[None], y[None])
    return cross_entropy(logits, y)


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def warm_cosine(progress: float) -> float:
    return min(0.1 + 9 * progress, 1) * cosine(progress)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training by SGD with momentum 0.9: a warm-up over the first tenth, then cosine decay.

    A recipe is a `train(model, loader) -> model` function.
    """

    epochs: int
    lr: float = 0.1
    weight_decay: float = 5e-4
    stacks = True  # whether each weight's update is independent of the other models'

    def __post_init__(self) -> None:
        if self.epochs < 1 or not self.lr > 0:
            raise UlibError(
                f"Training needs epochs of at least 1 and lr above 0, not {self.epochs} and {self.lr}."
            )

    def __call__(self, model: nn.Module, loader: Loader) -> nn.Module:
        optimizer = sgd(model, self.lr, weight_decay=self.weight_decay)
        return descend(model, optimizer, loader, epochs=self.epochs, rate=warm_cosine)
