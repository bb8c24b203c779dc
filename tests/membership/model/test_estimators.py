"""`ulib.audit_model` on estimators and functions, with references that it trains and that it is given."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

import ulib

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3500, 4))
Y = (X[:, 0] + RNG.normal(size=3500) > 1).astype(int)
RETAIN, BOTH = slice(500), slice(2000)
SETS = {"retain": (X[:500], Y[:500]), "forget": (X[500:2000], Y[500:2000]), "unseen": (X[2000:], Y[2000:])}


def forest(rows, seed=0):
    return ExtraTreesClassifier(10, random_state=seed).fit(X[rows], Y[rows])


def outcomes(report):
    return {rule.rule: rule.outcome for rule in report.rules}


@pytest.fixture(scope="module")
def references():
    return [forest(RETAIN, seed) for seed in range(1, 5)]


@pytest.mark.parametrize(("rows", "verdict"), [(RETAIN, "PASS"), (BOTH, "LEAK")])
def test_it_makes_no_difference_who_trained_the_references(rows, verdict, references):
    trained, given = (ulib.audit_model(forest(rows), **SETS, references=one) for one in (4, references))
    assert trained.verdict == given.verdict == verdict
    assert list(trained.details["Records"]) == list(given.details["Records"])
    assert outcomes(trained).items() - outcomes(given).items() == {("clean_start", "met")}


@pytest.mark.parametrize(
    ("arguments", "count"),
    [({}, 1), ({"references": 15}, 16), ({"references": 16}, 17), ({"model_factory": DummyClassifier}, 17)],
)
def test_a_retrained_model_is_one_more_reference(arguments, count, references):
    sets = {name: (x[:50], y[:50]) for name, (x, y) in SETS.items()}
    model = DummyClassifier().fit(X, Y)
    report = ulib.audit_model(model, **sets, retrained=references[0], **arguments)
    assert report.parameters["references"] == count


def test_the_next_model_of_the_same_kind_reuses_the_references(empty_cache):
    first, second = (ulib.audit_model(forest(rows), **SETS, references=4) for rows in (RETAIN, BOTH))
    assert not first.provenance["reused"]["models"] and second.provenance["reused"]["models"] == 4


@pytest.mark.parametrize("listed", [20, 1500])
@pytest.mark.parametrize("with_before", [False, True])
def test_a_model_that_never_remembered_is_told_so(listed, with_before):
    retrained, before = (LogisticRegression().fit(X[rows], Y[rows]) for rows in (RETAIN, BOTH))
    sets = SETS | {"forget": (X[500 : 500 + listed], Y[500 : 500 + listed])}
    report = ulib.audit_model(retrained, **sets, references=4, before=before if with_before else None)
    assert report.verdict == "INCONCLUSIVE" and "never remembered anything measurable" in report.summary
    advice = " ".join(report.next_steps)
    assert ("`before`" in advice) != with_before
    assert "together" not in advice and "more unseen" not in advice


def test_labels_alone_clear_only_a_product_that_serves_labels(references):
    model, before = forest(RETAIN), forest(BOTH)
    options = SETS | {"references": [one.predict for one in references], "before": before.predict}
    withheld = ulib.audit_model(model.predict, **options)
    assert [rule for rule, outcome in outcomes(withheld).items() if outcome != "met"] == ["labels_only"]
    assert ulib.audit_model(model.predict, **options, labels_only=True).verdict == "PASS"
    assert ulib.audit_model(before.predict, **options).verdict == "LEAK"

    def one_hot(x):
        return np.eye(2)[model.predict(x)]

    assert outcomes(ulib.audit_model(one_hot, **options))["labels_only"] == "failed"


def test_a_constant_model_does_not_pass_on_imbalanced_data(references):
    constant = DummyClassifier().fit(*SETS["retain"])
    report = ulib.audit_model(constant, **SETS, references=references, before=forest(BOTH))
    assert outcomes(report)["accuracy"] == "met" and outcomes(report)["skill"] == "failed"


def test_a_model_that_answers_as_one_that_never_saw_retain_does_not_pass():
    elsewhere = np.random.default_rng(1).normal(size=(500, 4))
    base = ExtraTreesClassifier(10, random_state=0).fit(elsewhere, elsewhere[:, 0] > 1)
    base.classes_ = np.arange(2)
    report = ulib.audit_model(base, **SETS, references=[base], before=forest(BOTH))
    assert report.verdict == "INCONCLUSIVE" and outcomes(report)["retention"] == "failed"


@pytest.mark.parametrize("rows", [RETAIN, BOTH])
def test_a_reference_that_saw_the_records_clears_and_accuses_nobody(rows):
    report = ulib.audit_model(forest(rows), **SETS, references=[forest(BOTH, seed=1)])
    assert report.verdict == "INCONCLUSIVE" and outcomes(report)["blind_guard"] == "failed"
