"""How much test accuracy the canaries of `ulib.audit` cost the README's model.

python scripts/canary_cost.py
"""

from sklearn.datasets import load_digits
from torch import nn

import ulib
from ulib.report import mean_interval

SEEDS = range(2000, 2020)


def make_model() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def accuracy(seed: int, canaries: int | None) -> float:
    data = load_digits(return_X_y=True)
    report = ulib.audit(make_model, data, "identity", trainings=1, canaries=canaries, seed=seed)
    return report.table.query("metric == 'test_accuracy'")["value"].iloc[0]


if __name__ == "__main__":
    lost = [accuracy(seed, canaries=0) - accuracy(seed, canaries=None) for seed in SEEDS]
    print(f"The canaries cost {mean_interval(lost):.2%} of test accuracy.")
