"""`ulib.audit`: the whole audit of an unlearning method, from a model factory and data to a verdict."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from torch import nn

from ulib import unlearning
from ulib.data.dataset import Dataset
from ulib.data.images import load_images
from ulib.data.user_data import as_dataset, examples
from ulib.errors import UlibError, check_whole
from ulib.fleet import Compute, Fleet, Method
from ulib.fleet.jobs import Train
from ulib.membership import own_model
from ulib.membership.design.deal import deal
from ulib.membership.design.experiment import Experiment, Outcome
from ulib.membership.design.tuning import tune
from ulib.membership.report.attack import attack
from ulib.membership.verdict import Limits
from ulib.report import Estimate, Picture, Report, color, label
from ulib.report.verdict import INCONCLUSIVE, LEAK

Unlearn = str | Callable[..., Any] | Method
_TRIALS, _TUNING_SHADOWS = 12, 6
_MOST_CLASSES_KEPT = 200  # beyond this, every model's posteriors would fill the memory
_HEADLINES = {
    "Privacy AUC": ("ruli_privacy", "auc", ".3f"),
    "Privacy TPR at 1% FPR": ("ruli_privacy", "tpr@1%", ".1%"),
    "Retrain gap AUC": ("retrain_gap", "auc", ".3f"),
    "Test accuracy": (None, "test_accuracy", ".1%"),
    "Seconds a model": (None, "seconds", ".3f"),
}


def audit(
    model_factory: Callable[[], nn.Module],
    data: Any,
    unlearn: Unlearn,
    *,
    shadows: int = 48,
    train: Train | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int = 64,
    forget: Any = None,
    forget_class: object = None,
    compare: Sequence[Unlearn] = (),
    search: Mapping[str, Any] | None = None,
    trials: int | None = None,
    clean_start: bool = False,
    auc_margin: float = Limits.auc_margin,
    max_tpr: float = Limits.max_tpr,
    min_models: int = Limits.min_models,
    accuracy_margin: float = Limits.accuracy_margin,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
) -> Report:
    """Train shadow models, unlearn from each, attack them, and say whether the method forgets.

    Retrain and Identity run beside the method as controls, so a first audit trains three models a shadow.
    Those are stored. Your function runs anew every time. The verdict and its limits are those of
    `ulib.attack`.

    Args:
        model_factory: Builds a fresh classifier that returns logits, `[batch, classes]`.
        data: `(x, y)` as arrays or tensors, a torch `Dataset`, or a path as for `load_images`. Inputs of type
            `uint8` are scaled to [0, 1]. A fifth of the examples, at most 3,000, is never trained on.
        unlearn: A built-in's name, or `f(model, retain, forget, validation)`, which gets a private model and
            three loaders, and returns the model, or None if it changed it in place.
        shadows: How many models are audited, rounded up to whole blocks of two or three.
        train: Your `f(model, loader) -> model`. By default, Adam with cosine decay.
        epochs: By default about 600 steps, in 10 to 100 epochs. Passed on to a `train` that declares it.
        lr: By default 0.01, or 0.001 above half a million parameters. Passed on like `epochs`.
        batch_size: Of every loader.
        forget: A share of the training set, up to 0.5, or the indices or mask of the examples to forget. By
            default each model forgets a sixth of the examples that can be trained on, and at most 400.
        forget_class: Forget every training example with this label instead.
        compare: More methods to show beside yours. Built-ins have their authors' settings, unless tuned.
        search: Where to tune the function's keyword settings: `{"lr": (1e-4, 0.1), "epochs": [1, 3]}`.
        trials: Tuning trials for each method, `compare` included. By default 12 if your function has a search
            space, else none.
        clean_start: Declare that the factory's starting weights never saw `data`. Without this, a factory
            that starts well above chance cannot get PASS.
        device: `cpu`, `cuda` or `mps`; by default the best at hand.
        workers: Processes to train in; by default one a core.
        scheduler: The address of a Dask scheduler to train on.

    Returns:
        A report whose `details` hold `Methods`, `Rules of the verdict`, `Examples most at risk` (by their
        index in `data`) and, if there was any, `Tuning`.
    """
    started = time.perf_counter()
    limits = Limits(
        auc_margin=auc_margin, max_tpr=max_tpr, min_models=min_models, accuracy_margin=accuracy_margin
    )
    check_whole("shadows", shadows, 2)
    check_whole("seed", seed, 0)
    compute = Compute.choose(device, workers, scheduler)
    model_factory, dataset = _matched(model_factory, data)
    model = own_model.build(model_factory)
    methods = _methods(unlearn, compare, search)
    design = deal(dataset, forget, forget_class, seed)
    schedule = design.schedule(shadows, seed)
    first = schedule.shadows()[0]
    trainer, recipe = own_model.training(model, len(first.remaining(0)), batch_size, train, epochs, lr)
    fleet = Fleet(
        dataset, model_factory, trainer, validation=design.validation, batch_size=batch_size, compute=compute
    )

    if trials is None:
        trials = _TRIALS if methods[0].search and not methods[0].builtin else 0
    # One model first, in this process, so that a mistake in the user's code shows at once.
    fleet.observe([first], methods[:1], design.test[:2])
    tuning = None
    if trials:
        spare = design.for_tuning(dataset.y.numpy(), forget_class is not None)
        practice = Experiment(fleet, spare.schedule(_TUNING_SHADOWS, seed + 2**32), spare.test)
        tuning = tune(practice, methods, trials=trials, seed=seed)
        methods = tuning.methods
    experiment = Experiment(fleet, schedule, design.test, probs=len(dataset.classes) <= _MOST_CLASSES_KEPT)
    outcomes = experiment.run(methods)

    report = _report(outcomes, dataset, limits, seed)
    report.notes.insert(
        0,
        f"Each of {len(schedule.role)} models was trained on {len(first.remaining(0)):,} examples and asked "
        f"to forget {len(first.requests[0]):,} ({schedule.forget_share:.1%}). Training: {recipe}. "
        "The verdict holds for models trained this way.",
    )
    if tuning is not None and len(tuning.trials):
        report.details["Tuning"] = tuning.trials.astype({"settings": str})
    own_model.check_start(
        report,
        model_factory,
        dataset,
        design.test,
        clean_start,
        compute.local_device,
    )
    report.parameters = {
        "method": methods[0].name,
        "settings": {method.name: dict(method.settings) for method in methods if method.settings},
        "shadows": len(schedule.role),
        "train": recipe,
        "batch_size": batch_size,
        "targets": len(design.targets),
        "forget_share": schedule.forget_share,
        "forget_class": forget_class,
        "trials": trials,
        "clean_start": clean_start,
        **asdict(limits),
        "seed": seed,
    }
    seconds = round(time.perf_counter() - started, 2)
    report.provenance |= {"data": dataset.provenance, "device": compute.device, "seconds": seconds}
    return report


def _methods(unlearn: Unlearn, compare: Sequence[Unlearn], search: Mapping[str, Any] | None) -> list[Method]:
    """The audited method, then those it is compared with, then the controls."""
    audited = unlearning.method(unlearn)
    if search is not None:
        audited = unlearning.method(replace(audited, search=search))
    others = [name.strip() for name in compare.split(",")] if isinstance(compare, str) else compare
    methods = [audited]
    for method in (unlearning.method(other) for other in (*others, "retrain", "identity")):
        if method not in methods:
            taken = any(method.name == earlier.name for earlier in methods)
            methods.append(replace(method, name=f"{method.name}_{len(methods) + 1}") if taken else method)
    return methods


def _matched(factory: own_model.Factory, data: Any) -> tuple[own_model.Factory, Dataset]:
    """The factory and the data, checked against each other."""
    if isinstance(data, str | os.PathLike):
        data = load_images(os.fspath(data))
    x, labels = examples(data, "data")
    factory = own_model.checked(factory, x)
    model = own_model.build(factory)
    x = own_model.suited(x, model)
    outputs = own_model.outputs_of(model, x[:2]).shape[1]
    dataset = replace(data if isinstance(data, Dataset) else as_dataset((x, labels), outputs=outputs), x=x)
    if len(dataset.classes) > outputs:
        raise UlibError(
            f"The data has {len(dataset.classes)} classes, and the model {outputs} outputs. Give it one for "
            "each."
        )
    return factory, dataset


def _report(outcomes: Mapping[str, Outcome], data: Dataset, limits: Limits, seed: int) -> Report:
    reports = {name: _attacked(outcome, limits, seed) for name, outcome in outcomes.items()}
    name, report = next(iter(reports.items()))
    measures = pd.DataFrame([row for outcome in outcomes.values() for row in outcome.rows()])
    table = pd.concat([each.table for each in reports.values()] + [measures], ignore_index=True)
    headlines = {method: _headlines(table[table["method"] == method]) for method in outcomes}
    summary = [
        {"Method": label(method), "Verdict": reports[method].verdict}
        | {title: format(estimate, _HEADLINES[title][2]) for title, estimate in estimates.items()}
        for method, estimates in headlines.items()
    ]
    details = {"Methods": pd.DataFrame(summary), **report.details}
    if (risk := details.get("Examples most at risk")) is not None:
        risk["label"] = [data.classes[number] for number in risk["label"]]
    ours, retrained = (headlines[method]["Test accuracy"].value for method in (name, "retrain"))
    if report.verdict == LEAK and ours < retrained - limits.accuracy_margin:
        report.reasons.append(
            f"The method also damages the model: test accuracy is {ours:.1%}, and Retrain's {retrained:.1%}."
        )
    if reports["retrain"].verdict == LEAK:
        report.notes.append(
            "Exact retraining is accused too, so distrust this audit. Check that training and the factory "
            "keep nothing from one call to the next."
        )
    caption = (
        "The method beside the controls, with 95% intervals. Retrain shows what forgetting looks like, and "
        "Identity what doing nothing does. The shaded bands are the limits for PASS."
    )
    pictures = [Picture(caption, partial(_draw_methods, headlines, limits)), *report.pictures]
    return replace(report, title=f"Audit of {label(name)}", table=table, details=details, pictures=pictures)


def _attacked(outcome: Outcome, limits: Limits, seed: int) -> Report:
    name = outcome.method.name
    if outcome.evidence is not None:
        return attack(outcome.evidence, **asdict(limits), method=name, seed=seed)
    rows = [
        Estimate(status="diverged").row(metric, method=name, attack=game)
        for game, metric, _ in _HEADLINES.values()
        if game
    ]
    reason = (
        f"{label(name)} diverged: {outcome.diverged} of {len(outcome.measures['seconds'])} models no longer "
        "give finite outputs, so nothing was attacked. Lower its learning rate or its number of steps."
    )
    return Report(title=name, table=pd.DataFrame(rows), verdict=INCONCLUSIVE, reasons=[reason])


def _headlines(table: pd.DataFrame) -> dict[str, Estimate]:
    found = {
        (row["attack"] if pd.notna(row["attack"]) else None, row["metric"]): Estimate(
            *map(row.get, Estimate._fields)
        )
        for row in table.to_dict("records")
    }
    return {title: found.get(key[:2], Estimate(status="undefined")) for title, key in _HEADLINES.items()}


def _draw_methods(headlines: Mapping[str, Mapping[str, Estimate]], limits: Limits) -> Figure:
    figure = Figure(figsize=(9, 1.1 + 0.38 * len(headlines)), layout="constrained")
    chance = (0.5 - limits.auc_margin, 0.5 + limits.auc_margin)
    retrained = headlines["retrain"]["Test accuracy"].value
    useful = (retrained - limits.accuracy_margin, min(retrained + limits.accuracy_margin, 1))
    bands = dict(zip(_HEADLINES, (chance, (0, limits.max_tpr), chance, useful), strict=False))
    axes = figure.subplots(1, len(bands), sharey=True)
    for ax, (title, band) in zip(axes, bands.items(), strict=True):
        ax.axvspan(*band, color=color("PASS"), alpha=0.13, linewidth=0)
        for row, (method, estimates) in enumerate(headlines.items()):
            estimate = estimates[title]
            ax.hlines(row, estimate.low, estimate.high, color=color(method), linewidth=2)
            ax.plot(estimate.value, row, "o", color=color(method), markersize=5)
            if estimate.status != "ok":
                ax.text(sum(band) / 2, row, estimate.status, ha="center", va="center", color="#666666")
        ax.set_xlabel(title)
        ax.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
        if _HEADLINES[title][2].endswith("%"):
            ax.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes[0].set_yticks(range(len(headlines)), [label(method) for method in headlines])
    axes[0].set_ylim(len(headlines) - 0.5, -0.5)
    return figure
