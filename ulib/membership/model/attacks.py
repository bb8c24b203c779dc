"""Every attack in the audit of one model, and what each reference is good for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ulib.membership.evidence.roles import FORGET, OUT, RETAIN
from ulib.membership.model.answers import Answers, Responses, score_of
from ulib.membership.model.comparison import Comparison
from ulib.membership.model.ranking import ALPHA, Ranking
from ulib.membership.rules.limits import Limits
from ulib.report import Estimate
from ulib.tasks.views import ALTERED_COPIES


@dataclass(frozen=True, eq=False)
class Attacks:
    """Each attack is played when it is first needed."""

    answers: Answers
    limits: Limits

    @cached_property
    def listed(self) -> Comparison:
        """The listed records against the unseen examples."""
        comparison = Comparison(self.answers, self.limits, FORGET, self.answers.references)
        if comparison.fair or comparison.classes_differ:
            return comparison
        return replace(comparison, stand_ins=self._like_the_model())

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
        model, listed = self.answers.model, self.listed
        views = [name for name in ALTERED_COPIES if name in model.views]
        return {name: listed.rank(listed.calibrated(model, name)) for name in views}

    @cached_property
    def gaps(self) -> dict[str, Estimate]:
        """On an unfair split, how far each score's AUC lies from that of the nearest retrained stand-in.

        The split moves both models' AUCs alike, so what is left is memory.
        """
        model, listed, gaps = self.answers.model, self.listed, {}
        if not listed.stand_ins:
            return {}
        views = [name for name in self.on_views if all(name in one.views for one in listed.stand_ins)]
        for score in (*self.answers.scores, *views):
            own, *others = (listed.rank(score_of(one, score)).decisions for one in (model, *listed.stand_ins))
            gaps[score] = min(map(own.difference, others), key=lambda gap: abs(gap.value))
        return gaps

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

    def beyond_references(self, attack: str, check: str, ranking: Ranking) -> bool:
        """Whether a sign of a leak is more than a false alarm that the references raise too.

        Beside such an alarm the model's evidence must be twice as strong, as the logarithm of p.
        """
        lowest = min((one.checks[check].p for one in self.on_references(attack)), default=1)
        return lowest >= ALPHA or ranking.checks[check].p < lowest**2

    def on_references(self, attack: str) -> Sequence[Ranking]:
        """References are read without views, so for a view their first attack stands in."""
        turns = self.listed.attacks_on_references
        return [turn.get(attack) or next(iter(turn.values())) for turn in turns]

    def _like_the_model(self) -> list[Responses]:
        """The model that the user gave as retrained, or else those that remember as strongly as theirs."""
        answers = self.answers
        if answers.declared:
            return [answers.references[answers.declared]]
        own = self._on_retained_signal(answers.before or answers.model).decisions
        alike = []
        for reference in (answers.references[name] for name in self.retrained):
            theirs = self._on_retained_signal(reference)
            gap = own.difference(theirs.decisions)
            if theirs.auc.low > 0.5 and max(gap.low, -gap.high) <= self.limits.auc_margin:
                alike.append(reference)
        return alike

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
