"""`ulib.audit_model`: whether one existing model has forgotten a list of records."""

import copy
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from scipy.stats import chi2_contingency
from torch import nn

from ulib.data.dataset import Dataset
from ulib.data.user_data import examples
from ulib.errors import UlibError, check_whole, unknown
from ulib.fleet import Compute, Fleet, Shadow, derive_seed
from ulib.fleet.jobs import Train
from ulib.fleet.readings import logit_confidence
from ulib.membership import own_model
from ulib.membership.decisions import Decisions
from ulib.membership.one_model import Records, draw_records, judge_records
from ulib.membership.report.figures import draw_intervals
from ulib.membership.verdict import CONTROL, Limits
from ulib.report import Estimate, Picture, Report, mean_interval

_FEWEST_REFERENCES, _FEWEST_UNSEEN = 4, 20


def audit_model(
    model: nn.Module,
    model_factory: Callable[[], nn.Module],
    *,
    retain: Any,
    forget: Any,
    unseen: Any,
    before: nn.Module | None = None,
    names: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
    references: int = 16,
    train: Train | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int = 64,
    clean_start: bool = False,
    auc_margin: float = Limits.auc_margin,
    max_tpr: float = Limits.max_tpr,
    accuracy_margin: float = Limits.accuracy_margin,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
) -> Report:
    """Ask whether one model treats the records it should have forgotten like records it never saw.

    Reference models are trained on `retain` alone. Offline LiRA and RMIA compare the model with them on each
    record, and the scores of `forget` are ranked among those of `unseen`. A short list can show LEAK but not
    PASS, which takes at least 200 records and usually a thousand. The other arguments are as for
    `ulib.audit`.

    Args:
        model: The classifier to audit. It is not changed.
        model_factory: Builds a fresh model like it. The closer `train` is to how `model` was trained, the
            stronger the attacks.
        retain: The examples it still may know: `(x, y)` or a torch `Dataset`, like the next two.
        forget: The records it should have forgotten.
        unseen: Examples like those in `forget` that it was never trained or tuned on.
        before: The model before unlearning. It serves as the control, and gives update leakage.
        names: A name for each record in `forget`; by default its position, or its index if `forget` is a
            `Subset`.
        classes: The label of each of the model's outputs. By default whole numbers index the outputs, and
            other labels are in sorted order.
        references: How many reference models to train.

    Returns:
        A report whose `details["Records"]` has one row for each record in `forget`, the most exposed first.
    """
    started = time.perf_counter()
    limits = Limits(auc_margin=auc_margin, max_tpr=max_tpr, accuracy_margin=accuracy_margin)
    check_whole("references", references, _FEWEST_REFERENCES)
    check_whole("seed", seed, 0)
    if not isinstance(model, nn.Module) or not isinstance(before, nn.Module | None):
        raise UlibError(
            "model and before must be nn.Modules. Load saved weights into one with load_state_dict."
        )
    compute = Compute.choose(device, workers, scheduler)
    here = compute.local_device
    given = {"forget": forget, "retain": retain, "unseen": unseen}
    sets = {name: examples(each, name) for name, each in given.items()}
    model_factory = own_model.checked(model_factory, sets["retain"][0])
    fresh = own_model.build(model_factory)
    data, (listed, kept, never) = _pooled(sets, fresh, classes)
    if names is None:
        names = list(forget.indices) if isinstance(forget, torch.utils.data.Subset) else range(len(listed))
    if len(names) != len(listed):
        raise UlibError(
            f"forget has {len(listed):,} records, and names {len(names):,}. Give each record one."
        )
    # A copy of a listed record would teach it to the references, and a copy of a retained one is not unseen.
    copies = len(kept) + len(never)
    kept, never = np.intersect1d(kept, data.distinct), np.intersect1d(never, data.distinct)
    copies -= len(kept) + len(never)
    if len(never) < _FEWEST_UNSEEN or len(kept) < 2:
        raise UlibError(
            f"Without copies of other records, retain has {len(kept)} examples and unseen {len(never)}. Give "
            f"the model's training data, and at least {_FEWEST_UNSEEN} examples that it never saw (better, "
            "hundreds)."
        )
    asked = np.concatenate([listed, never])

    def read(one: nn.Module) -> tuple[np.ndarray, float]:
        logits, y = own_model.outputs_of(copy.deepcopy(one), data.x[asked], here, batch_size), data.y[asked]
        if logits.shape[1] != len(data.classes) or not logits.isfinite().all():
            raise UlibError(
                f"The model must give {len(data.classes)} finite logits, as model_factory's models do."
            )
        return logit_confidence(logits, y).numpy(), float(
            (logits.argmax(1) == y)[len(listed) :].float().mean()
        )

    signal, accuracy = read(model)
    earlier = None if before is None else read(before)[0]
    trainer, recipe = own_model.training(fresh, len(kept), batch_size, train, epochs, lr)
    shadows = [Shadow(derive_seed(seed, number), kept) for number in range(references)]
    if earlier is None:
        shadows.append(Shadow(derive_seed(seed, 0, 1), np.concatenate([listed, kept])))
    fleet = Fleet(data, model_factory, trainer, batch_size=batch_size, compute=compute)
    [readings] = fleet.observe(shadows, [None], asked)
    signals = readings["signal"][:, 0]
    if not np.isfinite(signals).all():
        raise UlibError(
            "Training the reference models diverged. Lower the learning rate, or scale the inputs."
        )
    truth = np.where(asked < len(listed), np.where(np.isin(asked, data.distinct), 1, -1), 0)
    records = Records(signals[:references], truth)
    retrained = mean_interval(readings["correct"][:references, 0, len(listed) :].mean(1))

    report = _report(records, signal, earlier, signals[-1], (accuracy, retrained), limits)
    labels = [data.classes[number] for number in data.y[listed]]
    report.details = {"Records": _record_table(records, signal, earlier, names, labels), **report.details}
    report.notes.insert(
        0,
        f"{len(listed):,} records were ranked among {len(never):,} unseen ones, against {references} "
        f"reference models trained on {len(kept):,} examples. Training: {recipe}.",
    )
    if copies:
        report.notes.append(
            f"{copies:,} examples in retain or unseen repeat another example, and were left out. If retain "
            "holds a copy of a listed record, the model still learns that record from it."
        )
    mix = pd.crosstab(asked < len(listed), data.y[asked].numpy())
    if len(listed) >= _FEWEST_UNSEEN and chi2_contingency(mix).pvalue < 0.001:
        report.notes.append(
            "forget and unseen differ in their mix of classes, which can pass for a leak. Give unseen "
            "examples from the classes of the listed records."
        )
    own_model.check_start(report, model_factory, data, np.concatenate([asked, kept]), clean_start, here)
    report.parameters = {
        "records": len(listed),
        "unseen": len(never),
        "references": references,
        "train": recipe,
        "batch_size": batch_size,
        "clean_start": clean_start,
        "auc_margin": auc_margin,
        "max_tpr": max_tpr,
        "accuracy_margin": accuracy_margin,
        "seed": seed,
    }
    seconds = round(time.perf_counter() - started, 2)
    report.provenance |= {"data": data.provenance, "device": compute.device, "seconds": seconds}
    return report


