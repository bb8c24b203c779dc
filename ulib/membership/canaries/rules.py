"""The rules by which `ulib.verify` judges a model's shifts, and what those rules could have caught."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from ulib.membership.attacks.decoys import mean_shift, p_each, p_together, trace
from ulib.membership.canaries.shifts import ALPHA, Shifts
from ulib.report import Band, Estimate, Rule, needed_to_settle
from ulib.report.verdict import MET, UNDECIDED

MAX_TRACE = 0.25
_ENOUGH_KEPT = 5  # to speak for the model by themselves
_LEAST_KEPT_SHARE, _LEAST_CORRELATION = 0.5, 0.3
_SIMULATIONS = 2000
_FOLLOW_THE_REQUESTS = (
    "Follow these requests through your pipeline: the training data, its copies and backups, and any part "
    "of the model that was carried over from an earlier one."
)


@dataclass(frozen=True, eq=False)
class Standing:
    """Where the deleted canaries stand between the decoys and the control: canaries that a model should know.

    Attributes:
        is_deleted: For each canary.
        before: The shifts of an earlier model.
    """

    model: Shifts
    is_deleted: np.ndarray
    before: Shifts | None = None

    @property
    def deleted(self) -> np.ndarray:
        return self.model.canaries[self.is_deleted]

    @property
    def kept(self) -> np.ndarray:
        return self.model.canaries[~self.is_deleted]

    @cached_property
    def earlier(self) -> np.ndarray:
        """The shifts of the deleted canaries in `before`, unless it had forgotten some of them already."""
        if self.before is None:
            return np.empty(0)
        earlier, others = self.before.canaries[self.is_deleted], self.before.canaries[~self.is_deleted]
        if len(others) < _ENOUGH_KEPT:
            return earlier
        if len(earlier) < 2:  # too few to tell
            return np.empty(0)
        are_fainter = stats.ttest_ind(earlier, others, equal_var=False, alternative="less").pvalue < 0.1
        return np.empty(0) if are_fainter else earlier

    @property
    def control(self) -> np.ndarray:
        return np.concatenate([self.kept, self.earlier])

    @property
    def trace(self) -> Estimate:
        return trace(self.deleted, self.control)

    @cached_property
    def p_together(self) -> float:
        return float(p_together(self.deleted, self.model.decoys))

    @cached_property
    def p_each(self) -> np.ndarray:
        """Each deleted canary's p-value, times their number (Bonferroni)."""
        return np.minimum(len(self.deleted) * p_each(self.deleted, self.model.decoys), 1)

    @property
    def still_known(self) -> np.ndarray:
        return _is_alarm(self.p_each)

    def power(self, skipped: int) -> float:
        """The chance of LEAK if this many of the deleted canaries looked like those of the control."""
        known, decoys = self.kept, self.model.decoys
        if self.before is not None and len(known) < min(_ENOUGH_KEPT, len(self.earlier)):
            known, decoys = self.earlier, self.before.decoys
        known = np.append(known, 0)  # the next canary may be fainter than any so far
        rng = np.random.default_rng(0)
        count = len(self.deleted)
        remembered = rng.choice(known, (_SIMULATIONS, skipped))
        groups = np.hstack([remembered, rng.choice(decoys, (_SIMULATIONS, count - skipped))])
        singled_out = _is_alarm(count * p_each(remembered, decoys)).any(1)
        return float(np.mean(singled_out | _is_alarm(p_together(groups, decoys))))


def _is_alarm(p: np.ndarray) -> np.ndarray:
    return p <= ALPHA


def rules_for(found: Standing, max_trace: float = MAX_TRACE) -> list[Rule]:
    control = _control(found)
    rules = [_together(found), _each(found), control]
    if found.before is not None:
        rules.append(_intact(found, found.before))
    if control.outcome == MET:
        rules.append(_trace(found, max_trace))
    return rules


def _together(found: Standing) -> Rule:
    shift = mean_shift(found.deleted)
    if shift.value > 0:
        reason = "The model is surer of the deleted canaries than of decoys that it never saw"
        remedy = _FOLLOW_THE_REQUESTS
    else:
        reason = "The model is less sure of the deleted canaries than of decoys, which gives them away too"
        remedy = "Unlearn more gently, or retrain without the deleted rows."
    return Rule.check(
        "deleted_together",
        f"p above {ALPHA}",
        f"p = {found.p_together:.2g}",
        found.p_together > ALPHA,
        f"{reason}. Their mean shift is {shift:.1f}, where a decoy's is 0.",
        accuses=True,
        asks="Do the deleted canaries, as a group, look like people whom the model never saw?",
        remedy=remedy,
        estimate=shift,
    )


