"""A black box's probabilities, as the readings that an audit takes from a classifier."""

import numpy as np
import torch

from ulib.fleet.outputs import read_classifier
from ulib.fleet.store import Arrays


def as_logits(probabilities: np.ndarray) -> torch.Tensor:
    """Finite logits. A forest's probabilities come in steps, so 0 counts as half of the smallest step."""
    smallest = probabilities[probabilities > 0].min(initial=0.02)
    return torch.from_numpy(np.log(probabilities.clip(min=smallest / 2)))


def read_probabilities(probabilities: np.ndarray, y: torch.Tensor) -> Arrays:
    """`signal` and `correct` for the classes numbered `y`, and `probs` just as the model gave them."""
    found = read_classifier(as_logits(probabilities), y)
    return {name: values.numpy() for name, values in found.items()} | {"probs": probabilities.astype("f4")}
