"""Per-example kernel density estimates, each query fitted on its own window of observations."""

from typing import NamedTuple

import numpy as np
import torch

from ulib.kernels.device import fused_kernels, kernel_device

# Query-observation pairs in one step: what fits a CPU's cache, or keeps a GPU busy.
_PAIRS = {"cpu": 2**18, "cuda": 2**26}
_NEGLIGIBLE = -60.0  # exp() of less would reach the slow subnormal numbers


class Windows(NamedTuple):
    """Query `q` on example `e` is fitted on `values[e, start[e, q]:][:length[e]]`.

    Rows are finite and long enough for a window of the largest length at every start.
    """

    values: np.ndarray
    start: np.ndarray
    length: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sample variance of each window, `[examples, queries]`."""
        origin, count = self.values[:, :1], self.length[:, None]
        shifted = self.values - origin
        first = self.start + (shifted.shape[1] + 1) * np.arange(len(shifted))[:, None]

        def window_sums(terms: np.ndarray) -> np.ndarray:
            running = np.pad(terms.cumsum(axis=1), ((0, 0), (1, 0))).ravel()
            return running[first + count] - running[first]

        total = window_sums(shifted)
        squares = window_sums(shifted**2)
        return origin + total / count, (squares - total**2 / count).clip(min=0) / (count - 1)


def kde_log_ratio(
    queries: np.ndarray,
    top: Windows,
    bottom: Windows,
    *,
    bandwidth: float | None = None,
    floor: float | np.ndarray = 1e-3,
    device: str | None = None,
) -> np.ndarray:
    """log q̂_top − log q̂_bottom at `queries`, `[examples, queries]`, with Gaussian kernels. NaN is skipped.

    The bandwidth is Scott's, sd · n^(−1/5), unless given, and never under `floor`, which is
    a number or `[examples, 1]`.
    """
    target = kernel_device(device)
    asked = ~np.isnan(queries)
    rows = np.arange(len(queries))[:, None]
    columns = np.argsort(~asked, axis=1, kind="stable")[:, : asked.sum(axis=1).max()]
    # Densities are summed in float32, which is exact enough only near zero.
    origin = top.values[:, :1]
    points = np.nan_to_num(queries[rows, columns] - origin)

    def log_density(cell: Windows) -> np.ndarray:
        cell = Windows(cell.values - origin, cell.start[rows, columns], cell.length)
        if bandwidth is None:
            widths = np.sqrt(cell.moments()[1]) * cell.length[:, None] ** -0.2
        else:
            widths = np.full(points.shape, bandwidth)
        reals = [
            torch.as_tensor(a, dtype=torch.float32) for a in (points, widths.clip(min=floor), cell.values)
        ]
        tensors = [*reals, torch.as_tensor(cell.start).long(), torch.as_tensor(cell.length).long()]
        if fused := fused_kernels(target):
            return fused.window_log_density(*(tensor.to(target) for tensor in tensors)).cpu().double().numpy()
        step = max(1, _PAIRS[target.type] // (points.shape[1] * int(cell.length.max())))
        chunks = zip(*(tensor.contiguous().to(target).split(step) for tensor in tensors), strict=True)
        return torch.cat([window_log_density(*chunk) for chunk in chunks]).cpu().double().numpy()

    ratio = np.empty(queries.shape)
    ratio[rows, columns] = log_density(top) - log_density(bottom)
    return np.where(asked, ratio, np.nan)


def window_log_density(
    points: torch.Tensor, widths: torch.Tensor, values: torch.Tensor, start: torch.Tensor, count: torch.Tensor
) -> torch.Tensor:
    """log(√(2π) q̂) at `points`, `[examples, queries]`, with the windows of `Windows`."""
    fewest, most = map(int, count.aminmax())
    rows = torch.arange(len(values), device=values.device)[:, None]
    squares = values.unfold(1, most, 1)[rows, start].sub_(points[..., None]).square_()
    if fewest < most:
        squares.masked_fill_(torch.arange(most, device=values.device) >= count[:, None, None], torch.inf)
    nearest = squares.amin(dim=2)
    sharpness = -0.5 / widths**2
    terms = squares.sub_(nearest[..., None]).mul_(sharpness[..., None]).clamp_(min=_NEGLIGIBLE).exp_()
    return nearest * sharpness + (terms.sum(dim=2) / count[:, None] / widths).log()
