"""The two files of planted canaries: the rows to train on, and the secrets.

Format 1 of `secrets.npz` has these arrays, and needs no pickle:

- `header`: JSON with the format, the date, the names, the data's form, and the rows' file with its hash;
- `codes`, `label_numbers`, `decoy_codes`, `decoy_label_numbers`: the people, as in `MadeUp`;
- `levels`, `labels`: Parquet files with the values that the codes stand for;
- `sha256`: a hash of all the others.
"""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ulib.data.dataset import content_hash
from ulib.data.npz import open_npz
from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.membership.made_up.codebook import Codebook
from ulib.membership.made_up.form import Form
from ulib.membership.made_up.generator import MadeUp, Style

FORMAT = 1
SECRETS = "secrets.npz"
_RESTORE = "Restore the file as `ulib plant` or Canaries.save wrote it."


class Layout(NamedTuple):
    """How the real data's table was laid out, so that the canaries' rows can be appended to it.

    Attributes:
        columns: The order of its columns, the labels' included.
        group: Its column of people.
        text_columns: The column for each part of a text, if the names are unusual.
        file_type: `csv`, `parquet` or `jsonl`.
    """

    columns: list[Any] | None
    group: Any
    group_dtype: str | None
    text_columns: dict[str, str] | None
    file_type: str

    @property
    def whose(self) -> Any:
        """The column of the saved rows that says whose each is."""
        return self.group or ("made_up_person" if "person" in (self.columns or ()) else "person")


def save(
    folder: Path, planted: MadeUp, decoys: MadeUp, people: np.ndarray, date: str, layout: Layout
) -> Path:
    style = _without_real_values(planted.style)
    rows_file, rows = _rows_file(planted._replace(style=style), people[planted.person], layout)
    header = {
        "format": FORMAT,
        "date": date,
        "people": people.tolist(),
        "layout": layout._asdict(),
        "x_form": asdict(style.x_form),
        "y_form": style.y_form and asdict(style.y_form),
        "kinds": style.codebook.kinds,
        "regression": bool(style.regression),
        "levels": _described(style.codebook.levels),
        "labels": None if style.labels is None else _described(style.labels),
        "rows_file": rows_file,
        "rows_sha256": content_hash(rows),
    }
    arrays = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "codes": planted.codes,
        "label_numbers": planted.label_numbers,
        "decoy_codes": decoys.codes,
        "decoy_label_numbers": decoys.label_numbers,
        "levels": _parquet(style.codebook.levels),
    }
    if style.labels is not None:
        arrays["labels"] = _parquet(style.labels)
    write_atomically(folder / rows_file, rows)
    write_atomically(folder / SECRETS, _npz(arrays | {"sha256": np.array(_digest(arrays))}), private=True)
    return folder / rows_file


def load(folder: Path) -> tuple[MadeUp, MadeUp, np.ndarray, str, Layout]:
    """The arguments that `save` was given."""
    file = folder / SECRETS
    if not file.exists():
        raise UlibError(
            f"There is no {SECRETS} in {folder}. Give the folder that the canaries were saved in."
        )
    with open_npz(file, gigabytes=8, advice=f"It is damaged, or was edited. {_RESTORE}") as saved:
        arrays = dict(saved)
        header = json.loads(arrays["header"].tobytes())
        if header["format"] > FORMAT:
            raise UlibError(
                f"{file} has format {header['format']}, and this ulib reads {FORMAT}. Upgrade ulib."
            )
        if str(arrays.pop("sha256")) != _digest(arrays):
            raise UlibError(f"{file} was edited: it no longer matches its own hash. {_RESTORE}")
    rows = folder / header["rows_file"]
    if rows.exists() and content_hash(rows.read_bytes()) != header["rows_sha256"]:
        raise UlibError(
            f"{rows} was edited, so the model may have been trained on other rows than the canaries'. "
            f"{_RESTORE} If the model was trained on the unedited rows, you can also just remove it."
        )
    style = Style(
        _form(header["x_form"]),
        Codebook(_table(arrays["levels"], header["levels"]), tuple(header["kinds"])),
        header["y_form"] and _form(header["y_form"]),
        header["labels"] and _table(arrays["labels"], header["labels"]),
        header["regression"],
    )
    planted = MadeUp(style, arrays["codes"], arrays["label_numbers"])
    decoys = MadeUp(style, arrays["decoy_codes"], arrays["decoy_label_numbers"])
    return planted, decoys, np.array(header["people"]), header["date"], Layout(**header["layout"])


