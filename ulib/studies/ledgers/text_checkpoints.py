"""The bookkeeping of the chapter on checkpoints of language models."""

from collections.abc import Mapping, Sized
from typing import Any

import pandas as pd

from ulib.report import Estimate, Report, Work

_PASSES_AN_AUDIT = 2.5  # an audit reads a text about seven times, at a third of the cost of training on it


def work(
    seconds_a_text: float, texts: Mapping[str, Sized], *, methods: int, epochs: int, unlearned_texts: int
) -> list[Work]:
    """`seconds_a_text` is the time to train on one text, and a method takes at most `unlearned_texts`."""
    forget, retain, unseen = (len(texts[part]) for part in ("forget", "retain", "unseen"))
    audited = forget + min(retain, 300) + unseen
    return [
        Work("Fine-tunings", 2, seconds_a_text * epochs * (retain + forget / 2)),
        Work("Unlearning runs, at most", methods, seconds_a_text * 2 * unlearned_texts),
        Work("Audits", methods + 2, seconds_a_text * _PASSES_AN_AUDIT * audited),
    ]


def audits_table(reports: Mapping[str, Report]) -> pd.DataFrame:
    """Every estimate about the audited checkpoints, each under the name of its method."""
    tables = [report.table.query("method == 'model'").assign(method=name) for name, report in reports.items()]
    return pd.concat(tables, ignore_index=True)


def chapter_report(
    summary: str,
    reports: Mapping[str, Report],
    splits: Mapping[str, Mapping[str, Estimate]],
    **provenance: Any,
) -> Report:
    """`splits` has the AUC of each attack on each split whose texts no model was trained on."""
    rows = [
        auc.row("auc", method="blind" if attack == "bag_of_words" else "retrain", attack=attack, split=split)
        for split, aucs in splits.items()
        for attack, auc in aucs.items()
    ]
    table = pd.concat([audits_table(reports).assign(split="audited"), pd.DataFrame(rows)], ignore_index=True)
    provenance["verdicts"] = {name: report.verdict for name, report in reports.items()}
    return Report(
        title="Auditing language-model checkpoints", summary=summary, table=table, provenance=provenance
    )
