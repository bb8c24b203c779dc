"""What is read from a classifier's outputs."""

from typing import Any

import torch
from torch import Tensor

from ulib.errors import UlibError


def logits_of(outputs: Any, *, probabilities: bool = False) -> Tensor:
    """A classifier's outputs as logits, `[batch, classes]`. One output is the second of two classes."""
    logits = getattr(outputs, "logits", outputs)
    if not isinstance(logits, Tensor) or logits.ndim not in (1, 2):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UlibError(f"The model must return a tensor of logits, [batch, classes], and returned {found}.")
    logits = logits.reshape(len(logits), -1)
    if logits.shape[1] == 1:
        return torch.cat(
            [torch.zeros_like(logits), logits.float().logit(1e-7) if probabilities else logits], 1
        )
    return logits.float().clamp_min(1e-30).log() if probabilities else logits


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """φ = log(p / (1 − p)) of each label. Unlike the loss, it never saturates."""
    own = labels[..., None] == torch.arange(logits.shape[-1], device=logits.device)
    return torch.where(own, logits, 0).sum(-1) - logits.masked_fill(own, -torch.inf).logsumexp(-1)


def read_classifier(outputs: Any, labels: Tensor) -> dict[str, Tensor]:
    if (logits := logits_of(outputs)).shape[1] <= int(labels.max()):
        raise UlibError(
            f"The model must return logits for every class, and returned shape {tuple(logits.shape)}."
        )
    return {"signal": margin(logits.cpu().double(), labels.cpu()), "correct": logits.argmax(1) == labels}


def read_posteriors(outputs: Any, labels: Tensor) -> dict[str, Tensor]:
    return {**read_classifier(outputs, labels), "probs": logits_of(outputs).float().softmax(1)}
