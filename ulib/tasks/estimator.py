"""Classifiers with scikit-learn's interface: its estimators and pipelines, LightGBM and XGBoost."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse

from ulib.black_box import BlackBox
from ulib.black_box.inputs import as_dictionaries, is_boosted, takes_dictionaries, text_columns
from ulib.data.dataset import Dataset, as_inputs
from ulib.data.images import load_images
from ulib.data.labelled_tables import as_frame, split_labels
from ulib.data.user_data import as_labels, read_examples
from ulib.errors import UlibError
from ulib.fleet.jobs import Trainer
from ulib.fleet.store import Arrays
from ulib.tasks.answers import as_logits, read_probabilities
from ulib.tasks.task import Pair, Task, TaskOptions
from ulib.tasks.unfitted import check_unfitted, is_estimator, set_seeds, unfitted
from ulib.tasks.views import output_shape

_NEIGHBOURS = 4


@dataclass(frozen=True, kw_only=True)
class FitOptions(TaskOptions):
    train: Callable[..., Any] | None = None


@dataclass(frozen=True, kw_only=True)
class EstimatorOptions(FitOptions):
    classes: Sequence[Any] | None = None


class FitTask(Task):
    """What estimators share, whether they predict classes or quantities.

    The inputs reach a model as the user gave them: as a table, an array, texts or dictionaries.
    """

    options: FitOptions

    def hold(self, data: Any) -> Pair:
        if isinstance(data, str | os.PathLike) and not Path(data).expanduser().is_file():
            data = load_images(os.fspath(data))
        if isinstance(data, Dataset):
            x = data.inputs().flatten(1).numpy()
            y = data.y.numpy()
        elif isinstance(data, str | os.PathLike):
            x, y = read_examples(Path(data).expanduser())
            x = as_inputs(torch.tensor(x)).flatten(1).numpy() if x.ndim > 2 else x  # images
        elif (table := as_frame(data)) is not None:
            x, y = split_labels(table)
        elif isinstance(data, tuple | list) and any(map(issparse, data)):
            raise UlibError(
                "x is a sparse matrix. Pass x.toarray(), or make its encoder part of the pipeline."
            )
        else:
            x, y = super().hold(data)
        return _as_rows(x, takes_dictionaries(self.factory())), self._targets(np.asarray(y))

    def examples(self, rows: np.ndarray) -> Pair:
        x, y = super().examples(rows)
        return (x.tolist() if _are_dictionaries(x) else x), y

    def with_added(self, x: Any, y: Any, people: Sequence[Any] | np.ndarray | None = None) -> Self:
        return super().with_added(as_dictionaries(pd.DataFrame(x)) if _are_dictionaries(x) else x, y, people)

    def fit(self, model: Any, x: Any, y: Any, seed: int) -> Any:
        set_seeds(model, seed)
        if _is_xgboost(model) and isinstance(x, pd.DataFrame) and x.select_dtypes("category").shape[1]:
            model.set_params(enable_categorical=True)
        if self.options.train is not None:
            return self.options.train(model, (x, y))
        try:
            return self._fit(model, x, y)
        except ValueError as error:
            if text := text_columns(x):
                error.add_note(
                    f"The columns {text} hold text. Encode them in the pipeline, as with a ColumnTransformer."
                )
            raise

    def look(self, model: Any, examples: Pair, retained: Pair) -> Arrays:
        x, y = examples
        rng = np.random.default_rng(0)
        views = {f"output {name}": values for name, values in self._output_views(model, x, y).items()}
        if _are_dictionaries(x) or (x.ndim == 2 and x.shape[1] > 1):
            near = [
                self.read(model, _neighbours(x, retained[0], rng), y)["signal"] for _ in range(_NEIGHBOURS)
            ]
            views["neighbours"] = np.mean(near, axis=0)
        return views

    def recipe(self, rows: int) -> str:
        own = f"your function {getattr(self.options.train, '__name__', '')}" if self.options.train else ""
        return own or f"{type(self.factory()).__name__}.fit, with a random_state of its own for each model"

    def _trainer(self, rows: int, device: str) -> Trainer:
        if not self.options.clean_start:
            check_unfitted(self.factory())
        return super()._trainer(rows, device)

    def _targets(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _output_views(self, model: Any, x: Any, y: Any) -> Arrays:
        raise NotImplementedError

    def _fit(self, model: Any, x: Any, y: Any) -> Any:
        return model.fit(x, y)

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        self.factory = partial(unfitted, self.factory)
        joined = super()._join(parts)
        if is_boosted(self.factory()) and (text := text_columns(self._x)):
            self._x = self._x.astype(dict.fromkeys(text, "category"))
        return joined

    def _content(self) -> pd.DataFrame:
        if _are_dictionaries(self._x):  # whose order of keys means nothing
            return pd.DataFrame([repr(sorted(row.items(), key=repr)) for row in self._x])
        return super()._content()


class EstimatorTask(FitTask):
    """An estimator with `predict_proba` or `decision_function`. The signal is the true class's log-odds."""

    signal = "logit"
    kind = "an estimator"
    option_type = EstimatorOptions
    options: EstimatorOptions

    def read(self, model: Any, x: Any, y: Any) -> Arrays:
        return read_probabilities(self._probabilities(model, x), self._numbers(y))

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return as_labels(y, "the data")

    def _output_views(self, model: Any, x: Any, y: Any) -> Arrays:
        shape = output_shape(as_logits(self._probabilities(model, x)), self._numbers(y))
        return {name: values.numpy() for name, values in shape.items()}

    def _fit(self, model: Any, x: Any, y: Any) -> Any:
        """XGBoost takes only the labels 0, 1, 2 and so on, and a part of the data may lack one of them."""
        present, numbers = np.unique(y, return_inverse=True)
        boosters = [*filter(_is_xgboost, [model, *model.get_params().values()])]
        for booster in boosters:
            if "num_class" in booster.get_params() or str(booster.objective).startswith("multi:"):
                booster.set_params(objective="multi:softprob", num_class=len(present))
        if not boosters or present.tolist() == [*range(len(present))]:
            return model.fit(x, y)
        model.fit(x, numbers).ulib_classes_ = present
        return model

    def _numbers(self, y: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.searchsorted(self._labels, y))

    def _probabilities(self, model: Any, x: Any) -> np.ndarray:
        return BlackBox(model).probabilities(x, self._labels.tolist(), self.options.classes)


