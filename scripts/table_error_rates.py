"""How often `ulib.audit` is wrong about a random forest on Adult, with one row a person and with several.

    python scripts/table_error_rates.py rates.jsonl --seeds 2000 2030

Each seed draws 3,000 people. With repeated rows each has one to five, which differ in the hours worked and
sometimes not at all. A stopped run resumes from the file.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import ulib
from ulib.causal import load_tabular

PEOPLE, TREES = 3000, 20
ROWS = {"single": (1, False), "repeated": (5, True), "repeated_no_group": (5, False)}


def forest() -> Pipeline:
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
    text = make_column_selector(dtype_exclude="number")
    return make_pipeline(
        make_column_transformer((encoder, text), remainder="passthrough"), RandomForestClassifier(TREES)
    )


def sample(adult: pd.DataFrame, seed: int, most_rows: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(PEOPLE), rng.integers(1, most_rows + 1, PEOPLE))
    table = adult.sample(PEOPLE, random_state=seed).iloc[person].reset_index(drop=True)
    if most_rows > 1:
        table["hours_per_week"] += rng.integers(-2, 3, len(table))
    return table.drop(columns="income"), table["income"].to_numpy(), person


def audits(adult: pd.DataFrame, rows: str, seed: int) -> dict[str, tuple[str, pd.DataFrame]]:
    """The verdict and the rows of results, for doing nothing and for retraining."""
    x, y, person = sample(adult, seed, ROWS[rows][0])
    options = {"group": person if ROWS[rows][1] else None, "seed": seed}
    report = ulib.audit(forest, (x, y), "retrain", compare=["identity"], **options)
    verdicts = report.details["Methods"].set_index("Method")["Verdict"]
    return {
        name: (verdicts[name.title()], report.table[report.table["method"] == name])
        for name in ("identity", "retrain")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", choices=ROWS, nargs="+", default=["single", "repeated"])
    parser.add_argument("--seeds", type=int, nargs=2, default=(2000, 2030), metavar=("FIRST", "END"))
    args, adult = parser.parse_args(), load_tabular("adult")[0]
    warnings.filterwarnings("ignore", ".* rows repeat another")
    results = [json.loads(line) for line in args.file.read_text().splitlines()] if args.file.exists() else []
    for seed in range(*args.seeds):
        for rows in args.rows:
            run = {"rows": rows, "seed": seed}
            if any(run.items() <= result.items() for result in results):
                continue
            for method, (verdict, table) in audits(adult, rows, seed).items():
                auc = table[(table["attack"] == "pooled") & (table["metric"] == "auc")].iloc[0]
                covers = bool(auc["low"] <= 0.5 <= auc["high"])
                results.append(
                    run | {"method": method, "verdict": verdict, "auc": auc["value"], "covers_half": covers}
                )
            args.file.write_text("".join(json.dumps(result) + "\n" for result in results))
    table = pd.get_dummies(pd.DataFrame(results), columns=["verdict"], prefix="", prefix_sep="")
    print(table.drop(columns=["seed", "auc"]).assign(audits=1).groupby(["rows", "method"]).sum().to_string())


if __name__ == "__main__":
    main()
