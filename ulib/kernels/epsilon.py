"""The threshold sweep behind per-example ε, as the NeurIPS 2023 unlearning competition defines it.

The competition tries 160,000 intervals and some thousand thresholds on each example. Attacks that accept the
same samples have the same error rates, so only one of each kind is evaluated here.
"""

import numpy as np
import torch

from ulib.kernels.device import fused_kernels, kernel_device

LARGEST = 50.0
_STEPS = 399  # between the 400 points of a grid, which is 4 wide
_PAIRS = {"cpu": 2**18, "cuda": 2**26}
_EXAMPLES = 4096


def epsilon_sweep(
    first: np.ndarray, second: np.ndarray, *, delta: float = 1e-5, device: str | None = None
) -> np.ndarray:
    """Each example's ε from two samples, `[examples, observations]`, with NaN as padding.

    The result is from 0 to 50, or NaN where a sample is empty or no attack has two non-zero error rates.
    """
    target = kernel_device(device)
    result = np.full(len(first), np.nan)
    filled = np.flatnonzero(~np.isnan(first).all(axis=1) & ~np.isnan(second).all(axis=1))
    for start in range(0, len(filled), _EXAMPLES):
        rows = filled[start : start + _EXAMPLES]
        samples = (
            torch.as_tensor(side[rows], dtype=torch.float64, device=target) for side in (first, second)
        )
        result[rows] = _sweep(*(sample.clamp(-1e12, 1e12) for sample in samples), delta=delta).cpu().numpy()
    return result


def _sweep(first: torch.Tensor, second: torch.Tensor, *, delta: float) -> torch.Tensor:
    levels = first.new_tensor([0, 0.5, 1])
    (low1, median1, high1), (low2, median2, high2) = (
        side.nanquantile(levels, dim=1, keepdim=True) for side in (first, second)
    )
    pooled = torch.cat([first, second], dim=1)
    pooled, source = pooled.masked_fill(pooled.isnan(), torch.inf).sort(dim=1)
    # How many of each sample lie among the lowest 0, 1, 2, ... of the pooled observations.
    below1, below2 = (
        torch.nn.functional.pad((side & pooled.isfinite()).cumsum(dim=1), (1, 0)).float()
        for side in (source < first.shape[1], source >= first.shape[1])
    )

    def best(first_is_positive: torch.Tensor, right: torch.Tensor, left: torch.Tensor) -> torch.Tensor:
        counts = below1.where(first_is_positive, below2), below2.where(first_is_positive, below1)
        ends = [_cuts(grid, *counts) for grid in (right, left)]
        totals = torch.stack([count[:, -1] for count in counts])
        if fused := fused_kernels(pooled.device):
            return fused.best_ratio(*ends, totals, delta, _STEPS)
        step = max(1, _PAIRS[pooled.device.type] // (ends[0].shape[2] * ends[1].shape[2]))
        chunks = zip(*(tensor.split(step, dim=1) for tensor in (*ends, totals)), strict=True)
        return torch.cat([best_ratio(rights, lefts, sums, delta) for rights, lefts, sums in chunks])

    def passed(points: torch.Tensor, size: torch.Tensor | int) -> torch.Tensor:
        """For each cut, the first point of the grid that reaches it; then the grid's size."""
        limit = torch.as_tensor(size, device=pooled.device).expand(len(pooled), 1).double()
        return torch.cat([torch.zeros_like(limit), points.clamp(min=0).minimum(limit), limit], dim=1)

    # A threshold attack accepts φ ≥ t. Grid positions are rescaled so that its one right end meets every t.
    low = low1.minimum(low2)
    high = high1.maximum(high2)
    size = (100 * (high - low)).ceil().clamp(min=1)
    thresholds = passed((((pooled - low) / (high - low)).nan_to_num(0, 2) * (size - 1)).floor() + 1, size)
    everything = passed(torch.zeros_like(pooled), 1)
    ratio = best(median1 >= median2, everything, thresholds / size)

    # An interval attack accepts l ≤ φ ≤ r. Right end i meets left ends i to i + 399 of one longer grid.
    range1, range2 = high1 - low1, high2 - low2
    narrower = range1 <= range2
    right = ((pooled - high1.where(narrower, high2)) * (_STEPS / 4) + _STEPS / 2).ceil()
    left = ((pooled - low1.where(narrower, low2)) * (_STEPS / 4) + _STEPS).floor() + 1
    ratio = ratio.maximum(best(narrower, passed(right, _STEPS + 1), passed(left, 2 * _STEPS + 1)))

    epsilon = ratio.double().log().clamp(0, LARGEST).where(ratio > 0, torch.nan)
    narrow = range1.minimum(range2)[:, 0]
    wide = range1.maximum(range2)[:, 0]
    epsilon = epsilon.masked_fill((narrow < 0.01 * wide) | (wide == 0), LARGEST)
    return epsilon.masked_fill((high == low)[:, 0], 0.0)


def _cuts(grid: torch.Tensor, positives: torch.Tensor, negatives: torch.Tensor) -> torch.Tensor:
    """The cuts that some grid point makes, `[4, examples, cuts]`: the positives and negatives below each,
    its first grid point and the one after its last. Short rows repeat their first cut."""
    made = grid[:, 1:] > grid[:, :-1]
    order = made.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, : int(made.sum(dim=1).max())]
    order = order.where(made.gather(1, order), order[:, :1])
    columns = (positives, negatives, grid[:, :-1], grid[:, 1:])
    return torch.stack([column.gather(1, order).float() for column in columns])


def best_ratio(right: torch.Tensor, left: torch.Tensor, totals: torch.Tensor, delta: float) -> torch.Tensor:
    """Each example's largest e^ε over the pairs of cuts (see `_cuts`) that its grids join; 0 for none.

    `totals` is `[2, examples]`: the numbers of positives and negatives.
    """
    right, left = right[..., None], left[:, :, None]
    positives, negatives = totals[..., None, None]
    fnr = (positives - right[0] + left[0]).div_(positives)
    fpr = (right[1] - left[1]).div_(negatives)
    smaller = fnr.minimum(fpr)
    larger = fnr.maximum(fpr)
    ratio = (1 - delta - larger).div_(smaller).maximum((1 - delta - smaller).div_(larger))
    joined = (left[3] > right[2]) & (left[2] < right[3] + _STEPS)
    return ratio.masked_fill_(~(joined & ((smaller > 0) | (larger == 0))), 0).amax(dim=(1, 2))