def _without_real_values(style: Style) -> Style:
    """The type of a categorical column lists all its real values, even one that a single person has."""
    levels = style.codebook.levels.copy()
    for name in levels.select_dtypes("category"):
        levels[name] = levels[name].cat.remove_unused_categories()
    return replace(style, codebook=replace(style.codebook, levels=levels))


def _rows_file(planted: MadeUp, person: np.ndarray, layout: Layout) -> tuple[str, bytes]:
    """The name and the content of the file of rows to train on."""
    form = planted.style.x_form
    if form.container in ("array", "tensor") and form.dtype not in ("object", "str"):
        arrays = {"x": _plain(planted.x), "y": _plain(planted.y), "person": person}
        return "rows.npz", _npz(arrays)
    table = _as_table(planted).assign(**{layout.whose: person})
    in_order = dict.fromkeys([*(layout.columns or []), *table])
    table = table[[name for name in in_order if name in table]]
    if layout.file_type == "parquet":
        return "rows.parquet", table.to_parquet(index=False)
    if layout.file_type == "jsonl":
        lines = table.to_json(
            orient="records", lines=True, force_ascii=False, date_format="iso", double_precision=15
        )
        return "rows.jsonl", lines.encode()
    return "rows.csv", table.to_csv(index=False, lineterminator="\n").encode()


def _as_table(planted: MadeUp) -> pd.DataFrame:
    """The inputs and the labels side by side, under names from which ulib would know them."""
    x_form, y_form = planted.style.x_form, planted.style.y_form
    table = pd.DataFrame(planted.x) if x_form.container == "chats" else x_form.to_table(planted.x)
    if x_form.container == "tuples" and table.shape[1] == 2:
        table.columns = ["question", "answer"]
    elif list(table) == [0]:
        table.columns = [x_form.name or "text"]
    if y_form is None:
        return table
    labels = y_form.to_table(planted.y)
    if list(labels) == [0]:
        labels.columns = [y_form.name or "label"]
    return pd.concat(
        [table, labels.rename(columns={name: f"{name}_label" for name in table})], axis="columns"
    )


def _plain(values: Any) -> np.ndarray:
    """An array that NumPy can store without pickle."""
    if torch.is_tensor(values) and values.dtype == torch.bfloat16:
        values = values.float()
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype == object else array


def _npz(arrays: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    listed = [(name, array.dtype.str, array.shape, content_hash(array)) for name, array in arrays.items()]
    return content_hash(json.dumps(sorted(listed)).encode())


def _described(table: pd.DataFrame) -> dict[str, Any]:
    """What Parquet would lose: names that are not strings, the type `object`, and categories of numbers."""
    categories = {
        position: {"categories": dtype.categories.tolist(), "ordered": dtype.ordered}
        for position, dtype in enumerate(table.dtypes)
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "iufb"
    }
    objects = [position for position, dtype in enumerate(table.dtypes) if dtype == np.dtype(object)]
    return {"names": table.columns.tolist(), "objects": objects, "categories": categories}


def _parquet(table: pd.DataFrame) -> np.ndarray:
    numbered = table.set_axis([str(position) for position in range(table.shape[1])], axis="columns")
    return np.frombuffer(numbered.to_parquet(index=False), np.uint8)


def _table(parquet: np.ndarray, described: Mapping[str, Any]) -> pd.DataFrame:
    types: dict[str, Any] = {str(position): object for position in described["objects"]}
    types |= {position: pd.CategoricalDtype(**dtype) for position, dtype in described["categories"].items()}
    table = pd.read_parquet(io.BytesIO(parquet.tobytes())).astype(types)
    return table.set_axis(described["names"], axis="columns")


def _form(fields: Mapping[str, Any]) -> Form:
    return Form(**{**fields, "shape": tuple(fields["shape"])})