def _each(found: Standing) -> Rule:
    known = int(found.still_known.sum())
    count = len(found.deleted)
    return Rule.check(
        "deleted_each",
        "no canary that stands out",
        f"{known} of {count} stand out",
        known == 0,
        f"The model still knows {known} of the {count} deleted canaries so well that each stands out from "
        f"all {len(found.model.decoys):,} decoys.",
        accuses=True,
        asks="Does each deleted canary look like someone whom the model never saw?",
        remedy=_FOLLOW_THE_REQUESTS,
    )


def _control(found: Standing) -> Rule:
    """A model that knows no canary may be broken, or may never have been trained on them."""
    asks = "Can the check see the canaries that a model should know?"
    needs = "2 or more such canaries, whose mean shift is clearly above 0"
    if len(found.control) < 2:
        reason = "Too few canaries are left to show what the model looks like when it knows someone."
        remedy = "Give the model from before the deletions as `before`, and in future keep some canaries."
        return Rule("control", needs, f"{len(found.control)} left", UNDECIDED, reason, False, asks, remedy)
    shift = mean_shift(found.control)
    visible = found.trace.status == "ok" and shift.low > shift.value / 3  # three standard errors above 0
    return Rule.check(
        "control",
        needs,
        f"{len(found.control)} canaries, with a mean shift of {shift:.1f}",
        visible,
        "Even the canaries that were not deleted look much like decoys, so the check would not see a missed "
        "deletion either.",
        asks=asks,
        remedy=(
            "Make sure that this model works, and that no filter removed the canaries from its training "
            "data. If both hold, the model remembers little: plant canaries with more `rows` each."
        ),
        estimate=shift,
    )


def _intact(found: Standing, before: Shifts) -> Rule:
    """With `before` in the control, a model that has lost everything would otherwise pass."""
    if len(found.kept) >= _ENOUGH_KEPT:
        now = found.kept.mean()
        then = before.canaries[~found.is_deleted].mean()
        met = now >= _LEAST_KEPT_SHARE * then
        needs = f"the kept canaries keep {_LEAST_KEPT_SHARE:.0%} of their shift"
        measured = f"{now:.1f}, from {then:.1f}"
        reason = f"The shift of the canaries that were not deleted fell from {then:.1f} to {now:.1f}."
    else:
        signals = found.model.decoy_signal, before.decoy_signal
        varies = min(signal.std() for signal in signals) > 1e-9
        correlation = np.corrcoef(*signals)[0, 1] if varies else 0.0
        met = correlation >= _LEAST_CORRELATION
        needs = f"a correlation of {_LEAST_CORRELATION} with the earlier model's answers"
        measured = f"{correlation:.2f}"
        reason = "The model's answers on the decoys hardly follow those of the earlier model."
    return Rule.check(
        "intact",
        needs,
        measured,
        bool(met),
        f"{reason} The model may have lost much more than the deleted people.",
        asks="Has the model kept what it was not asked to forget?",
        remedy="Check that this is the right model, and measure its accuracy.",
    )


def _trace(found: Standing, max_trace: float) -> Rule:
    remaining = found.trace
    needed = needed_to_settle([Band(remaining, high=max_trace, expected=0)], have=len(found.deleted))
    remedy = "Plant more canaries, or canaries with more `rows` each, and check again once they are deleted."
    if needed and needed <= len(found.is_deleted) - _ENOUGH_KEPT:
        remedy = f"Delete more canaries, about {needed} in all, and check the next release."
    return Rule(
        "trace",
        f"at most {max_trace:.0%}, with its whole interval",
        f"{remaining:.0%}",
        MET if remaining.high <= max_trace else UNDECIDED,
        f"Up to {remaining.high:.0%} of the deleted canaries' trace may remain, and PASS needs at most "
        f"{max_trace:.0%}.",
        asks="Is the check precise enough to show that little of their trace remains?",
        remedy=remedy,
        estimate=remaining,
    )
