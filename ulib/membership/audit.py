"""`ulib.audit`: the whole audit of an unlearning method, from a model factory and data to a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ulib.errors import UlibError, check_whole
from ulib.fleet import Compute, Method
from ulib.fleet.jobs import Train
from ulib.kernels.device import kernels_on
from ulib.membership.attacks.games import Attack
from ulib.membership.design.coins import Coins
from ulib.membership.design.split import deal
from ulib.membership.few_trainings import audit_in_few
from ulib.membership.many_shadows import audit_with_shadows
from ulib.membership.rules.limits import Limits
from ulib.membership.setting import Setting
from ulib.report import Report
from ulib.tasks import Task
from ulib.tasks.task import Options
from ulib.unlearning.catalogue import checked, look_up

Unlearn = str | Callable[..., Any] | Method
_TRIALS = 12


def audit(
    model_factory: Callable[[], Any] | str,
    data: Any,
    unlearn: Unlearn,
    *,
    trainings: int | None = None,
    shadows: int = 48,
    train: Train | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int = 64,
    augment: bool = False,
    forget: Any = None,
    forget_class: object = None,
    canaries: int | None = None,
    stop_early: bool = True,
    compare: Sequence[Unlearn] = (),
    search: Mapping[str, Any] | None = None,
    trials: int | None = None,
    group: Any = None,
    tokenizer: Any = None,
    template: str | None = None,
    window: int | None = None,
    task: type[Task] | None = None,
    attacks: Sequence[Attack] = (),
    clean_start: bool = False,
    cache_key: Any = None,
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

    With `trainings`, fair coins choose what each model trains on and then forgets, and the audit stops as
    soon as the verdict is clear. Without it, the full audit trains three models a shadow, and learns each
    example's own distribution. Trained models are stored. Your function runs anew every time.

    Args:
        model_factory: Builds a fresh PyTorch classifier, or an unfitted scikit-learn estimator. For texts
            it loads a causal language model, or is its folder or hub name.
        data: `(x, y)` as arrays or tensors, a torch `Dataset`, or a path as for `load_images`. Inputs of type
            `uint8` are scaled to [0, 1]. A fifth of the examples, at most 3,000, is never trained on. Texts
            are given as to `ulib.audit_model`.
        unlearn: A built-in's name, or `f(model, retain, forget, validation)`, which gets a private model and
            three loaders (for an estimator, three pairs `(x, y)`), and returns the model, or None if it
            changed it in place.
        trainings: Train at most this many models, such as 8. Tuning's count, and the method's own work does
            not.
        shadows: How many models the full audit attacks, rounded up to whole blocks of two or three.
        train: Your `f(model, loader) -> model`. By default, Adam with cosine decay.
        epochs: By default about 600 steps, in 10 to 100 epochs. Passed on to a `train` that declares it.
        lr: By default 0.01, or 0.001 above half a million parameters. Passed on like `epochs`.
        batch_size: Of every loader.
        augment: Shift and flip images while training and unlearning.
        forget: A share of the training set, up to 0.5, or the indices or mask of the examples to forget. By
            default each model forgets up to a fifth of its training set and 400 examples; with `trainings`,
            up to 29% and 600.
        forget_class: Forget every training example with this label instead.
        canaries: With `trainings`, how many targets get a wrong label, so that only memory can know them. By
            default up to 400, and none if you name the examples or the class.
        stop_early: With `trainings`, False spends them all, for the narrowest intervals.
        compare: More methods to show beside yours. Built-ins have their authors' settings, unless tuned.
        search: Where to tune the function's keyword settings: `{"lr": (1e-4, 0.1), "epochs": [1, 3]}`.
        trials: Tuning trials for each method, `compare` included, for the least leak within 3 points of
            accuracy. By default 12 if your function has a search space, else none.
        group: Whose each row is: a column's name, which the model never sees, or an array. A person is then
            trained on, forgotten and counted whole.
        tokenizer: For a language model that comes without one: a tokenizer, a folder or a hub name.
        template: All that precedes an answer, with `{question}` in it. By default the chat template, if any.
        window: Texts are cut to this many tokens; by default 128.
        task: The kind of model, as a subclass of `ulib.tasks.Task`. By default the built-in one that suits.
        attacks: Your own attacks, as for `ulib.attack`.
        clean_start: Declare that the factory's starting weights never saw `data`. Without this, a factory
            that starts well above chance cannot get PASS.
        cache_key: Plain data, such as a version, that changes when training does in a way that neither its
            code nor a brief rehearsal shows. Stored models are reused only under the same one.
        device: `cpu`, `cuda` or `mps`; by default `cuda` if there is one, else `cpu`.
        workers: Processes to train in; by default one a core.
        scheduler: The address of a Dask scheduler to train on.

    Returns:
        A report whose `details` hold `Methods`, `Rules of the verdict`, `Examples most at risk` (by their
        index in `data`) and, if there was any, `Tuning`.

    Example:
        >>> import ulib
        >>> from sklearn.datasets import load_digits
        >>> from torch import nn
        >>> def make_model():
        ...     return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        >>> report = ulib.audit(make_model, load_digits(return_X_y=True), "identity", trainings=8, epochs=60)
        >>> report.verdict, report.parameters["trainings"]
        ('LEAK', 2)
    """
    limits = Limits(
        auc_margin=auc_margin, max_tpr=max_tpr, min_models=min_models, accuracy_margin=accuracy_margin
    )
    check_whole("shadows", shadows, 2)
    if trainings is not None:
        check_whole("trainings", trainings, 2)
    elif canaries:
        raise UlibError("Canaries are planted only in the audit of few trainings. Add trainings=8.")
    options = Options(
        train=train,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        augment=augment,
        clean_start=clean_start,
        cache_key=cache_key,
        tokenizer=tokenizer,
        template=template,
        window=window,
    )
    compute = Compute.choose(device, workers, scheduler)
    setting = Setting(task, model_factory, {"data": data}, options, limits, compute, seed, group)
    methods = _methods(setting.task, unlearn, compare, search, controls=trainings is None)
    if trials is None:
        trials = _TRIALS if methods[0].search and not methods[0].builtin else 0
    design = deal(setting.task.data, forget, forget_class, seed, setting.task.people)
    if trainings is None:
        with kernels_on(compute.local_device):
            report = audit_with_shadows(setting, design, methods, attacks, shadows, trials)
        if "label" in (risk := report.details.get("Examples most at risk", ())):
            risk["label"] = [setting.task.data.classes[number] for number in risk["label"]]
    else:
        coins, setting.task = Coins.toss(setting.task, design, canaries, seed)
        report = audit_in_few(
            setting,
            design,
            coins,
            methods,
            attacks,
            trainings=trainings,
            trials=trials,
            stop_early=stop_early,
        )
    report.parameters |= {"forget_class": forget_class, "trials": trials}
    return report


def _methods(
    task: Task,
    unlearn: Unlearn,
    compare: Sequence[Unlearn],
    search: Mapping[str, Any] | None,
    *,
    controls: bool,
) -> list[Method]:
    """The audited method, then those it is compared with, then the controls."""
    built_in = task.methods
    audited = task.suited(look_up(unlearn, built_in))
    others = [name.strip() for name in compare.split(",")] if isinstance(compare, str) else compare
    methods = [audited if search is None else replace(audited, search=search)]
    for other in [*others, *["retrain", "identity"] * controls]:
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
