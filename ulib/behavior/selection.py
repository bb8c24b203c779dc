"""Which candidates to add to a suite, without their labels."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ulib.behavior.geometry import distance_blocks
from ulib.behavior.space import SLACK, Space
from ulib.errors import UlibError, unknown
from ulib.kernels.nearest import nearest

LEVELS = ("subspace", "point")


def check_budget(budget: Any, candidates: int) -> None:
    if not isinstance(budget, Integral) or not 0 <= int(budget) <= candidates:
        raise UlibError(
            f"budget must be a whole number from 0 to the {candidates} candidates, not {budget!r}."
        )


def choose_tests(
    space: Space,
    tests: Any,
    candidates: Any,
    *,
    budget: int,
    gaps: np.ndarray | None = None,
    levels: Iterable[str] = LEVELS,
    seed: int = 0,
) -> np.ndarray:
    """Indices of `budget` candidates, best first, so that any prefix is the choice for that budget.

    First one for each subspace without a test, largest first. Then whichever covers the most uncovered
    reference points, `gaps` (a mask) counting twice. When none covers more, the farthest from every test.

    Args:
        tests: The points of the present suite.
        candidates: The points to choose from.
        levels: `["point"]` skips the first stage. `["subspace"]` always draws from the least tested one.
    """
    levels = set(levels)
    for level in levels - set(LEVELS):
        raise unknown("level", level, LEVELS)
    tests, candidates = (torch.as_tensor(points).to(space.points) for points in (tests, candidates))
    check_budget(budget, len(candidates))
    if not budget:
        return np.zeros(0, int)
    if "point" not in levels:
        return _balance(space, tests, candidates, budget, seed)
    stages = []
    if "subspace" in levels:
        homes = space.assign(candidates)
        stages = [homes == empty for empty in np.flatnonzero(space.tally(space.assign(tests)) == 0)]
    worth = ~space.covered(tests) * (1.0 if gaps is None else 1.0 + gaps)
    reach = sparse.vstack(
        [
            sparse.csr_array((block <= space.radius + SLACK).cpu().numpy() & (worth > 0))
            for block in distance_blocks(candidates, space.points)
        ],
        format="csr",
    )
    chosen = greedy_cover(reach, worth, budget, [stage for stage in stages if stage.any()])
    distances = nearest(candidates, torch.cat([tests, candidates[chosen]]))[0]
    while len(chosen) < budget:
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
        distances = torch.minimum(distances, nearest(candidates, candidates[chosen[-1:]])[0])
    return np.array(chosen)


def greedy_cover(
    reach: sparse.csr_array, worth: np.ndarray, budget: int, stages: Iterable[np.ndarray] = ()
) -> list[int]:
    """Rows of `reach`, each adding the most `worth` of columns: one from each of the disjoint `stages`, then
    any, until the budget or the gain runs out. Without stages this gains at least 1 − 1/e of the best."""
    worth, columns, stages = worth.astype(float), reach.tocsc(), iter(stages)
    gains = reach @ worth
    chosen: list[int] = []
    while len(chosen) < budget:
        allowed = next(stages, None)
        if allowed is None and gains.max() <= 0:
            break
        row = int(np.argmax(gains if allowed is None else np.where(allowed, gains, -1)))
        chosen.append(row)
        reached = reach.indices[reach.indptr[row] : reach.indptr[row + 1]]
        gains -= columns[:, reached] @ worth[reached]
        worth[reached] = 0
    return chosen


def _balance(
    space: Space, tests: torch.Tensor, candidates: torch.Tensor, budget: int, seed: int
) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(candidates))
    homes, turn = space.assign(candidates)[order], np.full(len(order), np.inf)
    for number, present in enumerate(space.tally(space.assign(tests))):
        turn[homes == number] = present + np.arange(np.sum(homes == number))
    return order[np.lexsort((homes, turn))[:budget]]
