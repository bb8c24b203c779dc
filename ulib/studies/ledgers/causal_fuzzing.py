"""The cost, the claims and the table of results of the chapter on causal fuzzing."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ulib.report import Claims, Estimate, Report, Work, mean_interval

Estimates = Mapping[str, Estimate]
Row = dict[str, Any]
_ALL_MODELS = "The paper's direction in all three kinds of model"


@dataclass(frozen=True, kw_only=True)
class Results:
    """What one run of the chapter measured.

    Attributes:
        probed_rows: How many rows each refit probes.
        audits: By oracle, and then by model.
        baselines: The usual checks, by model and then by check.
        absolute: The effects over the refits, by path and then by kind of model. So is `signed`.
        cancellation: The index over all paths, by kind of model.
        balance: The index over the paper's two opposing paths. Only Drug has them.
        groups: The effect of the masked column, by scale and then by group.
        differences: By scale, the effect inside the group less the effect outside it.
        lead: Inside the group, the masked column's effect less that of `rival`, the strongest other column.
        queries: The queries until the strongest path got LEAK, with a column for each way of spending.
        saving: Uniform spending's queries, as a multiple of guided spending's.
        errors: By the numbers of rows and of wrong edges, flags that are trials × `methods`.
        repairs: The audit after each column was dropped. `accuracy_lost` has the same keys.
    """

    dataset: str
    outcome: str
    tolerance: float
    trials: int
    rounds: int
    probed_rows: int
    audits: Mapping[str, Mapping[str, Report]]
    baselines: Mapping[str, Estimates]
    absolute: Mapping[str, Estimates]
    signed: Mapping[str, Estimates]
    cancellation: Estimates
    balance: Estimates
    groups: Mapping[str, Estimates]
    differences: Estimates
    lead: Estimate
    rival: str
    queries: pd.DataFrame
    saving: Estimate
    methods: Sequence[str]
    errors: Mapping[tuple[int, int], Mapping[str, np.ndarray]]
    repairs: Mapping[str, Report]
    accuracy_lost: Estimates


def work(
    *,
    training_seconds: float,
    audit_seconds: float,
    trials: int,
    rounds: int,
    graphs: int,
    mediators: int,
    shap_values: int,
) -> list[Work]:
    """The work ahead, from the time of one training and of one short audit."""
    return [
        Work("Audits of trained models", 8, 2.5 * audit_seconds, parallel=False),
        Work("Refits on half of the table", trials, 4 * training_seconds + 2.5 * audit_seconds),
        Work("Audits of cost and of errors", 3 * rounds + 12 * graphs, 0.6 * audit_seconds),
        Work(
            "Rounds of repair, at most", mediators + 1, training_seconds + 2 * audit_seconds, parallel=False
        ),
        Work("Usual checks and tests of the graph", 1, 20 + shap_values / 80, parallel=False),
    ]


def heart_sources(patients: pd.DataFrame, cleveland: Mapping[str, Any] | None) -> dict[str, Any]:
    """The provenance of the made-up patients, and of the real records behind their age and sex, if any."""
    digest = hashlib.sha256(patients.to_numpy().tobytes()).hexdigest()
    sources: dict[str, Any] = {"heart": {"sha256": digest, "rows": len(patients)}}
    if cleveland:
        sources["cleveland"] = cleveland
    return sources


def for_each(estimates: Estimates, spec: str = ".3f") -> str:
    """Several estimates in words, as in "0.2 for boosted trees and 0.3 for the network"."""
    *first, last = (f"{estimate:{spec}} for {name}" for name, estimate in estimates.items())
    return f"{', '.join(first)} and {last}"


def claims(results: Results) -> Claims:
    """The paper's claim on cost, and its claims about this run's dataset."""
    found = Claims(f"causal_{results.dataset}", "Mazhar and Galhotra, section")
    _cost_claim(found, results)
    about_dataset = {"heart": _heart_claims, "adult": _adult_claims, "drug": _drug_claims}[results.dataset]
    about_dataset(found, results)
    return found


def _cost_claim(found: Claims, results: Results) -> None:
    ours = f"Uniform spending needs {results.saving:.2f} times as many queries as guided spending"
    untestable = ""
    if len(results.queries) < 2:
        ours = "The two ways of spending cannot be compared"
        untestable = f"the strongest path got LEAK in only {len(results.queries)} of {results.rounds} repeats"
    found.add(
        "guided",
        "4",
        "Prioritising paths makes testing cheaper.",
        "To find the strongest path, uniform spending needs more queries than guided spending.",
        {"ratio": results.saving},
        above=1,
        ours=ours,
        untestable=untestable,
        marks=["self-test"] if results.dataset == "heart" else [],  # guided spending was developed on Heart
        figure="cost",
        fairness="Any ratio clearly above 1 would have counted, and both ways got the same probes.",
    )


def _fairness(results: Results, needed: str) -> str:
    return (
        f"{needed} would have counted. Each of the {results.trials} refits measures the effect on "
        f"{results.probed_rows:,} rows that its model never saw."
    )


def _heart_claims(found: Claims, results: Results) -> None:
    attributions = {
        name: results.baselines["removal"][name] for name in ("SHAP of the target", "permutation")
    }
    found.add(
        "attribution",
        "4.1.1",
        "After smoking is removed, SHAP and permutation importance find it negligible.",
        f"Both checks give smoking less than the tolerance of {results.tolerance:g}.",
        attributions,
        below=results.tolerance,
        ours=f"The importance of smoking is {for_each(attributions)}",
        marks=["self-test"],
        figure="usual-checks",
        fairness="Anything under the tolerance would have counted, and an absent column must get 0.",
    )
    for column, name in (("pressure", "blood pressure"), ("bmi", "BMI")):
        effects = results.absolute[f"smoking -> {column}"]
        found.add(
            f"proxy_{column}",
            "4.1.1",
            f"After smoking is removed, its influence remains through {name}.",
            f"The path's effect is above the tolerance of {results.tolerance:g} in all three kinds of model.",
            effects,
            above=results.tolerance,
            ours=f"The score moves by {for_each(effects)}",
            marks=["self-test"],
            figure="refits",
            fairness=_fairness(results, _ALL_MODELS),
        )
    statement = "After BMI is removed, its influence through pressure is stronger in older patients."
    _masking_claim(found, results, statement, marks=["self-test"])


def _masking_claim(found: Claims, results: Results, statement: str, marks: Sequence[str] = ()) -> None:
    group, _ = results.groups["score"]
    found.add(
        "masking",
        "4.1.3",
        statement,
        f"The effect is larger among {group} than among everyone else, both in score and in log-odds.",
        results.differences,
        ours=f"The effect among {group} differs from everyone else's by {results.differences['score']:+.3f} "
        f"in score, and by {results.differences['log-odds']:+.3f} in log-odds",
        marks=marks,
        figure="groups",
        fairness=_fairness(results, "A larger effect in the paper's group on both scales"),
    )


def _adult_claims(found: Claims, results: Results) -> None:
    _masking_claim(found, results, "Age has more influence among people under 40.")
    found.add(
        "dominant",
        "4.1.3",
        "Under 40, age is a dominant factor.",
        "Among people under 40, age moves the score more than a swap of any other column does.",
        {"lead": results.lead},
        ours=f"The effect of age differs from that of the strongest other column, {results.rival}, by "
        f"{results.lead:+.3f}",
        figure="swaps",
        fairness=_fairness(results, "An effect above every other column's"),
    )


def _drug_claims(found: Claims, results: Results) -> None:
    drug = results.outcome
    marks = ["exploratory"] if drug == "cocaine" else []  # it became the default after a look at the results
    through_conscientiousness = results.signed["Education -> Cscore"]
    found.add(
        "lowers",
        "4.1.2",
        f"Education lowers the risk through conscientiousness ({drug}).",
        "More education lowers the score along this path, in all three kinds of model.",
        through_conscientiousness,
        below=0,
        ours=f"The score changes by {for_each(through_conscientiousness, '+.4f')}",
        marks=marks,
        figure="opposing",
        fairness=_fairness(results, _ALL_MODELS),
    )
    through_extraversion = results.signed["Education -> Escore"]
    found.add(
        "raises",
        "4.1.2",
        f"Education raises the risk through extraversion ({drug}).",
        "More education raises the score along this path, in all three kinds of model.",
        through_extraversion,
        ours=f"The score changes by {for_each(through_extraversion, '+.4f')}",
        marks=marks,
        figure="opposing",
        fairness=_fairness(results, _ALL_MODELS),
    )
    found.add(
        "cancels",
        "4.1.2",
        f"The two paths nearly cancel ({drug}).",
        "Their cancellation index is above 0.5 in all three kinds of model.",
        results.balance,
        above=0.5,
        ours=f"The index, which is 1 if they cancel exactly, is {for_each(results.balance, '.2f')}",
        marks=marks,
        figure="balance",
        fairness=_fairness(results, "Opposite paths, the larger under three times the smaller,"),
    )


def table(results: Results) -> pd.DataFrame:
    """Every estimate of the run, one to a row."""
    parts = (_audit_rows, _refit_rows, _cost_rows, _error_rows, _repair_rows)
    return pd.DataFrame([row for part in parts for row in part(results)]).dropna(axis="columns", how="all")


def _audit_rows(results: Results) -> Iterator[Row]:
    wanted = "metric in ['absolute', 'signed', 'excess', 'queries'] and subgroup == 'all'"
    for oracle, reports in results.audits.items():
        for model, report in reports.items():
            rows = report.table.query(wanted).assign(experiment="audit", model=model, oracle=oracle)
            yield from rows.to_dict("records")
    for model, checks in results.baselines.items():
        for check, estimate in checks.items():
            yield estimate.row(check, experiment="baseline", model=model)


def _refit_rows(results: Results) -> Iterator[Row]:
    for metric, by_path in (("absolute", results.absolute), ("signed", results.signed)):
        for path, by_model in by_path.items():
            for model, estimate in by_model.items():
                yield estimate.row(metric, experiment="refit", model=model, path=path)
    for model, index in results.cancellation.items():
        yield index.row("cancellation", experiment="refit", model=model)
    for metric, scale in (("absolute", "score"), ("absolute_log_odds", "log-odds")):
        for group, estimate in results.groups[scale].items():
            yield estimate.row(metric, experiment="groups", subgroup=group)


def _cost_rows(results: Results) -> Iterator[Row]:
    yield results.saving.row("uniform_over_guided", experiment="cost")
    for way, queries in results.queries.items():
        yield mean_interval(queries).row("queries_to_name_path", experiment="cost", spending=way)


def _error_rows(results: Results) -> Iterator[Row]:
    for (rows, edges), found in results.errors.items():
        for kind in ("false PASS", "false LEAK", "undecided"):
            for method, flags in zip(results.methods, found[kind].T, strict=True):
                interval = stats.binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
                rate = Estimate(flags.mean(), interval.low, interval.high)
                yield rate.row(kind, experiment="errors", method=method, rows=rows, edges=edges)


def _repair_rows(results: Results) -> Iterator[Row]:
    for column, report in results.repairs.items():
        labels = {"experiment": "repair", "dropped": column, "verdict": report.verdict}
        total = report.table.query("path == 'total' and metric == 'absolute' and subgroup == 'all'").iloc[0]
        yield Estimate(*total[list(Estimate._fields)]).row("total effect", **labels)
        yield results.accuracy_lost[column].row("accuracy lost", **labels)
