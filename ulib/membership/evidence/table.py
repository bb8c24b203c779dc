"""Evidence as a table: one row for each model and example."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ulib.errors import UlibError
from ulib.membership.evidence.roles import FORGET, OUT, RETAIN, UNOBSERVED, check_names, check_size

_REQUIRED = ("model", "example", "role", "original", "unlearned")
_SIGNALS = ("original", "unlearned", "retrained")
_ONE_VALUE_PER = {
    "label": "example",
    "canary": "example",
    "person": "example",
    "group": "model",
    "accuracy": "model",
    "retrained_accuracy": "model",
}
_KNOWN = (*_REQUIRED, "retrained", "signal", *_ONE_VALUE_PER)
_ROLES = {"out": OUT, "retain": RETAIN, "forget": FORGET, "unobserved": UNOBSERVED}


def arrays_from_table(table: pd.DataFrame) -> dict[str, Any]:
    """The arguments of `Evidence`. A pair of model and example without a row is not observed."""
    table = _known_columns(table)
    if not (is_reference := table["role"].astype(str).str.strip().str.lower() == "reference").any():
        return _arrays(table)
    # In a plan that is partly filled in, the models without any reading are still to be trained.
    done = table["original"].notna().groupby(table["model"], dropna=False).transform("any")
    if not ((done & is_reference).any() and (done & ~is_reference).any()):
        raise UlibError(
            "Fill in `original` for a reference and a shadow at least, and `unlearned` for the shadow."
        )
    arrays = _arrays(table[done & ~is_reference])
    references = table[done & is_reference].assign(role="out", unlearned=table["original"])
    theirs = _arrays(references.dropna(axis="columns", how="all"))
    if not np.array_equal(theirs["example_id"], arrays["example_id"]):
        raise UlibError("The references and the shadows list different examples. Keep every row of the plan.")
    return arrays | {"reference": theirs["original"], "reference_accuracy": theirs.get("accuracy")}


def _arrays(table: pd.DataFrame) -> dict[str, Any]:
    codes, names = {}, {}
    for key in ("model", "example"):
        _refuse(table, table[key].isna(), key, "Every row must name its model and its example.")
        codes[key], names[key] = _in_order(table[key])
    shape = len(names["model"]), len(names["example"])
    check_size(*shape)
    cell = codes["model"] * shape[1] + codes["example"]
    twice = pd.Series(cell).duplicated()
    _refuse(table, twice, "role", "That model and example already have a row. Keep one row for each pair.")

    def spread(values: np.ndarray, absent: float) -> np.ndarray:
        matrix = np.full(shape, absent)
        matrix.flat[cell] = values
        return matrix

    role = _roles(table)
    arrays: dict[str, Any] = {"role": spread(role, UNOBSERVED), "example_id": names["example"]}
    for name in (name for name in _SIGNALS if name in table):
        numbers = pd.to_numeric(table[name], errors="coerce").astype(float)
        wrong = numbers.isna() & (table[name].notna() | np.isin(role, (OUT, FORGET))) & (role != UNOBSERVED)
        _refuse(table, wrong, name, "Give a number there, or remove the row.")
        arrays[name] = spread(numbers.to_numpy(), np.nan)
    for name, key in _ONE_VALUE_PER.items():
        if name in table:
            values = table[name].to_numpy()
            arrays[name] = values[np.unique(codes[key], return_index=True)[1]]
            wrong = table[name].isna() | table[name].ne(arrays[name][codes[key]])
            _refuse(table, wrong, name, f"All rows of one {key} must give it the same {name}.")
    if "signal" in table:
        kinds = table["signal"].astype(str).str.lower()
        _refuse(table, kinds.ne(kinds.iloc[0]), "signal", "All rows must have the same kind of signal.")
        arrays["signal"] = kinds.iloc[0]
    return arrays


def _known_columns(table: pd.DataFrame) -> pd.DataFrame:
    spellings = {name.replace("_", ""): name for name in _KNOWN}
    folded = [re.sub(r"[\s_-]+", "", str(column).casefold()) for column in table]
    names = [spellings.get(name, name) for name in folded]
    for key in ("model", "example"):
        if key not in names:
            names = [key if name == f"{key}id" else name for name in names]
    if twice := [name for name in _KNOWN if names.count(name) > 1]:
        raise UlibError(f"Two columns could be {twice[0]!r}. Rename or remove one.")
    check_names(names, _REQUIRED, _KNOWN, "column")
    table = table.set_axis(names, axis="columns").reset_index(drop=True)
    kept = [name for name in _KNOWN if name in _REQUIRED or (name in names and table[name].notna().any())]
    return table[kept]


def _in_order(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Codes and names, sorted with `m2` before `m10`, so that the order of the rows changes nothing."""
    if pd.api.types.is_numeric_dtype(column):
        names, codes = np.unique(column.to_numpy(), return_inverse=True)
        return codes, names
    text = column.astype(str)
    ordered = sorted(text.unique(), key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))
    return pd.Index(ordered).get_indexer(text), np.array(ordered)


def _roles(table: pd.DataFrame) -> np.ndarray:
    spelt = table["role"].astype(str).str.strip().str.lower()
    role = spelt.map(_ROLES).fillna(pd.to_numeric(spelt, errors="coerce"))
    fix = "Use out, retain or forget (or 0, 1 or 2; -1 for unobserved)."
    _refuse(table, ~role.isin(_ROLES.values()), "role", fix)
    return role.to_numpy(dtype=int)


def _refuse(table: pd.DataFrame, wrong: pd.Series, column: str, fix: str) -> None:
    if wrong.any():
        position = int(np.argmax(wrong))
        model, example, value = (table[name].iloc[position] for name in ("model", "example", column))
        found = "is empty" if pd.isna(value) else f"is {str(value)[:60]!r}"
        raise UlibError(
            f"Data row {table.index[position] + 1} (model {model}, example {example}): {column} {found}. "
            f"{fix}"
        )
