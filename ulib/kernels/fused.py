"""Triton twins of the three hot loops. Each reduces over pairs that PyTorch would first write to memory.

Reach this module through `ulib.kernels.device.fused_kernels`, since Triton is optional.
"""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 32  # the side of the square of pairs that a program holds at once
NEAREST_TILE = 64


@triton.jit
def kde_kernel(points, widths, values, start, count, out, queries, length, tile: tl.constexpr):
    tiles = tl.cdiv(queries, tile)
    example = (tl.program_id(0) // tiles).to(tl.int64)
    query = tl.program_id(0) % tiles * tile + tl.arange(0, tile)
    asked, cell = query < queries, example * queries + query
    point = tl.load(points + cell, asked, 0.0)[:, None]
    width = tl.load(widths + cell, asked, 1.0)
    window = values + example * length + tl.load(start + cell, asked, 0)[:, None]
    size = tl.load(count + example).to(tl.int32)

    # The nearest observation comes first, so that the sum below cannot underflow.
    nearest = tl.full([tile], float("inf"), tl.float32)
    for offset in range(0, size, tile):
        place = (offset + tl.arange(0, tile))[None, :]
        gap = tl.load(window + place, place < size, 0.0) - point
        nearest = tl.minimum(nearest, tl.min(tl.where(place < size, gap * gap, float("inf")), 1))

    sharpness = -0.5 / (width * width)
    total = tl.zeros([tile], tl.float32)
    for offset in range(0, size, tile):
        place = (offset + tl.arange(0, tile))[None, :]
        gap = tl.load(window + place, place < size, 0.0) - point
        excess = tl.where(place < size, gap * gap - nearest[:, None], 0.0)
        total += tl.sum(tl.where(place < size, tl.exp(excess * sharpness[:, None]), 0.0), 1)
    tl.store(out + cell, nearest * sharpness + tl.log(total / size / width), asked)


def window_log_density(
    points: Tensor, widths: Tensor, values: Tensor, start: Tensor, count: Tensor
) -> Tensor:
    """See `ulib.kernels.kde.window_log_density`."""
    out = points.new_empty(points.shape)
    examples, queries = points.shape
    tensors = [tensor.contiguous() for tensor in (points, widths, values, start, count)]
    with torch.cuda.device_of(out):
        # A fused multiply-add would leave the nearest observation's excess a rounding error away from zero.
        kde_kernel[(examples * triton.cdiv(queries, TILE),)](
            *tensors, out, queries, values.shape[1], tile=TILE, enable_fp_fusion=False
        )
    return out


@triton.jit
def _cut_columns(cuts, example, examples, size, offset, tile: tl.constexpr):
    """One tile of cuts. Past the end it repeats the last cut, which cannot change a maximum."""
    place = tl.minimum(offset + tl.arange(0, tile), size - 1)
    return (
        tl.load(cuts + example * size + place),
        tl.load(cuts + (example + examples) * size + place),
        tl.load(cuts + (example + 2 * examples) * size + place),
        tl.load(cuts + (example + 3 * examples) * size + place),
    )


@triton.jit
def epsilon_kernel(right, left, totals, out, examples, rights, lefts, keep, reach, tile: tl.constexpr):
    example = tl.program_id(0).to(tl.int64)
    positives = tl.load(totals + example)
    negatives = tl.load(totals + examples + example)
    best = tl.zeros([tile, tile], tl.float32)
    for down in range(0, rights, tile):
        r_hits, r_alarms, r_first, r_end = _cut_columns(right, example, examples, rights, down, tile)
        for across in range(0, lefts, tile):
            l_hits, l_alarms, l_first, l_end = _cut_columns(left, example, examples, lefts, across, tile)
            fnr = tl.div_rn(positives - r_hits[:, None] + l_hits[None, :], positives)
            fpr = tl.div_rn(r_alarms[:, None] - l_alarms[None, :], negatives)
            smaller = tl.minimum(fnr, fpr)
            larger = tl.maximum(fnr, fpr)
            ratio = tl.maximum((keep - larger) / smaller, (keep - smaller) / larger)
            joined = (l_end[None, :] > r_first[:, None]) & (l_first[None, :] < r_end[:, None] + reach)
            best = tl.maximum(best, tl.where(joined & ((smaller > 0) | (larger == 0)), ratio, 0.0))
    tl.store(out + example, tl.max(best))


def best_ratio(right: Tensor, left: Tensor, totals: Tensor, delta: float, reach: int) -> Tensor:
    """See `ulib.kernels.epsilon.best_ratio`. A right end meets left ends up to `reach` grid points later."""
    out = totals.new_empty(examples := totals.shape[1])
    tensors = [tensor.contiguous() for tensor in (right, left, totals)]
    with torch.cuda.device_of(out):
        epsilon_kernel[(examples,)](
            *tensors, out, examples, right.shape[2], left.shape[2], 1.0 - delta, float(reach), tile=TILE
        )
    return out


@triton.jit
def nearest_kernel(points, tests, norms, out, rows, columns, width, tile: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    least = tl.full([tile], float("inf"), tl.float32)
    winner = tl.zeros([tile], tl.int64)
    for offset in range(0, columns, tile):
        column = (offset + tl.arange(0, tile)).to(tl.int64)
        products = tl.zeros([tile, tile], tl.float32)
        for first in range(0, width, 16):
            axis = first + tl.arange(0, 16)
            inside = (row[:, None] < rows) & (axis[None, :] < width)
            ours = tl.load(points + row[:, None] * width + axis[None, :], inside, 0.0)
            inside = (column[None, :] < columns) & (axis[:, None] < width)
            theirs = tl.load(tests + column[None, :] * width + axis[:, None], inside, 0.0)
            products = tl.dot(ours, theirs, products, input_precision="ieee")  # TF32 would pick wrong tests
        squares = tl.load(norms + column, column < columns, float("inf"))[None, :] - 2 * products
        square, place = tl.min(squares, 1, return_indices=True)
        winner = tl.where(square < least, (offset + place).to(tl.int64), winner)
        least = tl.minimum(least, square)
    tl.store(out + row, winner, row < rows)


def closest(points: Tensor, tests: Tensor, norms: Tensor) -> Tensor:
    """See `ulib.kernels.nearest.closest`."""
    out = points.new_empty(len(points), dtype=torch.int64)
    tensors = [tensor.contiguous() for tensor in (points, tests, norms)]
    with torch.cuda.device_of(out):
        nearest_kernel[(triton.cdiv(len(points), NEAREST_TILE),)](
            *tensors, out, len(points), *tests.shape, tile=NEAREST_TILE
        )
    return out
