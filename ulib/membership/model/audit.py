"""`ulib.audit_model`: whether one existing model has forgotten a list of records."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, cast

import numpy as np
import torch

from ulib.black_box import labels_only_rules
from ulib.data.dataset import Dataset
from ulib.data.tofu import QUESTIONS_AN_AUTHOR, Tofu, load_tofu
from ulib.errors import UlibError, check_whole
from ulib.fleet import Compute
from ulib.fleet.jobs import Train
from ulib.fleet.models.checkpoint import tokenizer_of
from ulib.fleet.models.classifiers import classifier_kind, is_named, opened
from ulib.fleet.weights import copy_model
from ulib.membership.evidence.roles import OUT
from ulib.membership.model.attacks import Attacks
from ulib.membership.model.reading import RETRAINED, announce_time, choose_examples, collect_answers
from ulib.membership.model.report import report_on
from ulib.membership.model.rules import judge
from ulib.membership.model.tofu import SYSTEM_PROMPT, add_to_report, texts_to_read, tofu_metrics
from ulib.membership.rules.limits import Limits
from ulib.report import Report, subject_of
from ulib.tasks import Task, TextTask, make_task, reads_text
from ulib.tasks.unfitted import is_estimator

_REFERENCES, _FEWEST_REFERENCES = 16, 4


def audit_model(
    model: Any,
    model_factory: Callable[[], Any] | str | None = None,
    *,
    retain: Any = None,
    forget: Any = None,
    unseen: Any = None,
    benchmark: str | None = None,
    data: str | os.PathLike[str] | None = None,
    before: Any = None,
    names: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
    references: int | Sequence[Any] | None = None,
    retrained: Any = None,
    train: Train | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    labels_only: bool = False,
    group: Any = None,
    tokenizer: Any = None,
    template: str | None = None,
    system: str | None = None,
    window: int | None = None,
    text_columns: Mapping[str, str] | None = None,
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

    The model's score on each example is compared with that of references: models that saw neither `forget`
    nor `unseen`. You can give them, or have them trained on `retain`. The scores of `forget` are then ranked
    among those of `unseen`. A short list can show LEAK but not PASS, which takes at least 200 records and
    usually a thousand. The other arguments are as for `ulib.audit`.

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
        benchmark: In place of those three: `tofu:forget01`, `tofu:forget05` or `tofu:forget10`. The report
            then has TOFU's `forget_quality`, `model_utility` and `privleak` too.
        data: The folder of the benchmark's files.
        before: The model before unlearning. It serves as the control, and gives update leakage.
        names: A name for each record in `forget`; by default its position, or its index if `forget` is a
            `Subset`.
        classes: The label of each of the model's outputs. By default whole numbers index the outputs, and
            other labels are in sorted order.
        references: How many reference models to train, or a list of existing ones. By default 16 are
            trained. If you give `retrained` or texts, that takes `model_factory` or `train` too.
        labels_only: Declare that your product serves labels and never probabilities. Without this, a function
            or a server that answers only 0 and 1 cannot get PASS.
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
    started = time.perf_counter()
    check_whole("seed", seed, 0)
    limits = Limits(auc_margin=auc_margin, max_tpr=max_tpr, accuracy_margin=accuracy_margin)
    compute = Compute.choose(device, workers, scheduler)
    parts = {"forget": forget, "retain": retain, "unseen": unseen}
    tofu = _benchmark(benchmark, data, parts, group)
    if tofu:
        parts = tofu.parts()
        group = QUESTIONS_AN_AUTHOR
        task = TextTask
        if system is None and template is None and tokenizer_of(model, tokenizer).chat_template:
            system = SYSTEM_PROMPT
    texts = reads_text(model, parts) or task is TextTask
    if references is None:
        trains = model_factory is not None or train is not None or (retrained is None and not texts)
        references = _REFERENCES if trains else []
    training = {
        "train": train,
        "epochs": epochs,
        "lr": lr,
        "clean_start": clean_start,
        "cache_key": cache_key,
    }
    to_train, given = _references(references, retrained)
    if tofu and to_train:
        raise UlibError("A benchmark's references are not trained here. Give the `retrained` model.")
    if not to_train:
        _refuse_unused(training | {"model_factory": model_factory if texts else None})

    keywords = training | {
        "batch_size": batch_size,
        "classes": classes,
        "tokenizer": tokenizer,
        "template": template,
        "system": system,
        "window": window,
        "text_columns": text_columns,
    }
    if texts and not to_train and not isinstance(forget, Dataset):
        task, factory = task or TextTask, None
    else:
        factory = model_factory or factory_like(model, [*given.values()], to_train, task)
    models = make_task(task, factory, parts, keywords, group)
    known = _known_columns(models, parts["forget"], names)
    examples = choose_examples(models, seed)
    read = {role: one for role, one in {"model": model, "before": before, **given}.items() if one is not None}
    if isinstance(models, TextTask) and models.texts is not None:
        announce_time(models, examples, read, texts_to_read(tofu) if tofu else 0, compute.local_device)
    answers = collect_answers(models, examples, model, before, given, to_train, compute, seed)

    further = labels_only_rules(model, answers.model.probs, declared=labels_only)
    if to_train:
        further += models.start_rules(examples.rows, compute.local_device)
    attacks = Attacks(answers, limits)
    report = report_on(
        attacks,
        judge(attacks, further),
        known,
        subject=f"The model {subject_of(model)}",
        people=models.people,
    )
    if tofu and isinstance(models, TextTask):
        add_to_report(report, tofu_metrics(models, tofu, model, retrained, compute.local_device))
    report.parameters = {
        **({"benchmark": benchmark} if tofu else {}),
        "records": models.sizes[0],
        "unseen": int((answers.role == OUT).sum()),
        "references": len(answers.references),
        **({"train": models.recipe(len(examples.retained)), **models.settings()} if to_train else {}),
        "auc_margin": auc_margin,
        "max_tpr": max_tpr,
        "accuracy_margin": accuracy_margin,
        "seed": seed,
    }
    report.notes += [*models.notes, *(models.reuse.notes() if to_train else ["No reference was trained."])]
    report.provenance |= {
        "models": {role: subject_of(one) for role, one in read.items()},
        "data": models.data.provenance,
        "device": compute.device,
        "reused": models.reuse.provenance(),
        "seconds": round(time.perf_counter() - started, 2),
    }
    return report


def _benchmark(name: str | None, folder: Any, parts: Mapping[str, Any], group: Any) -> Tofu | None:
    """The benchmark's data, if one takes the place of the `parts`."""
    if name is None:
        if folder is not None or any(part is None for part in parts.values()):
            raise UlibError("Give all of `retain`, `forget` and `unseen`, or a `benchmark` with its `data`.")
        return None
    if given := [part for part, value in {**parts, "group": group}.items() if value is not None]:
        raise UlibError(f"The benchmark brings its own {' and '.join(given)}. Leave that out.")
    return load_tofu(name, folder)


