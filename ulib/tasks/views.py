"""The places where a network's trace of an example can hide. No view knows which examples were trained on.

A view is left out only if it cannot apply to the model. Any other failure stops the audit, because the
missing view may be the one that shows the leak.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ulib.errors import UlibError
from ulib.fleet.loader import Loader
from ulib.fleet.networks import ReadBatch
from ulib.fleet.outputs import logits_of
from ulib.fleet.seeds import seeded
from ulib.fleet.store import Arrays
from ulib.fleet.training import adam, descend, trainable
from ulib.fleet.weights import copy_model

ALTERED_COPIES = ("relearning", "8_bits", "4_bits")  # the views that read the signal of a changed model
RELEARNING_STEPS = 100
_NOISES = (0.03, 0.1, 0.2, 0.3)  # of each feature's deviation, or the share of tokens that are swapped


def output_shape(outputs: Any, labels: Tensor) -> dict[str, Tensor]:
    """What a classifier's whole answer says besides the label's margin."""
    logits = logits_of(outputs).float()
    own = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    others = logits[~own].view(len(logits), -1).sort(1).values
    level = logits.mean(1)
    return {
        "entropy": torch.special.entr(logits.softmax(1)).sum(1),
        "level": level,
        "label": logits[own] - level,
        "rival": others[:, -1] - level,
        "spread": torch.special.entr(others.softmax(1)).sum(1),
    }


@dataclass(frozen=True)
class Views:
    """Looks at a network's whole outputs, at inputs near the examples, and at altered copies of it.

    Attributes:
        read: Gives each example's `signal`.
        shape: Gives more numbers for each example, from the model's whole outputs.
        loss: Of a model, inputs and labels, for relearning.
        rate: Relearning's step, as a share of a typical weight.
        optimizer: Of a model and a step size, for relearning.
    """

    read: ReadBatch
    shape: ReadBatch
    loss: Callable[[nn.Module, Tensor, Tensor], Tensor]
    rate: float
    optimizer: Callable[[nn.Module, float], torch.optim.Optimizer] = adam

    def __call__(self, model: nn.Module, viewed: Loader, retained: Loader) -> Arrays:
        def signal(of: nn.Module, batches: Iterable[tuple[Tensor, Tensor]] = viewed) -> np.ndarray:
            return _joined(self.read(of, x, y)["signal"] for x, y in batches)

        shapes = [self.shape(model, x, y) for x, y in viewed]
        views = {f"output {name}": _joined(batch[name] for batch in shapes) for name in shapes[0]}
        with seeded(0):
            views["neighbours"] = np.mean([signal(model, _near(viewed, noise)) for noise in _NOISES], axis=0)
        if not _matrices(model):  # there is nothing to train or to round
            return views
        return views | self.of_altered_copies(partial(copy_model, model), signal, retained)

    def of_altered_copies(
        self, copy: Callable[[], nn.Module], score: Callable[[nn.Module], np.ndarray], retained: Loader
    ) -> Arrays:
        """The `score` of a model after relearning on `retained`, and with weights rounded to 8 and to 4 bits.

        `copy` gives the model anew each time. One copy is in memory at once.
        """
        views = {}
        if len(retained) and _has_gradient(copy(), self.loss, retained):
            with seeded(0):
                views["relearning"] = score(self._relearnt(_thawed(copy()), retained))
        for bits in (8, 4):
            with seeded(0):
                views[f"{bits}_bits"] = score(_rounded(copy(), bits))
        failed = [name for name, view in views.items() if not np.isfinite(view).any()]
        if failed and np.isfinite(score(copy())).any():
            raise UlibError(
                f"The view {failed[0]} gives no finite number for this model, and a leak could hide there. "
                "Look for weights or gradients that are not finite, as in a branch that its answers ignore."
            )
        return views

    def _relearnt(self, model: nn.Module, retained: Loader) -> nn.Module:
        sizes = [weight.float().square().mean().sqrt().cpu() for weight in _matrices(model)]
        optimizer = self.optimizer(model, self.rate * float(torch.stack(sizes).median()))
        batches = retained.sample(min(1, RELEARNING_STEPS / len(retained)))
        return descend(model, optimizer, batches, partial(self.loss, model)).eval()


def _has_gradient(model: nn.Module, loss: Callable[..., Tensor], examples: Loader) -> bool:
    """A model that answers from a table, or with quantised layers, has none."""
    x, y = next(iter(examples.in_order()))
    with torch.enable_grad():
        return loss(_thawed(model), x[:2], y[:2]).requires_grad


def _joined(batches: Iterable[Tensor]) -> np.ndarray:
    return torch.cat([batch.cpu().float() for batch in batches]).numpy()


def _near(targets: Loader, noise: float) -> Iterator[tuple[Tensor, Tensor]]:
    for x, y in targets:
        if x.is_floating_point():
            yield x + noise * x.std(0, correction=0) * torch.randn_like(x), y
        else:
            yield torch.where(torch.rand(x.shape, device=x.device) < noise, x.roll(1, 0), x), y


def _thawed(model: nn.Module) -> nn.Module:
    """Freezing every weight does not stop whoever holds the model from training it."""
    if not trainable(model):
        for weight in model.parameters():
            weight.requires_grad_(weight.is_floating_point())
    return model


def _rounded(model: nn.Module, bits: int) -> nn.Module:
    """Each row of weights on an even grid out to its largest, as quantisers put them."""
    for weight in _matrices(model):
        step = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True) / (2 ** (bits - 1) - 1)
        weight.copy_((weight / step).nan_to_num().round() * step)
    return model


def _matrices(model: nn.Module) -> list[Tensor]:
    weights = (weight.detach() for weight in model.parameters())
    return [weight for weight in weights if weight.ndim > 1 and weight.is_floating_point() and weight.numel()]
