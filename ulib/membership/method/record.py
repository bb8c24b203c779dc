"""The report of `ulib.audit`: the findings, and a record of what was trained and how."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ulib.fleet import Method, Readings
from ulib.membership.evidence import FEW_TRAININGS
from ulib.membership.evidence.building import measures_of
from ulib.membership.method.metrics import TITLES, average_gap, standard_metrics
from ulib.membership.method.observations import ORIGINALS, Observations
from ulib.membership.report.builder import report_on_methods
from ulib.membership.rules.decide import judge, limits_in_use
from ulib.membership.rules.diverged import Diverged
from ulib.membership.rules.findings import Findings
from ulib.membership.rules.limits import Limits
from ulib.report import Estimate, Report, label, mean_interval

_UNDEFINED = Estimate(status="undefined")


def report_on_audit(
    observed: Observations,
    methods: Sequence[Method],
    findings: Mapping[str, Findings | Diverged],
    limits: Limits,
    tuning_trainings: int,
    seed: int,
) -> Report:
    design, stage = observed.design, observed.stage
    task = design.task
    shown = {**findings, **_doing_nothing(findings, limits)}
    measures = _measures(observed, [name for name, found in findings.items() if isinstance(found, Findings)])
    report = report_on_methods(
        shown,
        subject=f"The unlearning method {label(methods[0].name)}, on {task.model_name()}",
        seed=seed,
        measures=measures,
        classes=task.data.classes,
    )
    if task.classifies or observed.metrics:
        own_metrics = [*observed.metrics.functions] if observed.metrics else []
        report.details["Standard metrics"] = _metrics_table(measures, report.verdicts, own_metrics)
    recipe = task.recipe(design.training_rows)
    own = {}
    if design.name == FEW_TRAININGS:
        own["canaries"] = int((design.canary & design.scored).sum())
        own["trainings"] = tuning_trainings + stage.references + stage.shadows
    report.parameters = {
        "method": methods[0].name,
        "settings": {method.name: used for method in methods if (used := method.all_settings())},
        **own,
        "shadows": stage.shadows,
        "train": recipe,
        "targets": int(design.scored.sum()),
        "forget_share": design.schedule.forget_share,
        "rounds": design.schedule.rounds,
        **limits_in_use(design.name, limits),
        **task.settings(),
        "seed": seed,
    }
    scope = (
        f"Each shadow model was trained on about {design.training_rows:,} examples, and was asked to forget "
        f"{design.schedule.forget_share:.1%} of them. Training: {recipe}. The verdict holds for models that "
        "are trained this way."
    )
    report.notes = [scope, *report.notes, *task.notes, *task.reuse.notes()]
    report.provenance |= {"device": observed.fleet.compute.device, "reused": task.reuse.provenance()}
    return report


def _doing_nothing(findings: Mapping[str, Findings | Diverged], limits: Limits) -> dict[str, Findings]:
    """The control that every audit has at no cost: the originals, judged as if a method had returned them."""
    judged = [found for found in findings.values() if isinstance(found, Findings)]
    if "identity" in findings or not judged:
        return {}
    untouched = judged[0].evidence.doing_nothing()
    return {"identity": judge(untouched, limits, tuning_trainings=judged[0].tuning_trainings)}


def _measures(observed: Observations, methods: Sequence[str]) -> dict[str, dict[str, Estimate]]:
    """The accuracies, seconds and metrics of each method, of doing nothing and of retraining."""
    readings = {name: observed.readings(name) for name in methods}
    readings.setdefault("identity", observed.readings(ORIGINALS))
    models: dict[str, int | None] = {name: len(one) for name, one in readings.items()}
    if "retrain" not in readings and observed.retrained is not None:
        readings["retrain"] = observed.retrained
        models["retrain"] = None
    measures = {name: _estimates(observed, one) for name, one in readings.items()}
    measures["identity"]["seconds"] = Estimate(0.0)
    if observed.design.task.classifies:
        standard = {
            name: standard_metrics(readings[name], observed.real_rows(models[name])) for name in models
        }
        for name, metrics in standard.items():
            gap = average_gap(metrics, standard["retrain"]) if "retrain" in standard else _UNDEFINED
            measures[name] |= {**metrics, "average_gap": Estimate(0.0) if name == "retrain" else gap}
    return measures


def _metrics_table(
    measures: Mapping[str, Mapping[str, Estimate]], verdicts: Mapping[str, str], own: Sequence[str]
) -> pd.DataFrame:
    columns = {metric: (title, ".1%") for metric, title in TITLES.items()}
    columns |= {metric: (metric, ".3g") for metric in own}
    columns["seconds"] = ("Seconds a model", ".3f")
    rows = []
    for method in dict.fromkeys([*verdicts, *measures]):
        found = measures.get(method, {})
        cells = {
            title: format(found[name], style) for name, (title, style) in columns.items() if name in found
        }
        rows.append({"Method": label(method), "Verdict": verdicts.get(method), **cells})
    return pd.DataFrame(rows)


def _estimates(observed: Observations, readings: Readings) -> dict[str, Estimate]:
    design = observed.design
    if design.name == FEW_TRAININGS:  # with so few models, accuracy's interval is over the test examples
        samples = {"test_accuracy": readings.correct[:, observed.test].mean(axis=0), **readings.measures}
    else:
        samples = measures_of(readings, design.schedule.role, observed.test)
    estimates = {}
    for name, values in samples.items():
        mean = mean_interval(values)
        if name.endswith("accuracy") or name == "seconds":
            mean = mean.within(0, np.inf if name == "seconds" else 1)
        estimates[name] = mean
    return estimates
