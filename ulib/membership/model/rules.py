"""The rules of the verdict on one model. They are the same whoever trained the references."""

from collections.abc import Sequence

from scipy.stats import norm

from ulib.membership.attacks.intervals import Z
from ulib.membership.model.attacks import Attacks, strongest
from ulib.membership.model.comparison import WORDS
from ulib.membership.model.ranking import ALPHA, Ranking
from ulib.membership.model.usefulness import damage_rules, retention_rules
from ulib.membership.rules.limits import CONTROL, FPR, Limits
from ulib.report import Estimate
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule

FEWEST_RECORDS = 200
_FEWEST_FOR_AN_INTERVAL = 10  # people or examples a side
_ALPHA_OF_ALL = 0.01  # shared by the attacks on the model itself, so that more of them accuse no more often
_NO_LEAK = "no sign of a leak"
_UNLEARN_AGAIN = "Unlearn all the listed records again or retrain without them, and audit the new model."
_HOW = {
    "calibrated_signal": "by the model's confidence",
    "rmia_offline": "by the ratio of the model's probability to the references' (RMIA)",
    "calibrated_loss": "by the model's loss",
    "calibrated_min_k_plus": "by their least likely tokens (Min-K%++)",
    "calibrated_exact_memorisation": "by the share of tokens that the model predicts exactly",
    "relearning": "after a short training on retained data",
    "8_bits": "after the weights are rounded to 8 bits",
    "4_bits": "after the weights are rounded to 4 bits",
}


def judge(attacks: Attacks, further: Sequence[Rule] = ()) -> list[Rule]:
    """Every rule, the main test first. `further` are those that the answers alone cannot show."""
    names = sorted(attacks.on_model, key=lambda name: name not in attacks.main)
    alpha = min(ALPHA, _ALPHA_OF_ALL / len(names))
    views = attacks.on_views
    return [
        *(_attack_rule(attacks, name, attacks.on_model[name], alpha) for name in names),
        *(_attack_rule(attacks, name, view, ALPHA / len(views)) for name, view in views.items()),
        _outlier_rule(attacks),
        *_split_rules(attacks),
        *further,
        *damage_rules(attacks),
        *retention_rules(attacks),
        _control_rule(attacks),
    ]


def examples_to_pass(limits: Limits, attacks: int) -> int:
    """How many a side let a model that forgot pass at least four times in five."""
    at_default_limits = 1000 if attacks == 1 else 1500
    growth = max(Limits.auc_margin / limits.auc_margin, (Limits.max_tpr - FPR) / (limits.max_tpr - FPR)) ** 2
    return max(int(round(at_default_limits * growth, -2)), FEWEST_RECORDS)


def never_remembered(attacks: Attacks) -> bool:
    """Whether the user's model shows no memory of its training data, on enough examples to tell."""
    rankings = [attacks.control, attacks.on_retained[strongest(attacks.on_retained)]]
    if any(one.beyond_chance for one in (*rankings, *attacks.on_model.values())):
        return False
    largest = max(rankings, key=lambda one: one.members)
    enough = min(largest.members, largest.unseen) >= FEWEST_RECORDS
    return enough and abs(largest.auc.value - 0.5) <= attacks.limits.auc_margin


def has_sign_of_leak(attacks: Attacks, name: str) -> bool:
    """Whether the rule of this name is an attack's, and that attack found more than chance explains."""
    ranking = (attacks.on_model | attacks.on_views).get(name)
    return ranking is not None and bool(ranking.doubts())


def _attack_rule(attacks: Attacks, name: str, ranking: Ranking, alpha: float) -> Rule:
    listed, how, is_main = attacks.listed, _HOW[name], name in attacks.main
    asks = f"Do the listed records look like unseen examples, {how}?"
    if listed.stand_ins:
        asks = f"Does the model treat the listed records as a retrained model does, {how}?"
    needs = str(attacks.limits) if is_main else _NO_LEAK
    rule = Rule(name, needs, str(ranking), MET, "", accuses=True, asks=asks, estimate=ranking.auc)

    def undecided(reason: str, remedy: str) -> Rule:
        return rule._replace(outcome=UNDECIDED, reason=reason, remedy=remedy)

    if not (listed.fair or listed.stand_ins):
        return undecided("", "")  # the blind guard says why
    if alarms := ranking.leaks(alpha):
        leaks = [check for check in alarms if listed.fair and attacks.beyond_references(name, check, ranking)]
        if leaks:
            reason = f"The listed records can be told from unseen examples {how}. {_sign(ranking, leaks[0])}"
            return rule._replace(outcome=FAILED, reason=reason, remedy=_UNLEARN_AGAIN)
        reason = f"The listed records stand out {how}, but that may be because they are of another kind."
        return undecided(reason, _fairer_split(attacks))
    if doubts := ranking.doubts(alpha):
        reason = f"There may be a small leak {how}. {_sign(ranking, doubts[0])}"
        return undecided(reason, _more_examples(attacks))
    if is_main and not (ranking.inside and ranking.members >= FEWEST_RECORDS):
        return undecided(_too_few(attacks), _more_examples(attacks))
    return rule


