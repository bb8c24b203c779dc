"""One score of one model: where do the members rank among the unseen examples?"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.holdout import group_codes
from ulib.membership.attacks.intervals import Z, margin, share_interval
from ulib.membership.rules.limits import FPR, Limits
from ulib.report import Estimate

ALPHA = 0.005  # for each test of a ranking
OUTLIER = 2  # times as far out as any unseen example
_SHORT_LIST = 0.1  # as a share of the unseen examples


class Check(NamedTuple):
    """One way in which members can stand out.

    Attributes:
        p: The chance of standing out so far if members and unseen examples were alike.
        inside: Whether the whole interval lies within the limits.
        outside: Whether the whole interval lies beyond them.
    """

    p: float
    inside: bool
    outside: bool


class Ranking:
    """A score for each example, higher for more familiar. `truth` and `person` are as for `Decisions`."""

    def __init__(self, scores: np.ndarray, truth: np.ndarray, person: np.ndarray | None, limits: Limits):
        self.scores = scores
        self.truth = truth
        self.limits = limits
        self.decisions = Decisions(scores, truth, person=person)
        self.members, self.unseen = self.decisions.units
        self.auc = self.decisions.auc()
        self._person = group_codes(person, len(scores))

    @cached_property
    def top(self) -> Estimate:
        """The share of members that score above all but 1% of the unseen examples."""
        return self._share_beyond(self.scores)

    @cached_property
    def bottom(self) -> Estimate:
        """The share that score below all but 1% of them, as they do if unlearning went too far."""
        return self._share_beyond(-self.scores)

    @cached_property
    def checks(self) -> dict[str, Check]:
        """Intervals alone flatter a short list, so each comes with a rank test, on one score a person."""
        people = self.decisions.by_person()
        members = people.scores[people.truth]
        unseen = people.scores[~people.truth & ~np.isnan(people.scores)]
        low, high = 0.5 - self.limits.auc_margin, 0.5 + self.limits.auc_margin
        return {
            "auc": Check(
                _p_of_auc(members, unseen),
                inside=low <= self.auc.low and self.auc.high <= high,
                outside=self.auc.low > high or self.auc.high < low,
            ),
            "top": self._check_tail(self.top, _p_of_top(members, unseen)),
            "bottom": self._check_tail(self.bottom, _p_of_top(-members, -unseen)),
        }

    @property
    def inside(self) -> bool:
        return self.checks["auc"].inside and self.checks["top"].inside

    @property
    def beyond_chance(self) -> bool:
        return any(check.p < ALPHA for check in self.checks.values())

    def leaks(self, alpha: float = ALPHA) -> list[str]:
        """The checks that are clearly beyond the limits."""
        return [name for name, check in self.checks.items() if check.outside and check.p < alpha]

    def doubts(self, alpha: float = ALPHA) -> list[str]:
        """The checks that chance does not explain, and that are not clearly within the limits."""
        return [name for name, check in self.checks.items() if not check.inside and check.p < alpha]

    @property
    def recognises_members(self) -> bool:
        """Whether the members are clearly more familiar than the unseen examples."""
        return "top" in self.leaks() or ("auc" in self.leaks() and self.auc.value > 0.5)

    @cached_property
    def deviations(self) -> np.ndarray:
        """The scores, in standard deviations from the mean of the unseen examples."""
        unseen = self.scores[self.truth == 0]
        return (self.scores - unseen.mean()) / max(unseen.std(), 1e-6)

    @property
    def outliers(self) -> np.ndarray:
        """A mask of the members that lie very far out, which ranks cannot tell.

        Only a short list has any, since a long one often holds the farthest example by chance.
        """
        distance = np.abs(self.deviations)
        far_out = distance > OUTLIER * distance[self.truth == 0].max()
        return far_out & (self.truth == 1) & (self.members <= _SHORT_LIST * self.unseen)

    def __str__(self) -> str:
        return f"AUC {self.auc:.3f}, TPR at 1% FPR {self.top:.1%}"

    def _check_tail(self, share: Estimate, p: float) -> Check:
        return Check(p, inside=share.high <= self.limits.max_tpr, outside=share.low > self.limits.max_tpr)

    def _share_beyond(self, scores: np.ndarray) -> Estimate:
        """Wilson's interval of the share, widened by the error of a cut that is set on a sample.

        The AUC limits a leak that is spread over all members. This share is for a leak of a few, where a
        wrong cut moves the true and false positive rates alike. `Decisions.tpr` estimates that slope
        instead, which with a thousand examples is mostly noise.
        """
        if self.unseen * FPR < 1 or not self.members:
            return Estimate(status="unresolved")
        unseen = np.sort(scores[self.truth == 0])[::-1]
        beyond = scores[self.truth == 1] > unseen[int(FPR * len(unseen))]
        share = float(beyond.mean())
        whose = group_codes(self._person[self.truth == 1], len(beyond))
        half = margin(np.bincount(whose, (beyond - share) / len(beyond)))
        wilson = share_interval(share, half, self.members)
        cut_error = Z * np.sqrt(FPR * (1 - FPR) / self.unseen)
        below = float(np.hypot(share - wilson.low, cut_error))
        above = float(np.hypot(wilson.high - share, cut_error))
        return Estimate(share, max(share - below, 0.0), min(share + above, 1.0))


def _p_of_auc(members: np.ndarray, unseen: np.ndarray) -> float:
    if not len(members) or not np.ptp(np.concatenate([members, unseen])):
        return 1.0
    return float(stats.mannwhitneyu(members, unseen, method="asymptotic").pvalue)


def _p_of_top(members: np.ndarray, unseen: np.ndarray) -> float:
    """Fisher's exact test at two cuts: above every unseen example, and above all but 1% of them."""
    cuts = np.sort(unseen)[::-1][np.unique([0, int(FPR * len(unseen))])]
    caught = (members > cuts[:, None]).sum(axis=1)
    mistaken = (unseen > cuts[:, None]).sum(axis=1)
    chances = stats.hypergeom.sf(caught - 1, len(members) + len(unseen), len(members), caught + mistaken)
    return float(np.nanmin(len(cuts) * chances, initial=1))
