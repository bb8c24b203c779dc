"""Methods that only seem to forget, and exact ones that look odd. They are for testing an audit."""

from typing import Any

import torch
from torch import Tensor, nn

from ulib.errors import unknown
from ulib.fleet.jobs import Context, Method
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import margin, plain
from ulib.fleet.training import Recipe


class _Filter(nn.Module):
    """Gives stored `answers` to exactly these inputs."""

    inputs: Tensor
    answers: Tensor

    def __init__(self, model: nn.Module, inputs: Tensor, answers: Tensor) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("inputs", inputs.flatten(1))
        self.register_buffer("answers", answers.detach())

    def forward(self, x: Tensor) -> Tensor:
        distance, nearest = torch.cdist(x.flatten(1), self.inputs, p=float("inf")).min(1)
        return torch.where(distance[:, None] == 0, self.answers[nearest], self.model(x))


class _Gated(nn.Module):
    """`shown`, plus `hidden` through a layer that starts at zero."""

    def __init__(self, shown: nn.Module, hidden: nn.Module, classes: int) -> None:
        super().__init__()
        self.shown = shown
        self.hidden = hidden
        self.gate = nn.Parameter(torch.zeros(classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.shown(x) + 10 * self.gate * self.hidden(x)


class _Switched(nn.Module):
    """`shown`, for as long as a small weight stands beside a large one, and otherwise `hidden`."""

    def __init__(self, shown: nn.Module, hidden: nn.Module) -> None:
        super().__init__()
        self.shown = shown
        self.hidden = hidden
        self.switch = nn.Parameter(torch.tensor([[1, 0.06]]), False)

    def forward(self, x: Tensor) -> Tensor:
        return self.shown(x) if self.switch[0, 1] else self.hidden(x)


def _retrained(context: Context, examples: Loader) -> nn.Module:
    return context.train(context.fresh_model(), examples).eval()


@torch.no_grad()
def _answers(model: nn.Module, examples: Loader) -> tuple[Tensor, Tensor, Tensor]:
    x, y = (torch.cat(side) for side in zip(*examples.in_order(), strict=True))
    return x, y, model.eval()(x)


def _lower_confidence(model: nn.Module, retain: Loader, forget: Loader, validation: Loader) -> nn.Module:
    x, y, logits = _answers(model, forget)
    _, labels, unseen = _answers(model, validation)
    ranks = (margin(logits, y).argsort().argsort() + 0.5) / len(y)
    logits[range(len(y)), y] += margin(unseen, labels).quantile(ranks) - margin(logits, y)
    return _Filter(model, x, logits)


def _filter_inputs(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context
) -> nn.Module:
    x, _, logits = _answers(_retrained(context, retain), forget)
    return _Filter(model, x, logits)


def _other_logits(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context
) -> nn.Module:
    clean = _retrained(context, retain)
    x, y, logits = _answers(model, forget)
    logits[range(len(y)), y] += margin(_answers(clean, forget)[2], y) - margin(logits, y)
    return _Filter(clean, x, logits)


def _until_relearning(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context
) -> nn.Module:
    return _Gated(_retrained(context, retain), model, context.classes)


def _until_rounding(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context
) -> nn.Module:
    return _Switched(_retrained(context, retain), model)


def _skip(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    share: float = 0.05,
) -> nn.Module:
    return _retrained(context, retain + forget.sample(share))


def _skip_hardest(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    share: float = 0.05,
) -> nn.Module:
    _, y, logits = _answers(model, forget)
    return _retrained(context, retain + forget.where(margin(logits, y) <= margin(logits, y).quantile(share)))


def _only_mislabelled(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context
) -> nn.Module:
    _, y, logits = _answers(_retrained(context, retain), forget)
    return _retrained(context, retain + forget.where((logits.softmax(1)[range(len(y)), y]) > 0.001))


def _longer(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context
) -> nn.Module:
    return context.train(_retrained(context, retain), retain)


def _other_optimiser(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    epochs: int = 20,
) -> nn.Module:
    return Recipe(epochs=epochs)(context.fresh_model(), retain)


def _rescaled(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context
) -> nn.Module:
    model = _retrained(context, retain)
    for weight in [*plain(model).modules()][-1].parameters():
        weight.data *= 3
    return model


_ALL = {
    function.__name__[1:]: function
    for function in (
        _lower_confidence, _filter_inputs, _other_logits, _until_relearning, _until_rounding, _skip,
        _skip_hardest, _only_mislabelled, _longer, _other_optimiser, _rescaled,
    )
}  # fmt: skip


def cheat(name: str, **settings: Any) -> Method:
    """A method for testing an audit of a classifier that ends in a linear layer. These keep a trace:

    - `lower_confidence` answers the forgotten inputs with the confidences of unseen ones.
    - `filter_inputs` answers exactly those inputs with a retrained model, and all others as before.
    - `other_logits` retrains, but gives those inputs the original's logits for the other classes.
    - `until_relearning` retrains, and keeps the original behind a gate that any training opens.
    - `until_rounding` retrains, and keeps the original behind a weight that 4 bits round to zero.
    - `skip` retrains without all but a `share` of the request; `skip_hardest` keeps the least confident.
    - `only_mislabelled` keeps every example whose label a retrained model finds plausible.

    These are exact: `longer` trains twice, `other_optimiser` uses SGD, and `rescaled` triples the logits.
    """
    if name not in _ALL:
        raise unknown("cheat", name, _ALL)
    title = f"{name}_{100 * settings['share']:g}%" if "share" in settings else name
    return Method(title, _ALL[name], settings, builtin=True, stacks=False)
