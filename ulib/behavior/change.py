"""ΔG: the geometry of a changed model, estimated from the old one and a few landmarks."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ulib.behavior.geometry import SignalWeights, embed, farthest_first
from ulib.behavior.signals import Signals
from ulib.behavior.space import Space
from ulib.errors import UlibError, unknown

_RIDGES, _MOST_SHARE, _MOST_LANDMARKS = (0.01, 0.1, 1.0), 0.4, 4000
_VALIDATION, _FEWEST_HELD_OUT = 100, 10


class Change(NamedTuple):
    """Every input's point before and after a change, so that ΔG = after·afterᵀ − before·beforeᵀ.

    Attributes:
        error: ‖estimate − truth‖ / ‖ΔG‖ on held-out pairs, for the last estimate that was tried.
            1 is no better than the old geometry.
        landmarks: The rows of that estimate's landmarks.
        recomputed: Whether no estimate was good enough, so that `after` is exact.
    """

    before: Tensor
    after: Tensor
    error: float
    landmarks: np.ndarray
    recomputed: bool


def estimate_change(
    old: Signals,
    read_new: Callable[[np.ndarray], Signals],
    reference: int,
    *,
    landmarks: float = 0.05,
    tolerance: float = 0.8,
    choice: str = "farthest",
    weights: SignalWeights | None = None,
    seed: int = 0,
) -> Change:
    """Estimate a changed model's geometry as K + W (K′ − K)[L, L] Wᵀ, with W = K[:, L] (K[L, L] + λ I)⁻¹.

    The landmarks L double until the error on held-out points is within `tolerance`. Past 40% of the
    reference or 4,000 landmarks, everything is recomputed. No row is read twice. λ is 0.01, 0.1 or 1,
    whichever errs least on those points.

    Args:
        old: The old model's signals, the reference inputs first.
        read_new: Gives the new model's signals for an array of row numbers.
        reference: How many rows are reference inputs.
        landmarks: The share of the reference to start with. 1 recomputes everything.
        choice: `farthest`: each subspace's medoid, then always the farthest point; or `random`.
        weights: As for `embed`.
    """
    if choice not in ("farthest", "random"):
        raise unknown("choice of landmarks", choice, ["farthest", "random"])
    if not 0 < landmarks <= 1:
        raise UlibError(f"landmarks is a share of the reference, above 0 and at most 1, not {landmarks}.")
    shuffled = np.random.default_rng(seed).permutation(reference)
    held_out, free = np.split(shuffled, [min(_VALIDATION, reference // 5)])
    # Both geometries are centred on the held-out points: landmarks are extremes, so their mean is biased.
    before = embed(old, held_out if len(held_out) else slice(reference), weights=weights)
    read_new = _once(read_new)
    everyone = np.arange(len(before))
    chosen = free[:0]
    error = math.nan
    count = max(2, math.ceil(landmarks * reference))
    while count <= min(_MOST_SHARE * reference, _MOST_LANDMARKS) and len(held_out) >= _FEWEST_HELD_OUT:
        if choice == "random":
            chosen = free[:count]
        else:
            chosen = chosen if len(chosen) else _medoids(Space(before[:reference], seed=seed), free)[:count]
            taken = np.append(chosen, held_out)
            further = farthest_first(before[:reference], before[chosen], taken, count - len(chosen))
            chosen = np.array([*chosen, *further])
        known = embed(read_new(np.concatenate([chosen, held_out])), slice(count, None), weights=weights)
        marks, stale = (before[chosen], known[:count]), before[held_out]
        # A small ridge follows a smooth change, but fits the noise of a rough one.
        error, ridge = min(
            (_relative_error(extrapolate(stale, *marks, ridge), known[count:], stale), ridge)
            for ridge in _RIDGES
        )
        if error <= tolerance:
            return Change(before, extrapolate(before, *marks, ridge), error, chosen, False)
        count *= 2
    del before
    after = embed(read_new(everyone), slice(reference), weights=weights)
    return Change(embed(old, slice(reference), weights=weights), after, error, chosen, True)


def extrapolate(points: Tensor, old: Tensor, new: Tensor, ridge: float = _RIDGES[0]) -> Tensor:
    """Unit points whose inner products are the estimate, as the landmarks move from `old` to `new`.

    With old = U S Vᵀ, the estimate is what the landmarks don't explain of each point, beside W · new.
    """
    u, s, vt = torch.linalg.svd(old.double(), full_matrices=False)
    inverse = torch.where(s > 1e-6 * s[0], s / (s**2 + ridge), 0)
    removed = ((1 - (1 - (s * inverse) ** 2).clamp_min(0).sqrt())[:, None] * vt).float()
    # A triangular factor has the same inner products in no more columns than there are landmarks.
    added = torch.linalg.qr(((u * inverse).T @ new.double()).T, mode="r").R.T.float()
    result = points.new_empty(len(points), points.shape[1] + added.shape[1])
    axes = vt.T.float()
    for block, target in zip(points.split(4096), result.split(4096), strict=True):
        along = block @ axes
        target.copy_(torch.nn.functional.normalize(torch.cat([block - along @ removed, along @ added], 1)))
    return result


def _relative_error(estimate: Tensor, truth: Tensor, stale: Tensor) -> float:
    estimated, true, old = ((points @ points.T).triu(1) for points in (estimate, truth, stale))
    change = float((true - old).norm())
    return float((estimated - true).norm()) / change if change > 1e-4 * float(old.norm()) else 0.0


def _medoids(space: Space, free: np.ndarray) -> np.ndarray:
    """The most typical of the rows `free` in each subspace."""
    groups = [free[space.subspace[free] == number] for number in range(len(space.sizes))]
    return np.array([space.typical(members)[0] for members in groups if len(members)] or free[:1])


def _once(read: Callable[[np.ndarray], Signals]) -> Callable[[np.ndarray], Signals]:
    """`read`, but it keeps each row that it has read."""
    known: dict[int, Signals] = {}

    def remembering(rows: np.ndarray) -> Signals:
        if missing := [row for row in rows if row not in known]:
            found = read(np.array(missing))
            known.update({row: {name: found[name][i] for name in found} for i, row in enumerate(missing)})
        return {name: np.stack([known[row][name] for row in rows]) for name in known[rows[0]]}

    return remembering
