"""Which observations an attack may fit while one model is the audited one."""

import numpy as np

from ulib.errors import UlibError
from ulib.kernels.kde import Windows

FEWEST = 2  # observations a cell needs, to have a variance
_MOST = 512  # more would add little, and make the cost quadratic in the number of models
FLOOR = 1e-3  # the smallest deviation or bandwidth, in the units of `standardise`
_FENCE = 20.0


class MissingInput(UlibError):
    """The evidence lacks what an attack needs."""


def group_codes(group: np.ndarray | None, models: int) -> np.ndarray:
    """Each model's group as 0, 1, ...; without groups, each model is its own."""
    return np.arange(models) if group is None else np.unique(group, return_inverse=True)[1].ravel()


def standardise(*signals: np.ndarray) -> tuple[list[np.ndarray], float]:
    """The signals in interquartile ranges from the median of the first, and the size of that unit.

    Values beyond 20 units are drawn in, keeping their order, so that one wild value cannot blind an attack.
    """
    finite = signals[0][np.abs(signals[0]) < 1e300]
    low, centre, high = np.quantile(finite, [0.25, 0.5, 0.75]) if finite.size else (0, 0, 0)
    unit = float(high - low)
    if unit == 0:
        others = finite[finite != centre]
        unit = float(np.median(np.abs(others - centre))) if others.size else 1.0
    results = []
    for signal in signals:
        with np.errstate(over="ignore"):
            scaled = (signal - centre) / unit
        wild = np.abs(scaled) > _FENCE
        excess = np.abs(scaled[wild]).clip(max=1e300) - _FENCE
        scaled[wild] = np.sign(scaled[wild]) * (_FENCE + np.log1p(np.log1p(excess)))
        results.append(scaled)
    return results, unit


def hold_out(cells: list[np.ndarray], groups: np.ndarray) -> tuple[np.ndarray, list[Windows]]:
    """For every model and example, each cell's observations from models of other groups.

    A cell is `[models, examples]`, NaN where it has no observation. Returns the examples that have enough,
    and for those each cell's windows, with one query a model.

    How many observations are fitted must not tell the audited role. So an example always uses the number
    that is left when its best-stocked group is held out. Where that number differs between examples it
    would tell how often each is forgotten, so the cells are then cut to the same size.
    """
    order = np.argsort(groups, kind="stable")
    ends = np.bincount(groups).cumsum() - 1
    cells = [np.ascontiguousarray(cell[order].T) for cell in cells]
    ranks = [(~np.isnan(cell)).cumsum(axis=1) for cell in cells]
    spares = np.array([np.diff(rank[:, ends], axis=1, prepend=0).max(axis=1) for rank in ranks])
    counts = np.array([rank[:, -1] for rank in ranks]) - spares
    usable = counts.min(axis=0) >= FEWEST
    if not usable.any():
        raise MissingInput(
            f"no example is left with {FEWEST} observations in each role when a model and its group are held "
            "out. Use more models, and vary between them which examples are forgotten and never trained on."
        )
    counts = counts[:, usable].clip(max=_MOST)
    spares = spares[:, usable]
    if np.ptp(counts, axis=1).any():
        counts[:] = counts.min(axis=0)
    return usable, [
        _windows(cell[usable], rank[usable], count, spare, ends[groups])
        for cell, rank, count, spare in zip(cells, ranks, counts, spares, strict=True)
    ]


def _windows(
    cell: np.ndarray, rank: np.ndarray, count: np.ndarray, spare: np.ndarray, group_end: np.ndarray
) -> Windows:
    """Observations stand in a ring in the order of their groups, and a window starts after its own group."""
    size, total = (count + spare)[:, None], rank[:, -1:]
    if (size < total).any():
        rank = rank * size // total  # thinned evenly, so that a window draws on many groups
    observations = cell[np.diff(rank, axis=1, prepend=0) > 0]
    ring = size.cumsum()[:, None] - size + np.arange(size.max() + count.max()) % size
    return Windows(observations[ring], rank[:, group_end], count)
