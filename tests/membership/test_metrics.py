"""The standard metrics against a plain calculation, the user's own metrics, and requests in rounds."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import nn

import ulib

RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 40))
Y = (X[:, :3] + RNG.normal(size=(900, 3))).argmax(1)
DATA, TEST = (X[:600], Y[:600]), (X[600:], Y[600:])


def values(report, method):
    return report.table.query("method == @method and attack.isna()").set_index("metric")["value"]


def plain_metrics(model, retain, forget, test):
    def confidence(x, y):
        return model.predict_proba(x)[np.arange(len(y)), np.searchsorted(model.classes_, y), None]

    count = min(len(retain[1]), len(test[1]))
    inputs = np.vstack([confidence(*retain)[:count], confidence(*test)[:count]])
    svm = SVC(C=3, gamma="auto").fit(inputs, np.repeat([1, 0], count))
    return {
        "ua": 1 - model.score(*forget),
        "ra": model.score(*retain),
        "ta": model.score(*test),
        "mia_efficacy": 1 - svm.predict(confidence(*forget)).mean(),
    }


def is_real(x):
    return (x[:, None, 0] == X[:, 0]).any(axis=1)


def test_the_standard_metrics_agree_with_a_plain_calculation_on_real_rows():
    seen = []

    def spy(model, retain, forget, validation):
        real = is_real(forget[0])
        seen.append((model, retain, (forget[0][real], forget[1][real]), real.all()))

    report = ulib.audit(LogisticRegression, DATA, spy, test=TEST, trainings=2, workers=1)
    [(model, retain, forget, no_canaries)] = seen
    assert not no_canaries
    retrained = LogisticRegression().fit(*retain)
    expected = {"spy": plain_metrics(model, retain, forget, TEST)}
    expected["retrain"] = plain_metrics(retrained, retain, forget, TEST)
    for method, metrics in expected.items():
        found = values(report, method)
        assert found[["ua", "ra", "ta"]].tolist() == pytest.approx([*metrics.values()][:3])
        # The SVM learns from as many retained rows as there are test rows, and ours takes other ones.
        assert found["mia_efficacy"] == pytest.approx(metrics["mia_efficacy"], abs=0.2)
    four = [*expected["spy"]]
    gaps = (values(report, "spy")[four] - values(report, "retrain")[four]).abs()
    assert values(report, "spy")["average_gap"] == pytest.approx(gaps.mean())
    assert report.details["Standard metrics"]["Method"].tolist() == ["spy", "Identity", "Retrain"]


def test_mia_efficacy_is_exact_when_the_svm_gets_every_retained_row():
    seen = []

    def spy(model, retain, forget, validation):
        seen.append((model, retain, forget))

    data = X[:400], Y[:400]
    test = X[400:676], Y[400:676]
    report = ulib.audit(LogisticRegression, data, spy, test=test, trainings=1, canaries=0, workers=1)
    assert len(seen[0][1][1]) == len(test[1])
    assert values(report, "spy")["mia_efficacy"] == pytest.approx(
        plain_metrics(*seen[0], test)["mia_efficacy"]
    )
    assert np.isnan(values(report, "spy")["average_gap"])


def test_the_test_accuracy_leaves_a_forgotten_class_out():
    report = ulib.audit(LogisticRegression, DATA, "retrain", test=TEST, forget_class=2, trainings=2)
    found = values(report, "retrain")
    assert found["ua"] == 1
    assert found["ta"] == pytest.approx(found["test_accuracy"] / (TEST[1] != 2).mean())


def test_no_row_of_the_users_test_split_is_trained_on():
    def check(model, retain, forget, validation):
        for x, _ in (retain, forget, validation):
            assert not np.isin(x[:, 0], TEST[0][:, 0]).any()
        assert sum(is_real(x).sum() for x, _ in (retain, validation)) > 0.75 * len(DATA[1])

    ulib.audit(LogisticRegression, DATA, check, test=TEST, trainings=1)


@pytest.mark.parametrize("design", [{"trainings": 3}, {"shadows": 3}], ids=str)
def test_own_metrics_get_each_model_and_real_rows_only(design):
    def made_up(model, retain, forget, test):
        return sum((~is_real(x)).sum() for x, _ in (retain, forget, test))

    def accuracy(model, retain, forget, test):
        return model.score(*test)

    report = ulib.audit(LogisticRegression, DATA, "identity", metrics=[made_up, accuracy], **design)
    for method in ("identity", "retrain"):
        found = values(report, method)
        assert found["made_up"] == 0 and found["accuracy"] == pytest.approx(found["ta"])
    assert "accuracy" in report.details["Standard metrics"]


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [(["f1"], "takes functions"), ({"ua": len}, "Another metric"), ({"m": lambda *_: [1, 2]}, "one number")],
)
def test_a_bad_metric_is_explained(metrics, cause):
    with pytest.raises(ulib.UlibError, match=cause):
        ulib.audit(LogisticRegression, DATA, "identity", metrics=metrics, trainings=1)


def test_rounds_pass_the_model_on_and_share_the_request_out():
    calls = []

    def count(model, retain, forget, validation):
        model.served = getattr(model, "served", 0) + 1
        calls.append((model.served, len(retain[1]), set(map(tuple, forget[0]))))

    report = ulib.audit(LogisticRegression, DATA, count, rounds=3, trainings=1, workers=1)
    served, retained, requests = zip(*calls, strict=True)
    assert served == (1, 2, 3) and report.parameters["rounds"] == 3
    assert len(set.union(*requests)) == sum(map(len, requests)) == (report.evidence.role == 2).sum()
    assert -np.diff(retained) == pytest.approx([*map(len, requests[1:])])


def test_a_method_that_brings_an_earlier_request_back_leaks_only_in_rounds():
    def network():
        return nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 3))

    def from_backup(model, retain, forget, validation, context):
        """Retrain without this request, from a backup that still has the earlier ones."""
        earlier = getattr(model, "earlier", None)
        fresh = context.train(context.fresh_model(), retain + earlier if earlier else retain)
        fresh.earlier = forget + earlier if earlier else forget
        return fresh

    settings = {"epochs": 15, "trainings": 2, "workers": 1}
    assert ulib.audit(network, (X, Y), from_backup, **settings).verdict != "LEAK"
    assert ulib.audit(network, (X, Y), from_backup, rounds=2, **settings).verdict == "LEAK"


def test_more_rounds_than_examples_are_refused():
    with pytest.raises(ulib.UlibError, match="fewer rounds"):
        ulib.audit(LogisticRegression, DATA, "identity", rounds=500)
