"""What is read from a classifier's outputs."""

import torch
from torch import Tensor

from ulib.errors import UlibError


def logit_confidence(logits: Tensor, labels: Tensor) -> Tensor:
    """φ = log(p / (1 − p)) of the true class, from the logits in float64, where it cannot saturate."""
    logits, labels = logits.cpu().double(), labels.cpu()[:, None]
    return logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -torch.inf).logsumexp(1)


def read_classifier(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < max(2, int(labels.max()) + 1):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UlibError(f"The model must return a tensor of logits, [batch, classes], and returned {found}.")
    return {"signal": logit_confidence(logits, labels), "correct": logits.argmax(1) == labels}


def read_posteriors(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    return {**read_classifier(logits, labels), "probs": logits.float().softmax(1)}
