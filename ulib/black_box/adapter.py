"""Sending rows to a user's model in the form that it takes, and getting a table of answers back."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ulib.black_box.inputs import fitted_columns, fitted_width, in_own_form
from ulib.black_box.outputs import as_table, class_probabilities
from ulib.endpoint import Endpoint
from ulib.errors import UlibError, exit_is_failure

# A model is asked through the first of these that it has, since each says more than the next.
_METHODS = ("predict_proba", "decision_function", "predict")


class BlackBox:
    """A function, a fitted estimator, a booster, a statsmodels result, a URL or an `Endpoint`.

    Attributes:
        name: What to call the model in a report.
        columns: The names of the columns that it was fitted on, in its own order, if it knows them.
        width: The number of those columns, if it knows that.
    """

    def __init__(self, model: Any) -> None:
        self.model = Endpoint(model) if isinstance(model, str) else model
        remote = isinstance(self.model, Endpoint)
        self.name = repr(self.model) if remote else getattr(model, "__name__", type(model).__name__)
        self._method = next((name for name in _METHODS if hasattr(model, name)), None)
        self._predict = getattr(model, self._method) if self._method else self.model
        _check_callable(self._predict, self.name)
        # A method such as `forest.predict_proba` takes what its owner was fitted on.
        self._owner = model.__self__ if inspect.ismethod(model) else model
        self.columns = fitted_columns(self._owner)
        self.width = fitted_width(self._owner)

    def ask(self, rows: Any, charge: Callable[[int], None] = lambda count: None) -> pd.DataFrame:
        """One row of answers for each of `rows`. The columns have names only if the model gave them.

        Args:
            rows: A table, an array, or a batch of whatever else the model takes.
            charge: Told the number of rows before each call or request, a retried one too. It may raise.
        """
        if isinstance(self.model, Endpoint):
            return as_table(self.model.ask_all(rows, charge), len(rows))
        charge(len(rows))
        with exit_is_failure():
            answer = self._predict(in_own_form(self._owner, rows))
        if self._method == "decision_function":
            margins = np.column_stack([np.zeros(len(answer)), answer]) if answer.ndim == 1 else answer
            answer = softmax(margins, axis=1)
        return as_table(answer, len(rows))

    def probabilities(
        self, rows: Any, labels: Sequence[Any], order: Sequence[Any] | None = None
    ) -> np.ndarray:
        """A column for each of `labels`, then one for any other class that the model knows.

        `order` is the label of each output, for a model that does not name its outputs. By default that is
        `labels`. A model that answers with a label gives that class the probability 1.
        """
        # The second name is for an estimator that ulib had to fit on numbers in place of its labels.
        own = getattr(self._owner, "ulib_classes_", getattr(self._owner, "classes_", None))
        return class_probabilities(self.ask(rows), labels, own, order)


def _check_callable(predict: Any, name: str) -> None:
    if not callable(predict):
        raise UlibError(
            f"The model must be a function that returns probabilities, a fitted estimator or a URL, not a "
            f"{type(predict).__name__}. If these are saved weights, load them into a model first."
        )
    try:
        inspect.signature(predict).bind("rows")
    except TypeError as error:
        raise UlibError(
            f"{name} cannot be called with the rows alone: {error}. Pass a function that supplies the rest, "
            "such as lambda rows: model.predict(rows, sensitive_features=rows['sex'])."
        ) from None
    except ValueError:
        pass  # compiled functions have no signature
