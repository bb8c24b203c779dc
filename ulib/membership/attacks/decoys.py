"""Comparing canaries with decoys: made-up people from the same generator, whom no model was trained on.

If a model does not depend on a canary, that canary is one more decoy, and every rank among the decoys is
equally likely for it. That holds for any model, so the p-values need no reference model.
"""

import numpy as np
from scipy import stats

from ulib.report import Estimate

SPREAD_FLOOR = 0.25  # of the decoys' spread before their expected signal is taken off
RESOLUTION = 0.05  # shifts that are closer than this count as ties


def expected_signal(
    signal: np.ndarray,
    fit_on: np.ndarray,
    labels: np.ndarray | None = None,
    reference: np.ndarray | None = None,
) -> np.ndarray:
    """What the signal of each person would be without training on them, by least squares.

    Args:
        fit_on: Marks the people to learn that from. Ranks stay exact if it marks everyone who is ranked, or
            only people who are not.
        labels: Each label gets a mean of its own.
        reference: One or more columns that predict the signal, such as that of a model which saw nobody.
    """
    columns: list[np.ndarray] = []
    if labels is not None:
        columns.append(labels[:, None] == np.unique(labels[fit_on]))
    if reference is not None:
        columns.append(reference)
    design = np.column_stack([np.ones(len(signal)), *columns])
    design[:, 1:] -= design[fit_on, 1:].mean(0)
    return design @ np.linalg.lstsq(design[fit_on], signal[fit_on])[0]


def shifts(signal: np.ndarray, is_decoy: np.ndarray, expected: np.ndarray | float = 0.0) -> np.ndarray:
    """How far each person's signal lies above the decoys' mean, in the decoys' standard deviations.

    Taking off an `expected` signal removes noise. For a deterministic model it can remove nearly all, and the
    smallest residue would then look huge. So the standard deviation has a floor.
    """
    excess = signal - expected
    rounding = 1e-6 * max(np.abs(signal[is_decoy]).mean(), 1e-6)
    spread = max(excess[is_decoy].std(), SPREAD_FLOOR * signal[is_decoy].std(), rounding)
    return (excess - excess[is_decoy].mean()) / spread


def break_ties(shifts: np.ndarray, seed: int) -> np.ndarray:
    """Shifts for ranking. A little noise settles ties at random, and hides differences too small to count."""
    return shifts + np.random.default_rng(seed).normal(0, RESOLUTION, len(shifts))


def p_each(canaries: np.ndarray, decoys: np.ndarray) -> np.ndarray:
    """For each canary, the exact chance of a rank this high or this low. Ties count against an alarm."""
    ordered = np.sort(decoys)
    at_most = np.searchsorted(ordered, canaries, side="right")
    at_least = len(ordered) - np.searchsorted(ordered, canaries, side="left")
    return np.minimum(2 * (1 + np.minimum(at_most, at_least)) / (1 + len(ordered)), 1.0)


def p_together(canaries: np.ndarray, decoys: np.ndarray) -> np.ndarray:
    """The chance that the canaries' ranks sum to something this high or this low (Mann and Whitney).

    The last axis of `canaries` is one group. The sum has lighter tails than the normal curve that is used
    here, so a p-value under 0.05 is never smaller than the exact one.
    """
    ordered = np.sort(decoys)
    count = canaries.shape[-1]
    beaten = (np.searchsorted(ordered, canaries, "left") + np.searchsorted(ordered, canaries, "right")) / 2
    pairs = count * len(ordered)
    distance = np.abs(beaten.sum(-1) - pairs / 2) - 0.5
    deviation = np.sqrt(pairs * (count + len(ordered) + 1) / 12)
    return np.minimum(2 * stats.norm.sf(distance / deviation), 1.0)


def mean_shift(canaries: np.ndarray) -> Estimate:
    """The canaries' mean shift, with its 95% interval."""
    mean = canaries.mean()
    half = stats.norm.ppf(0.975) * np.sqrt(_variance_of_mean(canaries))
    return Estimate(float(mean), float(mean - half), float(mean + half))


def trace(after: np.ndarray, control: np.ndarray, *, paired: bool = False) -> Estimate:
    """The trace that remains: the mean shift `after` deletion, as a share of the `control`'s mean shift.

    The interval is Fieller's. It is `unresolved` unless the control lies clearly above the decoys.

    Args:
        paired: Whether both arrays hold the same people in the same order. They may then be any values that
            are independent between people, such as differences of shifts.
    """
    if not len(after) or len(control) < 2:
        return Estimate(status="unresolved")
    if paired:
        (top_variance, covariance), (_, bottom_variance) = np.cov(after, control) / len(after)
        freedom = len(after) - 1
    else:
        top_variance = _variance_of_mean(after)
        covariance = 0.0
        bottom_variance = _variance_of_mean(control)
        freedom = len(after) + len(control) - 2
    top = after.mean()
    bottom = control.mean()
    t = stats.t.ppf(0.975, freedom)
    # The interval holds each ratio r for which top − r × bottom is within t standard errors of 0.
    a = bottom**2 - t**2 * bottom_variance
    b = top * bottom - t**2 * covariance
    c = top**2 - t**2 * top_variance
    if bottom <= 0 or a <= 0:
        return Estimate(status="unresolved")
    half = np.sqrt(max(b**2 - a * c, 0))
    return Estimate(float(top / bottom), float((b - half) / a), float((b + half) / a))


def _variance_of_mean(shifts: np.ndarray) -> float:
    """A few canaries can agree by luck, so they are taken to vary at least as much as the decoys do."""
    variance = shifts.var(ddof=1) if len(shifts) > 1 else 1.0
    return max(float(variance), 1.0) / len(shifts)
