"""How often `fuzz` is wrong, or undecided, about models of real tables.

    python scripts/fuzz_error_rates.py --first-seed 2000 --seeds 20

The first study plants mechanisms with known answers. Each table gives a real target `z` and real covariates
`w` and `age`; the columns `m` and `k` are planted. The second study plants nothing: it audits logistic
regressions of real outcomes, under graphs that a user might write.

Adult, Cleveland and Drug come through `load_tabular`. NHANES needs `--nhanes FILE`, a table of the 2017-2018
survey with the columns age, female, ever_smoked, bmi, systolic_bp and heart_disease. The result is Markdown.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ulib
from ulib.causal import load_tabular


class Case(NamedTuple):
    plant: Callable  # (generator, table) -> the planted columns
    scorer: Callable
    columns: list[str]
    graph: str
    wrong: str  # the verdict that is certainly wrong


class RealModel(NamedTuple):
    dataset: str
    outcome: str
    columns: list[str]  # that the model reads
    target: str
    graph: str


def noise(rng, table):
    return rng.normal(size=len(table))


def smooth(rows):
    return expit(2 * rows.m)


def chance(rng, share):
    return rng.random(len(share)) < share


SMALL = {
    "a spare edge": Case(lambda r, t: {"m": noise(r, t)}, smooth, ["m"], "z -> m", "LEAK"),
    "a spare edge to 12 categories": Case(
        lambda r, t: {"m": r.choice(list("abcdefghijkl"), len(t))},
        lambda rows: 0.1 + 0.8 * (rows.m < "g"),
        ["m"],
        "z -> m",
        "LEAK",
    ),
    "only the spread changes": Case(
        lambda r, t: {"m": noise(r, t) * (0.5 + t.z)},
        lambda rows: expit(3 * rows.m.abs() - 3),
        ["m"],
        "z -> m",
        "PASS",
    ),
    "a missing edge behind XOR": Case(
        lambda r, t: {"m": t.z ^ t.w ^ (r.random(len(t)) < 0.1)},
        lambda rows: 0.2 + 0.6 * (rows.m ^ rows.w),
        ["m", "w"],
        "z; w -> m",
        "PASS",
    ),
    "a missing edge": Case(lambda r, t: {"m": 0.6 * t.z + noise(r, t)}, smooth, ["m"], "z; m", "PASS"),
    "the target decides what is missing": Case(
        lambda r, t: {"m": np.where(chance(r, 0.4 * t.z), np.nan, noise(r, t))},
        lambda rows: 0.3 + 0.5 * rows.m.isna(),
        ["m"],
        "z -> m",
        "PASS",
    ),
    "a clean model": Case(lambda r, t: {"m": noise(r, t)}, smooth, ["m"], "z; m", "LEAK"),
}
ON_ADULT = {
    "a spare edge beside a curved confounder": Case(
        lambda r, t: {"m": np.sin(t.age / 8) + t.w + noise(r, t) * t.age / 40},
        lambda rows: expit(4 * rows.m),
        ["m"],
        "age -> z; age, w, z -> m",
        "LEAK",
    ),
    "a real first hop, then a spare edge": Case(
        lambda r, t: {"k": 2 * t.z + noise(r, t), "m": r.choice(list("abcdefghijkl"), len(t))},
        lambda rows: 0.1 + 0.8 * (rows.m < "g"),
        ["m"],
        "z -> k -> m",
        "LEAK",
    ),
    "the second edge of a chain is missing": Case(
        lambda r, t: {"k": (k := t.z + noise(r, t)), "m": 0.3 * k + noise(r, t)},
        smooth,
        ["m"],
        "z -> k; m",
        "PASS",
    ),
    "only the shape changes": Case(
        lambda r, t: {"m": np.where(t.z, r.exponential(size=len(t)) - 1, 1 - r.exponential(size=len(t)))},
        lambda rows: 0.2 + 0.5 * (rows.m > 0),
        ["m"],
        "z -> m",
        "PASS",
    ),
    "a missing edge to a count, under a confounder": Case(
        lambda r, t: {"m": r.poisson(t.age / 10 - 0.6 * t.z)},
        lambda rows: expit(rows.m - 4),
        ["m"],
        "age -> z, m",
        "PASS",
    ),
    "a clean model of a confounded column": Case(
        lambda r, t: {"m": (t.age - 40) / 10 + noise(r, t)}, smooth, ["m"], "age -> z, m", "LEAK"
    ),
}


HEALTH = "age, female -> ever_smoked, bmi, systolic_bp; ever_smoked -> bmi, systolic_bp; bmi -> systolic_bp"
PERSONALITY = "Age, Gender, Country -> Education, Nscore, Ascore, Cscore; Education -> Cscore"
REAL_MODELS = [
    RealModel("adult", "income", ["age"], "sex", "sex <-> age"),
    RealModel("adult", "income", ["age", "race"], "sex", "sex <-> age, race"),
    RealModel("cleveland", "exang", ["age"], "sex", "sex <-> age; age, sex -> chol, trestbps"),
    RealModel("drug", "cocaine", ["Age", "Gender", "Nscore", "Ascore"], "Education", PERSONALITY),
    RealModel("nhanes", "heart_disease", ["age", "female"], "ever_smoked", HEALTH),
    # Only this model reads effects of its target. Its influence is near the tolerance, in a subgroup.
    RealModel("nhanes", "heart_disease", ["age", "female", "bmi", "systolic_bp"], "ever_smoked", HEALTH),
]


def real_verdicts(case: RealModel, table: pd.DataFrame, seeds: range) -> Counter:
    words = list(table[case.columns].select_dtypes(exclude="number"))
    encoder = make_column_transformer((OneHotEncoder(), words), remainder=StandardScaler())
    model = make_pipeline(encoder, LogisticRegression()).fit(table[case.columns], table[case.outcome])
    options = {"target": case.target, "label": case.outcome, "graph": case.graph}
    return Counter(ulib.fuzz(model, table, seed=seed, **options).verdict for seed in seeds)


def cells(counts: Counter) -> str:
    return " | ".join(str(counts[verdict]) for verdict in ("PASS", "LEAK", "INCONCLUSIVE"))


def verdicts(case: Case, table: pd.DataFrame, seeds: range) -> Counter:
    def audit(seed: int) -> str:
        planted = table.assign(**case.plant(np.random.default_rng(seed), table))
        graph = case.graph.split(";")
        return ulib.fuzz(
            case.scorer, planted, target="z", graph=graph, columns=case.columns, seed=seed
        ).verdict

    return Counter(map(audit, seeds))


def studies(nhanes: str | None) -> dict[str, tuple[pd.DataFrame, dict[str, Case]]]:
    cleveland, adult = load_tabular("cleveland")[0], load_tabular("adult")[0]
    found = {
        "Cleveland": ({"z": cleveland.sex, "w": cleveland.exang}, SMALL),
        "Adult": ({"z": adult.sex == "Male", "w": adult.race == "White", "age": adult.age}, ON_ADULT),
    }
    if nhanes:
        people = pd.read_csv(nhanes)
        found["NHANES"] = ({"z": people.ever_smoked, "w": people.female}, SMALL)
    return {name: (pd.DataFrame(columns).astype(int), cases) for name, (columns, cases) in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--nhanes", metavar="FILE")
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.seeds)
    print("| Planted | Table | Wrong | PASS | LEAK | INCONCLUSIVE |\n|---|---|---|---|---|---|")
    for source, (table, cases) in studies(asked.nhanes).items():
        for name, case in cases.items():
            print(f"| {name} | {source} | {case.wrong} | {cells(verdicts(case, table, seeds))} |", flush=True)

    print("\n| Table | Target | The model reads | PASS | LEAK | INCONCLUSIVE |\n|---|---|---|---|---|---|")
    for real in REAL_MODELS:
        if real.dataset == "nhanes" and not asked.nhanes:
            continue
        table = pd.read_csv(asked.nhanes) if real.dataset == "nhanes" else load_tabular(real.dataset)[0]
        counts = real_verdicts(real, table, seeds)
        print(f"| {real.dataset} | {real.target} | {', '.join(real.columns)} | {cells(counts)} |", flush=True)
