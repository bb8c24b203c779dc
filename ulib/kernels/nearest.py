"""The distance from each point to its nearest test, without the matrix of all distances."""

import torch
from torch import Tensor

from ulib.kernels.device import fused_kernels

_BLOCK_CELLS = 2**22


def nearest(points: Tensor, tests: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of `points`, the Euclidean distance to the closest row of `tests`, and that row's index.

    With no tests, distances are infinite and indices −1.
    """
    distances = points.new_full((len(points),), torch.inf)
    indices = torch.full((len(points),), -1, device=points.device)
    if not len(tests):
        return distances, indices
    # Centring keeps the expanded square below from cancelling when the points lie far from the origin.
    centre = tests.mean(0)
    centred = tests - centre
    norms = centred.square().sum(1)
    fused = fused_kernels(points.device) if points.dtype == torch.float32 else None
    rows = max(1, 16 * _BLOCK_CELLS // tests.shape[1] if fused else _BLOCK_CELLS // max(tests.shape))
    for start in range(0, len(points), rows):
        block = slice(start, start + rows)
        indices[block] = (fused.closest if fused else closest)(points[block] - centre, centred, norms)
        # The winner's distance is taken directly, so a point that is a test is at exactly zero.
        distances[block] = torch.linalg.vector_norm(points[block] - tests[indices[block]], dim=1)
    return distances, indices


def closest(points: Tensor, tests: Tensor, norms: Tensor) -> Tensor:
    """Each point's closest test, the first among equals. `norms` are the tests' squared lengths."""
    return torch.addmm(norms, points, tests.T, alpha=-2).argmin(1)
