"""The controls, and methods that descend or ascend the cross-entropy."""

from itertools import chain, repeat

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ulib.fleet.jobs import Context
from ulib.fleet.loader import Loader, ShortEpochs
from ulib.fleet.training import adam, cosine, descend, sgd, trainable


def identity(model: nn.Module, retain: Loader, forget: Loader, validation: Loader) -> nn.Module:
    """Do nothing. An audit that cannot catch this has no power."""
    return model


def retrain(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context
) -> nn.Module:
    """Train a fresh model on the retained examples: exact unlearning, and every audit's null."""
    return context.train(context.fresh_model(), retain)


def short_retrain(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    share: float = 0.2,
) -> nn.Module:
    """Retrain for a `share` of the original's steps. This is exact, so a method of that cost must beat it."""
    return context.train(context.fresh_model(), ShortEpochs(retain, share))


def shrink_finetune(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    keep: float = 0.3,
    share: float = 0.2,
) -> nn.Module:
    """Move the weights towards a fresh model's, then train for a `share` of the original's steps.

    Each weight keeps the part `keep` of its distance from the fresh one (after Siddiqui et al., 2025).
    """
    with torch.no_grad():
        for weight, fresh in zip(trainable(model), trainable(context.fresh_model()), strict=True):
            weight.lerp_(fresh, 1 - keep)
    return context.train(model, ShortEpochs(retain, share))


def finetune(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, lr: float = 0.02, epochs: int = 5
) -> nn.Module:
    """Go on training on the retained examples, with cosine decay."""
    return descend(model, sgd(model, lr), retain, epochs=epochs, rate=cosine)


def randlabel(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    lr: float = 1e-4,
    epochs: int = 3,
) -> nn.Module:
    """Train on the retained examples and the forgotten ones under wrong labels (Graves et al., 2021)."""
    wrong = (forget.labels + 1 + forget.random_integers(context.classes - 1)) % context.classes
    return descend(model, adam(model, lr), retain + forget.relabelled(wrong), epochs=epochs)


def l1_sparse(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    lr: float = 0.01,
    gamma: float = 3e-4,
    epochs: int = 10,
) -> nn.Module:
    """Finetune under an ℓ1 penalty that grows from 0 towards `2 * gamma` (Jia et al., 2023)."""
    weights = iter([2 * gamma * epoch / epochs for epoch in range(epochs) for _ in range(len(retain))])

    def penalised(x: Tensor, y: Tensor) -> Tensor:
        norm = torch.stack([parameter.abs().sum() for parameter in model.parameters()]).sum()
        return cross_entropy(model(x), y) + next(weights) * norm

    return descend(model, sgd(model, lr), retain, penalised, epochs=epochs, rate=cosine)


def ga(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    lr: float = 1e-3,
    epochs: int = 10,
    batch_size: int = 50,
) -> nn.Module:
    """Gradient ascent on the forgotten examples. The objective is unbounded, so it can diverge."""
    batches = forget.rebatched(batch_size)
    return descend(model, sgd(model, lr), batches, lambda x, y: -cross_entropy(model(x), y), epochs=epochs)


def ga_plus(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    lr: float = 1e-3,
    epochs: int = 10,
    repair_lr: float = 0.01,
    repair_epochs: int = 4,
    batch_size: int = 50,
) -> nn.Module:
    """Gradient ascent, then Finetune to repair the damage."""
    ga(model, retain, forget, validation, lr=lr, epochs=epochs, batch_size=batch_size)
    return finetune(model, retain, forget, validation, lr=repair_lr, epochs=repair_epochs)


def neggrad_plus(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    lr: float = 5e-4,
    beta: float = 0.9,
    epochs: int = 10,
    batch_size: int = 64,
) -> nn.Module:
    """Each step minimises `beta` × retain loss − (1 − `beta`) × forget loss (Kurmanji et al., 2023).

    An epoch is one pass over the forgotten examples.
    """
    retained = chain.from_iterable(repeat(retain.rebatched(batch_size)))

    def balanced(x: Tensor, y: Tensor) -> Tensor:
        kept_x, kept_y = next(retained)
        return beta * cross_entropy(model(kept_x), kept_y) - (1 - beta) * cross_entropy(model(x), y)

    return descend(model, sgd(model, lr), forget.rebatched(batch_size), balanced, epochs=epochs, rate=cosine)
