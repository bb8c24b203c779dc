"""`ulib.audit`: the whole audit of an unlearning method, from a model factory and data to a verdict."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ulib.errors import UlibError, check_whole
from ulib.fleet import Compute, Method
from ulib.fleet.jobs import Train
from ulib.kernels.device import kernels_on
from ulib.membership.attacks.games import Attack
from ulib.membership.design.few_trainings import few_trainings, practice, stages_within
from ulib.membership.design.many_shadows import many_shadows
from ulib.membership.design.split import split_rows
from ulib.membership.evidence import FEW_TRAININGS, MANY_SHADOWS
from ulib.membership.method.driver import judge_methods, tune_methods
from ulib.membership.method.metrics import Metric, named_metrics
from ulib.membership.method.observations import Observations
from ulib.membership.method.record import report_on_audit
from ulib.membership.rules.decide import refuse_unused
from ulib.membership.rules.limits import Limits
from ulib.report import Report
from ulib.tasks import Task, make_task
from ulib.unlearning.catalogue import checked, look_up

Unlearn = str | Callable[..., Any] | Method
_TRAININGS, _SHADOWS, _TRIALS = 8, 48, 12
_PRACTICE_SHADOWS = {FEW_TRAININGS: 1, MANY_SHADOWS: 5}  # for tuning, which also trains one reference


def audit(
    model_factory: Callable[[], Any] | str,
    data: Any,
    unlearn: Unlearn,
    *,
    trainings: int | None = None,
    shadows: int | None = None,
    train: Train | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    augment: bool = False,
    forget: Any = None,
    forget_class: object = None,
    rounds: int = 1,
    test: Any = None,
    metrics: Mapping[str, Metric] | Sequence[Metric] | None = None,
    canaries: int | None = None,
    stop_early: bool | None = None,
    compare: Sequence[Unlearn] = (),
    search: Mapping[str, Any] | None = None,
    trials: int | None = None,
    group: Any = None,
    tokenizer: Any = None,
    template: str | None = None,
    system: str | None = None,
    window: int | None = None,
    text_columns: Mapping[str, str] | None = None,
    task: type[Task] | None = None,
    attacks: Sequence[Attack] = (),
    clean_start: bool = False,
    cache_key: Any = None,
    auc_margin: float = Limits.auc_margin,
    max_tpr: float | None = None,
    min_models: int | None = None,
    accuracy_margin: float = Limits.accuracy_margin,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
) -> Report:
    """Train models, have the method unlearn from each, attack them, and say whether the method forgets.

    By default this is the audit of few trainings. It plants canaries, trains at most eight models, and stops
    as soon as the verdict is clear. `shadows` selects the full audit, which trains three models a shadow and
    learns each example's own distribution. A keyword that plays no part in the chosen audit is refused.

    Trained models are stored, unless they saw rows that you named in `forget` or `forget_class`. Your
    function runs anew every time.

    Args:
        model_factory: Builds a fresh PyTorch classifier or regressor, or an unfitted scikit-learn estimator.
            For a causal language model or a Hugging Face classifier, it may be a folder or a hub name.
        data: `(x, y)` as arrays or tensors, a torch `Dataset`, or a path as for `load_images`. Inputs of type
            `uint8` are scaled to [0, 1]. A fifth of the examples, at most 3,000, is never trained on. Texts
            are given as to `ulib.audit_model`.
        unlearn: A built-in's name, or `f(model, retain, forget, validation)`, which gets a private model and
            three loaders (for an estimator, three pairs `(x, y)`), and returns the model, or None if it
            changed it in place.
        trainings: Train at most this many models; by default 8. That includes two for any tuning, and not
            the method's own work. One training can give LEAK, and PASS takes five.
        shadows: Run the full audit, on this many models, rounded up to whole blocks of two or three.
        train: Your `f(model, loader) -> model`. By default, Adam with cosine decay.
        epochs: By default about 600 steps, in 10 to 100 epochs. Passed on to a `train` that declares it.
        lr: By default 0.01, or 0.001 above half a million parameters. Passed on like `epochs`.
        batch_size: Of every loader; by default 64.
        augment: Shift and flip images while training and unlearning.
        forget: A share of the training set, up to 0.5, or the indices or mask of the examples to forget. By
            default each model forgets a few hundred examples, and one of them a request of 2% as well.
        forget_class: Forget every training example with this label instead.
        rounds: Serve the examples to forget in this many requests, one after another, each on the model that
            the last one left. The verdict is about all of them, in the final model.
        test: Your own test split, in the form of `data`. By default some of `data` is set aside.
        metrics: Your own `f(model, retain, forget, test) -> float`, in a list or by name. They get real
            examples only, and stand beside the standard metrics. They play no part in the verdict.
        canaries: How many made-up records to plant. By default up to 400, and none for `forget_class`.
        stop_early: False spends all the trainings, for the narrowest intervals.
        compare: More methods to show beside yours. Built-ins have their authors' settings, unless tuned.
        search: Where to tune the function's keyword settings: `{"lr": (1e-4, 0.1), "epochs": [1, 3]}`.
        trials: Tuning trials for each method, `compare` included, for the least leak within 3 points of
            accuracy. By default 12 if your function has a search space, else none.
        group: Whose each row is: a column's name, which the model never sees, or an array. A person is then
            trained on, forgotten and counted whole.
        tokenizer: For a language model that comes without one: a tokenizer, a folder or a hub name.
        template: All that precedes an answer, with `{question}` in it. By default the chat template, if any.
        system: The system prompt of training, for texts that bring none.
        window: Cut texts to this many tokens, if your training does. By default they stay whole.
        text_columns: The column for each part of a text, such as `{"question": "ask", "answer": "reply"}`.
        task: The kind of model, as a subclass of `ulib.tasks.Task`. By default the built-in one that suits.
        attacks: Your own attacks, as for `ulib.attack`.
        clean_start: Declare that the factory's starting weights never saw `data`. Without this, a factory
            of pretrained models cannot get PASS.
        cache_key: Plain data, such as a version, that changes when training does in a way that neither its
            code nor a brief rehearsal shows. Stored models are reused only under the same one.
        auc_margin: An attack's AUC must lie within 0.5 ± this.
        max_tpr: In the full audit, which it selects, the TPR at 1% FPR must lie under this; by default 3%.
        min_models: In the full audit, which it selects, PASS needs this many models; by default 24.
        accuracy_margin: The most test accuracy that the method may lose.
        device: `cpu`, `cuda` or `mps`; by default `cuda` if there is one, else `cpu`.
        workers: Processes to train in; by default one a core.
        scheduler: The address of a Dask scheduler to train on.

    Returns:
        A report whose `details` hold `Methods`, `Rules of the verdict`, `Examples most at risk` (by their
        index in `data`), for a classifier `Standard metrics` and, if there was any, `Tuning`.

    Example:
        >>> import ulib
        >>> from sklearn.datasets import load_digits
        >>> from torch import nn
        >>> def make_model():
        ...     return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        >>> report = ulib.audit(make_model, load_digits(return_X_y=True), "identity")
        >>> report.verdict, report.parameters["trainings"]
        ('LEAK', 2)
    """
    started = time.perf_counter()
    is_full = trainings is None and not (shadows is None and max_tpr is None and min_models is None)
    name = MANY_SHADOWS if is_full else FEW_TRAININGS
    refuse_unused(
        name,
        shadows=shadows,
        max_tpr=max_tpr,
        min_models=min_models,
        canaries=canaries,
        stop_early=stop_early,
    )
    trainings = _TRAININGS if trainings is None else trainings
    shadows = _SHADOWS if shadows is None else shadows
    check_whole("trainings", trainings, 1)
    check_whole("shadows", shadows, 2)
    check_whole("rounds", rounds, 1)
    check_whole("canaries", canaries or 0, 0)
    check_whole("trials", trials or 0, 0)
    check_whole("seed", seed, 0)
    limits = Limits.given(
        auc_margin=auc_margin, max_tpr=max_tpr, min_models=min_models, accuracy_margin=accuracy_margin
    )
    compute = Compute.choose(device, workers, scheduler)
    keywords = {
        "train": train,
        "epochs": epochs,
        "lr": lr,
        "batch_size": batch_size,
        "augment": augment,
        "clean_start": clean_start,
        "cache_key": cache_key,
        "tokenizer": tokenizer,
        "template": template,
        "system": system,
        "window": window,
        "text_columns": text_columns,
    }
    own_metrics = named_metrics(metrics or {})
    parts = {"data": data} if test is None else {"data": data, "test": test}
    models = make_task(task, model_factory, parts, keywords, group)
    methods = _methods(models, unlearn, compare, search, controls=["retrain"] if is_full else [])
    if trials is None:
        trials = _TRIALS if methods[0].search and not methods[0].builtin else 0
    tunes = trials > 0 and any(method.search for method in methods)
    tuning_trainings = _PRACTICE_SHADOWS[name] + 1 if tunes else 0

    split = split_rows(models, forget, forget_class, seed, rounds)
    if is_full:
        design = many_shadows(models, split, shadows, seed)
    elif trainings <= tuning_trainings:
        raise UlibError("Tuning takes two trainings, and leaves none. Raise trainings, or set trials=0.")
    else:
        # A classifier's standard metrics are compared with a retrained model's, whatever the verdict.
        stages = stages_within(trainings - tuning_trainings, reference_first=models.classifies)
        design = few_trainings(models, split, stages[-1:] if stop_early is False else stages, canaries, seed)

    with kernels_on(compute.local_device):
        tried = None
        if tunes:
            to_tune_on = practice(models, design, _PRACTICE_SHADOWS[name], seed)
            methods, tried = tune_methods(to_tune_on, methods, trials, compute, seed)
        observed = Observations(design, compute, metrics=own_metrics)
        findings = judge_methods(observed, methods, limits, attacks, tuning_trainings)
        report = report_on_audit(observed, methods, findings, limits, tuning_trainings, seed)
    if tried is not None:
        report.details["Tuning"] = tried.astype({"settings": str})
        report.parameters["trials"] = trials
    if forget_class is not None:
        report.parameters["forget_class"] = forget_class
    if not is_full:
        report.parameters["most_trainings"] = trainings
    report.provenance |= {"data": models.data.provenance, "seconds": round(time.perf_counter() - started, 2)}
    return report


def _methods(
    task: Task,
    unlearn: Unlearn,
    compare: Sequence[Unlearn],
    search: Mapping[str, Any] | None,
    *,
    controls: Sequence[str],
) -> list[Method]:
    """The audited method, then those it is compared with, then the controls."""
    built_in = task.methods
    audited = task.suited(look_up(unlearn, built_in))
    others = [name.strip() for name in compare.split(",")] if isinstance(compare, str) else compare
    methods = [audited if search is None else replace(audited, search=search)]
    for other in [*others, *controls]:
        method = task.suited(look_up(other, built_in))
        if method not in methods:
            taken = any(method.name == earlier.name for earlier in methods)
            methods.append(replace(method, name=f"{method.name}_{len(methods) + 1}") if taken else method)
    suitable = [one.function for one in built_in.values()]
    for method in methods:
        if method.builtin and method.stacks and method.function not in suitable:
            raise UlibError(
                f"This {method.name} is for another kind of model. Choose from: {', '.join(built_in)}."
            )
    return [checked(method) for method in methods]
