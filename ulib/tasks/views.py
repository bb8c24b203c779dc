"""The places where a network's trace of an example can hide. No view knows which examples were trained on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ulib.fleet.jobs import Read
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import logits_of
from ulib.fleet.seeds import seeded
from ulib.fleet.training import adam, descend
from ulib.fleet.weights import copy_model

_NOISES = (0.03, 0.1, 0.2, 0.3)  # of each feature's deviation, or the share of tokens that are swapped
_RELEARNING_STEPS = 100


def output_shape(outputs: Any, labels: Tensor) -> dict[str, Tensor]:
    """What a classifier's whole answer says besides the label's margin."""
    logits = logits_of(outputs).float()
    own = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    others, level = logits[~own].view(len(logits), -1).sort(1).values, logits.mean(1)
    return {
        "entropy": torch.special.entr(logits.softmax(1)).sum(1),
        "level": level,
        "label": logits[own] - level,
        "rival": others[:, -1] - level,
        "spread": torch.special.entr(others.softmax(1)).sum(1),
    }


@dataclass(frozen=True)
class Views:
    """Reads as `read` does, and looks more closely at the first `targets` rows.

    Attributes:
        shape: More numbers for each example, from the same outputs.
        loss: Of outputs and labels, for relearning.
        rate: Relearning's step, as a share of a typical weight.
    """

    read: Read
    targets: int
    shape: Read | None
    loss: Callable[[Any, Tensor], Tensor]
    rate: float

    def __call__(self, outputs: Any, y: Tensor) -> Any:
        return self.read(outputs, y)

    def inspect(self, model: nn.Module, rows: Loader, retained: Loader) -> dict[str, Tensor]:
        """Each view of the targets. One that does not fit this model is NaN."""
        targets = replace(rows, rows=rows.rows[:, : self.targets], labels=rows.labels[:, : self.targets])
        shapes = [self.shape(model(x), y) for x, y in targets] if self.shape else [{}]
        views = {f"output {name}": torch.cat([part[name] for part in shapes]) for name in shapes[0]}
        probes: dict[str, Callable[[], Tensor]] = {
            "neighbours": lambda: torch.stack([self._signal(model, _near(targets, n)) for n in _NOISES]).mean(
                0
            ),
            "relearning": lambda: self._signal(self._relearnt(model, retained), iter(targets)),
            "8_bits": lambda: self._signal(_rounded(model, 8), iter(targets)),
            "4_bits": lambda: self._signal(_rounded(model, 4), iter(targets)),
        }
        for name, probe in probes.items():
            try:
                with seeded(0):
                    views[name] = probe()
            except torch.OutOfMemoryError:
                raise
            except Exception:  # an unlearning function may return any module, such as one without weights
                views[name] = torch.full((self.targets,), torch.nan)
        return {f"view {name}": view.cpu().float() for name, view in views.items()}

    def _signal(self, model: nn.Module, batches: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
        return torch.cat([self.read(model(x), y)["signal"] for x, y in batches])

    def _relearnt(self, model: nn.Module, retained: Loader) -> nn.Module:
        model = copy_model(model)
        typical = torch.stack([weight.float().square().mean().sqrt() for weight in _matrices(model)]).median()
        batches = retained.sample(min(1, _RELEARNING_STEPS / len(retained)))
        optimizer = adam(model, self.rate * float(typical))
        return descend(model, optimizer, batches, lambda x, y: self.loss(model(x), y)).eval()


def _near(targets: Loader, noise: float) -> Iterator[tuple[Tensor, Tensor]]:
    for x, y in targets:
        if x.is_floating_point():
            yield x + noise * x.std(0, correction=0) * torch.randn_like(x), y
        else:
            yield torch.where(torch.rand(x.shape, device=x.device) < noise, x.roll(1, 0), x), y


def _rounded(model: nn.Module, bits: int) -> nn.Module:
    """Each row of weights on an even grid out to its largest, as quantisers put them."""
    model = copy_model(model)
    for weight in _matrices(model):
        step = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True) / (2 ** (bits - 1) - 1)
        weight.copy_((weight / step).nan_to_num().round() * step)
    return model


def _matrices(model: nn.Module) -> list[Tensor]:
    if not (matrices := [weight.detach() for weight in model.parameters() if weight.ndim > 1]):
        raise TypeError("the model has no matrix of weights")
    return matrices
