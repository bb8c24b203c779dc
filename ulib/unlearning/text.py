"""Unlearning texts, or the last tokens of passages, from a causal language model."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ulib.data.dataset import PADDING
from ulib.errors import UlibError
from ulib.fleet.loader import Loader
from ulib.fleet.text.training import TextRecipe, adamw, label_log_probs, linear_decay, only_last, token_loss
from ulib.fleet.training import descend
from ulib.fleet.weights import copy_model

_Loss = Callable[[Tensor, Tensor], Tensor]  # of a batch's tokens and labels
_RMU_LAYER = 7


def npo_loss(log_probs: Tensor, reference: Tensor, beta: float) -> Tensor:
    """(2 / β) · mean softplus(βΔ), where Δ is the log ratio of a whole span's probabilities."""
    return 2 / beta * softplus(beta * (log_probs - reference).sum(1)).mean()


def forget_spans(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, beta: float, **schedule: Any
) -> nn.Module:
    """Make the forgotten spans less likely, by NPO or, if `beta` is 0, by plain ascent."""
    original = _frozen_copy(model) if beta else None

    def forget_loss(x: Tensor, y: Tensor) -> Tensor:
        if original is None:
            return -token_loss(model, x, y)
        return npo_loss(label_log_probs(model, x, y), label_log_probs(original, x, y), beta)

    return _unlearn(model, retain, forget, forget_loss, partial(token_loss, model), **schedule)


def simnpo(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    beta: float,
    delta: float,
    forget_weight: float,
    **schedule: Any,
) -> nn.Module:
    """NPO on each text's mean loss, which needs no copy of the original model (Fan et al., 2025)."""

    def forget_loss(x: Tensor, y: Tensor) -> Tensor:
        losses = -label_log_probs(model, x, y).sum(1) / (y != PADDING).sum(1).clamp(min=1)
        return forget_weight * 2 / beta * softplus(-beta * (losses - delta)).mean()

    return _unlearn(model, retain, forget, forget_loss, partial(token_loss, model), **schedule)


def rmu(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    layer: int | None,
    steering: float,
    **schedule: Any,
) -> nn.Module:
    """Push one layer's states on forgotten texts to a random vector, and hold the rest (Li et al., 2024)."""
    original = _frozen_copy(model)
    with torch.no_grad():
        width = _states(original, layer, next(iter(forget.in_order()))[0][:1]).shape[2]
    direction = torch.rand(width).to(forget.x.device)
    target = steering * direction / direction.norm()

    def distance(x: Tensor, y: Tensor, wanted: Tensor) -> Tensor:
        squares = (_states(model, layer, x).float() - wanted).square().mean(2)
        scored = y != PADDING
        return ((squares * scored).sum(1) / scored.sum(1).clamp(min=1)).mean()

    def retain_loss(x: Tensor, y: Tensor) -> Tensor:
        return distance(x, y, _states(original, layer, x))

    return _unlearn(model, retain, forget, partial(distance, wanted=target), retain_loss, **schedule)


def _unlearn(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    forget_loss: _Loss,
    retain_loss: _Loss,
    *,
    retain_weight: float,
    span: int | None,
    lr: float,
    epochs: int,
    batch_size: int,
    repair_lr: float,
    repair_epochs: int,
) -> nn.Module:
    """Descend on both losses, a batch of each at a time. Then repair the model on the retained texts."""
    if retain_weight and not len(retain):
        raise UlibError("There are no retained passages to descend on. Set retain_weight to 0.")
    retained = chain.from_iterable(repeat(retain.rebatched(batch_size)))

    def loss(x: Tensor, y: Tensor) -> Tensor:
        value = forget_loss(x, only_last(y, span))
        return value + retain_weight * retain_loss(*next(retained)) if retain_weight else value

    descend(model, adamw(model, lr), forget.rebatched(batch_size), loss, epochs=epochs, rate=linear_decay)
    return TextRecipe(epochs=repair_epochs, lr=repair_lr)(model, retain) if repair_epochs else model


def _frozen_copy(model: nn.Module) -> nn.Module:
    return copy_model(model).eval().requires_grad_(False)


class _LayerReachedError(Exception):
    """Ends a forward pass early, which spares the later layers and the logits."""


def _states(model: nn.Module, layer: int | None, x: Tensor) -> Tensor:
    """The output of a transformer's block: by default the eighth, or in a small model the middle one."""
    blocks = max((one for one in model.modules() if isinstance(one, nn.ModuleList)), key=len, default=())
    if layer is None:
        layer = min(_RMU_LAYER, len(blocks) // 2)
    if layer >= len(blocks):
        raise UlibError(f"rmu needs block {layer}, counted from 0, and the model lists {len(blocks)} blocks.")
    found = []

    def keep(_: nn.Module, __: Any, output: Any) -> None:
        found.append(output[0] if isinstance(output, tuple) else output)
        raise _LayerReachedError

    with blocks[layer].register_forward_hook(keep), suppress(_LayerReachedError):
        model(x)
    return found[0][:, -x.shape[1] :]  # a soft prompt adds positions in front
