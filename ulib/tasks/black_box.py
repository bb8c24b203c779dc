"""The answers of a fitted estimator, a prediction function or a URL, as logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from ulib.endpoint import Endpoint
from ulib.errors import UlibError
from ulib.fleet.outputs import logits_of


def predicted_logits(model: Any, x: Any, labels: list[Any], order: Sequence[Any] | None) -> torch.Tensor:
    """A column for each of `labels`, then for any other class that the model knows.

    The model's outputs are in the order of its `classes_`, else of `order`, else of `labels`.
    """
    if hasattr(model, "decision_function") and not hasattr(model, "predict_proba"):
        answers = logits_of(torch.tensor(model.decision_function(x))).softmax(1).numpy()
    else:
        answers = _probabilities(model, x)
    known = [*getattr(model, "classes_", labels if order is None else order)]
    if len(known) != answers.shape[1]:
        raise UlibError(
            f"The model gives probabilities for {answers.shape[1]} classes, and there are {len(known)} "
            "labels. Pass classes=[...], with the label of each in order."
        )
    if not {*known} & {*labels}:
        raise UlibError(
            f"The model's classes are {np.array(known)}, and the labels {labels}. Use its own labels."
        )
    columns = [*labels, *(name for name in known if name not in labels)]
    table = np.zeros((len(answers), len(columns)))
    table[:, [columns.index(name) for name in known]] = answers
    # A forest's probabilities come in steps, and 0 means less than one step.
    return torch.from_numpy(np.log(table.clip(min=table[table > 0].min(initial=0.02) / 2)))


def _probabilities(model: Any, x: Any) -> np.ndarray:
    model = Endpoint(model) if isinstance(model, str) else model
    if isinstance(model, Endpoint):
        answer = model.ask_all(pd.DataFrame(x if x.ndim <= 2 else x.reshape(len(x), -1)))
    elif callable(predict := getattr(model, "predict_proba", None) or getattr(model, "predict", model)):
        answer = predict(x)
    else:
        raise UlibError(
            f"A model must be a trained one, a function that returns probabilities or a URL, not a "
            f"{type(model).__name__}. Load saved weights with load_state_dict, and return the unlearned "
            "model."
        )
    fix = "Return a probability for each class of each row, as predict_proba does."
    try:
        values = answer.detach().cpu().double().numpy() if torch.is_tensor(answer) else answer
        table = np.array(values, dtype=float)
        table = table.reshape(len(x), -1 if len(table) == len(x) else 0)
    except (TypeError, ValueError):
        raise UlibError(f"For {len(x):,} rows the model returned {str(answer)[:60]!r}. {fix}") from None
    table = np.hstack([1 - table, table]) if table.shape[1] == 1 else table
    if not (valid := (table.min(1) >= -1e-6) & (abs(table.sum(1) - 1) < 0.05)).all():  # servers round
        raise UlibError(f"The model returned {np.asarray(answer)[valid.argmin()]} for a row. {fix}")
    return table