def _is_xgboost(model: Any) -> bool:
    return is_estimator(model) and hasattr(type(model), "get_xgb_params")


def _are_dictionaries(x: Any) -> bool:
    return isinstance(x, list | np.ndarray) and len(x) > 0 and isinstance(x[0], Mapping)


def _as_rows(x: Any, dictionaries: bool) -> pd.DataFrame | np.ndarray:
    """Inputs in a form from which rows can be taken. A model may need a table's rows as `dictionaries`."""
    if not _are_dictionaries(x) and (table := as_frame(x)) is not None:
        return np.array(as_dictionaries(table)) if dictionaries else table
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise UlibError(
            "The rows of x differ in length. Pad them, or give texts and split them in the pipeline."
        ) from error
    # Among strings, NumPy would turn numbers into strings too, and make each as wide as the longest.
    return np.array(x, dtype=object) if array.dtype.kind == "U" else array


def _neighbours(x: Any, retained: Any, rng: np.random.Generator) -> Any:
    """Each row with one cell from a retained row. Unlike noise, that is a value that any pipeline takes."""
    chosen = rng.integers(len(retained), size=len(x))
    if _are_dictionaries(x):
        cells = [list(retained[donor].items()) for donor in chosen]
        return [
            {**row, **dict(own[rng.integers(len(own) or 1) :][:1])} for row, own in zip(x, cells, strict=True)
        ]
    donors = retained.take(chosen, axis=0)
    swapped = rng.integers(x.shape[1], size=(len(x), 1)) == np.arange(x.shape[1])
    if isinstance(x, pd.DataFrame):
        return x.reset_index(drop=True).mask(swapped, donors.reset_index(drop=True))
    return np.where(swapped, donors, x)
