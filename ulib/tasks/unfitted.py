"""Copies of an estimator that have learned nothing, and draw random numbers of their own."""

import copy
import inspect
import re
from typing import Any

from ulib.errors import UlibError
from ulib.fleet import derive_seed

_SEED = re.compile(r"(random_state|seed)$")  # LightGBM has `seed`, `bagging_seed` and more


def is_estimator(model: Any) -> bool:
    return hasattr(model, "fit") and hasattr(model, "get_params")


def unfitted(factory: Any) -> Any:
    """A clone, since a factory's pipelines often share a step with each other and with the audited one."""
    from sklearn.base import clone

    return clone(factory if is_estimator(factory) and not isinstance(factory, type) else factory())


def set_seeds(model: Any, seed: int) -> None:
    """Each part gets a seed of its own, or the members of an ensemble would all come out the same."""
    names = sorted(filter(_SEED.search, model.get_params()))
    model.set_params(**{name: derive_seed(seed, number) % 2**31 for number, name in enumerate(names)})


def check_unfitted(model: Any) -> None:
    """Refuse a clone that still holds a fitted estimator, such as a frozen one or one inside a function."""
    held = [model]
    for value in model.get_params().values():
        if inspect.isfunction(value):
            used = inspect.getclosurevars(value)
            held += filter(is_estimator, [*used.nonlocals.values(), *used.globals.values()])
    reached: dict[int, Any] = {}
    copy.deepcopy(held, reached)  # its memo lists every object within
    if fitted := [type(one).__name__ for one in reached.values() if _is_fitted(one)]:
        raise UlibError(
            f"A fresh copy of this estimator still holds a fitted {fitted[0]}, as a FrozenEstimator or a "
            "function would keep it. Every model of the audit would know what that part has learned. Give "
            "a model_factory that fits every part. If the frozen part never saw these data, pass "
            "clean_start=True."
        )


def _is_fitted(part: Any) -> bool:
    if isinstance(part, type) or not is_estimator(part):
        return False
    learned = [name for name in vars(part) if name.endswith("_") and not name.startswith("_")]
    return bool(learned) or vars(part).get("_Booster") is not None  # LightGBM and XGBoost