def _sign(ranking: Ranking, check: str) -> str:
    too_far = "Unlearning that goes too far gives records away too."
    if check == "top":
        return f"{ranking.top:.1%} of them look more familiar than 99% of the unseen examples."
    if check == "bottom":
        return f"{ranking.bottom:.1%} of them look less familiar than 99% of the unseen examples. {too_far}"
    auc = f"the AUC is {ranking.auc:.3f}, where chance gives 0.5"
    if ranking.auc.value > 0.5:
        return f"They look more familiar: {auc}."
    return f"They look less familiar: {auc}. {too_far}"


def _too_few(attacks: Attacks) -> str:
    ranking = attacks.on_model[attacks.main[0]]
    units = "examples" if attacks.answers.person is None else "people"
    if ranking.members < FEWEST_RECORDS:
        return (
            f"The list is too short for PASS, which needs {FEWEST_RECORDS} {units}. It has {ranking.members}."
        )
    return f"{ranking.members:,} listed and {ranking.unseen:,} unseen {units} leave the intervals too wide."


def _more_examples(attacks: Attacks) -> str:
    ranking = attacks.on_model[attacks.main[0]]
    usual = examples_to_pass(attacks.limits, len(attacks.main))
    units = "examples" if attacks.answers.person is None else "people"
    if ranking.members < usual / 2:  # no number of unseen examples makes up for so short a list
        unseen = f", and as many unseen {units}" if ranking.unseen < usual else ""
        return (
            f"PASS usually takes about {usual:,} listed {units}{unseen}. Audit several deletion requests "
            "together, or test the unlearning method with `ulib.audit`, which chooses its own examples."
        )
    if ranking.unseen < 3 * ranking.members:
        return f"Give more unseen {units}: about {4 * ranking.members:,} would narrow the intervals."
    return f"Audit several deletion requests together, with about {2 * ranking.members:,} {units} in all."


def _outlier_rule(attacks: Attacks) -> Rule:
    name, ranking = next(iter(attacks.on_model.items()))
    count = int(ranking.outliers.sum())
    outcome = MET
    if count:
        false_alarm = any(one.outliers.any() for one in attacks.on_references(name))
        outcome = FAILED if attacks.listed.fair and not false_alarm else UNDECIDED
    reason = (
        f"The model's answer on {count:,} of the listed records lies over twice as far from the expected "
        "one as on any unseen example."
    )
    return Rule(
        "outlier",
        "none twice as far out as any unseen example",
        f"{count:,} far out",
        outcome,
        reason,
        accuses=True,
        asks="Is no single record far more exposed than any unseen example?",
        remedy=_UNLEARN_AGAIN if outcome == FAILED else _fairer_split(attacks),
    )


def _split_rules(attacks: Attacks) -> list[Rule]:
    """The split must be fair, unless a retrained model shows what it does to a model that forgot."""
    if attacks.listed.stand_ins:
        return [_retrained_gap_rule(attacks)] if has_intervals(attacks) else []
    return [_blind_rule(attacks)] if attacks.listed.blind or attacks.listed.classes_differ else []


def has_intervals(attacks: Attacks) -> bool:
    ranking = attacks.on_model[attacks.main[0]]
    return min(ranking.members, ranking.unseen) >= _FEWEST_FOR_AN_INTERVAL


