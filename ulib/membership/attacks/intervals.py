"""Intervals for statistics of decisions that share models and examples."""

import numpy as np
from scipy.special import stdtrit

from ulib.report import Estimate

Z = 1.959964


def margin(sums: np.ndarray) -> float:
    """Half the 95% interval, from the influence of each independent cluster. One cluster tells nothing."""
    count = len(sums)
    return float(stdtrit(count - 1, 0.975) * np.sqrt(sums @ sums * count / (count - 1))) if count > 1 else 0.0


def two_way_margin(influence: np.ndarray, *clusterings: np.ndarray) -> float:
    """Half the 95% interval, with each decision's influence summed within each kind of cluster."""
    sums = [np.bincount(codes, influence)[np.bincount(codes) > 0] for codes in clusterings]
    return float(np.linalg.norm([margin(totals) for totals in sums]))


def share_interval(share: float, half: float, trials: float) -> Estimate:
    """Wilson's interval, at the sample size that would give `half`. At 0 and 1 that size is `trials`.

    Near 0 and 1 a sample shows too little of its spread, so the interval reaches as far as it would there.
    """
    share = min(max(share, 0.0), 1.0)
    variance = share * (1 - share)
    pull = half**2 / variance if variance > 1e-12 else Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * variance + pull**2 / 4) / (1 + pull)
    reach_at_an_end = Z**2 / (trials + Z**2)
    low = min(centre - reach, share, 1 - reach_at_an_end)
    high = max(centre + reach, share, reach_at_an_end)
    return Estimate(share, float(max(low, 0)), float(min(high, 1)))