def _references(references: Any, retrained: Any) -> tuple[int, dict[str, Any]]:
    """How many references are to be trained, and those that were given, by name."""
    declared = {} if retrained is None else {RETRAINED: retrained}
    if isinstance(references, list | tuple):
        listed = {f"reference {n}": one for n, one in enumerate(references, 1) if one != retrained}
        return 0, listed | declared
    if not isinstance(references, Real):
        raise UlibError("references is a number of models to train, or a list of models, as in [base].")
    check_whole("references", references, _FEWEST_REFERENCES)
    return int(cast(int, references)), declared


def _refuse_unused(training: Mapping[str, Any]) -> None:
    if unused := [name for name, value in training.items() if value is not None and value is not False]:
        raise UlibError(
            f"{' and '.join(unused)} would play no part, because no reference is trained. Leave that out, or "
            "give `references` as a number."
        )


def factory_like(model: Any, references: Sequence[Any], to_train: int, task: type[Task] | None) -> Any:
    """A stand-in for a missing factory. If nothing is trained, it only shows what the models take."""
    from sklearn.base import clone
    from sklearn.dummy import DummyClassifier

    if is_estimator(model):
        return clone(model) if to_train else model  # a clone's references are reused for the next model
    if to_train:
        raise UlibError(
            "Give model_factory, so that reference models can be trained, or references=[...], a list of "
            "models that never saw forget or unseen."
        )
    if kind := classifier_kind(model):
        return opened(model, kind) if is_named(model) else model
    # A function or a URL says nothing of its inputs. Among only those, any estimator keeps them as given.
    telling = (one for one in (model, *references) if isinstance(one, torch.nn.Module) or is_estimator(one))
    return partial(_copy, model if task else next(telling, DummyClassifier()))


def _copy(model: Any) -> Any:
    return copy_model(model) if isinstance(model, torch.nn.Module) else model


def _known_columns(task: Task, forget: Any, names: Sequence[Any] | None) -> dict[str, np.ndarray]:
    """The name of each listed record, and any label and person."""
    listed = task.sizes[0]
    if names is None:
        names = list(forget.indices) if isinstance(forget, torch.utils.data.Subset) else range(listed)
    if len(names) != listed:
        raise UlibError(f"forget has {listed:,} records, and names {len(names):,}. Give each record one.")
    known = {"record": np.asarray(names)}
    if task.data.y.ndim == 1 and task.data.classes:
        known["label"] = np.array(task.data.classes)[task.data.y[:listed].numpy()]
    if task.people is not None:
        known["person"] = task.people[:listed]
    return known
