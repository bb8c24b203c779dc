"""The run with a small request. Real requests are small, and a method may ignore those."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ulib.membership.attacks.decoys import break_ties, p_together, trace
from ulib.membership.attacks.holdout import standardise
from ulib.membership.attacks.trace import shift_terms, shifts_among, unseen_signal
from ulib.membership.evidence import FEW_TRAININGS, FORGET, OUT, Evidence
from ulib.report import Estimate
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule

SMALL_REQUEST_ALPHA = 0.005


@dataclass(frozen=True, eq=False)
class SmallRequest:
    """One model's signal on the targets of the request, and on targets that it never saw."""

    before: np.ndarray
    after: np.ndarray
    expected: np.ndarray
    requested: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> Self | None:
        role = evidence.small_role
        if role is None or evidence.small_original is None or evidence.small_unlearned is None:
            return None
        if not ((role == FORGET).any() and (role == OUT).any()):
            return None
        if evidence.design != FEW_TRAININGS:
            expected = unseen_signal(evidence)[0]
        elif evidence.reference is not None:
            expected = evidence.reference.mean(axis=0)
        else:
            expected = np.zeros(evidence.examples)
        asked = np.isin(role, (FORGET, OUT))
        _, by_person = evidence.units(asked)
        signals = [
            standardise(signal[asked])[0][0]
            for signal in (evidence.small_original, evidence.small_unlearned, expected)
        ]
        before, after, expected = by_person(np.stack(signals))
        return cls(before, after, expected, by_person(role[None, asked] == FORGET)[0] > 0.5)

    @cached_property
    def trace(self) -> Estimate:
        after, before = (
            shift_terms(signal[None], self.expected[None], self.requested[None], ~self.requested[None])
            for signal in (self.after, self.before)
        )
        return trace(after, before, paired=True)

    def rule(self) -> Rule:
        """Failed if a rank test sees the request, and undecided if ignoring it has not been ruled out."""
        shifts = break_ties(shifts_among(self.after, self.expected, self.requested), seed=0)
        p = float(p_together(shifts[self.requested], shifts[~self.requested]))
        size = f"a request for only {self.requested.sum()} targets"
        outcome = MET
        reason = remedy = ""
        if p <= SMALL_REQUEST_ALPHA:
            outcome = FAILED
            reason = f"After {size}, the model still tells them from targets that it never saw (p = {p:.2g})."
            remedy = "Make the method forget whatever the size of the request, and audit again."
        elif self.trace.high >= 1 or np.array_equal(self.before, self.after):
            outcome = UNDECIDED
            reason = f"After {size}, the model is not clearly better than if the request had been ignored."
            remedy = "Audit requests of that size with `forget=0.02`, which tries one in every run."
        return Rule(
            "small_request",
            f"p above {SMALL_REQUEST_ALPHA:g}, and the trace's whole interval under 100%",
            f"p = {p:.2g}, trace remaining {self.trace:.0%}",
            outcome,
            reason,
            accuses=True,
            asks="Does the method also forget when the request is small, about 2% of the data?",
            remedy=remedy,
        )
