"""From signals to points, whose inner products are the similarity K and whose distances are √(2 − 2K)."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from ulib.behavior.signals import LEARNING, Signals
from ulib.errors import UlibError, unknown
from ulib.kernels.nearest import nearest

SignalWeights = Mapping[str, float] | Iterable[str]
SIMILARITIES = ("cosine", "euclidean", "rank")
_BLOCK_CELLS = 2**22


def embed(
    signals: Signals,
    reference: Any = slice(None),
    *,
    weights: SignalWeights | None = None,
    similarity: str = "cosine",
) -> Tensor:
    """One point an input, such that the inner product of two points is K = Σ weight · cosine over signals.

    Args:
        signals: As `read_signals` gives them.
        reference: The rows on which each signal is centred.
        weights: Signals' names, or names with weights. By default the learning signals count equally.
        similarity: `cosine`; `rank`, the cosine of each row's ranks; or `euclidean`, which keeps
            magnitudes and scales each signal as a whole.
    """
    if similarity not in SIMILARITIES:
        raise unknown("similarity", similarity, SIMILARITIES)
    shares = signal_shares([name for name in LEARNING if name in signals] if weights is None else weights)
    for name in shares.keys() - signals.keys():
        raise unknown("signal", name, signals)
    widths = [signals[name][0].size for name in shares]
    points = torch.empty(len(signals[next(iter(shares))]), sum(widths))
    for (name, share), part in zip(shares.items(), points.split(widths, 1), strict=True):
        part.copy_(torch.from_numpy(signals[name]).reshape(part.shape))
        if signals[name].ndim == 3 and similarity != "euclidean":
            _to_unit(part.view(signals[name].shape))
        part -= part[reference].mean(0)
        if similarity == "rank":
            part.copy_(torch.from_numpy(rankdata(part.numpy(), axis=1) - (part.shape[1] + 1) / 2))
        if similarity == "euclidean":
            part /= part[reference].square().sum(1).mean().sqrt().clamp_min(1e-12)
        else:
            _to_unit(part)
        part *= share**0.5
    return points


def signal_shares(weights: SignalWeights) -> dict[str, float]:
    """The signals that count, with weights that sum to one."""
    names = [weights] if isinstance(weights, str) else weights
    given = dict(weights) if isinstance(weights, Mapping) else dict.fromkeys(names, 1.0)
    if not (all(weight >= 0 for weight in given.values()) and 0 < sum(given.values()) < np.inf):
        raise UlibError(f"Give at least one signal a positive weight and none a negative one, not {given}.")
    return {name: weight / sum(given.values()) for name, weight in given.items() if weight}


def _to_unit(rows: Tensor) -> None:
    rows /= torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(1e-12)


def distance_blocks(queries: Tensor, points: Tensor) -> Iterator[Tensor]:
    """The distances from `queries` to `points`, a few rows at a time."""
    norms = torch.linalg.vector_norm(points, dim=1).square()
    for block in queries.split(max(1, _BLOCK_CELLS // max(1, len(points)))):
        squares = torch.addmm(norms, block, points.T, alpha=-2).add_(block.square().sum(1, keepdim=True))
        yield squares.clamp_min_(0).sqrt_()


def neighbours(points: Tensor, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances to, and indices of, the `count` nearest other points of each of `rows`. Ties go by index."""
    keys, start = [], 0
    for block in distance_blocks(points[rows], points):
        block[np.arange(len(block)), rows[start : start + len(block)]] = torch.inf
        start += len(block)
        # The bits of a non-negative float sort as it does, which leaves room for the index below them.
        packed = block.view(torch.int32).long() << 32 | torch.arange(len(points), device=points.device)
        keys.append(packed.topk(min(count, len(points) - 1), largest=False).values.cpu())
    found = torch.cat(keys)
    return (found >> 32).int().view(torch.float32).numpy(), (found & 0xFFFFFFFF).numpy()


def farthest_first(points: Tensor, taken: Tensor, excluded: Any, count: int) -> list[int]:
    """`count` rows, none `excluded`, each the farthest from the points `taken` and the rows before it."""
    squares = nearest(points, taken)[0].square()
    squares[excluded] = -torch.inf
    rows = []
    norms = torch.linalg.vector_norm(points, dim=1).square()
    for _ in range(count):
        rows.append(row := int(squares.argmax()))
        squares = torch.minimum(squares, norms + norms[row] - 2 * (points @ points[row]))
        squares[row] = -torch.inf
    return rows


def sample_rows(count: int, most: int, seed: int) -> np.ndarray:
    """Every row, or `most` random ones, in order."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:most])
