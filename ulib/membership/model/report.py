"""The report on one model: its opening paragraph, its advice and its figures."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ulib.membership.evidence.roles import OUT
from ulib.membership.model.attacks import Attacks
from ulib.membership.model.ranking import Ranking
from ulib.membership.model.rules import has_intervals, has_sign_of_leak, never_remembered
from ulib.membership.model.tables import FALSE_DISCOVERIES, estimates_table, records_table, update_leak
from ulib.membership.report.views import VIEWS
from ulib.membership.rules.limits import CONTROL, FPR, Limits
from ulib.report import Picture, Report, color, label, plot_intervals
from ulib.report.verdict import FAILED, INCONCLUSIVE, LEAK, PASS, Rule, deciding_rule, verdict_of

_ADVICE = {
    LEAK: [
        "Until then, do not report these records as forgotten.",
        "Test the unlearning method with `ulib.audit` before it serves another request.",
    ],
    PASS: [
        "File this report with the model. It clears the list as a whole, and no single record.",
        "Keep the model from before unlearning private: comparing the two can show what was deleted.",
    ],
}
_UNSEEN = "No model was trained or tuned on the unseen examples, and no reference on the listed records."
_FAIR = "The listed records and the unseen examples differ in nothing that the blind attacks miss."
_UNFAIR = "The retrained model was trained as the audited one was, but without the listed records."


def report_on(
    attacks: Attacks, rules: Sequence[Rule], known: Mapping[str, np.ndarray], **fields: Any
) -> Report:
    """`known` holds the first columns of the table of records, and `fields` more of the report."""
    verdict = verdict_of(rules)
    played = attacks.on_model | attacks.on_views
    leaking = [played[rule.rule] for rule in rules if rule.outcome == FAILED and rule.rule in played]
    telling = leaking or [played[name] for name in attacks.main]
    records = records_table(attacks.answers, telling, known)
    records["at_risk"] &= verdict == LEAK
    details = {"Records": records}
    if records["at_risk"].any():
        details = {
            "Records at risk": records[records["at_risk"]].drop(columns=["flagged", "at_risk"])
        } | details
    return Report.from_rules(
        rules,
        title="Audit of one model",
        summary=_summary(attacks, rules, leaking, int(records["at_risk"].sum())),
        table=estimates_table(attacks),
        advice=_ADVICE,
        details=details,
        unshown=["Records"],  # in order of exposure, even chance would look like a list of records at risk
        pictures=_pictures(attacks, telling[0]),
        assumptions=[_UNSEEN, _UNFAIR if attacks.listed.stand_ins else _FAIR],
        notes=_notes(attacks),
        procedure=(
            "We ranked the listed records among unseen examples by the audited model's scores, calibrated on "
            f"{len(attacks.answers.references)} reference models that saw neither. Blind attacks, which "
            "never ask the audited model, checked that the two sets do not differ anyway. The verdict "
            f"compares 95% intervals with fixed limits ({attacks.limits}). PASS also needs the attacks to "
            "succeed on examples that the model was trained on."
        ),
        **fields,
    )


def _summary(attacks: Attacks, rules: Sequence[Rule], leaking: Sequence[Ranking], at_risk: int) -> str:
    verdict = verdict_of(rules)
    decider = deciding_rule(rules)
    assert decider is not None
    main = attacks.on_model[attacks.main[0]].decisions
    records = f"{main.positives:,} records that were" if main.positives > 1 else "record that was"
    listed = f"{records} listed for deletion"
    compared = f"the {listed} from {main.negatives:,} examples that it never saw"
    nothing_found = f"Its answers do not clearly tell {compared}."
    if attacks.listed.stand_ins:
        nothing_found = f"It treats the {listed} much as a retrained model does."
    if verdict == LEAK and not attacks.listed.fair:
        sentences = [
            f"The model has not forgotten. It treats the {listed} unlike a model that never saw them."
        ]
    elif verdict == LEAK:
        sentences = [f"The model has not forgotten. Its answers tell {compared}."]
        sentences += _extent(leaking, main.positives, at_risk)
    elif verdict == PASS:
        sentences = [
            "The audit found no sign that the model remembers what it should have forgotten.",
            nothing_found,
            "The same attacks do recognise examples that it was trained on.",
            _ruled_out(attacks),
            "This is evidence about the list as a whole, and no guarantee.",
        ]
    elif decider.rule == CONTROL and never_remembered(attacks):
        sentences = [
            "The attacks do not recognise even the examples that the model was trained on. As far as they "
            "can see, it never remembered anything measurable. So they show no leak, but they cannot show "
            "that unlearning did anything either."
        ]
    elif has_sign_of_leak(attacks, decider.rule):
        sentences = [
            "There is a sign that the model remembers the listed records, but it is not a clear one."
        ]
    elif decider.rule in attacks.main:
        sentences = [
            "The audit can neither show a leak nor clear the model.",
            nothing_found,
            "But that is too little evidence to rule a leak out.",
            _ruled_out(attacks),
        ]
    else:
        sentences = [f"The audit can neither show a leak nor clear the model. {decider.reason}"]
    if attacks.listed.stand_ins:
        sentences.append(
            "The listed records and the unseen examples differ in kind, so the verdict rests on the "
            "comparison with the retrained model."
        )
    return " ".join(filter(None, sentences))


def _ruled_out(attacks: Attacks) -> str:
    """How large a leak the intervals still allow."""
    if not has_intervals(attacks):
        return ""
    if gaps := attacks.gaps.values():
        widest = max(max(gap.high, -gap.low) for gap in gaps)
        return (
            f"An attack's AUC on this model is shown to lie within {widest:.3f} of that on the retrained one."
        )
    tops = [attacks.on_model[name].top for name in attacks.main]
    if tops[0].status != "ok":
        return ""
    most = max(top.high for top in tops)
    return (
        f"An attack that wrongly picks 1 unseen example in 100 would pick at most {100 * most:.1f} listed "
        "records in 100."
    )


def _extent(leaking: Sequence[Ranking], listed: int, at_risk: int) -> list[str]:
    """A leak in a share s of the records moves the AUC by at most s / 2, and a TPR by at most s."""
    shares = [0.0]
    for ranking in leaking:
        shares += [2 * (ranking.auc.low - 0.5), 2 * (0.5 - ranking.auc.high)]
        shares += [ranking.top.low - FPR, ranking.bottom.low - FPR]
    sentences = []
    if (share := np.nanmax(shares)) * listed > max(at_risk, 1):
        sentences.append(f"The leak affects at least {share:.0%} of the records, and possibly all.")
    if at_risk:
        stand = "1 record stands" if at_risk == 1 else f"{at_risk:,} records stand"
        return [*sentences, f"{stand} out from chance, under “Records at risk”."]
    return [*sentences, "No single record stands out from chance."]


def _notes(attacks: Attacks) -> list[str]:
    answers = attacks.answers
    notes = [
        f"The table of records flags 2 records in {1 / FPR:.0f} by chance alone. Of those that it calls at "
        f"risk, about 1 in {1 / FALSE_DISCOVERIES:.0f} at most is there by chance."
    ]
    if unused := int(((answers.role == OUT) & (attacks.listed.truth != 0)).sum()):
        notes.append(
            f"{unused:,} unseen examples were set aside, to match the listed records' mix of classes."
        )
    notes += [
        f"{name.capitalize()} counts as retrained, since it knows the retained examples and not the others."
        for name in attacks.retrained
        if name not in answers.retrained
    ]
    if answers.before is None and attacks.listed.fair:
        notes.append(
            "Without `before`, the control is the attack on retained examples. It shows that training leaves "
            "a trace in this model, and not that the listed records left one."
        )
    if answers.before is not None:
        notes.append(
            "Someone who holds the model from both before and after unlearning can rank the listed records "
            f"by their drop in confidence, with AUC {update_leak(attacks).auc:.3f}. Exact retraining leaks "
            "in this way too, so it is no part of the verdict."
        )
    return notes


def _pictures(attacks: Attacks, telling: Ranking) -> list[Picture]:
    control = "retained_control" if attacks.answers.before is None else CONTROL
    views = {VIEWS[name].capitalize(): ranking for name, ranking in attacks.on_views.items()}
    rankings = {control: attacks.control} | attacks.on_model | views
    main = ", ".join(map(label, attacks.main))
    return [
        Picture(
            "Each dot is an example. It lies further right the more familiar it is to the model, allowing "
            "for how easy it is anyway. If the model forgot, both rows spread alike.",
            partial(_draw_examples, telling),
        ),
        Picture(
            "Each attack, with its 95% interval. The first row is the control, which must lie beyond a "
            f"shaded band. PASS needs these inside both bands: {main}.",
            partial(_draw_attacks, rankings, attacks.limits),
        ),
    ]


def _draw_examples(ranking: Ranking) -> Figure:
    figure = Figure(figsize=(6, 2.6), layout="constrained")
    ax = figure.subplots()
    rng = np.random.default_rng(0)
    for side, ink in enumerate((color(INCONCLUSIVE), color("calibrated_signal"))):
        values = ranking.deviations[ranking.truth == side]
        heights = side + rng.uniform(-0.3, 0.3, len(values))
        size, opacity = (28, 0.9) if len(values) < 50 else (9, 0.45)
        ax.scatter(values, heights, s=size, color=ink, alpha=opacity, linewidths=0)
    cut = np.quantile(ranking.deviations[ranking.truth == 0], 1 - FPR)
    ax.axvline(cut, color="#222222", linestyle=":", linewidth=1, label="1% of unseen examples lie beyond")
    ax.set_yticks([0, 1], ["Unseen", "Listed for\ndeletion"])
    ax.set(xlabel="Familiarity, in standard deviations of the unseen examples", ylim=(-0.5, 1.5))
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return figure


def _draw_attacks(rankings: Mapping[str, Ranking], limits: Limits) -> Figure:
    return plot_intervals(
        {
            "auc": {name: ranking.auc for name, ranking in rankings.items()},
            "tpr": {name: ranking.top for name, ranking in rankings.items()},
        },
        titles={"auc": "AUC (0.5 is chance)", "tpr": "Records caught at 1% false alarms"},
        lines={"auc": 0.5, "tpr": FPR},
        bands={"auc": (0.5 - limits.auc_margin, 0.5 + limits.auc_margin), "tpr": (0, limits.max_tpr)},
        percent=["tpr"],
    )
