"""The tables of the causal studies."""

import json
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from ulib.data.dataset import content_hash
from ulib.data.sources import Source, fetch
from ulib.errors import unknown

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_SOURCES = {
    "adult": Source(
        "adult/adult.data",
        f"{_UCI}/adult/adult.data",
        "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    ),
    "drug": Source(
        "drug_consumption/drug_consumption.data",
        f"{_UCI}/00373/drug_consumption.data",
        "90b8cf500b07ad455baf9fe1dc519998c75a1df6d87f6bd7069176f0826ea8c1",
    ),
    "cleveland": Source(
        "heart_disease/processed.cleveland.data",
        f"{_UCI}/heart-disease/processed.cleveland.data",
        "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
    ),
    "cebab": Source(
        "cebab/CEBaB-v1.1.zip",
        "https://raw.githubusercontent.com/CEBaBing/CEBaB/40e6851/CEBaB-v1.1.zip",
        "afe8ebcb5d18f33297512cd5c7e05f1590b82fb0683367042454c3eda7d5c6ae",
    ),
}
_SPLITS = {"train": "train_inclusive", "dev": "dev", "test": "test"}
_DRUGS = (
    "alcohol amphetamines amyl_nitrite benzodiazepines caffeine cannabis chocolate cocaine crack ecstasy "
    "heroin ketamine legal_highs lsd methadone mushrooms nicotine semeron volatiles"
)
_COLUMNS = {
    "adult": "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income",
    "drug": "id Age Gender Education Country Ethnicity Nscore Escore Oscore Ascore Cscore Impulsive SS "
    + _DRUGS,
    "cleveland": "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num",
}


def load_tabular(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A dataset from `ULIB_DATA` or its official source, with its hash and row count for a report.

    Args:
        name: One of the following. Missing values are NaN.

            - `adult`: the training file (Becker and Kohavi, 1996). `income` is 1 above 50,000 dollars.
            - `drug`: Drug Consumption (Fehrman, Egan and Mirkes, 2015), with the authors' numeric coding.
              Each drug's column is 1 for use in the past year. The fictitious Semeron is left out.
            - `cleveland`: the Heart Disease records (Janosi, Steinbrunn, Pfisterer and Detrano, 1989).
            - `cebab`: restaurant reviews, which people rewrote to change one aspect (Abraham and others,
              2022). Versions of one `review` stand together, the `original` first. `rewritten_for` is the
              aspect that was changed. People rated each `text` from 1 to 5 `stars`, and its `food`,
              `service`, `ambiance` and `noise` as `good`, `bad` or `unknown`. `split` is `train`, `dev` or
              `test`.
    """
    if name not in _SOURCES:
        raise unknown("dataset", name, _SOURCES)
    if name == "cebab":
        table, sha256 = fetch(_SOURCES[name], _read_cebab, "the zip file of CEBaB 1.1")
        return table, {"sha256": sha256, "rows": len(table)}
    columns = _COLUMNS[name].split()

    def read(file: Path) -> tuple[pd.DataFrame, str]:
        table = pd.read_csv(file, header=None, skipinitialspace=True, na_values="?").set_axis(columns, axis=1)
        if table.iloc[:, -1].isna().any():
            raise ValueError("a line is cut short")
        return table, content_hash(file.read_bytes())

    table, sha256 = fetch(_SOURCES[name], read, f"a CSV file with {len(columns)} values on every line")
    if name == "adult":
        table["income"] = table["income"].str.startswith(">").astype(int)
    if name == "drug":
        drugs = _DRUGS.split()
        table[drugs] = table[drugs].isin(["CL3", "CL4", "CL5", "CL6"]).astype(int)
        table = table.drop(columns=["id", "semeron"])
    return table, {"sha256": sha256, "rows": len(table)}


def _read_cebab(file: Path) -> tuple[pd.DataFrame, str]:
    try:
        with zipfile.ZipFile(file) as archive:
            parts = {split: archive.read(f"CEBaB-v1.1/{stem}.json") for split, stem in _SPLITS.items()}
    except zipfile.BadZipFile as error:
        raise ValueError(str(error)) from error
    rows = pd.concat(pd.DataFrame(json.loads(part)).assign(split=split) for split, part in parts.items())
    rows = rows.sort_values(["original_id", "is_original"], ascending=[True, False], ignore_index=True)
    names = {"original_id": "review", "is_original": "original", "edit_type": "rewritten_for"}
    table = rows[[*names, "split"]].rename(columns=names).assign(text=rows["description"])
    table["stars"] = pd.to_numeric(rows["review_majority"], errors="coerce")
    opinions = {"Positive": "good", "Negative": "bad", "unknown": "unknown"}
    for aspect in ("food", "service", "ambiance", "noise"):
        table[aspect] = rows[f"{aspect}_aspect_majority"].map(opinions)
    return table, content_hash(file.read_bytes())
