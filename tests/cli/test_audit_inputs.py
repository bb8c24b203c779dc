"""`ulib audit` gives each kind of model its data as `ulib.audit` does."""

import numpy as np
import pandas as pd
import pytest

from ulib.cli import main

MODELS = """
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from torch import nn

forest, trees = ExtraTreesClassifier(4), ExtraTreesRegressor(4)

def regressor():
    return nn.Sequential(nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, 1))

def classifier(shape, classes):
    return nn.Sequential(nn.Linear(shape[0], 128), nn.ReLU(), nn.Linear(128, classes))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "digits --model own_models:forest",
        "images.npz --model own_models:forest",
        "prices.csv --model own_models:trees --decimal , --group who",
        "prices.csv --model own_models:regressor --group who --epochs 20",
        "classes.csv --model own_models:classifier --group who --epochs 20",
    ],
)
def test_doing_nothing_leaks(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 30))).add_prefix("x").assign(who=np.arange(600) // 2)
    table.assign(target=rng.normal(size=600)).to_csv("prices.csv", sep=";", decimal=",", index=False)
    table.assign(label=rng.choice(["a", "b"], 600)).to_csv("classes.csv", index=False)
    np.savez("images.npz", x=rng.integers(256, size=(600, 4, 4), dtype="u1"), y=rng.integers(2, size=600))
    (tmp_path / "own_models.py").write_text(MODELS)
    with pytest.raises(SystemExit) as ending:
        main(["audit", *arguments.split(), "--unlearn", "identity"])
    assert ending.value.code == 1, capsys.readouterr()
