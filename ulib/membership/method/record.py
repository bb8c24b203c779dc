"""The report of `ulib.audit`: the findings, and a record of what was trained and how."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulib.fleet import Method, Readings
from ulib.membership.evidence import FEW_TRAININGS
from ulib.membership.evidence.building import measures_of
from ulib.membership.method.observations import ORIGINALS, Observations
from ulib.membership.report.builder import report_on_methods
from ulib.membership.rules.decide import judge, limits_in_use
from ulib.membership.rules.diverged import Diverged
from ulib.membership.rules.findings import Findings
from ulib.membership.rules.limits import Limits
from ulib.report import Estimate, Report, label, mean_interval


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
    report = report_on_methods(
        shown,
        subject=f"The unlearning method {label(methods[0].name)}, on {task.model_name()}",
        seed=seed,
        measures=_measures(observed, [*findings]),
        classes=task.data.classes,
    )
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
    """The accuracies and seconds of each method, of doing nothing and of retraining."""
    readings: dict[str, Any] = {"identity": observed.readings(ORIGINALS), "retrain": observed.retrained}
    readings |= {name: observed.readings(name) for name in methods}
    measures = {name: _estimates(observed, one) for name, one in readings.items() if one is not None}
    measures["identity"]["seconds"] = Estimate(0.0)
    return measures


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
            low, high = np.clip([mean.low, mean.high], 0, np.inf if name == "seconds" else 1)
            mean = mean._replace(low=float(low), high=float(high))
        estimates[name] = mean
    return estimates