def _retrained_gap_rule(attacks: Attacks) -> Rule:
    margin = attacks.limits.auc_margin

    def clear(gap: Estimate) -> bool:
        beyond_chance = abs(gap.value) > (gap.high - gap.value) * norm.isf(ALPHA / 2) / Z
        return beyond_chance and max(gap.low, -gap.high) > margin

    score, gap = max(attacks.gaps.items(), key=lambda item: (clear(item[1]), abs(item[1].value)))
    how = _HOW.get(score) or _HOW[f"calibrated_{score}"]
    return Rule.check(
        "retrained_gap",
        f"no AUC clearly over {margin:g} from a retrained model's",
        f"{gap:+.3f}",
        not clear(gap),
        f"The listed records look {'more' if gap.value > 0 else 'less'} familiar to this model than to one "
        f"that was retrained without them, {how}. The two AUCs differ by {gap:+.3f}.",
        accuses=True,
        asks="Does the model rank the listed records as a retrained model does?",
        remedy=_UNLEARN_AGAIN,
        estimate=gap,
    )


def _blind_rule(attacks: Attacks) -> Rule:
    listed = attacks.listed
    remedy = _fairer_split(attacks)
    if listed.classes_differ:
        measured = "another mix of classes"
        reason = "Some classes of the listed records are missing or rare among the unseen examples."
        remedy = "Give unseen examples from every class of the listed records."
    else:
        names = listed.blind_successes or list(listed.blind)
        name = max(names, key=lambda one: abs(listed.blind[one].auc.value - 0.5))
        measured = f"AUC {listed.blind[name].auc:.3f}, by {'the words alone' if name == WORDS else name}"
        reason = f"The listed records can be told from unseen examples without the model ({measured})."
    return Rule.check(
        "blind_guard",
        "no clear difference without the audited model",
        measured,
        listed.fair,
        f"{reason} Such a difference could pass for a leak, or hide one.",
        asks="Are the listed records and the unseen examples of one kind?",
        remedy=remedy,
    )


def _fairer_split(attacks: Attacks) -> str:
    steps = ["Draw the unseen examples from the same source, and in the same way, as the listed records."]
    if attacks.answers.texts is not None and attacks.answers.person is None:
        steps.append("If several texts share an author or a document, name those with `group`.")
    if not attacks.retrained:
        steps.append("Or give a `retrained` model, with which even this split can be judged.")
    return " ".join(steps)


def _control_rule(attacks: Attacks) -> Rule:
    """The control is the user's own model. One that we trained could leak where theirs never did."""
    control, has_before = attacks.control, attacks.answers.before is not None
    members = "the listed records before unlearning" if has_before else "retained examples"
    give_before = "Give `before`, the model before unlearning."
    rule = Rule(
        CONTROL,
        f"an attack that clearly recognises {members}",
        str(control),
        MET,
        "",
        asks="Would the attacks have caught a model that had not forgotten?",
        estimate=control.auc,
    )
    if not (attacks.listed.fair or attacks.listed.stand_ins):
        return rule._replace(outcome=UNDECIDED)  # the blind guard says why
    # On an unfair split, only `before` can show that the retrained model does not know the records too.
    if not has_before and not (attacks.listed.fair and attacks.retained.fair):
        reason = "The sets of examples differ in kind, so the retained ones cannot serve as the control."
        return rule._replace(outcome=UNDECIDED, reason=reason, remedy=give_before)
    if control.recognises_members:
        return rule
    if never_remembered(attacks):
        reason = (
            f"The attacks cannot tell even {members} from unseen examples, so doing nothing would look the "
            "same as unlearning."
        )
        remedy = (
            "Report that no leak could be measured; more records are unlikely to change that. To test the "
            "unlearning method anyway, use `ulib.audit`, which adds records that are easier to remember."
        )
        if not has_before:
            remedy += " If unlearning may have erased the memory of retained examples too, give `before`."
        return rule._replace(outcome=FAILED, reason=reason, remedy=remedy)
    reason = f"The attacks find no clear leak even of {members}, so doing nothing could pass."
    if control.inside:  # no number of examples would move it beyond the limits
        remedy = "Training leaves less of a trace than the limits allow. Lower `auc_margin` to look closer."
        if attacks.listed.stand_ins:
            remedy = "Check that `before` was trained on the listed records, and the retrained model was not."
        return rule._replace(outcome=FAILED, reason=reason, remedy=remedy)
    remedy = _more_examples(attacks) if has_before else give_before
    return rule._replace(outcome=UNDECIDED, reason=reason, remedy=remedy)
