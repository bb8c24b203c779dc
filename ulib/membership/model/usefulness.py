"""The rules that keep a broken model, or the wrong one, from passing."""

from collections.abc import Sequence

import numpy as np

from ulib.membership.evidence.roles import OUT
from ulib.membership.model.answers import Responses
from ulib.membership.model.attacks import Attacks
from ulib.membership.model.ranking import Ranking
from ulib.membership.rules.damage import accuracy_rule, classifier_skill, skill_rule
from ulib.report import mean_interval
from ulib.report.verdict import MET, UNDECIDED, Rule


def damage_rules(attacks: Attacks) -> list[Rule]:
    """A model that knows nothing beats any attack."""
    answers, margin = attacks.answers, attacks.limits.accuracy_margin
    unseen, model = answers.role == OUT, answers.model
    asks = "Is the model still useful?"
    remedy = "Unlearn more gently, or repair the model by training it on retained data."
    peers = _peers(attacks)
    if answers.before is None:
        remedy += " If it was no better before unlearning, show that with `before`."
    if not peers and not answers.references:
        name = "unseen_loss" if answers.predicts_tokens else "accuracy"
        reason = "There is no other model to show whether unlearning damaged this one."
        remedy = "Give `before`, the model before unlearning, or a `retrained` model."
        return [Rule(name, "a model to compare with", "none", UNDECIDED, reason, asks=asks, remedy=remedy)]
    peers = peers or {"the references": list(answers.references.values())}
    models = [one for group in peers.values() for one in group]

    if answers.predicts_tokens:
        loss = -model.signal[unseen].mean()
        highest = max(-one.signal[unseen].mean() for one in models)
        measured = f"{loss:.2f} against {highest:.2f}"
        reason = f"The model is damaged: its loss on unseen texts is {measured} for {' or '.join(peers)}."
        needs = f"a loss at most {margin:.0%} higher"
        met = bool(loss <= (1 + margin) * highest)
        rule = Rule.check("unseen_loss", needs, measured, met, reason, asks=asks, remedy=remedy)
        return [_unless_by_chance(rule, [model.signal - one.signal for one in models], unseen)]

    accuracies = {name: float(np.mean([one.correct[unseen] for one in peers[name]])) for name in peers}
    rule = accuracy_rule(float(model.correct[unseen].mean()), accuracies, margin, remedy)
    gains = [model.correct - np.mean([one.correct for one in group], axis=0) for group in peers.values()]
    rules = [_unless_by_chance(rule, gains, unseen)]
    if answers.label is not None and model.probs is not None:
        labels = answers.label[unseen]

        def skill(models: list[Responses]) -> float:
            skills = [classifier_skill(one.probs[unseen], labels) for one in models if one.probs is not None]
            return float(np.mean(skills))

        rules.append(skill_rule(skill([model]), {name: skill(peers[name]) for name in peers}, remedy))
    elif "explained" in model.scores:  # a regressor's R²
        explained = {
            name: np.mean([one.scores["explained"][unseen] for one in peers[name]]) for name in peers
        }
        rules.append(skill_rule(model.scores["explained"][unseen].mean(), explained, remedy))
    return rules


def _unless_by_chance(rule: Rule, gains: Sequence[np.ndarray], unseen: np.ndarray) -> Rule:
    """On a few examples a sound model can seem damaged. `gains` are each example's, over each peer."""
    if rule.outcome == MET or all(mean_interval(gain[unseen]).high < 0 for gain in gains):
        return rule
    reason = f"The model may be damaged ({rule.measured}), but on so few examples that can be chance."
    return rule._replace(outcome=UNDECIDED, reason=reason, remedy="Give more unseen examples.")


def retention_rules(attacks: Attacks) -> list[Rule]:
    """A base model is undamaged and knows no listed record, and yet it is not the unlearned model.

    A classifier need not remember examples to be useful, so it fails only if it answers as such a model.
    """
    answers, retained = attacks.answers, attacks.retained
    twins = [one for one in retained.references.values() if np.allclose(one.signal, answers.model.signal)]
    if not (answers.predicts_tokens or twins):
        return []

    def advantage(ranking: Ranking) -> float:
        return float(ranking.scores[ranking.truth == 1].mean() - ranking.scores[ranking.truth == 0].mean())

    def ranked(reading: Responses) -> Ranking:
        return retained.rank(retained.calibrated(reading))

    peers = [ranked(one) for models in _peers(attacks).values() for one in models]
    expected = min((advantage(one) for one in peers if one.recognises_members), default=0)
    if expected <= 0:
        return []
    kept = max(advantage(ranked(answers.model)) / expected, 0)
    rule = Rule.check(
        "retention",
        "at least half of what was learned from retain",
        f"{kept:.0%}",
        kept >= 0.5,
        f"The model has lost what it should retain: it keeps {kept:.0%} of what training taught about the "
        "retained examples." + (" Its answers are those of a model that never saw them." if twins else ""),
        asks="Does the model still know what it should retain?",
        remedy="Check that this is the unlearned model and not its base. If it is, unlearn more gently.",
    )
    return [rule]


def _peers(attacks: Attacks) -> dict[str, list[Responses]]:
    """The models that show how good the audited one should be."""
    answers = attacks.answers
    peers = {
        "the model before unlearning": [] if answers.before is None else [answers.before],
        "retraining": [answers.references[name] for name in attacks.retrained],
    }
    return {name: models for name, models in peers.items() if models}
