"""Per-example ε and forgetting quality, the measures of the NeurIPS 2023 unlearning competition."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ulib.errors import UlibError
from ulib.kernels.epsilon import epsilon_sweep
from ulib.membership.attacks.holdout import MissingInput, group_codes
from ulib.membership.attacks.intervals import margin, share_interval
from ulib.membership.evidence import FORGET, OUT, Evidence
from ulib.report import Estimate

_FEWEST = 4
_JACKKNIFE_FOLDS = 8


@dataclass(frozen=True, eq=False)
class Epsilons:
    """Each example's estimated ε. It is biased upwards, so read it beside the floor.

    Intervals add the spread between examples to a jackknife over groups of models.

    Attributes:
        values: ε from 0 to 50, one an example; NaN with under four observations or no usable attack.
        counts: How many observations the smaller of an example's two samples has.
    """

    values: np.ndarray
    counts: np.ndarray
    _replicates: np.ndarray = field(repr=False)

    def median(self) -> Estimate:
        """The median ε over the examples."""
        known = self.values[~np.isnan(self.values)]
        if not known.size:
            return Estimate(status="undefined")
        middle = float(np.median(known))
        half = self._margin(*(np.sign(values - middle) / 2 for values in (self.values, self._replicates)))
        low, high = np.quantile(known, np.clip([0.5 - half, 0.5 + half], 0, 1))
        return Estimate(middle, float(low), float(high))

    def quality(self) -> Estimate:
        """Forgetting quality: the mean of 2^−⌊2ε⌋, with nothing for ε ≥ ⌈log(N − 1)⌉."""
        points, replicates = (
            forgetting_points(values, self.counts) for values in (self.values, self._replicates)
        )
        if np.isnan(points).all():
            return Estimate(status="undefined")
        half = self._margin(points, replicates)
        return share_interval(float(np.nanmean(points)), half, np.sum(~np.isnan(points)))

    def score(self, *, retain_ratio: float, test_ratio: float) -> Estimate:
        """The competition's score: the quality times two ratios of mean accuracy, unlearned over retrained.

        The ratios are taken as exact.
        """
        quality = self.quality()
        value, low, high = (number * retain_ratio * test_ratio for number in quality[:3])
        return Estimate(value, low, high, quality.status)

    def rows(self, **labels: Any) -> list[dict[str, Any]]:
        """`median_epsilon` and `forgetting_quality` as rows of a results table."""
        return [
            self.median().row("median_epsilon", **labels),
            self.quality().row("forgetting_quality", **labels),
        ]

    @staticmethod
    def _margin(values: np.ndarray, replicates: np.ndarray) -> float:
        known = values[~np.isnan(values)]
        folds = len(replicates)
        means = np.ma.masked_invalid(replicates).mean(axis=1).compressed()
        by_models = margin((means - means.mean()) * (folds - 1) / folds) if means.size else 0.0
        return float(np.hypot(margin((known - known.mean()) / known.size), by_models))


def forgetting_points(epsilon: ArrayLike, observations: ArrayLike) -> np.ndarray:
    """What each ε earns with that many observations a side."""
    values = np.asarray(epsilon, dtype=float)
    return 0.5 ** np.floor(2 * values) * (values < np.ceil(np.log(np.maximum(observations, 2) - 1)))


def per_example_epsilon(evidence: Evidence, *, floor: bool = False, delta: float = 1e-5) -> Epsilons:
    """How well each example's signal tells the models that forgot it from their retrained counterparts.

    For each example, ε is the largest max(log((1 − δ − FPR) / FNR), log((1 − δ − FNR) / FPR)) over the
    competition's threshold and interval attacks, whose grids are meant for a `logit` signal.

    Args:
        evidence: It needs `retrained`.
        floor: Measure Retrain against Retrain instead, which is what perfect unlearning would get. The
            retrained models that were never given the example stand in for the unlearned ones.
        delta: The δ of (ε, δ)-differential privacy.
    """
    if evidence.retrained is None:
        raise MissingInput("epsilon was not run: the evidence has no `retrained` signals.")
    if not 0 <= delta < 1:
        raise UlibError(f"delta must be at least 0 and under 1, not {delta!r}.")
    forgot = ours = evidence.role == FORGET
    signals = evidence.unlearned
    if floor:
        out, signals = evidence.role == OUT, evidence.retrained
        ours = out & (out.cumsum(axis=0) <= forgot.sum(axis=0))
    counts = np.minimum(ours.sum(axis=0), forgot.sum(axis=0))
    if counts.max() < _FEWEST:
        raise MissingInput(f"epsilon was not run: no example has {_FEWEST} observations on each side.")
    sides = [(signals, ours), (evidence.retrained, forgot)]

    def sweep(models: np.ndarray) -> np.ndarray:
        samples = (_packed(values, mask & models[:, None] & (counts >= _FEWEST)) for values, mask in sides)
        return epsilon_sweep(*samples, delta=delta)

    fold = group_codes(evidence.group, evidence.models) % _JACKKNIFE_FOLDS
    return Epsilons(sweep(fold >= 0), counts, np.array([sweep(fold != left) for left in np.unique(fold)]))


def _packed(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each example's masked values as a row, padded with NaN."""
    return np.sort(np.where(mask, values, np.nan).T, axis=1)[:, : mask.sum(axis=0).max()]
