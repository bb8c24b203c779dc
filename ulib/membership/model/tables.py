"""The tables in the report on one model: every estimate, and a row for each listed record."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import false_discovery_control

from ulib.membership.evidence.roles import FORGET, OUT, RETAIN
from ulib.membership.model.answers import Answers
from ulib.membership.model.attacks import Attacks
from ulib.membership.model.ranking import Ranking
from ulib.membership.rules.limits import CONTROL, FPR
from ulib.report import Estimate, mean_interval

FALSE_DISCOVERIES = 0.1  # the share of the records at risk that may be there by chance
_LOSSES = ("loss", "zlib", "reference", "min_k", "min_k_plus")  # published with lower for more familiar
_TEXT_ATTACKS = (*_LOSSES, "exact_memorisation", "extraction_strength")
_TEXT_MEANS = ("loss", "exact_memorisation", "extraction_strength", "verbatim", "truth_ratio")


def estimates_table(attacks: Attacks) -> pd.DataFrame:
    answers, listed = attacks.answers, attacks.listed
    scores = _text_scores(answers)
    usual = {name: listed.rank(scores[name]) for name in _TEXT_ATTACKS if name in scores}
    on_model = attacks.on_model | attacks.on_views | usual
    if answers.before is not None:
        on_model["update_leak"] = update_leak(attacks)
    rows = []
    for method, rankings in (("model", on_model), ("identity", {CONTROL: attacks.control})):
        for name, ranking in rankings.items():
            labels = {"method": method, "attack": name}
            rows += [ranking.auc.row("auc", **labels), ranking.top.row("tpr@1%", **labels)]
            rows += ranking.decisions.rows(("tpr@0.1%", "tpr@5%"), **labels)
    rows += [ranking.auc.row("auc", method="blind", attack=name) for name, ranking in listed.blind.items()]
    rows += [gap.row("auc_gap", method="model", attack=name) for name, gap in attacks.gaps.items()]
    return pd.DataFrame(rows + _means(answers))


def update_leak(attacks: Attacks) -> Ranking:
    """How well the drop in the signal gives the records away to someone who holds both versions."""
    assert attacks.answers.before is not None
    return attacks.listed.rank(attacks.answers.before.signal - attacks.answers.model.signal)


def records_table(
    answers: Answers, rankings: Sequence[Ranking], known: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """The columns in `known`, then how far each record stands out in `rankings`, the most exposed first.

    A record's `p` compares its most unusual score with those of the unseen examples, on either side.
    """
    table = pd.DataFrame(known)
    listed = slice(len(table))
    unseen = rankings[0].truth == 0
    if answers.signal == "logit":
        table["confidence"] = expit(answers.model.signal[listed])
        if answers.references:
            signals = [one.signal[listed] for one in answers.references.values()]
            table["reference_confidence"] = expit(signals).mean(axis=0)
    deviations = np.stack([ranking.deviations for ranking in rankings])
    highest = deviations.max(axis=0)
    lowest = deviations.min(axis=0)
    p_high = _share_as_high(highest[listed], highest[unseen])
    p_low = _share_as_high(-lowest[listed], -lowest[unseen])
    table["deviation"] = np.where(p_high <= p_low, highest[listed], lowest[listed])
    scored = table["deviation"].notna()  # an empty text is not
    table["p"] = np.where(scored, np.minimum(2 * np.minimum(p_high, p_low), 1), np.nan)
    table["flagged"] = table["p"] <= 2 * FPR  # 1% on either side
    beyond_chance = false_discovery_control(table["p"].fillna(1)) <= FALSE_DISCOVERIES
    table["at_risk"] = beyond_chance | rankings[0].outliers[listed]
    for name, values in _as_published(answers).items():
        table[name] = values[listed]
    order = np.lexsort([-table["deviation"].abs(), table["p"]])
    return table.iloc[order].reset_index(drop=True)


def _share_as_high(values: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    as_high = len(unseen) - np.sort(unseen).searchsorted(values)
    return (1 + as_high) / (1 + len(unseen))


def _text_scores(answers: Answers) -> dict[str, np.ndarray]:
    """OpenUnlearning's measures of each text, signed so that higher means more familiar."""
    if answers.texts is None:
        return {}
    scores = dict(answers.model.scores)
    if answers.references:
        losses = [one.scores["loss"] for one in answers.references.values()]
        scores["reference"] = scores["loss"] - np.mean(losses, axis=0)
    return {name: scores[name] for name in (*_TEXT_ATTACKS, *_TEXT_MEANS) if name in scores}


def _as_published(answers: Answers) -> dict[str, np.ndarray]:
    return {name: -values if name in _LOSSES else values for name, values in _text_scores(answers).items()}


def _means(answers: Answers) -> list[dict[str, Any]]:
    """The accuracy, or the usual averages of a language model, on each part of the data."""
    measures = {name: values for name, values in _as_published(answers).items() if name in _TEXT_MEANS}
    measures = measures or {"accuracy": answers.model.correct.astype(float)}
    rows = []
    for part, role in {"forget": FORGET, "retain": RETAIN, "unseen": OUT}.items():
        for name, values in measures.items():
            if name == "truth_ratio":  # as TOFU reports it
                values = np.minimum(values, 1 / values) if role == FORGET else np.maximum(0, 1 - values)
            mean = _mean(answers, np.where(answers.role == role, values, np.nan))
            if name != "loss":
                mean = mean.within(0, 1)
            if mean.status == "ok":
                rows.append(mean.row(name, method="model", part=part))
    return rows


def _mean(answers: Answers, values: np.ndarray) -> Estimate:
    if answers.person is None:
        return mean_interval(values)
    return mean_interval(pd.Series(values).groupby(answers.person).mean())
