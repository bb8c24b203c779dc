"""Per-example derivatives, with respect to the weights or the input, sketched to a fixed width."""

import math
import warnings
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.func import grad, vmap

from ulib.behavior.classifier import Classifier, Weights, margin

_CLASS_DIRECTIONS = 9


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
            folded, rest = (
                (piece.reshape(rows, -1) * signs).float().tensor_split([len(signs) - len(spare)], 1)
            )
            if folded.numel():
                total[:, : self.fold] += folded.unflatten(1, (-1, self.fold)).sum(1)
            total.index_add_(1, spare, rest)
        return total


def margin_gradient(classifier: Classifier, weights: Weights, example: Tensor, label: Tensor) -> Weights:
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
        return sketch(margin_gradient(classifier, classifier.weights, x[0], y[0]).values(), 1)

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            return classifier.over(together, inputs, labels, most=classifier.rows_for(sum(sizes)))
    except RuntimeError:
        # vmap refuses recurrent layers, and models that branch on their input.
        return classifier.over(alone, inputs, labels, most=1)


def jacobian_sketch(classifier: Classifier, inputs: Tensor, *, width: int = 512, seed: int = 0) -> Tensor:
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
