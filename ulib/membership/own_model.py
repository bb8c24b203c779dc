"""What both audits must find out about a user's model, and how they train it when they are not told."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ulib.data.dataset import Dataset, as_inputs
from ulib.errors import UlibError
from ulib.fleet import Loader, Recipe, derive_seed
from ulib.fleet.jobs import Train
from ulib.fleet.readings import read_classifier
from ulib.fleet.seeds import seeded
from ulib.fleet.training import adam, descend, warm_cosine
from ulib.report import Report, mean_interval
from ulib.report.verdict import INCONCLUSIVE, PASS

Factory = Callable[[], nn.Module]
_STEPS = 600
_SMALL = 500_000  # parameters
_STARTS, _START_ROWS = 6, 512


@dataclass(frozen=True, kw_only=True)
class AdamRecipe(Recipe):
    """Adam, which unlike SGD trains most models at one rate, however their inputs are scaled."""

    def __call__(self, model: nn.Module, loader: Loader) -> nn.Module:
        return descend(model, adam(model, self.lr), loader, epochs=self.epochs, rate=warm_cosine)


def build(factory: Factory, number: int = 0) -> nn.Module:
    with seeded(derive_seed(number)):
        model = factory() if callable(factory) and not isinstance(factory, nn.Module) else None
    if not isinstance(model, nn.Module):
        raise UlibError(
            "model_factory must be a function that builds a fresh nn.Module, such as `lambda: Net()`."
        )
    return model


def checked(factory: Factory, x: Tensor) -> Factory:
    """`factory`, which must not hand out the same weights twice, with any lazy layers sized for `x`."""
    first, second = build(factory), build(factory, 1)
    if {id(weight) for weight in first.parameters() if weight.requires_grad} & set(
        map(id, second.parameters())
    ):
        raise UlibError(
            "model_factory returns the same weights each time, so every model would carry on from the last. "
            "Build the layers inside it, as in `lambda: Net()`, or return a `copy.deepcopy`."
        )
    if any(nn.parameter.is_lazy(tensor) for tensor in (*first.parameters(), *first.buffers())):
        return partial(_run_once, factory, torch.zeros_like(as_inputs(suited(x[:2], first))))
    return factory


def _run_once(factory: Factory, x: Tensor) -> nn.Module:
    model = factory()
    with torch.no_grad():
        model.eval()(x)
    return model.train()


def is_small(model: nn.Module) -> bool:
    return sum(weight.numel() for weight in model.parameters()) <= _SMALL


def suited(x: Tensor, model: nn.Module) -> Tensor:
    """`x` in the type that `model` takes: whole numbers for an embedding, else that of its weights."""
    if not x.is_floating_point() and any(
        isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in model.modules()
    ):
        return x.long()
    dtype = next((weight.dtype for weight in model.parameters()), torch.float32)
    return x if x.dtype == torch.uint8 and dtype == torch.float32 else as_inputs(x).to(dtype)


@torch.no_grad()
def outputs_of(model: nn.Module, x: Tensor, device: str = "cpu", batch_size: int = 128) -> Tensor:
    """The logits in evaluation mode. `model` is moved to `device`."""
    model.to(device).eval()
    parts = []
    for batch in x.split(batch_size):
        try:
            logits = model(as_inputs(batch.to(device, copy=True)))
        except Exception as error:
            error.add_note(f"The model was given a batch of your inputs, of shape {list(batch.shape)}.")
            raise
        read_classifier(logits, torch.zeros(len(batch), dtype=torch.int64, device=device))
        parts.append(logits.cpu())
    return torch.cat(parts)


def training(
    model: nn.Module, rows: int, batch_size: int, train: Train | None, epochs: int | None, lr: float | None
) -> tuple[Train, str]:
    """The user's training function or the default one, and its description."""
    if train is None:
        batches = -(-rows // max(batch_size, 1))
        recipe = AdamRecipe(
            epochs=min(max(round(_STEPS / batches), 10), 100) if epochs is None else epochs,
            lr=(1e-2 if is_small(model) else 1e-3) if lr is None else lr,
            weight_decay=0,
        )
        return recipe, f"Adam at {recipe.lr:g} with cosine decay, for {recipe.epochs} epochs"
    if not callable(train):
        raise UlibError(f"train must be a function f(model, loader) -> model, not {train!r}.")
    given: dict[str, Any] = {name: v for name, v in {"epochs": epochs, "lr": lr}.items() if v is not None}
    if isinstance(train, Recipe):
        changed = replace(train, **given)
        return changed, repr(changed)
    taken = {name: value for name, value in given.items() if name in inspect.signature(train).parameters}
    for name in given.keys() - taken.keys():
        warnings.warn(f"{name} is ignored, because your train function has no such parameter.", stacklevel=3)
    description = f"your function {getattr(train, '__name__', '')}".strip()
    return (partial(train, **taken) if taken else train), description


def check_start(
    report: Report, factory: Factory, data: Dataset, rows: np.ndarray, declared: bool, device: str
) -> None:
    """Withhold PASS if untrained models already know `rows`, which no control could reveal."""
    if declared:
        report.notes.append("You declared that the factory's starting weights never saw the audited data.")
        return
    rows = np.random.default_rng(0).permutation(rows)[:_START_ROWS]
    y = data.y[rows]
    accuracies, weights = [], []
    for number in range(_STARTS):
        model = build(factory, number)
        correct = outputs_of(model, data.x[rows], device).argmax(1) == y
        accuracies.append(np.mean([correct[y == label].float().mean() for label in y.unique()]))
        weights.append([float(w.detach().std()) for w in model.parameters() if w.ndim > 1 and w.numel() > 1])
    start, chance = mean_interval(accuracies), 1 / len(y.unique())
    report.provenance["starting_accuracy"] = start.value
    if start.low > chance + min(0.1, 2 * chance) + 2 * np.sqrt(chance * (1 - chance) / len(rows)):
        reason = (
            f"Before any training, the factory's models are right on {start.value:.0%} of the data, where "
            f"chance is {chance:.0%}. If their weights saw these examples, even Retrain would remember them, "
            "so there can be no PASS. If you know that they did not, pass clean_start=True."
        )
        if report.verdict == PASS:
            report.verdict, report.reasons = INCONCLUSIVE, []
        report.reasons.append(reason)
    elif any(first == second != 0 for first, second in zip(weights[0], weights[1], strict=False)):
        report.notes.append(
            "Some of the factory's weights are the same for every seed, as pretrained ones are. Whatever "
            "they already know of the data is invisible to this audit."
        )
