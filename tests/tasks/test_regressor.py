"""Regressors of scikit-learn and PyTorch, without a Task of the user's."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import TensorDataset

import ulib
from ulib.membership.rules.damage import skill_rule
from ulib.tasks import make_task

RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 30)).astype("f4")
Y = 2 * X[:, 0] + RNG.normal(size=900)
ROWS = {"retain": slice(300), "forget": slice(300, 500), "unseen": slice(500, None)}


def trees():
    return make_pipeline(StandardScaler(), ExtraTreesRegressor(5))


def network(outputs=1):
    return nn.Sequential(nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, outputs))


def sets(y=Y):
    return {name: (X[rows], y[rows]) for name, rows in ROWS.items()}


def task_of(factory, data):
    return make_task(None, factory, {"data": data}, {})


@pytest.mark.parametrize(("factory", "options"), [(trees, {}), (network, {"epochs": 20})])
def test_doing_nothing_leaks_and_retraining_does_not(factory, options):
    report = ulib.audit(factory, (X, Y), "identity", compare=["retrain"], trainings=3, **options)
    assert report.verdict == "LEAK" != report.details["Methods"].set_index("Method")["Verdict"]["Retrain"]


@pytest.mark.parametrize(("trained", "leaks"), [(500, True), (300, False)])
def test_a_fitted_regressor_and_its_function_are_audited(trained, leaks):
    model = trees().fit(X[:trained], Y[:trained])
    for form in (model, model.predict):
        assert (ulib.audit_model(form, trees, **sets(), references=4).verdict == "LEAK") == leaks


@pytest.mark.parametrize(
    ("factory", "y", "kind"),
    [
        (LinearRegression, Y.round().astype(int), "a regressor"),
        (TransformedTargetRegressor, Y, "a regressor"),
        (network, Y, "a PyTorch regressor"),
        (network, Y[:, None], "a PyTorch regressor"),
        (network, Y.round().clip(1, 5).astype(int), "a PyTorch regressor"),  # ratings
        (lambda: network(2), np.column_stack([Y, -Y]), "a PyTorch regressor"),
        (network, (Y > 0).astype(float), "a PyTorch classifier"),
        (lambda: network(3), Y.round().clip(0, 2), "a PyTorch classifier"),
        (lambda: network(2), np.eye(2)[(Y > 0).astype(int)], "a PyTorch classifier"),
    ],
)
def test_the_model_and_its_targets_tell_a_regression_from_a_classification(factory, y, kind):
    assert task_of(factory, (X, y)).kind == kind
    if "PyTorch" in kind:
        assert task_of(factory, TensorDataset(torch.tensor(X), torch.tensor(y))).kind == kind


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_every_form_of_one_regressor_is_read_as_scikit_learn_scores_it(shape):
    fitted, layer, y = LinearRegression().fit(X, Y), nn.Linear(30, 1), Y.reshape(shape)
    layer.weight.data[:], layer.bias.data[:] = torch.tensor(fitted.coef_), float(fitted.intercept_)
    errors = abs(fitted.predict(X) - Y)
    for factory, model in [(LinearRegression, fitted), (network, layer), (network, fitted.predict)]:
        readings = task_of(factory, (X, y)).read_model(model, np.arange(900))
        assert readings.scores["explained"].mean() == pytest.approx(r2_score(Y, fitted.predict(X)), abs=1e-5)
        assert np.array_equal(readings.correct[0], errors < Y.std() / 2)
        assert pd.Series(errors).corr(pd.Series(readings.signal[0]), method="spearman") < -0.9999


def test_a_regressor_that_answers_the_mean_is_damaged():
    # Most targets lie near the mean, so the share of close predictions hardly shows the damage.
    y = np.where(X[:, 0] > 1.9, 50.0, 0.0) + Y / 10

    def answer_the_mean(model, retain, forget, validation):
        return LinearRegression().fit(0 * retain[0], retain[1])

    report = ulib.audit(trees, (X[:, :3], y), answer_the_mean, trainings=3)
    assert any("damaged" in reason and "skill" in reason for reason in report.reasons)
    constant = answer_the_mean(None, (X[:300, :3], y[:300]), None, None)
    parts = {name: (X[rows, :3], y[rows]) for name, rows in ROWS.items()}
    report = ulib.audit_model(constant, trees, **parts, references=4)
    assert any("damaged" in reason and "skill" in reason for reason in report.reasons)


@pytest.mark.parametrize(
    ("factory", "y", "message"),
    [
        (trees, np.where(Y > 0, "yes", "no"), "predicts numbers"),
        (trees, np.where(np.arange(900) == 7, np.nan, Y), "Example 7 of the data has no finite target"),
        (trees, np.ones(900), "Every example has the target 1"),
        (lambda: network(3), Y, "one number for each target"),
    ],
)
@pytest.mark.filterwarnings("ignore:These models are not kept")
def test_targets_that_do_not_suit_are_refused(factory, y, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit(factory, (X, y), "identity")


def test_where_no_model_has_skill_none_is_lost():
    assert skill_rule(-3.4, {"retraining": -3.3}, "").outcome == "met"
    assert skill_rule(-3.4, {"retraining": 0.3}, "").outcome == "failed"
