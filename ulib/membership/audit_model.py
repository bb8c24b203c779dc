"""`ulib.audit_model`: whether one existing model has forgotten a list of records."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import chi2_contingency

from ulib.errors import UlibError, check_whole
from ulib.fleet import Compute, Shadow, derive_seed
from ulib.fleet.jobs import Train
from ulib.fleet.weights import copy_model
from ulib.membership.given_references import audit_against
from ulib.membership.one_model import Records
from ulib.membership.report.one_model import record_table, report_records
from ulib.membership.rules.limits import Limits
from ulib.membership.setting import Setting
from ulib.report import Report, mean_interval
from ulib.tasks import Task, reads_text
from ulib.tasks.checkpoint import CheckpointTask
from ulib.tasks.estimator import is_estimator
from ulib.tasks.task import Options

_REFERENCES, _FEWEST_REFERENCES, _FEWEST_UNSEEN = 16, 4, 20


def audit_model(
    model: Any,
    model_factory: Callable[[], Any] | str | None = None,
    *,
    retain: Any,
    forget: Any,
    unseen: Any,
    before: Any = None,
    names: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
    references: int | Sequence[Any] = _REFERENCES,
    retrained: Any = None,
    train: Train | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int = 64,
    group: Any = None,
    tokenizer: Any = None,
    template: str | None = None,
    system: str | None = None,
    window: int | None = None,
    task: type[Task] | None = None,
    clean_start: bool = False,
    cache_key: Any = None,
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

    Given a list of `references`, or texts and no `model_factory`, it trains nothing. The model's scores are
    then regressed on the references', and a split that can be told apart without the model is not accused.

    Args:
        model: A network, a fitted estimator, a function that returns probabilities, or a URL as for
            `ulib.fuzz`. It is not changed. A causal language model or a PEFT adapter may also be a folder or
            a hub name, as may `before` and each reference.
        model_factory: Builds a fresh model like it; by default an estimator's clone. The closer `train` is to
            how `model` was trained, the stronger the attacks.
        retain: The examples it still may know: `(x, y)` or a torch `Dataset`, like the next two. For a
            language model: strings, question-and-answer pairs, or a file or table of them.
        forget: The records it should have forgotten.
        unseen: Examples like those in `forget` that it was never trained or tuned on.
        before: The model before unlearning. It serves as the control, and gives update leakage.
        names: A name for each record in `forget`; by default its position, or its index if `forget` is a
            `Subset`.
        classes: The label of each of the model's outputs. By default whole numbers index the outputs, and
            other labels are in sorted order.
        references: How many reference models to train; or a list of models that saw neither `forget` nor
            `unseen`, and then nothing is trained and `model_factory` is not needed.
        group: Whose each row is: a column's name, an array for each of `retain`, `forget` and `unseen` in a
            dictionary, or one array for the three in that order. A number makes each run of that many rows
            one person, as 20 does for the authors of TOFU.
        retrained: A further reference, which was trained on `retain`. One in the list is usually recognised.
        tokenizer: For language models that were saved without one: a tokenizer, a folder or a hub name.
        template: All that precedes an answer, with `{question}` in it. By default the chat template, if any.
        system: The system prompt that training used.
        window: The most tokens that a language model reads at once; by default 2,048.

    Returns:
        A report whose `details["Records"]` has one row for each record in `forget`, the most exposed first.

    Example:
        >>> import torch, ulib
        >>> _ = torch.manual_seed(0)
        >>> x, y = torch.randn(300, 200), torch.randint(2, (300,))
        >>> model = torch.nn.Linear(200, 2)
        >>> model.weight.data = torch.stack([x[:200][y[:200] == label].mean(0) for label in (0, 1)])
        >>> sets = dict(zip(["retain", "forget", "unseen"], zip(x.split(100), y.split(100))))
        >>> ulib.audit_model(model, lambda: torch.nn.Linear(200, 2), **sets, references=4, epochs=5).verdict
        'LEAK'
    """
    limits = Limits(auc_margin=auc_margin, max_tpr=max_tpr, accuracy_margin=accuracy_margin)
    parts = {"forget": forget, "retain": retain, "unseen": unseen}
    texts = reads_text(model, parts)
    if references == _REFERENCES and (retrained is not None or (texts and model_factory is None)):
        references = []
    if model_factory is None and is_estimator(model):
        model_factory = model  # the task clones it
    if isinstance(references, list | tuple):
        task = task or (CheckpointTask if texts else None)
        if model_factory is None:
            # Only to find out what the models take and give.
            model_factory = partial(_copy, model if task else _most_telling([model, *references, retrained]))
    elif model_factory is None or retrained is not None:
        raise UlibError(
            "Give model_factory, so that reference models can be trained, or references=[...], a list of "
            "models that never saw forget or unseen."
        )
    if not isinstance(references, list | tuple):
        check_whole("references", references, _FEWEST_REFERENCES)
    options = Options(
        train=train,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        classes=classes,
        clean_start=clean_start,
        cache_key=cache_key,
        tokenizer=tokenizer,
        template=template,
        system=system,
        window=window,
    )
    compute = Compute.choose(device, workers, scheduler)
    setting = Setting(task, model_factory, parts, options, limits, compute, seed, group)
    kind, data = setting.task, setting.task.data
    listed, kept, never = np.split(np.arange(len(data)), np.cumsum(kind.sizes[:-1]))
    if names is None:
        names = list(forget.indices) if isinstance(forget, torch.utils.data.Subset) else range(len(listed))
    if len(names) != len(listed):
        raise UlibError(
            f"forget has {len(listed):,} records, and names {len(names):,}. Give each record one."
        )
    # A copy of a listed record would teach it to the references, and a copy of a retained one is not unseen.
    copies = len(kept) + len(never)
    kept, never = np.intersect1d(kept, kind.distinct), np.intersect1d(never, kind.distinct)
    copies -= len(kept) + len(never)
    if len(never) < _FEWEST_UNSEEN or len(kept) < 2:
        raise UlibError(
            f"Without copies of other records, retain has {len(kept)} examples and unseen {len(never)}. Give "
            f"the model's training data, and at least {_FEWEST_UNSEEN} examples that it never saw (better, "
            "hundreds)."
        )
    labelled = data.y.ndim == 1 and bool(data.classes)
    known = {"record": np.asarray(names)}
    if labelled:
        known["label"] = np.array(data.classes)[data.y[listed].numpy()]
    if kind.people is not None:
        known["person"] = kind.people[listed]
    if copies:
        kind.notes.append(
            f"{copies:,} examples in retain or unseen repeat another example, and were left out. If retain "
            "holds a copy of a listed record, the model still learns that record from it."
        )
    asked = np.concatenate([listed, never])
    mix = pd.crosstab(asked < len(listed), data.y[asked].numpy()) if labelled else None
    if labelled and len(listed) >= _FEWEST_UNSEEN and chi2_contingency(mix).pvalue < 0.001:
        kind.notes.append(
            "forget and unseen differ in their mix of classes, which can pass for a leak. Give unseen "
            "examples from the classes of the listed records."
        )
    if isinstance(references, list | tuple):
        return audit_against(setting, model, before, references, retrained, (listed, kept, never), known)
    return _train_references(setting, model, before, references, (listed, kept, never), known)