def _pooled(
    sets: dict[str, Any], model: nn.Module, classes: Sequence[Any] | None
) -> tuple[Dataset, list[np.ndarray]]:
    """The sets as one dataset whose labels index the model's outputs, and the rows of each."""
    inputs, labels = zip(*sets.values(), strict=True)
    forms = {name: (list(x.shape[1:]), x.dtype == torch.uint8) for name, x in zip(sets, inputs, strict=True)}
    if any(form != forms["retain"] for form in forms.values()):
        found = ", ".join(
            f"{name} {list(x.shape[1:])} {x.dtype}" for name, x in zip(sets, inputs, strict=True)
        )
        raise UlibError(f"The inputs must have one shape and type, and have: {found}.")
    x, given = own_model.suited(torch.cat(inputs), model), np.concatenate(labels)
    outputs = own_model.outputs_of(model, x[:2]).shape[1]
    if classes is None:
        indexed = given.dtype.kind == "i" and given.min() >= 0 and given.max() < outputs
        classes = range(outputs) if indexed else np.unique(given).tolist()
    numbers = {str(name): number for number, name in enumerate(classes)}
    if len(numbers) != outputs:
        raise UlibError(
            f"The model has {outputs} outputs, and there are {len(numbers)} labels "
            f"({', '.join(list(numbers)[:10])}). Pass classes=[...], with the label of each output in order."
        )
    for stranger in set(map(str, given)) - numbers.keys():
        raise unknown("label", stranger, numbers)
    data = Dataset("data", x, torch.tensor([numbers[str(name)] for name in given]), tuple(numbers))
    return data, np.split(np.arange(len(data)), np.cumsum([len(part) for part in labels[:-1]]))


def _report(
    records: Records,
    signal: np.ndarray,
    before: np.ndarray | None,
    trained_on_all: np.ndarray,
    accuracies: tuple[float, Estimate],
    limits: Limits,
) -> Report:
    games = records.attacks(signal)
    control = records.attacks(trained_on_all if before is None else before)
    verdict = judge_records(records, games, control, accuracies[0], accuracies[1].value, limits)
    rows = [row for name, game in games.items() for row in game.rows(method="model", attack=name)]
    notes = [
        "In the table of records, a p-value is the share of unseen examples that look at least as much like "
        "training data. One record in a hundred is flagged by chance."
    ]
    shown = {CONTROL: control["lira_offline"], **games}
    if before is None:
        notes.append(
            "Update leakage was not tested: it needs `before`. The control is a model trained here on retain "
            "and forget."
        )
    else:
        shown["update_leak"] = update = Decisions(before - signal, records.truth)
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
        details={"Rules of the verdict": verdict.rules},
        pictures=pictures,
    )


def _record_table(
    records: Records, signal: np.ndarray, before: np.ndarray | None, names: Sequence[Any], labels: list[str]
) -> pd.DataFrame:
    scores = records.scores(signal)
    columns = {
        "confidence": expit(signal),
        "reference_confidence": expit(records.references).mean(0),
        "lira_p": records.p_values(scores["lira_offline"]),
        "rmia_p": records.p_values(scores["rmia"]),
        **({} if before is None else {"update_p": records.p_values(before - signal)}),
    }
    table = pd.DataFrame({"record": np.asarray(names), "label": labels})
    table = table.assign(**{name: values[: len(table)] for name, values in columns.items()})
    table["flagged"] = table["lira_p"] <= 0.01
    return table.sort_values(["lira_p", "rmia_p"], kind="stable", ignore_index=True)
