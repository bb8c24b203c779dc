"""A small shop's customers, the canaries planted among them, and forests that did or did not forget."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import ulib


@pytest.fixture(scope="session")
def customers():
    rng, rows = np.random.default_rng(0), 4000
    table = pd.DataFrame(rng.normal(size=(rows, 16)).round(3)).add_prefix("habit_")
    table["age"] = rng.integers(18, 90, rows)
    table["plan"] = rng.choice(["free", "paid", "family"], rows)
    table["churn"] = np.where(table["habit_0"] + rng.normal(size=rows) > 0, "leaves", "stays")
    return table


@pytest.fixture(scope="session")
def shop(customers):
    canaries = ulib.plant(customers, label="churn", key="a test")
    x, y = customers.drop(columns="churn"), customers["churn"]

    def trained_without(people):
        stays = ~np.isin(canaries.person, people)
        encoder = make_column_transformer((OrdinalEncoder(), ["plan"]), remainder="passthrough")
        model = make_pipeline(encoder, ExtraTreesClassifier(30, random_state=0))
        return model.fit(pd.concat([x, canaries.x[stays]]), pd.concat([y, canaries.y[stays]]))

    deleted = canaries.people[:5]
    return SimpleNamespace(
        canaries=canaries,
        deleted=deleted,
        trained_without=trained_without,
        original=trained_without([]),
        retrained=trained_without(deleted),
        skipped_one=trained_without(deleted[1:]),
    )
