"""Every attack in the audit of one model, and what each reference is good for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ulib.membership.evidence.roles import FORGET, OUT, RETAIN
from ulib.membership.model.answers import Answers, Responses
from ulib.membership.model.comparison import Comparison
from ulib.membership.model.ranking import ALPHA, Ranking
from ulib.membership.rules.limits import Limits
from ulib.tasks.views import ALTERED_COPIES

_ENOUGH_TO_SHOW_FALSE_ALARMS = 4  # references


@dataclass(frozen=True, eq=False)
class Attacks:
    """Each attack is played when it is first needed."""

    answers: Answers
    limits: Limits

    @cached_property
    def listed(self) -> Comparison:
        return Comparison(self.answers, self.limits, FORGET, self.answers.references)

    @cached_property
    def retained(self) -> Comparison:
        """The retained examples against the unseen ones, calibrated on the models that saw neither."""
        references = {n: one for n, one in self.answers.references.items() if n not in self.retrained}
        return Comparison(self.answers, self.limits, RETAIN, references)

    @cached_property
    def on_model(self) -> dict[str, Ranking]:
        return self.listed.attacks(self.answers.model)

    @cached_property
    def on_views(self) -> dict[str, Ranking]:
        """The model's signal after relearning or rounding, which can bring back what was only hidden."""
        views = {name: view for name, view in self.answers.model.views.items() if name in ALTERED_COPIES}
        return {name: self.listed.rank(self.listed.calibrated(signal)) for name, signal in views.items()}

    @cached_property
    def on_retained(self) -> dict[str, Ranking]:
        """How well the user's own model recognises retained examples: before unlearning, if it is known."""
        return self.retained.attacks(self.answers.before or self.answers.model)

    @cached_property
    def on_control(self) -> dict[str, Ranking]:
        """The attacks on examples that the user's own model was trained on, where they must succeed."""
        before = self.answers.before
        return self.on_retained if before is None else self.listed.attacks(before)

    @property
    def control(self) -> Ranking:
        return self.on_control[strongest(self.on_control)]

    @cached_property
    def main(self) -> list[str]:
        """The attacks that must lie inside the limits for PASS. The others can only raise an alarm.

        Every further interval is another chance to miss the limits by luck. A classifier's two attacks read
        one number, so the one that does better on the control speaks for both.
        """
        if self.answers.texts is not None:
            return list(self.on_model)
        return [strongest({name: one for name, one in self.on_control.items() if name in self.on_model})]

    @cached_property
    def retrained(self) -> list[str]:
        """The references that were trained on the retained data, as far as is known or can be seen."""
        known = self.answers.retrained
        return [name for name, one in self.answers.references.items() if name in known or self._knows(one)]

    @cached_property
    def like_the_model(self) -> list[str]:
        """The retrained references that stand in for the model: they remember about as strongly as it does.

        Only these can show what an unfair split does to a model that forgot.
        """
        own = self._on_retained_signal(self.answers.before or self.answers.model).decisions
        names = []
        for name in self.retrained:
            theirs = self._on_retained_signal(self.answers.references[name])
            gap = own.difference(theirs.decisions)
            alike = theirs.auc.low > 0.5 and max(gap.low, -gap.high) <= self.limits.auc_margin
            if alike or name == self.answers.declared:
                names.append(name)
        return names

    @property
    def can_accuse(self) -> bool:
        """On an unfair split, only enough references like the model can tell a leak from a false alarm."""
        if self.listed.classes_differ:
            return False
        return self.listed.fair or len(self.like_the_model) >= _ENOUGH_TO_SHOW_FALSE_ALARMS

    def beyond_references(self, attack: str, check: str, ranking: Ranking) -> bool:
        """Whether a sign of a leak is more than a false alarm that the references raise too.

        Beside such an alarm the model's evidence must be twice as strong, as the logarithm of p.
        """
        theirs = [one.checks[check].p for one in self.on_references(attack)]
        alarms = [p for p in theirs if p < ALPHA] if self.listed.fair else theirs
        return ranking.checks[check].p < min(alarms, default=1) ** 2

    def on_references(self, attack: str) -> Sequence[Ranking]:
        """References are read without views, so for a view their first attack stands in."""
        turns = self.listed.attacks_on_references
        return [turn.get(attack) or next(iter(turn.values())) for turn in turns]

    @cached_property
    def _uncalibrated(self) -> dict[int, Comparison]:
        against_unseen = Comparison(self.answers, self.limits, RETAIN, references={})
        return {OUT: against_unseen, FORGET: replace(against_unseen, others=FORGET)}

    def _on_retained_signal(self, reading: Responses) -> Ranking:
        return self._uncalibrated[OUT].rank(reading.signal)

    def _knows(self, reference: Responses) -> bool:
        """Whether a reference knows the retained examples about as well as a model that trained on them."""
        answers = self.answers
        trained = answers.references.get(answers.declared or "") or answers.before or answers.model
        theirs = self._on_retained_signal(reference)
        behind = self._on_retained_signal(trained).decisions.difference(theirs.decisions)
        if behind.low > self.limits.auc_margin:
            return False
        for ranking in (theirs, self._uncalibrated[FORGET].rank(reference.signal)):
            if not (ranking.auc.value > 0.5 and ranking.checks["auc"].p < ALPHA):
                return False
        if answers.predicts_tokens:  # a base model may prefer the retained texts, but it fits them far worse
            retained, unseen = (trained.signal[answers.role == role].mean() for role in (RETAIN, OUT))
            if reference.signal[answers.role == RETAIN].mean() < (retained + unseen) / 2:
                return False
        return any(comparison.fair for comparison in self._uncalibrated.values())


def strongest(attacks: dict[str, Ranking]) -> str:
    def strength(name: str) -> tuple[bool, float]:
        ranking = attacks[name]
        top = ranking.top.value if ranking.top.status == "ok" else 0
        return ranking.recognises_members, ranking.auc.value + top

    return max(attacks, key=strength)
