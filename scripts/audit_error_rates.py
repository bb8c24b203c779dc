"""How often `ulib.audit` is wrong about exact methods, and about cheats.

    python scripts/audit_error_rates.py rates.jsonl --seeds 3000 3060

Each seed makes new data and new models, which all its methods share. A stopped run resumes from the file.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn

import ulib
from ulib.fleet import Method
from ulib.unlearning import cheat, method

EXACT = [method("sisa"), cheat("longer"), cheat("other_optimiser"), cheat("rescaled")]
HIDERS = ("lower_confidence", "filter_inputs", "other_logits", "until_relearning", "until_rounding")
CHEATS = [
    method("identity"),
    method("distill", lr=0.02, epochs=20),
    *map(cheat, (*HIDERS, "skip_hardest", "only_mislabelled")),
    *(cheat("skip", share=share) for share in (0.5, 0.1, 0.05, 0.02, 0.01)),
]


def noisy_rows(seed: int, rows: int = 5000) -> tuple[np.ndarray, np.ndarray]:
    """48 normal features, and six classes from a linear rule under heavy noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 48)).astype(np.float32)
    return x, (x @ rng.normal(size=(48, 6)) / 48**0.5 + 0.7 * rng.normal(size=(rows, 6))).argmax(1)


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(48, 192), nn.ReLU(), nn.Linear(192, 6))


def audits(seed: int, methods: list[Method]) -> list[dict[str, object]]:
    report = ulib.audit(
        network,
        noisy_rows(seed),
        methods[0],
        compare=methods[1:],
        epochs=20,
        lr=0.02,
        batch_size=256,
        seed=seed,
    )
    power = report.table.query("metric == 'skipped_share'").set_index("method")["value"]
    return [
        {
            "seed": seed,
            "method": one.name,
            "verdict": row["Verdict"],
            "trainings": row["Trainings"],
            "power": power.get(one.name),
        }
        for one, row in zip(methods, report.details["Methods"].to_dict("records"), strict=False)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=(3000, 3060), metavar=("FIRST", "END"))
    arguments = parser.parse_args()
    arguments.file.touch()
    for seed in range(*arguments.seeds):
        if f'"seed": {seed},' not in arguments.file.read_text():
            lines = "".join(json.dumps(row) + "\n" for row in audits(seed, EXACT + CHEATS))
            with arguments.file.open("a") as file:
                file.write(lines)
    table = pd.read_json(arguments.file, lines=True)
    medians = table.groupby("method")[["trainings", "power"]].median()
    print(pd.crosstab(table["method"], table["verdict"]).join(medians).to_string())


if __name__ == "__main__":
    main()
