"""What is read from a classifier's outputs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ulib.errors import UlibError
from ulib.fleet.stack import Stack
from ulib.fleet.weights import modes_kept


class Logits(nn.Module):
    """A classifier that gives logits, `[batch, classes]`, whatever form its own outputs have.

    It shares the weights of `model`. `sample` is a batch of inputs, on which the form is found out.
    """

    def __init__(self, model: nn.Module, sample: Tensor) -> None:
        super().__init__()
        self.model, self.training, self.probabilities = model, model.training, False
        self._weight = [weight for weight in model.parameters() if weight.is_floating_point()][:1]
        # Looking would make a GPU wait, and a stack that ends in a linear layer needs no look.
        if not (isinstance(model, Stack) and isinstance([*model.modules()][-1], nn.Linear)):
            with modes_kept(self), suppress(UlibError):  # left to `forward`, since a control never calls it
                self.probabilities = self.eval()._gives_probabilities(sample)

    def forward(self, x: Tensor) -> Tensor:
        outputs = self._outputs(x)
        # Some models apply their softmax in evaluation mode only.
        probabilities = self.probabilities and (not self.model.training or _like_probabilities(outputs))
        return logits_of(outputs, probabilities=probabilities)

    def _outputs(self, x: Tensor) -> Tensor:
        x = x.to(self._weight[0].dtype) if self._weight and x.is_floating_point() else x
        outputs = output_tensor(self.model(x))
        if len(x) == 1 and outputs.ndim < 2:  # a squeeze() took the batch's axis
            return outputs.reshape(1, -1)
        if outputs.ndim not in (1, 2) or len(outputs) != len(x):
            raise UlibError(
                f"The model must return one row of logits an input, [batch, classes], and returned shape "
                f"{tuple(outputs.shape)} for {len(x)} inputs. Flatten or pool its outputs."
            )
        return outputs.reshape(len(x), -1)

    @torch.no_grad()
    def _gives_probabilities(self, sample: Tensor) -> bool:
        if not _like_probabilities(outputs := self._outputs(sample.clone())):
            return False
        if outputs.shape[1] > 1:
            return True
        with _Sigmoids() as sigmoids:  # one small logit lies between 0 and 1 too
            self._outputs(sample.clone())
        return len(sample) in sigmoids.sizes


class _Sigmoids(TorchFunctionMode):
    """Notes how many numbers go through each sigmoid, be it a layer or a call in `forward`."""

    def __init__(self) -> None:
        self.sizes: list[int] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if "sigmoid" in getattr(function, "__name__", ""):
            self.sizes.append(result.numel())
        return result


def _like_probabilities(outputs: Tensor) -> bool:
    rounding = max(1e-4, 2 * torch.finfo(outputs.dtype).eps) if outputs.is_floating_point() else 0
    whole = outputs.shape[1] == 1 or (outputs.float().sum(1) - 1).abs().max() <= rounding
    return bool(whole and outputs.min() >= 0 and outputs.max() <= 1)


def plain(model: Any) -> Any:
    """The model as its author wrote it."""
    return model.model if isinstance(model, Logits) else model


def output_tensor(outputs: Any) -> Tensor:
    found = outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", outputs)
    if not isinstance(found, Tensor):
        raise UlibError(
            f"The model must return a tensor of logits, or something with `logits`, and returned a "
            f"{type(outputs).__name__}. Wrap it in a module whose forward returns the logits alone."
        )
    return found


def logits_of(outputs: Any, *, probabilities: bool = False) -> Tensor:
    """A classifier's outputs as logits, `[batch, classes]`. One output is the second of two classes."""
    if (logits := output_tensor(outputs)).ndim not in (1, 2):
        raise UlibError(f"The model must return logits, [batch, classes], not shape {tuple(logits.shape)}.")
    logits = logits.reshape(len(logits), -1)
    if logits.shape[1] == 1:
        second = logits.float().logit(1e-7) if probabilities else logits
        return torch.cat([torch.zeros_like(logits), second], 1)
    least = 3e-8 if logits.dtype == torch.float16 else 1e-30  # float16 rounds anything smaller to 0
    return logits.float().clamp_min(least).log() if probabilities else logits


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
