"""What a model's learning says about each input: one vector an input for each signal."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import grad, vmap
from torch.nn.functional import softplus

from ulib.behavior.classifier import Checkpoint, Classifier, Weights, checked_inputs, checked_labels
from ulib.errors import UlibError, unknown
from ulib.fleet.outputs import margin
from ulib.kernels.device import without_tf32

Signals = dict[str, np.ndarray]

LEARNING = ("loss", "gradient", "jacobian", "interference")
PLAIN = ("input", "activation", "logits", "margin")
ANCHORS = 32
_CLASS_DIRECTIONS = 9


@torch.inference_mode(False)
@without_tf32()
def read_signals(
    model: nn.Module,
    inputs: Any,
    *,
    checkpoints: Sequence[Checkpoint] = (),
    labels: Any = None,
    names: Iterable[str] = LEARNING,
    anchors: Any = None,
    phases: int = 5,
    width: int = 512,
    seed: int = 0,
) -> Signals:
    """Read signals from a classifier, which is left unchanged: arrays by name, with one row an input.

    - `loss`: log(loss + 1e-6) at each checkpoint and at the end. Absent without checkpoints.
    - `gradient`: the sketched gradient of the margin log(p / (1 − p)), `[inputs, phases, width]`.
    - `jacobian`: the sketched derivative of the centred logits by the input. Absent for integer inputs.
    - `interference`: the fall in log loss after five steps on each anchor alone, from the middle checkpoint.
    - `input`, `activation` (what enters the last linear layer), `logits` and `margin`, for baselines.

    Args:
        checkpoints: Earlier states of `model`, oldest first, as modules or state dicts.
        labels: Class numbers. By default the model's own predictions, so that no label leaks.
        anchors: The inputs to step on, or how many of `inputs` to draw: by default 32. Rows from two calls
            are comparable only if they share anchors and `seed`.
        phases: At most this many checkpoints, evenly spread and ending with `model`, give gradients.
    """
    names = list(names)
    inputs = checked_inputs(inputs, "inputs")
    for name in set(names) - {*LEARNING, *PLAIN}:
        raise unknown("signal", name, LEARNING + PLAIN)
    if not len(inputs) or min(width, phases) < 1:
        raise UlibError("Reading signals needs at least one input, and a width and phases of at least 1.")
    if not isinstance(checkpoints, Sequence) or isinstance(checkpoints, str):
        raise UlibError("checkpoints must be a list of copies of the model or of its state_dict().")
    final = Classifier(model, inputs)
    logits = final.over(final, inputs)
    targets = logits.argmax(1) if labels is None else checked_labels(labels, len(inputs), final.classes)
    last = len(checkpoints)

    def at(stage: int) -> Classifier:
        return final if stage == last else Classifier(model, inputs, checkpoints[stage])

    def loss() -> Tensor:
        outputs = (stage.over(stage, inputs) for stage in map(at, range(last + 1)))
        return (torch.stack([softplus(-margin(z, targets)) for z in outputs], 1) + 1e-6).log()

    def gradient() -> Tensor:
        stages = np.unique(np.linspace(last, 0, phases).round().astype(int))
        sketches = torch.empty(len(inputs), len(stages), width)
        for phase, stage in enumerate(stages):
            sketches[:, phase] = gradient_sketch(at(stage), inputs, targets, width=width, seed=seed)
        return sketches

    def interfering() -> Tensor:
        chosen = pick_anchors(inputs, ANCHORS if anchors is None else anchors, seed)
        return interference(at(last // 2), inputs, targets, chosen, final.over(final, chosen).argmax(1))

    readers = {
        "loss": loss,
        "gradient": gradient,
        "jacobian": lambda: _jacobian_sketch(final, inputs, width=width, seed=seed),
        "interference": interfering,
        "input": lambda: inputs.reshape(len(inputs), -1).float().cpu(),
        "activation": lambda: _activations(final, inputs),
        "logits": lambda: logits,
        "margin": lambda: margin(logits, targets),
    }
    signals = {name: readers[name]().numpy() for name in names if can_read(name, inputs, checkpoints)}
    for name, values in {"logits": logits.numpy(), **signals}.items():
        if not np.isfinite(values).all():
            raise UlibError(f"The model's {name} values are not all finite. Did its training diverge?")
    return signals


def can_read(signal: str, inputs: Tensor, checkpoints: Sequence[Checkpoint]) -> bool:
    return {"loss": bool(checkpoints), "jacobian": inputs.is_floating_point()}.get(signal, True)


def pick_anchors(inputs: Tensor, anchors: Any, seed: int) -> Tensor:
    """`anchors` if they are inputs, and otherwise that many of `inputs`."""
    if not isinstance(anchors, int | np.integer):
        return checked_inputs(anchors, "anchors")
    if anchors < 2:
        raise UlibError(f"anchors must be at least 2, not {anchors}. Or leave interference out of signals.")
    return inputs[np.random.default_rng(seed).permutation(len(inputs))[:anchors]]


def interference(
    classifier: Classifier,
    inputs: Tensor,
    labels: Tensor,
    anchors: Tensor,
    anchor_labels: Tensor,
    *,
    steps: int = 5,
    gain: float = 0.2,
) -> Tensor:
    """How far each input's log loss falls after gradient descent on each anchor alone: `[inputs, anchors]`.

    Positive means that the two are learnt together. Each step is sized to add `gain` to the anchor's margin,
    so there is no learning rate to choose, and an anchor that is already learnt still moves the model.
    """

    def log_loss(weights: dict[str, Tensor]) -> Tensor:
        margins = classifier.over(lambda x, y: margin(classifier(x, weights), y), inputs, labels)
        return torch.where(margins > 20, -margins, softplus(-margins).log())

    after = []
    for anchor, label in zip(classifier.place(anchors), classifier.place(anchor_labels), strict=True):
        weights = classifier.weights
        for _ in range(steps):
            slopes = _margin_gradient(classifier, weights, anchor, label)
            rate = gain / (sum(slope.float().square().sum() for slope in slopes.values()) + 1e-12)
            weights = {name: weight + rate * slopes[name] for name, weight in weights.items()}
        after.append(log_loss(weights))
    return log_loss(classifier.weights)[:, None] - torch.stack(after, 1)


def _activations(classifier: Classifier, inputs: Tensor) -> Tensor:
    latest: list[Tensor] = []

    def keep(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        latest[:] = arguments[:1]

    def read(batch: Tensor) -> Tensor:
        classifier(batch)
        return latest[0].reshape(len(batch), -1).float()

    layers = [layer for layer in classifier.module.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise UlibError("The activation signal needs a model with an nn.Linear layer.")
    hooks = [layer.register_forward_pre_hook(keep) for layer in layers]
    activations = classifier.over(read, inputs)
    for hook in hooks:
        hook.remove()
    return activations


class Sketch:
    """A seeded linear map to `width` numbers that keeps inner products in expectation (a count sketch).

    Each coordinate is added, with a random sign, to one output. The error falls as 1/√width, as that of a
    dense random matrix does, at 1/width of the cost. The input comes in pieces of the given `sizes`.
    """

    def __init__(self, sizes: Iterable[int], width: int, seed: int, device: torch.device) -> None:
        generator = torch.Generator().manual_seed(seed)
        self.width = width
        # Folding at a prime keeps the rows of a layer, often a power of two long, from lining up.
        self.fold = next(n for n in range(width, 0, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        self.signs = [(torch.randint(2, (size,), generator=generator) * 2.0 - 1).to(device) for size in sizes]
        self.spare = [
            torch.randperm(width, generator=generator)[: len(signs) % self.fold].to(device)
            for signs in self.signs
        ]

    def __call__(self, pieces: Iterable[Tensor], rows: int) -> Tensor:
        total = self.signs[0].new_zeros(rows, self.width)
        for piece, signs, spare in zip(pieces, self.signs, self.spare, strict=True):
            signed = (piece.reshape(rows, -1) * signs).float()
            folded, rest = signed.tensor_split([len(signs) - len(spare)], 1)
            if folded.numel():
                total[:, : self.fold] += folded.unflatten(1, (-1, self.fold)).sum(1)
            total.index_add_(1, spare, rest)
        return total


def _margin_gradient(classifier: Classifier, weights: Weights, example: Tensor, label: Tensor) -> Weights:
    """The gradient of one example's margin, by ordinary autograd, which every model supports."""
    with torch.enable_grad():
        free = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        score = margin(classifier(example[None], free)[0], label)
        slopes = torch.autograd.grad(score, list(free.values()), materialize_grads=True)
    return dict(zip(free, slopes, strict=True))


