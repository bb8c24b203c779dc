"""What each library's models know of their inputs, and the form in which they take a table."""

import re
from collections.abc import Hashable
from importlib import import_module
from typing import Any

import pandas as pd

from ulib.data.tables import find_column
from ulib.errors import UlibError

_INTERCEPT = "const"  # the column that statsmodels' add_constant adds
_MADE_UP = re.compile(r"Column_\d+|\d+")  # what LightGBM and CatBoost call the columns of an array


def fitted_columns(model: Any) -> list[Hashable] | None:
    """The names of the columns that a table must have for this model, in its order, if it knows them."""
    if (design := _statsmodels_design(model)) is not None:
        return [name for name in design if name != _INTERCEPT]
    if _is_xgboost_booster(model):
        names = model.feature_names
    elif hasattr(model, "num_feature"):  # LightGBM's booster
        names = model.feature_name()
    else:
        names = getattr(model, "feature_names_in_", getattr(model, "feature_names_", None))
    if names is None:
        return next(filter(None, map(fitted_columns, _wrapped(model))), None)
    return None if all(_MADE_UP.fullmatch(str(name)) for name in names) else list(names)


def fitted_width(model: Any) -> int | None:
    """The number of columns that the model takes, if it knows that."""
    if _is_xgboost_booster(model):
        return model.num_features()
    if hasattr(model, "num_feature"):
        return model.num_feature()
    return getattr(model, "n_features_in_", None)


def in_own_form(model: Any, rows: Any) -> Any:
    """`rows` as the model was fitted on them. Many models match columns by position, and say nothing."""
    if isinstance(rows, pd.DataFrame):
        rows = _table_in_own_form(model, rows)
    if _is_xgboost_booster(model):
        return import_module("xgboost").DMatrix(rows, enable_categorical=True)
    return rows


def own_columns(columns: list[Hashable], offered: Any) -> list[Hashable]:
    """For each of a model's `columns`, the name under which a table has it."""
    names = dict.fromkeys(offered)
    try:
        return [name if name in names else find_column(names, name) for name in columns]
    except UlibError as error:
        raise UlibError(f"The model was fitted on a column that the table lacks. {error}") from None


def text_columns(rows: Any) -> list[Hashable]:
    types = rows.dtypes if isinstance(rows, pd.DataFrame) else {}
    return [name for name, dtype in types.items() if pd.api.types.is_string_dtype(dtype)]


def as_dictionaries(rows: pd.DataFrame) -> list[dict[Hashable, Any]]:
    """A gap in the table is a key that the row lacks."""
    records = rows.to_dict("records")
    return [{key: cell for key, cell in row.items() if pd.isna(cell) is not True} for row in records]


def is_boosted(model: Any) -> bool:
    """Whether it is LightGBM's or XGBoost's. These take text only as categories."""
    return any(kind.__module__.startswith(("lightgbm", "xgboost")) for kind in type(model).__mro__)


def _table_in_own_form(model: Any, rows: pd.DataFrame) -> Any:
    columns = fitted_columns(model)
    if columns is not None:
        rows = rows[own_columns(columns, rows)].set_axis(columns, axis="columns")
    if (design := _statsmodels_design(model)) is not None:
        return rows.assign(**{_INTERCEPT: 1.0})[design]
    if takes_dictionaries(model):
        return as_dictionaries(rows)
    if columns is None and fitted_width(model) is not None:
        return rows.to_numpy() if all(isinstance(name, str) for name in rows) else rows
    return rows.astype(dict.fromkeys(text_columns(rows), "category")) if is_boosted(model) else rows


def _statsmodels_design(result: Any) -> list[Hashable] | None:
    """The columns that it was fitted on. With a formula, statsmodels finds them by name itself."""
    model = getattr(result, "model", None)
    if not hasattr(model, "exog_names") or getattr(model, "formula", None) is not None:
        return None
    inputs = model.data.orig_exog  # type: ignore[union-attr]
    return list(pd.DataFrame(inputs)) if isinstance(inputs, pd.DataFrame | pd.Series) else None


def _wrapped(model: Any) -> list[Any]:
    """The fitted models to which a wrapper, such as fairlearn's, hands the rows unchanged."""
    return [*getattr(model, "predictors_", ())]


def _is_xgboost_booster(model: Any) -> bool:
    return hasattr(model, "inplace_predict")


def takes_dictionaries(model: Any) -> bool:
    steps = getattr(getattr(model, "estimator", model), "steps", None)  # a search holds its pipeline
    return isinstance(steps, list) and type(steps[0][1]).__name__ == "DictVectorizer"
