"""Unlearning the last tokens of passages from a causal language model."""

from itertools import chain, repeat

from torch import Tensor, nn
from torch.nn.functional import softplus

from ulib.data.dataset import PADDING
from ulib.errors import UlibError
from ulib.fleet.loader import Loader
from ulib.fleet.text.training import TextRecipe, adamw, label_log_probs, linear_decay, only_last, token_loss
from ulib.fleet.training import descend
from ulib.fleet.weights import copy_model


def npo_loss(log_probs: Tensor, reference: Tensor, beta: float) -> Tensor:
    """(2 / β) · mean softplus(βΔ), where Δ is the log ratio of a whole span's probabilities."""
    return 2 / beta * softplus(beta * (log_probs - reference).sum(1)).mean()


def forget_spans(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    beta: float,
    retain_weight: float,
    span: int | None,
    lr: float,
    epochs: int,
    batch_size: int,
    repair_lr: float,
    repair_epochs: int,
) -> nn.Module:
    """Make the forgotten spans less likely, by NPO or, if `beta` is 0, by plain ascent. Then repair."""
    original = copy_model(model).eval().requires_grad_(False) if beta else None
    if retain_weight and not len(retain):
        raise UlibError("There are no retained passages to descend on. Set retain_weight to 0.")
    retained = chain.from_iterable(repeat(retain.rebatched(batch_size)))

    def loss(x: Tensor, y: Tensor) -> Tensor:
        y = only_last(y, span)
        log_probs = label_log_probs(model, x, y)
        if original is None:
            value = log_probs.sum() / (y != PADDING).sum().clamp(min=1)
        else:
            value = npo_loss(log_probs, label_log_probs(original, x, y), beta)
        if retain_weight:
            value = value + retain_weight * token_loss(model, *next(retained))
        return value

    descend(model, adamw(model, lr), forget.rebatched(batch_size), loss, epochs=epochs, rate=linear_decay)
    return TextRecipe(epochs=repair_epochs, lr=repair_lr)(model, retain) if repair_epochs else model
