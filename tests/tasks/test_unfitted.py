"""The audit's copies of an estimator have learned nothing, and draw random numbers of their own."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import ExtraTreeClassifier

import ulib
from ulib.tasks import make_task

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 5))
Y = (X[:, 0] + RNG.normal(size=600) > 0).astype(int)
SETS = {name: (X[row::3], Y[row::3]) for row, name in enumerate(["retain", "forget", "unseen"])}
FOREST = RandomForestClassifier(4, random_state=0).fit(X, Y)


def fitted(estimator, seed):
    task = make_task(None, estimator, {"data": (X, Y)}, {})
    return task.fit(task.factory(), X, Y, seed)


def test_the_members_of_an_ensemble_still_differ():
    members = [(str(number), ExtraTreeClassifier(random_state=number)) for number in range(8)]
    trees = fitted(VotingClassifier(members, voting="soft"), 0).estimators_
    assert len({tree.tree_.threshold.tobytes() for tree in trees}) == 8


@pytest.mark.parametrize(
    ("module", "kind", "options"),
    [
        ("lightgbm", "LGBMClassifier", {"seed": 1, "subsample_freq": 1, "verbose": -1}),
        ("lightgbm", "LGBMClassifier", {"bagging_seed": 1, "subsample_freq": 1, "verbose": -1}),
        ("xgboost", "XGBClassifier", {"seed": 1}),
    ],
)
def test_a_seed_under_another_name_is_set_too(module, kind, options):
    estimator = getattr(pytest.importorskip(module), kind)(n_estimators=3, subsample=0.5, n_jobs=1, **options)
    first, again, other = (fitted(estimator, seed).predict_proba(X) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_warm_start_keeps_no_tree():
    warm = RandomForestClassifier(4, warm_start=True).fit(X, 1 - Y)
    assert fitted(warm, 0).score(X, Y) > 0.9 > warm.score(X, Y)


class OwnWrapper(LogisticRegression):
    """Its clones share the model that it holds."""

    def __sklearn_clone__(self):
        return self


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(FrozenEstimator(FOREST)),
        CalibratedClassifierCV(FrozenEstimator(FOREST)),
        GridSearchCV(make_pipeline(FrozenEstimator(StandardScaler().fit(X)), LogisticRegression()), {}),
        StackingClassifier([("forest", FrozenEstimator(FOREST))]),
        make_pipeline(FunctionTransformer(FOREST.predict_proba), LogisticRegression()),
        make_pipeline(FunctionTransformer(lambda x: FOREST.predict_proba(x)), LogisticRegression()),
        OwnWrapper(),
    ],
)
def test_a_copy_that_still_knows_the_data_is_refused(model):
    with pytest.raises(ulib.UlibError, match="still holds a fitted"):
        ulib.audit_model(model.fit(X, Y), **SETS, references=4)


def test_a_frozen_part_may_be_declared_clean():
    scaler = FrozenEstimator(StandardScaler().fit(RNG.normal(size=(9, 5))))
    model = make_pipeline(scaler, RandomForestClassifier(4, random_state=0)).fit(X[1::3], Y[1::3])
    assert ulib.audit_model(model, **SETS, references=4, clean_start=True).verdict == "LEAK"
