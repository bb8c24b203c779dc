"""The built-in methods by name, where to search for their settings, and defaults for the small models."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from ulib.data.dataset import Dataset
from ulib.errors import UlibError, unknown
from ulib.fleet.jobs import Context, Method, Train
from ulib.fleet.loader import Loader
from ulib.fleet.networks import NetworkTrainer
from ulib.loading import load_object
from ulib.unlearning import baselines, distillation, saliency, sisa, text

# What people call each of a method's four arguments, in order.
_ARGUMENT_NAMES = ("model|^net", "retain", "forget", "^val")
_SGD, _ADAM, _EPOCHS = (1e-3, 0.3), (1e-5, 3e-2), (1, 4)
_SCRUB = {
    "lr": (1e-3, 0.05),
    "alpha": (1e-3, 1.0),
    "ascents": (2, 3),
    "epochs": (3, 4),
    "forget_batch_size": [16, 32, 64],
}
_SSD = {"alpha": (1.0, 200.0), "strength": (0.1, 5.0)}
_CLASSIFIER: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "short_retrain": (baselines.short_retrain, {}),
    "shrink_finetune": (baselines.shrink_finetune, {"keep": (0.05, 0.9)}),
    "finetune": (baselines.finetune, {"lr": _SGD, "epochs": _EPOCHS}),
    "randlabel": (baselines.randlabel, {"lr": _ADAM, "epochs": _EPOCHS}),
    "badteach": (distillation.badteach, {"lr": _ADAM, "temperature": (0.5, 5.0), "epochs": _EPOCHS}),
    "scrub": (distillation.scrub, _SCRUB),
    "scrub_r": (distillation.scrub_r, _SCRUB),
    "distill": (distillation.distill, {"lr": _ADAM, "temperature": (0.5, 5.0), "epochs": (2, 10)}),
    "ssd": (saliency.ssd, _SSD),
    "ssd_ft": (saliency.ssd_ft, {**_SSD, "lr": _SGD, "epochs": _EPOCHS}),
    "l1_sparse": (baselines.l1_sparse, {"lr": _SGD, "gamma": (1e-5, 3e-3), "epochs": (2, 5)}),
    "ga": (baselines.ga, {"lr": (1e-4, 0.03), "epochs": (1, 10)}),
    "ga_plus": (
        baselines.ga_plus,
        {"lr": (1e-4, 0.03), "epochs": (1, 5), "repair_lr": _SGD, "repair_epochs": (1, 3)},
    ),
    "neggrad_plus": (baselines.neggrad_plus, {"lr": (3e-4, 0.1), "beta": (0.5, 0.99), "epochs": (2, 10)}),
    "salun": (saliency.salun, {"lr": _SGD, "share": (0.2, 0.9), "epochs": _EPOCHS}),
}
_SPANS = {"span": 7, "lr": 5e-5, "epochs": 15, "batch_size": 32, "repair_lr": 5e-5, "repair_epochs": 2}
_TEXT: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "ga": (text.forget_spans, {"beta": 0.0, "retain_weight": 0.0}),
    "ga_gdr": (text.forget_spans, {"beta": 0.0, "retain_weight": 1.0}),
    "npo": (text.forget_spans, {"beta": 0.1, "retain_weight": 0.0}),
    "simnpo": (text.simnpo, {"beta": 4.5, "delta": 0.0, "forget_weight": 0.125, "retain_weight": 1.0}),
    "rmu": (text.rmu, {"layer": None, "steering": 2.0, "retain_weight": 1.0}),
}

CONTROLS = {name: Method(name, getattr(baselines, name), builtin=True) for name in ("identity", "retrain")}
CLASSIFIER = CONTROLS | {
    name: Method(name, function, {}, search, builtin=True) for name, (function, search) in _CLASSIFIER.items()
}
CLASSIFIER["sisa"] = Method("sisa", sisa.sisa, builtin=True, stacks=False)
TEXT = CONTROLS | {
    name: Method(name, function, _SPANS | own, {"lr": (5e-5 / 4, 5e-5 * 4)}, builtin=True)
    for name, (function, own) in _TEXT.items()
}

# The functions' own defaults are the reference implementations', which suit ResNet-18. These were rounded
# from good `tune` trials: the MLP's on digits, the CNN's on CIFAR-10.
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "mlp": {
        "finetune": {"lr": 0.25, "epochs": 4},
        "randlabel": {"lr": 1e-3, "epochs": 1},
        "badteach": {"lr": 2e-3, "temperature": 4.0, "epochs": 3},
        "scrub": {"lr": 0.03, "alpha": 0.03, "ascents": 2, "epochs": 3, "forget_batch_size": 16},
        "scrub_r": {"lr": 0.03, "alpha": 0.03, "ascents": 2, "epochs": 3, "forget_batch_size": 16},
        "ssd": {"alpha": 5.0, "strength": 2.0},
        "ssd_ft": {"alpha": 1.7, "strength": 0.2, "lr": 0.1, "epochs": 4},
        "l1_sparse": {"lr": 0.2, "gamma": 2e-4, "epochs": 5},
        "ga": {"lr": 0.025, "epochs": 10},
        "ga_plus": {"lr": 0.005, "epochs": 3, "repair_lr": 0.2, "repair_epochs": 3},
        "neggrad_plus": {"lr": 0.08, "beta": 0.66, "epochs": 10},
        "salun": {"lr": 0.006, "epochs": 3},
    },
    "cnn": {
        "finetune": {"lr": 0.25, "epochs": 3},
        "randlabel": {"lr": 0.0025, "epochs": 3},
        "badteach": {"lr": 0.0025, "epochs": 4},
        "scrub": {"lr": 0.0026, "alpha": 0.03, "ascents": 2, "epochs": 3, "forget_batch_size": 32},
        "scrub_r": {"lr": 0.0026, "alpha": 0.03, "ascents": 2, "epochs": 3, "forget_batch_size": 32},
        "ssd": {"alpha": 1.3, "strength": 2.0},
        "ssd_ft": {"alpha": 1.7, "strength": 0.1, "lr": 0.005, "epochs": 2},
        "l1_sparse": {"lr": 0.1, "gamma": 2e-3, "epochs": 5},
        "ga": {"lr": 2e-4, "epochs": 8},
        "ga_plus": {"lr": 5e-4, "epochs": 5, "repair_lr": 0.1, "repair_epochs": 2},
        "neggrad_plus": {"lr": 0.025, "beta": 0.75, "epochs": 10},
        "salun": {"lr": 0.05, "epochs": 4},
    },
}


def method(
    unlearn: str | Callable[..., Any] | Method, *, model: str | None = None, **settings: Any
) -> Method:
    """An unlearning method from a built-in's name, `module:function`, or a function.

    A function is called as `f(model, retain, forget, validation, **settings)` and returns the model, or
    None if it changed it in place. Its attribute `search_space`, if any, tells `tune` where to look.

    Args:
        model: `mlp` or `cnn` gives a built-in the defaults that suit that model.
    """
    if settings and isinstance(unlearn, str) and unlearn in TEXT.keys() - CLASSIFIER.keys():
        return text_method(unlearn, **settings)
    found = look_up(unlearn, CLASSIFIER)
    suited = _DEFAULTS.get(model or "", {}).get(unlearn, {}) if isinstance(unlearn, str) else {}
    return checked(found.using(**suited | settings))


def text_method(unlearn: str | Callable[..., Any], **settings: Any) -> Method:
    """An unlearning method for language models, from a name, `module:function`, or a function.

    - `ga` minimises the mean log-probability of the forgotten spans.
    - `ga_gdr` minimises that, plus the loss on retained passages.
    - `npo` is negative preference optimisation (Zhang et al., 2024), which eases off on unlikely spans.
    - `simnpo` is NPO on each text's mean loss, beside the loss on retained passages. Its settings are `beta`
      (4.5), the margin `delta` (0) and `forget_weight` (0.125).
    - `rmu` pushes the output of one `layer` (7, or a small model's middle one) towards a random vector of
      length `steering` (2), and holds it in place on retained passages.

    Each runs AdamW on the last `span` (7) tokens of the forgotten passages for `epochs` (15) at `lr` (5e-5),
    in batches of `batch_size` (32). It then fine-tunes on the retained ones for `repair_epochs` (2) at
    `repair_lr` (5e-5). These defaults are RULI's for GPT-2. `beta` (0.1 for `npo`) and `retain_weight` (0 for
    `ga` and `npo`, else 1) shape the objective. `tune` looks for `lr` within a factor of four.

    The settings are for these five alone. `identity`, `retrain` and your own function are as in `method`.
    Strings and answers are forgotten whole, whatever `span` is.
    """
    found = look_up(unlearn, TEXT)
    if not (found.builtin and found.name in _TEXT):
        return checked(found)
    may_be_zero = {"retain_weight", "repair_epochs", "delta", "layer"}
    if found.function is text.forget_spans:
        may_be_zero.add("beta")
    for name, value in settings.items():
        if name not in found.settings:
            raise unknown("setting", name, found.settings)
        if not (value > 0 or (value == 0 and name in may_be_zero)):
            raise UlibError(f"{name} of {unlearn} cannot be {value}. Give a positive number.")
    lr = settings.get("lr", found.settings["lr"])
    return replace(found.using(**settings), search={"lr": (lr / 4, lr * 4)})


def apply(
    unlearn: str | Callable[..., Any] | Method,
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    data: Dataset,
    factory: Callable[[], nn.Module],
    train: Train,
    seed: int = 0,
) -> nn.Module:
    """Run a method on one model, outside any fleet, and return the result. `model` may be changed.

    Args:
        data: The dataset of the loaders.
        factory: Builds a fresh model, and `train` trains it, for methods that start again.
    """
    trainer = NetworkTrainer(data, factory, train, retain.batch_size, retain.augment, str(retain.x.device))
    return method(unlearn).apply(model, retain, forget, validation, context=Context(trainer, [seed]))


def look_up(unlearn: str | Callable[..., Any] | Method, built_in: Mapping[str, Method]) -> Method:
    if isinstance(unlearn, Method):
        return unlearn
    if isinstance(unlearn, str) and ":" not in unlearn:
        if unlearn not in built_in:
            raise UlibError(f"{unknown('method', unlearn, built_in)} Or name your own as module:function.")
        return built_in[unlearn]
    function = load_object(unlearn) if isinstance(unlearn, str) else unlearn
    name = unlearn if isinstance(unlearn, str) else getattr(function, "__name__", "method").strip("<>")
    # A user's `finetune` must not be mistaken for ours in a table.
    name = f"my_{name}" if name in built_in else name
    return Method(name, function, search=getattr(function, "search_space", {}))


def checked(method: Method) -> Method:
    try:
        signature = inspect.signature(method.function)
        _check_order(method.name, [*signature.parameters][:4])
        supplied = {"context": None} if "context" in signature.parameters else {}
        signature.bind(
            "model", "retain", "forget", "validation", **{**method.search, **method.settings, **supplied}
        )
    except TypeError as error:
        names = "".join(f", {name}=" for name in {**method.search, **method.settings})
        raise UlibError(
            f"{method.name} cannot be called as f(model, retain, forget, validation{names}): {error}."
        ) from None
    return method


def _check_order(name: str, parameters: list[str]) -> None:
    """A function with four arguments in another order can be called, but would not be the user's method."""
    for position, parameter in enumerate(parameters):
        suits = [bool(re.search(pattern, parameter.lower())) for pattern in _ARGUMENT_NAMES]
        if (any(suits) and not suits[position]) or parameter == "criterion":
            raise UlibError(
                f"{name} takes ({', '.join(parameters)}), and an audit calls f(model, retain, forget, "
                "validation). Wrap it in a function of that form. The manual's page 'Audit a published "
                "method' (book/manual/published_methods.md) shows how for f(loaders, model, criterion, args)."
            )
