"""A language model's loss, in bounded memory, and the recipe that trains with it.

A model maps tokens to logits `[batch, positions, vocabulary]`, and a label is the token after its position.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from ulib.data.dataset import PADDING, text_lengths
from ulib.errors import UlibError
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import output_tensor
from ulib.fleet.training import descend, trainable

_MOST_LOGITS = 2**27  # at once: half a gigabyte, and about four times that with their gradients
_SMALL_BATCH = 512  # tokens, padding included, that are not worth splitting by length
_MOST_PADDING = 3  # a text goes through the model only with texts that are at most this many times as long


def next_token_logits(model: nn.Module, x: Tensor) -> Tensor:
    return output_tensor(model(x))[:, -x.shape[1] :]  # a soft prompt adds positions in front


def tokens_at_once(model: nn.Module) -> int:
    """How many positions' logits may be held. A language model's widest weight spans its vocabulary."""
    vocabulary = max((size for weight in model.parameters() for size in weight.shape), default=1)
    return _MOST_LOGITS // vocabulary


def small_batches(model: nn.Module, y: Tensor) -> Iterator[tuple[Tensor, int]]:
    """The rows of a batch in groups of similar length whose logits fit in memory, and each group's width."""
    most = tokens_at_once(model)
    lengths, rows = text_lengths(y).cpu().sort(descending=True, stable=True)
    done = 0
    while done < len(rows):
        width = int(lengths[done])
        similar = int((lengths[done:] * _MOST_PADDING >= width).sum())
        group = rows[done : done + min(similar, max(1, most // width))]
        yield group, width
        done += len(group)


def label_log_probs(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """The log-probability of each label, and 0 for padding, in the shape of `y`."""
    fits = y.numel() <= tokens_at_once(model)
    # Floats are the states of a frozen trunk, which have no padding.
    if fits and (x.is_floating_point() or y.numel() <= _SMALL_BATCH):
        return _log_probs(model, x, y)
    # A checkpoint drops a group's logits, and computes them again when their gradient is needed.
    of_group = _log_probs if fits else partial(checkpoint, _log_probs, use_reentrant=False)
    log_probs = torch.zeros(y.shape, device=y.device)
    for rows, width in small_batches(model, y):
        log_probs[rows, :width] = of_group(model, x[rows, :width], y[rows, :width])
    return log_probs


def _log_probs(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    logits = next_token_logits(model, x).flatten(0, 1).float()
    return -cross_entropy(logits, y.flatten(), ignore_index=PADDING, reduction="none").view_as(y)


def token_loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """The mean loss of a batch's labels."""
    return -label_log_probs(model, x, y).sum() / (y != PADDING).sum().clamp(min=1)


def only_last(y: Tensor, span: int | None) -> Tensor:
    """`y` with all but each row's last `span` labels turned into padding. None keeps them all."""
    if span is None:
        return y
    from_the_end = (y != PADDING).flip(1).cumsum(1).flip(1)
    return y.masked_fill(from_the_end > span, PADDING)


def adamw(model: nn.Module, lr: float) -> torch.optim.AdamW:
    return torch.optim.AdamW(trainable(model), lr, weight_decay=0.01, fused=True)


def sign_descent(model: nn.Module, lr: float) -> torch.optim.Optimizer:
    """Adam's steps without its averages. It needs memory for little more than the weights.

    Each weight moves as soon as its gradient is known, so the optimizer itself finds nothing left to do.
    """

    @torch.no_grad()
    def step(weight: Tensor) -> None:
        if weight.grad is not None:
            weight.sub_(weight.grad.sign_(), alpha=lr)
        weight.grad = None

    for weight in trainable(model):
        weight.register_post_accumulate_grad_hook(step)
    return torch.optim.SGD(trainable(model), lr)


def linear_decay(progress: float) -> float:
    return 1 - progress


@dataclass(frozen=True, kw_only=True)
class TextRecipe:
    """Next-token training by AdamW, with a rate that falls linearly to zero.

    A recipe is a `train(model, loader) -> model` function.
    """

    epochs: int
    lr: float = 5e-5

    def __post_init__(self) -> None:
        if not (self.epochs >= 1 and self.lr > 0):
            raise UlibError(f"epochs must be at least 1 and lr above 0, not {self.epochs} and {self.lr}.")

    def __call__(self, model: nn.Module, loader: Loader) -> nn.Module:
        loss = partial(token_loss, model)
        return descend(model, adamw(model, self.lr), loader, loss, epochs=self.epochs, rate=linear_decay)
