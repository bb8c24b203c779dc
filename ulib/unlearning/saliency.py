"""Methods that change only the weights that matter most to the forgotten examples."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ulib.fleet.jobs import Context
from ulib.fleet.loader import Loader
from ulib.fleet.training import descend, sgd, trainable
from ulib.unlearning.baselines import finetune


def _gradients(model: nn.Module, loader: Loader) -> Iterator[Tensor]:
    """The gradient of each batch's mean loss in evaluation mode, `[models, weights]`."""
    model.eval()
    # cuDNN differentiates a recurrent layer only in training mode.
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in model.modules())
    for x, y in loader:
        with torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext():
            parts = torch.autograd.grad(cross_entropy(model(x), y), trainable(model), materialize_grads=True)
        yield torch.cat([part.reshape(loader.models, -1) for part in parts], 1)


def _per_parameter(flat: Tensor, model: nn.Module) -> list[tuple[nn.Parameter, Tensor]]:
    parts = flat.split([parameter.numel() // len(flat) for parameter in trainable(model)], 1)
    return [(p, part.reshape(p.shape)) for p, part in zip(trainable(model), parts, strict=True)]


def importance(model: nn.Module, loader: Loader) -> Tensor:
    """The mean over batches of the squared gradient. It depends on the batch size, unlike the Fisher."""
    return sum((gradient.square() for gradient in _gradients(model, loader)), torch.zeros(())) / len(loader)


def dampening(overall: Tensor, forgotten: Tensor, alpha: float, strength: float) -> Tensor:
    """SSD's factor for each weight, from its importance to all the data and to the forgotten part."""
    return torch.where(forgotten > alpha * overall, (strength * overall / forgotten).clamp(max=1), 1)


def ssd(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    alpha: float = 10.0,
    strength: float = 1.0,
) -> nn.Module:
    """Selective synaptic dampening (Foster et al., 2023): shrink the weights that are `alpha` times more
    important to the forgotten examples than to all. `strength` is the paper's λ."""
    overall = importance(model, retain + forget)
    forgotten = importance(model, forget)
    context.record("selected", (forgotten > alpha * overall).float().mean(1))
    for parameter, factor in _per_parameter(dampening(overall, forgotten, alpha, strength), model):
        parameter.data.mul_(factor)
    return model


def ssd_ft(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    alpha: float = 10.0,
    strength: float = 1.0,
    lr: float = 0.02,
    epochs: int = 5,
) -> nn.Module:
    """SSD, then Finetune. It records the share of weights `selected`: at 0 it is only Finetune."""
    ssd(model, retain, forget, validation, context=context, alpha=alpha, strength=strength)
    return finetune(model, retain, forget, validation, lr=lr, epochs=epochs)


def salun(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    lr: float = 0.013,
    share: float = 0.5,
    epochs: int = 10,
    together: bool | None = None,
) -> nn.Module:
    """Saliency unlearning (Fan et al., 2024): teach random labels on the forgotten examples and the true ones
    on the rest, moving only the `share` of weights with the largest forget gradient.

    An epoch shuffles both sets `together`, or takes the forgotten one first. By default it follows the
    authors, who do the first on CIFAR-100 and Tiny ImageNet, and the second on datasets of ten classes.
    """
    saliency = sum(_gradients(model, forget), torch.zeros(())).abs()
    top = saliency.topk(round(share * saliency.shape[1]), sorted=False).indices
    salient = torch.zeros_like(saliency, dtype=torch.bool).scatter(1, top, True)
    anchors = [
        (parameter, free, parameter.detach().clone()) for parameter, free in _per_parameter(salient, model)
    ]

    def hold_the_rest(*_: object) -> None:
        """Masking gradients would not do, as weight decay moves a weight whose gradient is zero."""
        for parameter, free, start in anchors:
            parameter.data.copy_(torch.where(free, parameter.data, start))

    optimizer = sgd(model, lr)
    optimizer.register_step_post_hook(hold_the_rest)
    together = context.classes > 10 if together is None else together
    for _ in range(epochs):
        wrong = forget.relabelled(forget.random_integers(context.classes))
        for batches in [retain + wrong] if together else [wrong, retain]:
            descend(model, optimizer, batches)
    return model
