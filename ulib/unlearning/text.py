"""Unlearning the last tokens of passages from a causal language model."""

import copy
from collections.abc import Callable
from itertools import chain, repeat
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import softplus

from ulib.errors import UlibError, unknown
from ulib.fleet.jobs import Method
from ulib.fleet.loader import Loader
from ulib.fleet.models.text import TextRecipe, adamw, linear_decay, span_log_probs, token_loss
from ulib.fleet.training import descend
from ulib.unlearning.catalogue import method

_CONTROLS = ("identity", "retrain")
_OBJECTIVES: dict[str, dict[str, float]] = {
    "ga": {"beta": 0.0, "retain_weight": 0.0},
    "ga_gdr": {"beta": 0.0, "retain_weight": 1.0},
    "npo": {"beta": 0.1, "retain_weight": 0.0},
}
_PUBLISHED = {"span": 7, "lr": 5e-5, "epochs": 15, "batch_size": 32, "repair_lr": 5e-5, "repair_epochs": 2}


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
    span: int,
    lr: float,
    epochs: int,
    batch_size: int,
    repair_lr: float,
    repair_epochs: int,
) -> nn.Module:
    """Make the forgotten spans less likely, by NPO or, if `beta` is 0, by plain ascent. Then repair."""
    original = copy.deepcopy(model).eval().requires_grad_(False) if beta else None
    if retain_weight and not len(retain):
        raise UlibError("There are no retained passages to descend on. Set retain_weight to 0.")
    retained = chain.from_iterable(repeat(retain.rebatched(batch_size)))

    def loss(x: Tensor, y: Tensor) -> Tensor:
        log_probs = span_log_probs(model(x), y, span)
        if original is None:
            value = log_probs.mean()
        else:
            value = npo_loss(log_probs, span_log_probs(original(x), y, span), beta)
        if retain_weight:
            kept_x, kept_y = next(retained)
            value = value + retain_weight * token_loss(model(kept_x), kept_y)
        return value

    descend(model, adamw(model, lr), forget.rebatched(batch_size), loss, epochs=epochs, rate=linear_decay)
    return TextRecipe(epochs=repair_epochs, lr=repair_lr)(model, retain) if repair_epochs else model


def text_method(unlearn: str | Callable[..., Any], **settings: Any) -> Method:
    """An unlearning method for language models, from a name, `module:function`, or a function.

    - `ga` minimises the mean log-probability of the forgotten spans.
    - `ga_gdr` minimises that, plus the loss on retained passages.
    - `npo` is negative preference optimisation (Zhang et al., 2024), which eases off on unlikely spans.

    Each runs AdamW on the last `span` (7) tokens of the forgotten passages for `epochs` (15) at `lr` (5e-5),
    in batches of `batch_size` (32). It then fine-tunes on the retained ones for `repair_epochs` (2) at
    `repair_lr` (5e-5). These defaults are RULI's for GPT-2. `beta` (0.1 for `npo`) and `retain_weight` (1 for
    `ga_gdr`) shape the objective. `tune` looks for `lr` within a factor of four.

    The settings are for these three alone. `identity`, `retrain` and your own function are as in `method`.
    """
    if not isinstance(unlearn, str) or ":" in unlearn or unlearn in _CONTROLS:
        return method(unlearn)
    if unlearn not in _OBJECTIVES:
        choices = [*_CONTROLS, *_OBJECTIVES]
        raise UlibError(f"{unknown('text method', unlearn, choices)} Or name your own as module:function.")
    defaults = _PUBLISHED | _OBJECTIVES[unlearn]
    for name, value in settings.items():
        if name not in defaults:
            raise unknown("setting", name, defaults)
        if not (value > 0 or (value == 0 and name in ("beta", "retain_weight", "repair_epochs"))):
            raise UlibError(f"{name} of {unlearn} cannot be {value}. Give a positive number.")
    chosen = defaults | settings
    return Method(unlearn, forget_spans, chosen, {"lr": (chosen["lr"] / 4, chosen["lr"] * 4)}, builtin=True)
