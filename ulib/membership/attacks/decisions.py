"""An attack's scores beside the truth, and every metric of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ulib.errors import UlibError, unknown
from ulib.membership.attacks.holdout import group_codes
from ulib.membership.attacks.intervals import share_interval, two_way_margin
from ulib.membership.evidence.arrays import positions
from ulib.report import Estimate

_FPRS = {"tpr@0.1%": 0.001, "tpr@1%": 0.01, "tpr@5%": 0.05}
METRICS = ("auc", "accuracy", *_FPRS)


class _Statistic(NamedTuple):
    """A value, and how far each decision moves it."""

    value: float
    influence: np.ndarray


class Decisions:
    """The scores that an attack gave, and whether each example had really been forgotten.

    Intervals treat examples, or people, and groups of models as the independent units, not single
    decisions. With one model they describe that model alone.

    Args:
        scores: `[models, examples]`, or `[examples]` for one model. Higher means "was trained on", and NaN
            means not scored.
        truth: The same shape, or one row for all models: true or 1 for forgotten, false or 0 for never
            trained on, −1 for not scored.
        group: A name for each model. Models with the same one are not independent.
        threshold: `accuracy` guesses "forgotten" above this score.
        example_id: A name for each example.
        person: Whose each example is. Examples of one person are not independent.

    Attributes:
        scores: `[models, examples]`, NaN where there is no decision.
        truth: `[models, examples]`, true where a forgotten example was scored.
        positives: The number of decisions on forgotten examples.
        negatives: The number on examples never trained on.
    """

    def __init__(
        self,
        scores: ArrayLike,
        truth: ArrayLike,
        *,
        group: ArrayLike | None = None,
        threshold: float = 0.0,
        example_id: ArrayLike | None = None,
        person: ArrayLike | None = None,
    ) -> None:
        values = np.atleast_2d(np.asarray(scores, dtype=float))
        sides = np.asarray(truth)
        if values.ndim != 2 or sides.shape not in (values.shape, values.shape[1:]):
            raise UlibError(
                f"scores and truth must be [models, examples], not {values.shape} and {sides.shape}."
            )
        if not ((sides == 1) | (sides == 0) | (sides == -1)).all():
            raise UlibError("truth must be 1 for forgotten, 0 for never trained on or -1 for not scored.")
        models, examples = values.shape
        self.group = np.arange(models) if group is None else np.asarray(group)
        self.example_id = np.arange(examples) if example_id is None else np.asarray(example_id)
        self.person = np.arange(examples) if person is None else np.asarray(person)
        if self.group.shape != (models,) or {self.example_id.shape, self.person.shape} != {(examples,)}:
            raise UlibError(
                f"Give a group for each of {models} models and an id and a person for each of {examples} "
                "examples."
            )
        self.scores = np.where(sides == -1, np.nan, values)
        self.threshold = threshold
        self._scored = ~np.isnan(self.scores)
        self.truth = (sides == 1) & self._scored
        self._score, self._positive = self.scores[self._scored], self.truth[self._scored]
        model, self._example = np.nonzero(self._scored)
        self._group = group_codes(self.group, models)[model]
        self._whose = group_codes(None if person is None else self.person, examples)
        self._person = self._whose[self._example]
        self.positives = int(self._positive.sum())
        self.negatives = len(self._score) - self.positives

    @property
    def models(self) -> int:
        """How many models were audited."""
        return int(self._scored.any(axis=1).sum())

    @property
    def left_out(self) -> int:
        """How many examples have no decision."""
        return int((~self._scored.any(axis=0)).sum())

    @cached_property
    def units(self) -> tuple[int, int]:
        """`positives` and `negatives`, where one model's decisions on one person count as one."""
        if self._whose.max(initial=-1) + 1 == len(self._whose):
            return self.positives, self.negatives
        pairs = np.nonzero(self._scored)[0] * len(self._whose) + self._person
        return len(np.unique(pairs[self._positive])), len(np.unique(pairs[~self._positive]))

    def by_person(self) -> "Decisions":
        """One decision a person and model, on their mean score, for tests that need independent ones.

        Someone with examples on both sides is left out.
        """
        if self.units == (self.positives, self.negatives):
            return self
        sides = np.where(self._scored, self.truth, np.nan)
        scores, truth = (
            pd.DataFrame(one.T).groupby(self.person, sort=False).mean().T for one in (self.scores, sides)
        )
        truth = truth.where(truth.isin((0, 1)), -1)
        return Decisions(scores, truth, group=self.group, threshold=self.threshold, example_id=scores.columns)

    def auc(self) -> Estimate:
        """The chance that a forgotten example outscores one never trained on; a tie counts half."""
        return self.metric("auc")

    def accuracy(self) -> Estimate:
        """The mean of the true positive and true negative rates at `threshold`, so that chance is ½."""
        return self.metric("accuracy")

    def tpr(self, fpr: float = 0.01) -> Estimate:
        """The largest true positive rate with at most `fpr`; `unresolved` under 1 / `fpr` negatives."""
        if not 0 < fpr < 1:
            raise UlibError(f"fpr is a fraction between 0 and 1, such as 0.01, not {fpr!r}.")
        return self._estimate(self._statistic(fpr), self.units[0])

    def metric(self, name: str) -> Estimate:
        """`auc`, `accuracy`, `tpr@0.1%`, `tpr@1%` or `tpr@5%`."""
        trials = self.units[0] if name in _FPRS else min(self.units)
        return self._estimate(self._statistic(name), trials)

    def rows(self, metrics: Sequence[str] = METRICS, **labels: Any) -> list[dict[str, Any]]:
        """The metrics as rows of a results table, such as `rows(method="scrub", attack="rmia")`."""
        return [self.metric(name).row(name, **labels) for name in metrics]

    def mean(self, values: ArrayLike) -> Estimate:
        """The mean of `values`, `[models, examples]`, over the decisions, both sides weighing the same."""
        if not (self.positives and self.negatives):
            return Estimate(status="undefined")
        value, influence = self._balanced_mean(np.atleast_2d(np.asarray(values, dtype=float))[self._scored])
        half = two_way_margin(influence, self._person, self._group)
        return Estimate(value, value - half, value + half)

    def difference(
        self, other: "Decisions", metric: str = "auc", *, times: float = 1.0, paired: bool = True
    ) -> Estimate:
        """This attack's metric minus `times` the other's, so "at least twice" is `times=2` above zero.

        The interval is paired: both must come from the same models and examples, although either may be
        restricted. Pass `paired=False` for independent fleets.
        """
        ours = self._statistic(metric)
        theirs = other._statistic(metric)
        if isinstance(ours, str) or isinstance(theirs, str):
            return Estimate(status=ours if isinstance(ours, str) else str(theirs))
        alike = self.scores.shape == other.scores.shape and np.array_equal(self.group, other.group)
        if paired and not alike:
            raise UlibError("A paired difference needs the same models and examples. Pass paired=False.")
        parts = [
            (ours.influence, self._person, self._group),
            (-times * theirs.influence, other._person, other._group),
        ]
        if paired:
            half = two_way_margin(*map(np.concatenate, zip(*parts, strict=True)))
        else:
            half = float(np.hypot(two_way_margin(*parts[0]), two_way_margin(*parts[1])))
        value = ours.value - times * theirs.value
        return Estimate(value, value - half, value + half)

    def restrict(self, examples: ArrayLike | slice) -> "Decisions":
        """The decisions on some examples (positions, a mask or a slice). The others become NaN."""
        scores = np.full_like(self.scores, np.nan)
        kept = positions(examples, scores.shape[1], "examples")
        scores[:, kept] = self.scores[:, kept]
        return Decisions(
            scores,
            self.truth,
            group=self.group,
            threshold=self.threshold,
            example_id=self.example_id,
            person=self.person,
        )

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """The false and true positive rates at every threshold, from (0, 0) to (1, 1)."""
        _, negatives, positives = self._ties
        fpr, tpr = (np.append(0, side[::-1].cumsum()) / max(side.sum(), 1) for side in (negatives, positives))
        return fpr, tpr

    def risk(self) -> pd.DataFrame:
        """One row an example, in their order, NaN where it has no decision.

        `risk` is the example's part in the pooled AUC: ½ is chance and 1 is always told apart. Of the models
        that forgot it, `forgotten` is the number, `exposed` the share in which it is caught at 1% FPR, and
        `mean_score` the mean score.
        """

        def by_example(values: np.ndarray, side: np.ndarray) -> np.ndarray:
            totals = pd.Series(values[side]).groupby(self._example[side]).mean()
            return totals.reindex(range(len(self.example_id))).to_numpy(dtype=float)

        caught = self._above(0.01) if self.negatives >= 100 else np.full(len(self._score), np.nan)
        sides = [by_example(self._placements, side) for side in (self._positive, ~self._positive)]
        return pd.DataFrame(
            {
                "example": self.example_id,
                "risk": (sides[0] + sides[1]) / 2,
                "exposed": by_example(caught, self._positive),
                "mean_score": by_example(self._score, self._positive),
                "forgotten": self.truth.sum(axis=0),
            }
        )

    def __repr__(self) -> str:
        return f"Decisions({self.positives:,} forgotten, {self.negatives:,} unseen, AUC {self.auc()})"

    @cached_property
    def _ties(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each decision's rank among the distinct scores, and the negatives and positives of each rank."""
        rank = np.unique(self._score, return_inverse=True)[1]
        return rank, np.bincount(rank, ~self._positive), np.bincount(rank, self._positive)

    @cached_property
    def _placements(self) -> np.ndarray:
        """DeLong's placements: the share of the other side that each decision is ranked rightly against."""
        rank, *sides = self._ties
        negatives, positives = ((side.cumsum() - side / 2) / max(side.sum(), 1) for side in sides)
        return np.where(self._positive, negatives[rank], 1 - positives[rank])

    def _above(self, fpr: float) -> np.ndarray:
        """Which decisions pass the lowest threshold that keeps within `fpr`."""
        rank, negatives, _ = self._ties
        return (self.negatives - negatives.cumsum() + negatives <= fpr * self.negatives + 1e-9)[rank]

    def _side_means(self, values: np.ndarray) -> tuple[float, float, np.ndarray]:
        """The means over positives and negatives, and each decision's influence on its own side's."""
        positive = float(values[self._positive].mean())
        negative = float(values[~self._positive].mean())
        influence = np.where(
            self._positive, (values - positive) / self.positives, (values - negative) / self.negatives
        )
        return positive, negative, influence

    def _balanced_mean(self, values: np.ndarray) -> _Statistic:
        positive, negative, influence = self._side_means(values)
        return _Statistic((positive + negative) / 2, influence / 2)

    def _statistic(self, metric: str | float) -> _Statistic | str:
        """The statistic for a metric's name or an FPR, or the status that says why there is none."""
        if isinstance(metric, str) and metric not in METRICS:
            raise unknown("metric", metric, METRICS)
        if not (self.positives and self.negatives):
            return "undefined"
        if metric == "auc":
            value, _, influence = self._side_means(self._placements)
            return _Statistic(value, influence)
        if metric == "accuracy":
            return self._balanced_mean((self._score > self.threshold) == self._positive)
        fpr = _FPRS[metric] if isinstance(metric, str) else metric
        if fpr * self.units[1] < 1 - 1e-9:
            return "unresolved"
        value, _, influence = self._side_means(self._above(fpr))
        # The threshold is estimated too: a false positive moves the TPR by the slope of the ROC curve.
        step = min(fpr, 1 - fpr) / 2
        slope = (self._above(fpr + step) & ~self._above(fpr - step))[self._positive].mean() / (2 * step)
        return _Statistic(value, np.where(self._positive, influence, -slope * influence))

    def _estimate(self, statistic: _Statistic | str, trials: int) -> Estimate:
        if isinstance(statistic, str):
            return Estimate(status=statistic)
        half = two_way_margin(statistic.influence, self._person, self._group)
        return share_interval(statistic.value, half, trials)
