"""A model's answers as a table, and that table as the probability of each class."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ulib.errors import UlibError

_SLACK_IN_SUM = 0.03  # servers round their probabilities
_RETURN_PROBABILITIES = (
    "Return a probability for each class of each row, as predict_proba does. "
    "With MLflow, save the model with pyfunc_predict_fn='predict_proba'."
)


def as_table(answer: Any, count: int) -> pd.DataFrame:
    """The answers for `count` rows. Columns that are called 0, 1, 2 and so on count as unnamed."""
    if hasattr(answer, "detach"):
        answer = answer.detach().cpu().double().numpy()
    try:
        table = pd.DataFrame(answer.to_numpy() if isinstance(answer, pd.Series) else answer)
    except (TypeError, ValueError):
        table = pd.DataFrame()
    if len(table) != count or table.empty:
        raise UlibError(
            f"For {count:,} rows the model returned an answer of the wrong length or shape: "
            f"{str(answer)[:60]!r}. Return one score, or one row of probabilities, for each row."
        )
    table = table.rename(columns=str).reset_index(drop=True)
    positions = [str(position) for position in range(table.shape[1])]
    return pd.DataFrame(table[positions].to_numpy()) if set(table) == set(positions) else table


def has_names(answers: pd.DataFrame) -> bool:
    return not isinstance(answers.columns, pd.RangeIndex)


def as_numbers(answers: pd.DataFrame) -> np.ndarray:
    try:
        return answers.to_numpy(float)
    except (TypeError, ValueError):
        shown = str(answers.iloc[0].tolist())[:60]
        raise UlibError(
            f"The model returned {shown}, which is not numbers. {_RETURN_PROBABILITIES}"
        ) from None


def sum_to_one(scores: np.ndarray) -> np.ndarray:
    """For each row, whether it could be the probabilities of all the classes."""
    return (scores.min(axis=1) >= -1e-6) & (abs(scores.sum(axis=1) - 1) <= _SLACK_IN_SUM)


def class_probabilities(
    answers: pd.DataFrame, labels: Sequence[Any], own: Sequence[Any] | None, order: Sequence[Any] | None
) -> np.ndarray:
    """A column for each of `labels`, then for any other class. `own` are the model's `classes_`."""
    wanted = [_spelling(label) for label in labels]
    classes = _output_classes(wanted, own, order)
    knows_one_class = own is not None and len(own) == 1
    named = _named_classes(answers, [*dict.fromkeys(wanted + classes)])
    if named is not None:
        scores, classes = named
    elif answers.shape[1] == 1 and not knows_one_class:
        scores = _from_one_column(answers, classes)
    elif has_names(answers) and order is None:
        raise UlibError(
            f"The model calls its outputs {[*answers]}, and the labels are {[*labels]}. Pass classes=[...], "
            "with the label of each output in that order."
        )
    else:
        scores = as_numbers(answers)
    if not (valid := sum_to_one(scores)).all():
        row = answers.iloc[valid.argmin()].tolist()
        raise UlibError(f"The model returned {row} for a row. {_RETURN_PROBABILITIES}")
    if len(classes) != scores.shape[1]:
        raise UlibError(
            f"The model gives probabilities for {scores.shape[1]} classes, and there are {len(classes)} "
            "labels. Pass classes=[...], with the label of each in order."
        )
    columns = [*dict.fromkeys(wanted + classes)]
    return pd.DataFrame(scores, columns=classes).reindex(columns=columns, fill_value=0.0).to_numpy()


def _spelling(label: Any) -> str:
    """One text for 1, 1.0, "1" and True, since JSON and each library write a label their own way."""
    text = str(label)
    return {"true": "1", "false": "0"}.get(text.lower(), re.sub(r"^(-?\d+)\.0$", r"\1", text))


def _output_classes(labels: list[str], own: Sequence[Any] | None, order: Sequence[Any] | None) -> list[str]:
    """The class of each unnamed output."""
    given = labels if order is None else [_spelling(label) for label in order]
    if own is None:
        return given
    known = [_spelling(label) for label in own]
    # XGBoost knows its classes only as 0, 1, 2 and so on, whatever they stand for.
    numbered = known == [str(position) for position in range(len(given))]
    if numbered and not set(known) <= set(labels):
        return given
    if not set(known) & set(labels):
        raise UlibError(f"The model's classes are {known}, and the labels {labels}. Use its own labels.")
    return known


def _named_classes(answers: pd.DataFrame, labels: list[str]) -> tuple[np.ndarray, list[str]] | None:
    """The columns with names such as `yes` or `probability_yes`, and their classes; None if unclear."""
    if not has_names(answers):
        return None
    found = {name: label for name in answers if (label := _class_in(name, labels)) is not None}
    classes = list(found.values())
    complete = len(found) == answers.shape[1] or set(classes) == set(labels)
    if not complete or len(set(classes)) < len(classes):
        return None
    scores = as_numbers(answers[list(found)])
    if len(classes) == 1 and len(labels) == 2:
        return np.hstack([scores, 1 - scores]), [*classes, *(set(labels) - set(classes))]
    others = [name for name in answers if name not in found]
    if sum_to_one(scores).all():  # then any other column is a remark, such as the predicted label
        return scores, classes
    return as_numbers(answers[[*found, *others]]), classes + others


def _class_in(name: str, labels: list[str]) -> str | None:
    bare = re.sub(r"(?i)^(p|prob|proba|probability|score|class|label)[_ .:=]", "", name)
    return next((each for each in map(_spelling, (name, bare)) if each in labels), None)


def _from_one_column(answers: pd.DataFrame, classes: list[str]) -> np.ndarray:
    """One answer a row is a label, or else the probability of the second of two classes."""
    said = answers.iloc[:, 0].map(_spelling)
    if said.isin(classes).all():
        return (said.to_numpy()[:, None] == np.array(classes, dtype=object)).astype(float)
    second = as_numbers(answers)
    return np.hstack([1 - second, second])
