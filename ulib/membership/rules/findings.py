"""What the two designs of an audit share: the rules beside their main tests, and the trace that remains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.games import Attack
from ulib.membership.evidence import Evidence
from ulib.membership.rules.damage import accuracy_rule
from ulib.membership.rules.limits import Limits, headline
from ulib.membership.rules.small_request import SmallRequest
from ulib.report import Estimate
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule, deciding_rule, verdict_of

UNLEARN_HARDER = "Make the method unlearn harder, or choose another. Then audit again, with a new seed."
UNLEARN_GENTLY = (
    "The method overshoots: it leaves the model less sure of what it forgot than of what it never saw. "
    "Make it unlearn more gently, and audit again with a new seed."
)
RETRAIN_CONTROL = "retrain_control"
REPAIR = "Tune the method to change the model less, and audit again."


class Trace(NamedTuple):
    """The share of training's shift that remains, the targets that it was measured on, and the view."""

    share: Estimate
    targets: str
    view: str = "signal"


@dataclass(frozen=True, eq=False)
class Findings(ABC):
    """One method's evidence, judged. A subclass gives the attacks and the rules of one design.

    Attributes:
        attacks: The user's own.
        tuning_trainings: Trainings that are not in the evidence, but count in the budget.
    """

    evidence: Evidence
    limits: Limits
    attacks: Sequence[Attack] = ()
    tuning_trainings: int = 0

    @property
    @abstractmethod
    def games(self) -> dict[str, Decisions]:
        """The decisions that the verdict rests on, by attack."""

    @property
    @abstractmethod
    def own_games(self) -> dict[str, Decisions]:
        """The decisions of the user's attacks."""

    @abstractmethod
    def leak_rules(self) -> list[Rule]:
        """The design's tests of the unlearned models, the main one first."""

    @abstractmethod
    def strength_rules(self) -> list[Rule]:
        """The design's tests of whether the audit could have seen a leak."""

    @abstractmethod
    def design_traces(self) -> dict[str, Trace]:
        """The trace that goes with each of the main rules."""

    @abstractmethod
    def more_evidence(self) -> str:
        """How to make this audit large enough to settle its undecided rules."""

    @cached_property
    def rules(self) -> list[Rule]:
        """Every rule of the verdict. An undecided one without a remedy of its own needs more evidence."""
        rules = [
            *self.leak_rules(),
            *(self._own_rule(name, decisions) for name, decisions in self.own_games.items()),
            *([self.small_request.rule()] if self.small_request else []),
            *self.evidence.checks,
            *self._accuracy_rules(),
            *self.strength_rules(),
        ]
        if any(rule.rule == RETRAIN_CONTROL and rule.outcome == FAILED for rule in self.evidence.checks):
            # An audit that accuses exact retraining can accuse nobody.
            rules = [*self.evidence.checks, *(rule for rule in rules if rule not in self.evidence.checks)]
            rules = [rule._replace(accuses=False) for rule in rules]
        return [
            rule._replace(remedy=rule.remedy or self.more_evidence()) if rule.outcome == UNDECIDED else rule
            for rule in rules
        ]

    @property
    def verdict(self) -> str:
        return verdict_of(self.rules)

    @cached_property
    def small_request(self) -> SmallRequest | None:
        return SmallRequest.of(self.evidence)

    @cached_property
    def traces(self) -> dict[str, Trace]:
        traces = self.design_traces()
        if self.small_request:
            traces["small_request"] = Trace(self.small_request.trace, "the targets of the small request")
        return traces

    @property
    def trace(self) -> Trace | None:
        """The one trace that stands beside the verdict: the deciding rule's, or else the main rule's."""
        measured = {name: trace for name, trace in self.traces.items() if trace.share.status == "ok"}
        deciding = deciding_rule(self.rules)
        if deciding and deciding.rule in measured:
            return measured[deciding.rule]
        measured.pop("small_request", None)
        return next(iter(measured.values()), None)

    def leak_remedy(self, rule: str) -> str:
        return UNLEARN_GENTLY if self.traces[rule].share.high < 0 else UNLEARN_HARDER

    def outcome(self, decisions: Decisions) -> str:
        """Whether an attack stays inside the limits."""
        return {"inside": MET, "outside": FAILED}.get(self.limits.place(decisions), UNDECIDED)

    def _own_rule(self, name: str, decisions: Decisions) -> Rule:
        outcome = self.outcome(decisions)
        found = "finds a leak" if outcome == FAILED else "has not yet ruled a leak out"
        return Rule(
            name,
            str(self.limits),
            headline(decisions),
            outcome,
            f"Your attack `{name}` {found}: {headline(decisions)}.",
            accuses=True,
            asks=f"Does your attack `{name}` find nothing?",
            remedy=UNLEARN_HARDER if outcome == FAILED else "",
        )

    def _accuracy_rules(self) -> list[Rule]:
        """A method is blamed neither for what the originals lacked nor for what retraining loses too."""
        evidence = self.evidence
        retrained = evidence.retrained_accuracy
        if retrained is None:
            retrained = evidence.reference_accuracy
        if evidence.accuracy is None or retrained is None:
            return []
        baselines = {"retrained models": float(retrained.mean())}
        if evidence.original_accuracy is not None:
            baselines["the models before unlearning"] = float(evidence.original_accuracy.mean())
        return [
            accuracy_rule(float(evidence.accuracy.mean()), baselines, self.limits.accuracy_margin, REPAIR)
        ]