def _most_telling(models: Sequence[Any]) -> Any:
    """A function or a URL says nothing of its inputs. Among only those, any estimator keeps them as given."""
    from sklearn.dummy import DummyClassifier

    telling = (one for one in models if isinstance(one, torch.nn.Module) or is_estimator(one))
    return next(telling, DummyClassifier())


def _copy(model: Any) -> Any:
    return copy_model(model) if isinstance(model, torch.nn.Module) else model


def _train_references(
    setting: Setting,
    model: Any,
    before: Any,
    references: Any,
    parts: Sequence[np.ndarray],
    known: Mapping[str, np.ndarray],
) -> Report:
    kind, here, seed, (listed, kept, never) = setting.task, setting.compute.local_device, setting.seed, parts
    asked = np.concatenate([listed, never])
    reading = kind.reading(model, asked, here)
    earlier = None if before is None else kind.reading(before, asked, here)["signal"]
    shadows = [Shadow(derive_seed(seed, number), kept) for number in range(references)]
    if earlier is None:
        shadows.append(Shadow(derive_seed(seed, 0, 1), np.concatenate([listed, kept])))
    fleet = kind.fleet(len(kept), listed[:0], setting.compute)
    [readings] = fleet.observe(shadows, [None], asked, kind.reader())
    signals = readings["signal"][:, 0]
    if not np.isfinite(signals).all():
        raise UlibError(
            "Training the reference models diverged. Lower the learning rate, or scale the inputs."
        )
    truth = np.where(asked < len(listed), np.where(np.isin(asked, kind.distinct), 1, -1), 0)
    records = Records(signals[:references], truth, None if kind.people is None else kind.people[asked])
    accuracies = (
        float(reading["correct"][len(listed) :].mean()),
        mean_interval(readings["correct"][:references, 0, len(listed) :].mean(1)),
    )
    rules = setting.start_rules(np.concatenate([asked, kept]))
    report = report_records(
        records, reading["signal"], earlier, signals[-1], accuracies, setting.limits, rules
    )
    table = record_table(records, reading["signal"], earlier, known, kind.signal)
    report.details = {"Records": table, **report.details}
    recipe = kind.recipe(len(kept))
    summary = (
        f"{len(listed):,} records were ranked among {len(never):,} unseen ones, against {references} "
        f"reference models trained on {len(kept):,} examples. Training: {recipe}."
    )
    return setting.record(
        report, summary, records=len(listed), unseen=len(never), references=references, train=recipe
    )