def gradient_sketch(
    classifier: Classifier, inputs: Tensor, labels: Tensor, *, width: int = 512, seed: int = 0
) -> Tensor:
    """The sketched gradient of each example's margin with respect to the weights: `[inputs, width]`."""
    sizes = [weight.numel() for weight in classifier.weights.values()]
    sketch = Sketch(sizes, width, seed, classifier.device)

    def score(weights: Weights, example: Tensor, label: Tensor) -> Tensor:
        return margin(classifier(example[None], weights)[0], label)

    def together(x: Tensor, y: Tensor) -> Tensor:
        return sketch(vmap(grad(score), in_dims=(None, 0, 0))(classifier.weights, x, y).values(), len(x))

    def alone(x: Tensor, y: Tensor) -> Tensor:
        return sketch(_margin_gradient(classifier, classifier.weights, x[0], y[0]).values(), 1)

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            return classifier.over(together, inputs, labels, most=classifier.rows_for(sum(sizes)))
    except RuntimeError:
        # vmap refuses recurrent layers, and models that branch on their input.
        return classifier.over(alone, inputs, labels, most=1)


def _jacobian_sketch(classifier: Classifier, inputs: Tensor, *, width: int = 512, seed: int = 0) -> Tensor:
    """The sketched derivative of the centred logits with respect to the input: `[inputs, width]`.

    Up to ten classes every direction among the logits is followed, and beyond that nine random ones.
    """
    count = min(classifier.classes - 1, _CLASS_DIRECTIONS)
    draws = torch.randn(classifier.classes, count, generator=torch.Generator().manual_seed(seed))
    directions = torch.linalg.qr(draws - draws.mean(0)).Q.to(classifier.device)
    sketch = Sketch([inputs[0].numel()] * count, width, seed, classifier.device)

    def batch(x: Tensor) -> Tensor:
        # In evaluation mode examples don't interact, so one backward pass serves the whole batch.
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            # A copy, because a model may change its input in place.
            totals = (classifier(x.clone()) @ directions).sum(0)
            if not totals.requires_grad:
                return totals.new_zeros(len(x), width)
            slopes = [torch.autograd.grad(total, x, retain_graph=True)[0] for total in totals]
        return sketch(slopes, len(x))

    return classifier.over(batch, inputs)
