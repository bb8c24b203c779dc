"""The audit of few trainings: train, look, and stop as soon as the verdict is clear."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ulib.errors import UlibError
from ulib.fleet import Method, Shadow
from ulib.fleet.store import Arrays
from ulib.membership.attacks.games import Attack
from ulib.membership.attacks.pooled import pools
from ulib.membership.design.coins import Coins, looks
from ulib.membership.design.split import Design
from ulib.membership.design.tuning import Score, search
from ulib.membership.evidence import Evidence
from ulib.membership.report.methods import diverged, side_by_side
from ulib.membership.report.pooled import report_pooled
from ulib.membership.rules.few_trainings import Findings
from ulib.membership.setting import Setting, described
from ulib.report import Estimate, Report, mean_interval, progress
from ulib.report.verdict import INCONCLUSIVE

_HEADLINES = {
    "Trace remaining": ("pooled", "trace", ".0%"),
    "AUC": ("pooled", "auc", ".3f"),
    "AUC on canaries": ("pooled_canaries", "auc", ".3f"),
    "Test accuracy": (None, "test_accuracy", ".1%"),
    "Seconds a model": (None, "seconds", ".3f"),
}


def audit_in_few(
    setting: Setting,
    design: Design,
    coins: Coins,
    methods: list[Method],
    attacks: Sequence[Attack],
    *,
    trainings: int,
    trials: int,
    stop_early: bool,
) -> Report:
    task = setting.task
    rows = len(coins.retained) + len(coins.targets) // 2
    fleet, read = (
        task.fleet(rows, design.validation, setting.compute, stack=False),
        task.reader(views=len(coins.targets)),
    )
    asked, rules, details = np.concatenate([coins.targets, design.test]), setting.start_rules(design.test), {}
    if tuned := 2 * (bool(trials) and any(method.search for method in methods)):
        methods, details["Tuning"] = _tuned(setting, design, coins, methods, trials, trainings)

    observe = partial(_observe, fleet, asked, read)
    seen: dict[str | None, list[Arrays]] = {None: [], **{method.name: [] for method in methods}}
    findings: dict[str, Findings | int] = {}
    references: list[Arrays] = []
    unsettled, served, started = methods, 0, time.perf_counter()
    for count, shadows in progress(looks(trainings - tuned), "Looking"):
        schedule = coins.schedule(shadows)
        new, fresh = schedule.shadows()[served:], coins.references(count)[len(references) :]
        fleet.train([*fresh, *new])
        references += observe(fresh, [None]) if fresh else []
        for method, readings in zip([None, *unsettled], observe(new, [None, *unsettled]), strict=True):
            seen[method.name if method else None].append(readings)
        reference, before, served = _joined(references), _joined(seen[None]), shadows
        if not (np.isfinite(reference["signal"]).all() and np.isfinite(before["signal"]).all()):
            raise UlibError(
                "Training diverged before any unlearning. Lower the learning rate, or scale the inputs."
            )
        for method in unsettled:
            after = _joined(seen[method.name])
            if broken := int((~np.isfinite(after["signal"])).any(1).sum()):
                findings[method.name] = broken
            else:
                evidence = _evidence(setting, coins, schedule.role, reference, before, after)
                findings[method.name] = Findings(evidence, setting.limits, attacks, rules)
        unsettled = [
            method
            for method in unsettled
            if isinstance(found := findings[method.name], Findings)
            and (not stop_early or found.verdict == INCONCLUSIVE)
        ]
        if not unsettled:
            break
    used = tuned + count + shadows
    reused = task.reuse.provenance()["models"]  # which took no time, and so tell nothing of the next
    each = None if reused else (time.perf_counter() - started) / (count + shadows)
    results = {name: _joined(readings) for name, readings in seen.items()}
    report = _report(findings, results, reference, setting, len(coins.targets), (tuned, each))
    report.details |= details
    summary = (
        f"{used} models were trained, of at most {trainings}. Each shadow had about {rows:,} examples, and "
        f"was asked to forget {coins.forget_share:.1%} of them: a random half of "
        f"{int((~coins.canary).sum()):,} ordinary targets and {int(coins.canary.sum()):,} planted canaries. "
        f"Training: {task.recipe(rows)}. The verdict holds for models trained this way, and requests of this "
        "size."
    )
    return setting.record(
        report,
        summary,
        **described(methods),
        trainings=used,
        most_trainings=trainings,
        shadows=shadows,
        train=task.recipe(rows),
        targets=len(coins.targets),
        canaries=int(coins.canary.sum()),
        forget_share=coins.forget_share,
    )


def _tuned(
    setting: Setting, design: Design, coins: Coins, methods: list[Method], trials: int, trainings: int
) -> tuple[list[Method], pd.DataFrame]:
    """Tune on a small audit of other targets: one shadow and one reference, read at the inputs alone."""
    if trainings < 4:
        raise UlibError(
            "Tuning takes two trainings, and an audit two more. Raise trainings, or set trials=0."
        )
    practice, task = coins.practice(setting.task, design)
    schedule, count = practice.schedule(1), len(practice.targets)
    fleet = task.fleet(len(practice.retained) + count // 2, design.validation, setting.compute, stack=False)
    shadows, asked = schedule.shadows(), np.concatenate([practice.targets, design.validation])
    fleet.train([*practice.references(1), *shadows])
    [reference] = _observe(fleet, asked, task.reader(), practice.references(1), [None])
    [before] = _observe(fleet, asked, task.reader(), shadows, [None])

    def judged(after: Arrays) -> Score:
        if not all(np.isfinite(one["signal"]).all() for one in (reference, before, after)):
            return Score()
        found = pools(_evidence(setting, practice, schedule.role, reference, before, after)).values()
        gap = float(np.mean([pool.worst_run[0].value - 0.5 for pool in found]))
        return Score.of(gap, after["correct"][0, count:].mean(), before["correct"][0, count:].mean())

    def score(candidates: Sequence[Method]) -> Iterable[Score]:
        return map(judged, _observe(fleet, asked, task.reader(), shadows, candidates))

    methods, tried = search(methods, score, trials=trials, seed=setting.seed)
    return methods, tried.astype({"settings": str})


def _observe(
    fleet: Any, rows: np.ndarray, read: Any, shadows: list[Shadow], methods: Sequence[Method | None]
) -> list[Arrays]:
    found = fleet.observe(shadows, methods, rows, read)
    return [{name: array[:, -1] for name, array in readings.items()} for readings in found]


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {
        name: np.concatenate([part[name] for part in parts])
        for name in parts[0]
        if all(name in part for part in parts)
    }


def _evidence(
    setting: Setting, coins: Coins, role: np.ndarray, reference: Arrays, before: Arrays, after: Arrays
) -> Evidence:
    targets, data = len(coins.targets), setting.task.data
    readings = {"reference": reference, "original": before, "unlearned": after}
    # A view counts if it fitted every model.
    views = [
        name
        for name in sorted(before)
        if name.startswith("view ")
        and all(name in one and not np.isnan(one[name]).all(1).any() for one in readings.values())
    ]
    arrays: dict = {stage: one["signal"][:, :targets] for stage, one in readings.items()}
    if views:
        arrays["view"] = [name.removeprefix("view ") for name in views]
        for stage, one in readings.items():
            arrays[f"{stage}_views"] = np.nan_to_num(np.dstack([one[name][:, :targets] for name in views]))
    return Evidence(
        **arrays,
        role=role,
        signal=setting.task.signal,
        example_id=coins.targets,
        label=np.array(data.classes)[data.y[coins.targets].numpy()]
        if data.y.ndim == 1 and data.classes
        else None,
        canary=coins.canary,
        person=None if setting.task.people is None else coins.person,
        accuracy=after["correct"][:, targets:].mean(1),
        reference_accuracy=reference["correct"][:, targets:].mean(1),
    )


def _report(
    findings: Mapping[str, Findings | int],
    results: Mapping[str | None, Arrays],
    reference: Arrays,
    setting: Setting,
    targets: int,
    cost: tuple[int, float | None],
) -> Report:
    reports = {
        name: report_pooled(found, name, *cost)
        if isinstance(found, Findings)
        else diverged(name, found, len(results[name]["signal"]), _HEADLINES)
        for name, found in findings.items()
    }
    sound = [found for found in findings.values() if isinstance(found, Findings)]
    if "identity" not in reports and sound:  # the originals are the control, at no cost
        evidence = sound[0].evidence
        untouched = replace(
            evidence, unlearned=evidence.original, unlearned_views=evidence.original_views, accuracy=None
        )
        reports["identity"] = report_pooled(Findings(untouched, setting.limits), "identity", *cost)
    measured = {"identity": results[None], "retrain": reference} | {name: results[name] for name in findings}
    rows = []
    for name, readings in measured.items():
        rows.append(_accuracy(readings["correct"][:, targets:]).row("test_accuracy", method=name))
        rows += [
            mean_interval(values).row(what, method=name)
            for what, values in readings.items()
            if values.ndim == 1
        ]
    own = [
        report.table.query("method == @name and metric != 'test_accuracy'")
        for name, report in reports.items()
    ]
    report = side_by_side(
        reports, pd.concat([*own, pd.DataFrame(rows)], ignore_index=True), _HEADLINES, setting.limits
    )
    report.details["Methods"].insert(
        2, "Trainings", [one.parameters.get("trainings") for one in reports.values()]
    )
    return report


def _accuracy(correct: np.ndarray) -> Estimate:
    """With so few models, the interval is over the test examples."""
    mean = mean_interval(correct.mean(0))
    return mean._replace(low=max(mean.low, 0), high=min(mean.high, 1))
