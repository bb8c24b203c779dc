"""An audited method beside the controls and the methods that it is compared with."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from ulib.membership.report.advice import about_method
from ulib.membership.rules.limits import Limits
from ulib.report import Estimate, Picture, Report, label, plot_intervals
from ulib.report.verdict import UNDECIDED, Rule, fold

Headlines = Mapping[str, tuple[str | None, str, str]]  # by title: the attack, the metric and its format


def side_by_side(
    reports: Mapping[str, Report], table: pd.DataFrame, headlines: Headlines, limits: Limits
) -> Report:
    """The first of `reports`, with every method's rows of `table` and a summary of them."""
    name, report = next(iter(reports.items()))
    found = {}
    for row in table.to_dict("records"):
        attack = row["attack"] if pd.notna(row["attack"]) else None
        found[row["method"], attack, row["metric"]] = Estimate(*map(row.get, Estimate._fields))
    columns = {
        title: {method: found.get((method, *key[:2]), Estimate(status="undefined")) for method in reports}
        for title, key in headlines.items()
    }
    summary = [
        {"Method": label(method), "Verdict": reports[method].verdict}
        | {title: format(column[method], headlines[title][2]) for title, column in columns.items()}
        for method in reports
    ]
    retrained = found.get(("retrain", None, "test_accuracy"), Estimate()).value
    limit = {
        "auc": (0.5 - limits.auc_margin, 0.5 + limits.auc_margin),
        "tpr@1%": (0, limits.max_tpr),
        "test_accuracy": (retrained - limits.accuracy_margin, min(retrained + limits.accuracy_margin, 1)),
    }
    bands = {title: limit[key[1]] for title, key in headlines.items() if key[1] in limit}
    percent = [title for title in bands if headlines[title][2].endswith("%")]
    picture = Picture(
        "The method beside the controls, with 95% intervals. Identity shows what doing nothing looks like. "
        "The shaded bands are the limits for PASS.",
        partial(plot_intervals, {title: columns[title] for title in bands}, bands=bands, percent=percent),
    )
    details, pictures = {"Methods": pd.DataFrame(summary), **report.details}, [picture, *report.pictures]
    return replace(report, title=f"Audit of {label(name)}", table=table, details=details, pictures=pictures)


def diverged(name: str, models: int, of: int, headlines: Headlines) -> Report:
    """The report of a method that left some models without finite outputs."""
    reason = (
        f"{label(name)} diverged: {models} of {of} models no longer give finite outputs, so nothing was "
        "attacked. Lower its learning rate or its number of steps."
    )
    ruling = fold([Rule("outputs", "finite", f"{models} of {of} diverged", UNDECIDED, reason)])
    rows = [
        Estimate(status="diverged").row(metric, method=name, attack=game)
        for game, metric, _ in headlines.values()
        if game
    ]
    steps = about_method(ruling.verdict, ruling.rules, change="Unlearn more gently, and audit again.")
    return Report(
        title=name, table=pd.DataFrame(rows), verdict=ruling.verdict, reasons=ruling.reasons, next_steps=steps
    )
