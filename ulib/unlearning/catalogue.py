"""The built-in methods by name, where to search for their settings, and defaults for the small models."""

import inspect
from collections.abc import Callable
from typing import Any

from ulib.errors import UlibError, unknown
from ulib.fleet.jobs import Method
from ulib.loading import load_object
from ulib.unlearning import baselines, distillation, saliency

_SGD, _ADAM, _EPOCHS = (1e-3, 0.3), (1e-5, 3e-2), (1, 4)
_SCRUB = {"lr": (3e-4, 0.1), "alpha": (1e-3, 1.0), "ascents": (1, 3), "epochs": (2, 4)}
_SSD = {"alpha": (1.0, 30.0), "strength": (0.1, 5.0)}
_BUILT_IN: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "identity": (baselines.identity, {}),
    "retrain": (baselines.retrain, {}),
    "finetune": (baselines.finetune, {"lr": _SGD, "epochs": _EPOCHS}),
    "randlabel": (baselines.randlabel, {"lr": _ADAM, "epochs": _EPOCHS}),
    "badteach": (distillation.badteach, {"lr": _ADAM, "temperature": (0.5, 5.0), "epochs": _EPOCHS}),
    "scrub": (distillation.scrub, _SCRUB),
    "scrub_r": (distillation.scrub_r, _SCRUB),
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

# The functions' own defaults are the reference implementations', which suit ResNet-18. These were rounded
# from good `tune` trials: the MLP's on digits, the CNN's on CIFAR-10.
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "mlp": {
        "finetune": {"lr": 0.25, "epochs": 4},
        "randlabel": {"lr": 1e-3, "epochs": 1},
        "badteach": {"lr": 2e-3, "temperature": 4.0, "epochs": 3},
        "scrub": {"lr": 0.04, "alpha": 0.01, "ascents": 3, "epochs": 3},
        "scrub_r": {"lr": 0.04, "alpha": 0.01, "ascents": 3, "epochs": 3},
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
        "scrub": {"lr": 0.09, "alpha": 0.03, "ascents": 1, "epochs": 3},
        "scrub_r": {"lr": 0.09, "alpha": 0.03, "ascents": 1, "epochs": 3},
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
    if isinstance(unlearn, Method):
        found = unlearn
    elif isinstance(unlearn, str) and ":" not in unlearn:
        if unlearn not in _BUILT_IN:
            raise UlibError(f"{unknown('method', unlearn, _BUILT_IN)} Or name your own as module:function.")
        function, search = _BUILT_IN[unlearn]
        found = Method(
            unlearn, function, _DEFAULTS.get(model or "", {}).get(unlearn, {}), search, builtin=True
        )
    else:
        function = load_object(unlearn) if isinstance(unlearn, str) else unlearn
        name = unlearn if isinstance(unlearn, str) else getattr(function, "__name__", "method").strip("<>")
        # A user's `finetune` must not be mistaken for ours in a table.
        name = f"my_{name}" if name in _BUILT_IN else name
        found = Method(name, function, search=getattr(function, "search_space", {}))
    return _checked(found.using(**settings))


def _checked(method: Method) -> Method:
    try:
        signature = inspect.signature(method.function)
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
