"""The report of `ulib.audit_model` against given references."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ulib.fleet.store import Arrays
from ulib.membership.calibrated import FORGET, RETAIN, UNSEEN, Split, control, judge
from ulib.membership.report.advice import about_model
from ulib.membership.report.figures import draw_intervals
from ulib.membership.rules.limits import CONTROL
from ulib.report import Picture, Report, color, plot_intervals
from ulib.report.verdict import INCONCLUSIVE, RULES

_LOSSES = ("loss", "zlib", "reference", "min_k", "min_k_plus")  # as published, lower means member
_ATTACKS = (*_LOSSES, "exact_memorisation", "extraction_strength")
_MEANS = ("loss", "exact_memorisation", "extraction_strength", "verbatim", "truth_ratio")
_METRICS = ("auc", "tpr@0.1%", "tpr@1%", "tpr@5%")


def report_calibrated(
    split: Split, model: Arrays, before: Arrays | None, retrained: Sequence[str], known: Mapping[str, Any]
) -> Report:
    """`known` holds the first columns of the table of records."""
    if split.texts is not None and split.references:
        expected = np.mean([reading["loss"] for reading in split.references.values()], 0)
        model = model | {"reference": model["loss"] - expected}
    control_game, control_rule = control(split, model, before, retrained)
    verdict, games = judge(split, model, before, retrained, control_rule), split.attacks(model)
    usual = {name: split.game(model[name]) for name in _ATTACKS if name in model}
    blind = {name: game for name, (game, _) in split.blind.items()}
    update = {} if before is None else {"update_leak": split.game(before["signal"] - model["signal"])}
    played = {"model": games | usual | update, "blind": blind, "identity": {CONTROL: control_game}}
    rows = [
        row
        for method, attacks in played.items()
        for name, game in attacks.items()
        for row in game.rows(_METRICS, method=method, attack=name)
    ]
    published = {name: -values if name in _LOSSES else values for name, values in model.items()}
    for part, side in {"forget": FORGET, "retain": RETAIN, "unseen": UNSEEN}.items():
        for name in filter(published.__contains__, (*_MEANS, "correct")):
            values = published[name]
            if name == "truth_ratio":
                values = np.minimum(values, 1 / values) if side == FORGET else np.maximum(0, 1 - values)
            if (mean := split.mean(values, side)).status == "ok":
                mean = mean if name == "loss" else mean._replace(low=max(mean.low, 0), high=min(mean.high, 1))
                rows.append(mean.row(name.replace("correct", "accuracy"), method="model", part=part))
    notes = [
        f"{name} counts as retrained, since it knows retain and not forget."
        for name in retrained
        if name.startswith("reference")
    ]
    if before is None:
        notes.append(
            "Without `before`, the control is the attack on retained examples. It shows that members can be "
            "detected, not that the listed ones ever could."
        )
    caption = (
        "The scores of the verdict, with 95% intervals. For PASS they must lie inside the shaded bands, and "
        "the control outside one."
    )
    shown = {CONTROL if before else "retained_control": control_game, **games}
    pictures = [Picture(caption, partial(draw_intervals, shown, split.limits))]
    if blind or usual:
        unasked = {f"Blind: {name.replace('_', ' ')}": game for name, game in blind.items()}
        panels = {"Uncalibrated AUC": {name: game.auc() for name, game in (usual | unasked).items()}}
        caption = (
            "Blind attacks never ask the audited model. Where they clearly exceed ½, forget and unseen "
            "differ anyway."
        )
        pictures.append(
            Picture(
                caption,
                partial(
                    plot_intervals,
                    panels,
                    lines=0.5,
                    colors=lambda name: color(name if name in usual else INCONCLUSIVE),
                ),
            )
        )
    return Report(
        title="Audit of one model",
        table=pd.DataFrame(rows),
        verdict=verdict.verdict,
        reasons=verdict.reasons,
        notes=notes,
        next_steps=about_model(verdict.verdict, verdict.rules),
        procedure=(
            "We ranked the listed records among unseen examples by the audited model's scores, calibrated "
            "on any reference models given, and trained nothing. Blind attacks, which never ask the audited "
            "model, checked that the two sets do not differ anyway. The verdict compares 95% intervals with "
            f"fixed limits ({split.limits}), and PASS also needs an attack on trained examples to succeed."
        ),
        details={"Records": _records(split, model, published, known), RULES: verdict.rules},
        pictures=pictures,
    )


def _records(split: Split, model: Arrays, published: Arrays, known: Mapping[str, Any]) -> pd.DataFrame:
    """`p` is the share of unseen examples whose most unusual score is at least as unusual, on either side."""
    table, unseen = pd.DataFrame(known), split.side == UNSEEN
    residuals = np.stack([split.residuals(model, score) for score in split.scores])
    spread = residuals[:, unseen].std(1, keepdims=True).clip(min=1e-6)
    deviations = (residuals - residuals[:, unseen].mean(1, keepdims=True)) / spread
    farthest = np.take_along_axis(deviations, np.abs(deviations).argmax(0)[None], 0)[0]
    usual, own = np.sort(np.abs(farthest[unseen])), farthest[: len(table)]
    table["deviation"] = own
    table["p"] = (1 + len(usual) - usual.searchsorted(np.abs(own))) / (1 + len(usual))
    table["flagged"] = table["p"] <= 0.01
    scores = {name: published[name][: len(table)] for name in (*_ATTACKS, *_MEANS) if name in published}
    return table.assign(**scores).sort_values("deviation", key=np.abs, ascending=False, ignore_index=True)
