"""The full audit: many shadow models, from which each example's own distribution is learnt."""

import time
from collections.abc import Sequence

import pandas as pd

from ulib.fleet import Method
from ulib.membership.attacks.games import Attack
from ulib.membership.design.experiment import Experiment
from ulib.membership.design.split import Design
from ulib.membership.design.tuning import tune
from ulib.membership.report.attack import judge
from ulib.membership.report.methods import diverged, side_by_side
from ulib.membership.setting import Setting, described
from ulib.report import Report
from ulib.report.planning import spoken
from ulib.report.progress import announce
from ulib.report.verdict import LEAK

_TUNING_SHADOWS = 6
_HEADLINES = {
    "Privacy AUC": ("ruli_privacy", "auc", ".3f"),
    "Privacy TPR at 1% FPR": ("ruli_privacy", "tpr@1%", ".1%"),
    "Retrain gap AUC": ("retrain_gap", "auc", ".3f"),
    "Test accuracy": (None, "test_accuracy", ".1%"),
    "Seconds a model": (None, "seconds", ".3f"),
}


def audit_with_shadows(
    setting: Setting,
    design: Design,
    methods: list[Method],
    attacks: Sequence[Attack],
    shadows: int,
    trials: int,
) -> Report:
    task, seed = setting.task, setting.seed
    schedule = design.schedule(shadows, seed)
    first, models = schedule.shadows()[0], len(schedule.role)
    rows, read = len(first.remaining(0)), task.reader()
    fleet = task.fleet(rows, design.validation, setting.compute)
    announce(f"The full audit trains {3 * models} models. With trainings=8 it would train at most 8.")
    started = time.perf_counter()
    # One model first, in this process, so that a mistake in the user's code shows at once.
    fleet.observe([first], methods[:1], design.test[:2], read)
    each = time.perf_counter() - started
    seconds = each * (3 * models + trials * _TUNING_SHADOWS) / setting.compute.workers
    announce(f"Going by the first, that takes up to {spoken(seconds)}.")
    details = {}
    if trials:
        spare = design.for_tuning(task.data.y.numpy())
        practice = spare.schedule(_TUNING_SHADOWS, seed + 2**32)
        rehearsal = Experiment(fleet, practice, spare.test, read=read, signal=task.signal)
        methods, tried = tune(rehearsal, methods, trials=trials, seed=seed)
        details = {"Tuning": tried.astype({"settings": str})} if len(tried) else {}
    outcomes = Experiment(fleet, schedule, design.test, read=read, signal=task.signal).run(methods)

    rules = setting.start_rules(design.test)
    reports = {
        name: diverged(name, outcome.diverged, models, _HEADLINES)
        if outcome.evidence is None
        else judge(outcome.evidence, setting.limits, name, attacks, seed, rules)
        for name, outcome in outcomes.items()
    }
    measures = pd.DataFrame([row for outcome in outcomes.values() for row in outcome.rows()])
    table = pd.concat([each.table for each in reports.values()] + [measures], ignore_index=True)
    report = side_by_side(reports, table, _HEADLINES, setting.limits)
    report.details |= details
    report.evidence = outcomes[methods[0].name].evidence
    if reports["retrain"].verdict == LEAK:
        report.notes.append(
            "Exact retraining is accused too, so distrust this audit. Check that training and the factory "
            "keep nothing from one call to the next."
        )
    summary = (
        f"Each of {models} models was trained on {rows:,} examples and asked to forget "
        f"{len(first.requests[0]):,} ({schedule.forget_share:.1%}). Training: {task.recipe(rows)}. "
        "The verdict holds for models trained this way."
    )
    return setting.record(
        report,
        summary,
        **described(methods),
        shadows=models,
        train=task.recipe(rows),
        targets=len(design.targets),
        forget_share=schedule.forget_share,
    )
