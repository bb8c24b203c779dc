"""Classifiers with scikit-learn's interface: its estimators and pipelines, LightGBM and XGBoost."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse

from ulib.black_box import BlackBox
from ulib.data.dataset import Dataset
from ulib.data.user_data import as_labels, labelled_table
from ulib.errors import UlibError
from ulib.fleet.store import Arrays
from ulib.tasks.answers import as_logits, read_probabilities
from ulib.tasks.task import Task, TaskOptions
from ulib.tasks.views import output_shape

_NEIGHBOURS = 4


def is_estimator(model: Any) -> bool:
    return hasattr(model, "fit") and hasattr(model, "get_params")


def _unfitted(factory: Any) -> Any:
    """A clone, since a factory's pipelines often share a step with each other and with the audited one."""
    from sklearn.base import clone

    return clone(factory if is_estimator(factory) and not isinstance(factory, type) else factory())


@dataclass(frozen=True, kw_only=True)
class EstimatorOptions(TaskOptions):
    train: Callable[..., Any] | None = None
    classes: Sequence[Any] | None = None


class EstimatorTask(Task):
    """An estimator with `predict_proba` or `decision_function`. The signal is the true class's log-odds."""

    signal = "logit"
    kind = "an estimator"
    option_type = EstimatorOptions
    options: EstimatorOptions

    def hold(self, data: Any) -> tuple[Any, Any]:
        if isinstance(data, Dataset):
            return data.inputs().flatten(1).numpy(), data.y.numpy()
        data = Path(data).expanduser() if isinstance(data, str | os.PathLike) else data
        if isinstance(data, tuple | list) and any(map(issparse, data)):
            raise UlibError(
                "x is a sparse matrix. Pass x.toarray(), or make its encoder part of the pipeline."
            )
        x, y = labelled_table(data) if isinstance(data, Path | pd.DataFrame) else super().hold(data)
        x = x.to_pandas() if hasattr(x, "to_pandas") else x
        return x if isinstance(x, pd.DataFrame) else np.asarray(x), as_labels(np.asarray(y), "the data")

    def fit(self, model: Any, x: Any, y: Any, seed: int) -> Any:
        # Models with one fixed random_state would not be independent.
        model.set_params(**{name: seed for name in model.get_params() if name.endswith("random_state")})
        if self.options.train is not None:
            return self.options.train(model, (x, y))
        try:
            return model.fit(x, y)
        except ValueError as error:
            if text := _text_columns(x):
                error.add_note(
                    f"The columns {text} hold text. Encode them in the pipeline, as with a ColumnTransformer."
                )
            raise

    def read(self, model: Any, x: Any, y: Any) -> Arrays:
        return read_probabilities(self._probabilities(model, x), self._numbers(y))

    def look(self, model: Any, examples: tuple[Any, Any], retained: tuple[Any, Any]) -> Arrays:
        (x, y), rng = examples, np.random.default_rng(0)
        shape = output_shape(as_logits(self._probabilities(model, x)), self._numbers(y))
        views = {f"output {name}": values.numpy() for name, values in shape.items()}
        if x.ndim == 2 and x.shape[1] > 1:
            near = [
                self.read(model, _neighbours(x, retained[0], rng), y)["signal"] for _ in range(_NEIGHBOURS)
            ]
            views["neighbours"] = np.mean(near, axis=0)
        return views

    def recipe(self, rows: int) -> str:
        own = f"your function {getattr(self.options.train, '__name__', '')}" if self.options.train else ""
        return own or f"{type(self.factory()).__name__}.fit, with a random_state of its own for each model"

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        from sklearn.base import is_regressor

        self.factory = partial(_unfitted, self.factory)
        if is_regressor(self.factory()):
            raise UlibError("This estimator is a regressor. Audit it with a ulib.tasks.Task of your own.")
        joined = super()._join(parts)
        boosted = type(self.factory()).__module__.startswith(("lightgbm", "xgboost"))
        if boosted and (text := _text_columns(self._x)):  # they take text in no other way
            self._x = self._x.astype(dict.fromkeys(text, "category"))
        return joined

    def _numbers(self, y: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.searchsorted(self._labels, y))

    def _probabilities(self, model: Any, x: Any) -> np.ndarray:
        return BlackBox(model).probabilities(x, self._labels.tolist(), self.options.classes)


def _text_columns(x: Any) -> list[Any]:
    return [name for name, dtype in getattr(x, "dtypes", {}).items() if pd.api.types.is_string_dtype(dtype)]


def _neighbours(x: Any, retained: Any, rng: np.random.Generator) -> Any:
    """Each row with one cell from a retained row. Unlike noise, that is a value that any pipeline takes."""
    donors = retained.take(rng.integers(len(retained), size=len(x)), axis=0)
    swapped = rng.integers(x.shape[1], size=(len(x), 1)) == np.arange(x.shape[1])
    if isinstance(x, pd.DataFrame):
        return x.reset_index(drop=True).mask(swapped, donors.reset_index(drop=True))
    return np.where(swapped, donors, x)
