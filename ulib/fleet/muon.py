"""Training by orthogonalised updates, which takes a small CNN to a useful accuracy in few epochs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ulib.fleet.loader import Loader
from ulib.fleet.training import Recipe, descend, trainable

_MOMENTUM, _SMOOTHING = 0.7, 0.2
_OTHERS = 0.05  # the step of each bias, gain and dense weight, as a share of lr


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values moved towards 1 by three Newton-Schulz steps (Jordan, 2024)."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix


class _Muon(torch.optim.Optimizer):
    """PyTorch's own Muon takes matrices only, so neither convolutions nor biases."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        lr, weights = self.param_groups[0]["lr"], self.param_groups[0]["params"]
        for weight in (weight for weight in weights if weight.grad is not None):
            average = self.state[weight].setdefault("average", torch.zeros_like(weight))
            ahead = weight.grad.lerp(average.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            if weight.ndim > 2:  # at a fixed norm, lr is the angle of a step
                weight.mul_(len(weight) ** 0.5 / weight.norm())
                weight.sub_(orthogonalised(ahead.flatten(1)).view_as(weight), alpha=lr)
            else:
                weight.sub_(ahead / (ahead.square().mean().sqrt() + 1e-12), alpha=lr * _OTHERS)


@dataclass(frozen=True, kw_only=True)
class MuonRecipe(Recipe):
    """Muon with label smoothing and a rate that falls to 0 in a line, for CNNs with batch norm.

    It holds each convolution at a fixed norm in place of `weight_decay`.
    """

    lr: float = 0.2
    weight_decay: float = 0.0
    stacks = False

    def __call__(self, model: nn.Module, loader: Loader) -> nn.Module:
        def smoothed(x: Tensor, y: Tensor) -> Tensor:
            return cross_entropy(model(x), y, label_smoothing=_SMOOTHING)

        optimizer = _Muon(trainable(model), {"lr": self.lr})
        return descend(model, optimizer, loader, smoothed, epochs=self.epochs, rate=lambda done: 1 - done)
