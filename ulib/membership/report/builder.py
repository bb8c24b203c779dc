"""The report on one or more unlearning methods, from their findings."""

from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from ulib.membership.report.exhibits import Exhibits, Headline
from ulib.membership.report.few_trainings import FewTrainingsExhibits
from ulib.membership.report.many_shadows import ManyShadowsExhibits
from ulib.membership.report.summary import advice, summary_of
from ulib.membership.rules.diverged import Diverged
from ulib.membership.rules.few_trainings import FewTrainingsFindings
from ulib.membership.rules.findings import Findings
from ulib.membership.rules.limits import Limits
from ulib.report import Estimate, Picture, Report, label, plot_intervals
from ulib.report.verdict import LEAK, PASS

AT_RISK = "Examples most at risk"
_ACCURACY = Headline("Test accuracy", None, "test_accuracy", ".1%")
_SECONDS = Headline("Seconds a model", None, "seconds", ".3f")
_COLUMNS = ["method", "attack", "metric", *Estimate._fields]

Estimates = dict[tuple[str, str | None, str], Estimate]  # by method, attack and metric


def report_on_methods(
    findings: Mapping[str, Findings | Diverged],
    *,
    subject: str,
    seed: int,
    measures: Mapping[str, Mapping[str, Estimate]] | None = None,
    classes: Sequence[str] = (),
) -> Report:
    """The first method is the audited one. `measures` has each method's accuracies and seconds, if known."""
    name, found = next(iter(findings.items()))
    exhibits = {
        method: _exhibits(one, method, seed, classes)
        for method, one in findings.items()
        if isinstance(one, Findings)
    }
    table = _table(findings, exhibits, measures or {})
    estimates = _by_key(table)
    columns = [*next((one.headlines for one in exhibits.values()), ()), _ACCURACY, _SECONDS]
    compares = measures is not None
    rules = {method: one.rules for method, one in findings.items()}
    own = exhibits.get(name)
    report = Report.from_rules(
        rules if compares else found.rules,
        title=f"Audit of {label(name)}" if compares else "Audit of saved evidence",
        subject=subject,
        summary=summary_of(label(name) if compares else "The method", found, own),
        table=table,
        findings=_findings(own) if own else (),
        advice=advice(own),
        headlines={method: _headlines(method, one, columns, estimates) for method, one in findings.items()},
    )
    if own:
        at_risk = own.at_risk()
        report.details |= {**own.details(), AT_RISK: at_risk if found.verdict == LEAK else at_risk[:0]}
        report.pictures = own.pictures()
        report.notes = own.notes()
        report.procedure = own.procedure()
        report.evidence = own.found.evidence
        report.people = own.found.evidence.person
    if compares and exhibits:
        limits = next(iter(exhibits.values())).found.limits
        report.pictures.insert(0, _side_by_side([*findings], columns, estimates, limits))
    if compares and any(isinstance(one, FewTrainingsFindings) for one in findings.values()):
        report.details["Methods"].insert(
            2, "Trainings", [getattr(one, "trainings", None) for one in findings.values()]
        )
    return report


def _exhibits(found: Findings, method: str, seed: int, classes: Sequence[str]) -> Exhibits:
    kind: type[Exhibits] = (
        FewTrainingsExhibits if isinstance(found, FewTrainingsFindings) else ManyShadowsExhibits
    )
    return kind(found, method, seed, classes)


def _findings(exhibits: Exhibits) -> list[str]:
    if exhibits.found.verdict == PASS:
        return [*exhibits.power(), *_untested(exhibits.found)]
    return exhibits.whereabouts() if exhibits.found.verdict == LEAK else []


def _untested(found: Findings) -> list[str]:
    """What a PASS leaves open if its evidence was made elsewhere, and lacks what a rule needs."""
    tested = {rule.rule for rule in found.rules}
    questions = {
        "accuracy": "whether the models are still accurate",
        "kept_parts": "whether they hold old parts, such as a vocabulary",
        "small_request": "whether the method also serves small requests",
    }
    untested = [question for rule, question in questions.items() if rule not in tested]
    return [f"This audit did not test {', or '.join(untested)}."] if untested else []


def _table(
    findings: Mapping[str, Findings | Diverged],
    exhibits: Mapping[str, Exhibits],
    measures: Mapping[str, Mapping[str, Estimate]],
) -> pd.DataFrame:
    rows = []
    for method, found in findings.items():
        if isinstance(found, Diverged):
            rows.append(Estimate(status="diverged").row("trace", method=method))
            continue
        rows += exhibits[method].rows()
        rows += [trace.share.row("trace", method=method, attack=name) for name, trace in found.traces.items()]
    for method, estimates in measures.items():
        rows += [estimate.row(metric, method=method) for metric, estimate in estimates.items()]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _by_key(table: pd.DataFrame) -> Estimates:
    return {
        (method, attack if pd.notna(attack) else None, metric): Estimate(*estimate)
        for method, attack, metric, *estimate in table[_COLUMNS].itertuples(index=False)
    }


def _headlines(
    method: str, found: Findings | Diverged, columns: Sequence[Headline], estimates: Estimates
) -> dict[str, str]:
    if isinstance(found, Diverged):
        return dict.fromkeys(["Trace remaining", *(column.title for column in columns)], "diverged")
    cells = {"Trace remaining": format(found.trace.share, ".0%") if found.trace else "none to begin with"}
    for column in columns:
        if (estimate := estimates.get((method, column.attack, column.metric))) is not None:
            cells[column.title] = format(estimate, column.style)
    return cells


def _side_by_side(
    methods: Sequence[str], columns: Sequence[Headline], estimates: Estimates, limits: Limits
) -> Picture:
    bands = {"auc": (0.5 - limits.auc_margin, 0.5 + limits.auc_margin), "tpr@1%": (0.0, limits.max_tpr)}
    baselines = [
        estimates[key].value
        for name in ("identity", "retrain")
        if (key := (name, None, "test_accuracy")) in estimates
    ]
    if baselines:
        bands["test_accuracy"] = (min(baselines) - limits.accuracy_margin, 1.0)
    drawn = [
        one
        for one in columns
        if one.metric in bands and any(key[1:] == (one.attack, one.metric) for key in estimates)
    ]
    undefined = Estimate(status="undefined")
    panels = {
        one.title: {method: estimates.get((method, one.attack, one.metric), undefined) for method in methods}
        for one in drawn
    }
    return Picture(
        "The method beside the controls, with 95% intervals. Identity shows what doing nothing looks like. "
        "The shaded bands are the limits for PASS.",
        partial(
            plot_intervals,
            panels,
            bands={one.title: bands[one.metric] for one in drawn},
            percent=[one.title for one in drawn if one.style.endswith("%")],
            columns=2,
        ),
    )
