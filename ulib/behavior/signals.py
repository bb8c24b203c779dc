"""What a model's learning says about each input: one vector an input for each signal."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ulib.behavior.classifier import Checkpoint, Classifier, as_inputs, as_labels, margin
from ulib.behavior.gradients import gradient_sketch, jacobian_sketch, margin_gradient
from ulib.errors import UlibError, unknown
from ulib.kernels.device import without_tf32

Signals = dict[str, np.ndarray]

LEARNING = ("loss", "gradient", "jacobian", "interference")
PLAIN = ("input", "activation", "logits")
ANCHORS = 32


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
    - `input`, `activation` (what enters the last linear layer) and `logits`, for baselines.

    Args:
        checkpoints: Earlier states of `model`, oldest first, as modules or state dicts.
        labels: Class numbers. By default the model's own predictions, so that no label leaks.
        anchors: The inputs to step on, by default `pick_anchors(inputs)`. Rows from two calls are comparable
            only if they share anchors and `seed`.
        phases: At most this many checkpoints, evenly spread and ending with `model`, give gradients.
    """
    names, inputs = list(names), as_inputs(inputs, "inputs")
    for name in set(names) - {*LEARNING, *PLAIN}:
        raise unknown("signal", name, LEARNING + PLAIN)
    if not len(inputs) or min(width, phases) < 1:
        raise UlibError("Reading signals needs at least one input, and a width and phases of at least 1.")
    if not isinstance(checkpoints, Sequence) or isinstance(checkpoints, str):
        raise UlibError("checkpoints must be a list of copies of the model or of its state_dict().")
    final = Classifier(model, inputs)
    logits = final.over(final, inputs)
    targets = logits.argmax(1) if labels is None else as_labels(labels, len(inputs), final.classes)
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
        chosen = pick_anchors(inputs, seed=seed) if anchors is None else as_inputs(anchors, "anchors")
        return interference(at(last // 2), inputs, targets, chosen, final.over(final, chosen).argmax(1))

    readers = {
        "loss": loss,
        "gradient": gradient,
        "jacobian": lambda: jacobian_sketch(final, inputs, width=width, seed=seed),
        "interference": interfering,
        "input": lambda: inputs.reshape(len(inputs), -1).float().cpu(),
        "activation": lambda: _activations(final, inputs),
        "logits": lambda: logits,
    }
    absent = {"loss": not checkpoints, "jacobian": not inputs.is_floating_point()}
    signals = {name: readers[name]().numpy() for name in names if not absent.get(name)}
    for name, values in {"logits": logits.numpy(), **signals}.items():
        if not np.isfinite(values).all():
            raise UlibError(f"The model's {name} values are not all finite. Did its training diverge?")
    return signals


def pick_anchors(inputs: Tensor, count: int = ANCHORS, *, seed: int = 0) -> Tensor:
    return inputs[np.random.default_rng(seed).permutation(len(inputs))[:count]]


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
            slopes = margin_gradient(classifier, weights, anchor, label)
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
