"""Intervals for a mean that hold at every sample size at once, so that stopping early is safe."""

import numpy as np
from scipy.special import stdtrit

from ulib.report import Estimate


class ConfidenceSequence:
    """The predictable-mixture empirical-Bernstein sequence of Waudby-Smith and Ramdas, for x in [low, high].

    With probability 1 − alpha, the true mean lies in every interval that it ever gives.
    """

    def __init__(self, low: float, high: float, alpha: float) -> None:
        self.origin = low
        self.span = high - low
        self.log_term = np.log(2 / alpha)
        self.count, self.lower, self.upper = 0, 0.0, 1.0
        self.total = self.squares = self.bets = self.weighted = self.penalty = 0.0
        self.alpha, self.raw_squares = alpha, 0.0

    def add(self, values: np.ndarray) -> None:
        if not len(values):
            return
        x = (values - self.origin) / self.span
        t = self.count + np.arange(1, len(x) + 1)
        totals = self.total + np.cumsum(x)
        errors = (x - (0.5 + totals) / (t + 1)) ** 2
        squares = self.squares + np.cumsum(errors)
        earlier_mean = (0.5 + totals - x) / t
        earlier_variance = (0.25 + squares - errors) / t
        bet = np.minimum(0.5, np.sqrt(2 * self.log_term / (earlier_variance * t * np.log1p(t))))
        bets = self.bets + np.cumsum(bet)
        weighted = self.weighted + np.cumsum(bet * x)
        penalty = self.penalty + np.cumsum((x - earlier_mean) ** 2 * (-np.log1p(-bet) - bet))
        self.lower = max(self.lower, float(((weighted - self.log_term - penalty) / bets).max()))
        self.upper = min(self.upper, float(((weighted + self.log_term + penalty) / bets).min()))
        self.count = int(t[-1])
        self.total = totals[-1]
        self.squares = squares[-1]
        self.bets, self.weighted, self.penalty = bets[-1], weighted[-1], penalty[-1]
        self.raw_squares += float(x @ x)

    def close(self) -> None:
        """Change to Student's interval, which is narrower. Only for a sample whose size was fixed before."""
        mean = self.total / self.count
        variance = max(self.raw_squares - self.count * mean**2, 0.0) / (self.count - 1)
        half = stdtrit(self.count - 1, 1 - self.alpha / 2) * np.sqrt(variance / self.count)
        self.lower = max(mean - half, 0.0)
        self.upper = min(mean + half, 1.0)

    @property
    def estimate(self) -> Estimate:
        """The plain mean, and the intersection of all intervals so far, widened to hold it."""
        if not self.count:
            return Estimate(np.nan, self.origin, self.origin + self.span, "unresolved")
        mean = float(self.total / self.count)
        ends = (mean, min(self.lower, mean), max(self.upper, mean))
        value, low, high = (self.origin + self.span * end for end in ends)
        return Estimate(value, low, high)
