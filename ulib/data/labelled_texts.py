"""The examples of a text classifier: texts or token ids, each with a label."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ulib.data.cells import TextColumn, typed_table
from ulib.data.labelled_tables import as_frame, first_named
from ulib.data.layout import SUMMARY
from ulib.data.texts import text_rows
from ulib.data.torch_datasets import LabelledItems, as_pairs, zipped
from ulib.errors import UlibError

_TEXT_NAMES = ("text", "sentence", "review", "document")
_SECOND_TEXTS = ("text_pair", "question", "hypothesis", "context")
_ONE_TEXT = "ulib audits classifiers of one text. Give the examples as (texts, labels)."


def read_labelled_texts(data: Any, name: str) -> tuple[list[Any], np.ndarray]:
    """For each example a string, or its token ids without padding; and the labels."""
    if (pairs := as_pairs(data, _text_or_ids)) is None:
        pairs = LabelledItems(_items(data, name), encode=_text_or_ids)
    if pairs.is_random:
        raise UlibError(
            f"{name} gives another text each time that it is asked for an example. Give the texts as they "
            "are, and alter them in your own function, train=."
        )
    inputs, labels = pairs.read()
    if len(labels) and SUMMARY.fullmatch(str(inputs[-1]).strip()) and labels.count(labels[-1]) == 1:
        raise UlibError(
            f"The last row of {name}, {str(inputs[-1])!r}, looks like a row of totals. Remove it."
        )
    return [one if one.ndim else one.item() for one in inputs], _typed(labels, name)


def _typed(labels: list[Any], name: str) -> np.ndarray:
    """A file of texts is read as it is written, but its labels are read like a column of any table."""
    if not all(label is None or isinstance(label, str) for label in labels):
        return np.array(labels)
    cells = [(label or "").strip() for label in labels]
    column = TextColumn("label", cells, range(len(cells)), f"{name}, example")
    typed = typed_table([column], ",", ".", None, ())["label"]
    if typed.dtype.kind in "if":
        return typed.to_numpy()
    # A model may call its outputs "true" and "false", in either order, so those stay words.
    return pd.Series(cells, dtype=object).mask(typed.isna()).to_numpy()


def _items(data: Any, name: str) -> list[Any]:
    if isinstance(data, str | os.PathLike):
        return text_rows(data, name)
    table = as_frame(data)
    return zipped(data, name) if table is None else table.to_dict("records")


def _text_or_ids(value: Any) -> np.ndarray:
    if isinstance(value, Mapping):
        value = _unpadded(value) if "input_ids" in value else _only_text(value)
    array = np.asarray(value)
    if not (isinstance(value, str) or (array.ndim == 1 and array.dtype.kind in "iu")):
        raise UlibError(f"An example holds {str(value)[:40]!r} in place of a text. {_ONE_TEXT}")
    return array


def _unpadded(encoded: Mapping[str, Any]) -> np.ndarray:
    ids = np.asarray(encoded["input_ids"]).ravel()
    kept = np.asarray(encoded.get("attention_mask", np.ones_like(ids))).ravel() > 0
    if np.asarray(encoded.get("token_type_ids", np.zeros_like(ids))).ravel()[kept].any():
        raise UlibError(f"These token_type_ids mark pairs of texts. {_ONE_TEXT}")
    return ids[kept]


def _only_text(fields: Mapping[Any, Any]) -> Any:
    named = first_named(fields, _TEXT_NAMES)
    if named is not None and first_named(fields, _SECOND_TEXTS) is None:
        return fields[named]
    texts = [key for key, value in fields.items() if isinstance(value, str)]
    if len(texts) != 1:
        raise UlibError(f"The examples have the fields {texts or [*fields]}. {_ONE_TEXT}")
    return fields[texts[0]]
