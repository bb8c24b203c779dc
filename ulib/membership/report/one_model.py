"""The report of `ulib.audit_model`."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.one_model import Records, judge_records
from ulib.membership.report.advice import about_model
from ulib.membership.report.figures import draw_intervals
from ulib.membership.rules.limits import CONTROL, Limits
from ulib.report import Estimate, Picture, Report, color
from ulib.report.verdict import RULES, Rule


def report_records(
    records: Records,
    signal: np.ndarray,
    before: np.ndarray | None,
    trained_on_all: np.ndarray,
    accuracies: tuple[float, Estimate],
    limits: Limits,
    rules: Sequence[Rule],
) -> Report:
    games = records.attacks(signal)
    control = records.attacks(trained_on_all if before is None else before)
    verdict = judge_records(records, games, control, accuracies[0], accuracies[1].value, limits, rules)
    rows = [row for name, game in games.items() for row in game.rows(method="model", attack=name)]
    notes = [
        "In the table of records, a p-value is the share of unseen examples that look at least as much like "
        "training data. One record in a hundred is flagged by chance."
    ]
    shown = {CONTROL: control["lira_offline"], **games}
    shown["rmia_offline"] = shown.pop("rmia")  # no reference trained on a record
    if before is None:
        notes.append(
            "Update leakage was not tested: it needs `before`. The control is a model trained here on retain "
            "and forget."
        )
    else:
        shown["update_leak"] = update = Decisions(before - signal, records.truth, person=records.person)
        gain = update.difference(control["lira_offline"])
        rows += update.rows(method="model", attack="update_leak")
        rows.append(gain.row("auc_gain", method="model", attack="update_leak"))
        notes.append(
            "Someone who holds both versions can spot the forgotten records by their drop in confidence, "
            f"with AUC {update.auc():.3f}. Exact retraining leaks in this way too, so it is no part of the "
            "verdict."
        )
    rows += [row for name, game in control.items() for row in game.rows(method="identity", attack=name)]
    rows += [row for name, game in records.null.items() for row in game.rows(method="retrain", attack=name)]
    rows += [
        Estimate(accuracies[0]).row("test_accuracy", method="model"),
        accuracies[1].row("test_accuracy", method="retrain"),
    ]
    pictures = [
        Picture(
            "How far the model's confidence on each example lies above the reference models'. If it forgot, "
            "the listed records fall among the unseen examples.",
            partial(draw_records, records.deviations(signal), records.truth),
        ),
        Picture(
            "Each attack with its 95% interval. For PASS, LiRA and RMIA must lie inside the shaded bands, "
            "and the control, a model that was trained on the records, outside one.",
            partial(draw_intervals, shown, limits),
        ),
    ]
    return Report(
        title="Audit of one model",
        table=pd.DataFrame(rows),
        verdict=verdict.verdict,
        reasons=verdict.reasons,
        notes=notes,
        next_steps=about_model(verdict.verdict, verdict.rules),
        procedure=(
            "We ranked the listed records among unseen examples by the audited model's confidence, relative "
            f"to {len(records.references)} reference models trained on the retained data alone. The verdict "
            f"compares 95% intervals with fixed limits ({limits}), and PASS also needs the attacks to "
            "succeed on a model that was trained on the records."
        ),
        details={RULES: verdict.rules},
        pictures=pictures,
    )


def record_table(
    records: Records,
    signal: np.ndarray,
    before: np.ndarray | None,
    known: Mapping[str, np.ndarray],
    kind: str,
) -> pd.DataFrame:
    scores, confidence = records.scores(signal), {"logit": expit, "log_prob": np.exp}.get(kind, np.asarray)
    columns = {
        "confidence": confidence(signal),
        "reference_confidence": confidence(records.references).mean(0),
        "lira_p": records.p_values(scores["lira_offline"]),
        "rmia_p": records.p_values(scores["rmia"]),
        **({} if before is None else {"update_p": records.p_values(before - signal)}),
    }
    table = pd.DataFrame(known)
    table = table.assign(**{name: values[: len(table)] for name, values in columns.items()})
    table["flagged"] = table["lira_p"] <= 0.01
    return table.sort_values(["lira_p", "rmia_p"], kind="stable", ignore_index=True)


def draw_records(deviations: np.ndarray, truth: np.ndarray) -> Figure:
    """One dot an example, the listed records above the unseen examples."""
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    ax, rng = figure.subplots(), np.random.default_rng(0)
    for side, ink in enumerate((color("INCONCLUSIVE"), color("LEAK"))):
        values = deviations[truth == side]
        few = len(values) < 50
        heights = side + rng.uniform(-0.3, 0.3, len(values))
        ax.scatter(values, heights, s=28 if few else 9, color=ink, alpha=0.9 if few else 0.45, linewidths=0)
    cut = np.quantile(deviations[truth == 0], 0.99)
    ax.axvline(cut, color="#222222", linestyle=":", linewidth=1, label="1% of unseen examples lie beyond")
    ax.set_yticks([0, 1], ["Unseen", "Listed"])
    ax.set(xlabel="Confidence above the reference models', in their standard deviations", ylim=(-0.5, 1.5))
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return figure
