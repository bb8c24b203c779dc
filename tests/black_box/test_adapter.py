"""Each kind of black box gets its own columns, and each form of answer is read as the right classes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from ulib import UlibError
from ulib.black_box import BlackBox, labels_only_rules
from ulib.causal.probing.scorers import Scorer
from ulib.endpoint import Endpoint

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 3)), columns=["age", "hours worked", "pay"])
Y = (X["age"] + RNG.normal(size=200) > 0).to_numpy(int)
SHUFFLED = X[["pay", "age", "hours worked"]].assign(unused=1.0)
P = expit(X["age"].to_numpy())


def statsmodels_with_an_intercept():
    sm = pytest.importorskip("statsmodels.api")
    result = sm.Logit(Y, sm.add_constant(X)).fit(disp=0)
    return result, result.predict()


def statsmodels_with_a_formula():
    formulas = pytest.importorskip("statsmodels.formula.api")
    result = formulas.logit("y ~ pay + np.tanh(age)", X.assign(y=Y)).fit(disp=0)
    return result, result.predict()


def bound_method():
    model = LogisticRegression().fit(X, Y)
    return model.predict_proba, model.predict_proba(X)[:, 1]


def margins():
    model = LinearSVC().fit(X, Y)
    return model, expit(model.decision_function(X))


def wrapper_like_fairlearns():
    inner = LogisticRegression().fit(X, Y)
    wrapper = SimpleNamespace(predictors_=pd.Series([None, inner]), predict=lambda rows: inner.predict(rows))
    return wrapper, inner.predict(X)


def dictionaries():
    model = make_pipeline(DictVectorizer(), LogisticRegression()).fit(X.to_dict("records"), Y)
    return model, model.predict_proba(X.to_dict("records"))[:, 1]


def xgboost_booster():
    xgboost = pytest.importorskip("xgboost")
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(X, Y), 3)
    return booster, booster.predict(xgboost.DMatrix(X))


def lightgbm_estimator():
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1).fit(X, Y)
    return model, model.predict_proba(X)[:, 1]


@pytest.mark.parametrize(
    "fitted",
    [
        statsmodels_with_an_intercept,
        statsmodels_with_a_formula,
        bound_method,
        margins,
        wrapper_like_fairlearns,
        dictionaries,
        xgboost_booster,
        lightgbm_estimator,
    ],
)
def test_a_model_gets_its_own_columns_whatever_the_tables_order(fitted):
    model, expected = fitted()
    np.testing.assert_allclose(BlackBox(model).probabilities(SHUFFLED, [0, 1])[:, 1], expected, rtol=1e-6)


def test_a_booster_gets_text_as_its_own_categories():
    xgboost = pytest.importorskip("xgboost")
    rows = X.assign(job=np.array(["cook", "nurse"])[Y])
    matrix = xgboost.DMatrix(rows.astype({"job": "category"}), Y, enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix, 3)
    found = BlackBox(booster).probabilities(rows[Y == 1], [0, 1])
    np.testing.assert_allclose(found[:, 1], booster.predict(matrix)[Y == 1])


@pytest.mark.parametrize(
    ("answer", "labels", "order"),
    [
        (P, ["no", "yes"], None),
        (pd.Series(P, name="no"), ["no", "yes"], None),
        (np.column_stack([P, 1 - P]), ["no", "yes"], ["yes", "no"]),
        ({"yes": P, "no": 1 - P}, ["no", "yes"], None),
        ({"no": 1 - P}, ["no", "yes"], None),
        ({"score": P}, ["no", "yes"], None),
        ({"label": "yes", "probability_yes": P, "probability_no": 1 - P}, ["no", "yes"], None),
        ({"True": P, "False": 1 - P}, [0, 1], None),
        ({"1": P, "0": 1 - P}, [1, 2], None),
        ({"2.0": P, "1.0": 1 - P}, [1, 2], None),
        ({"good": P, "bad": 1 - P}, [0, 1], [1, 0]),
    ],
)
def test_outputs_are_matched_to_the_labels(answer, labels, order):
    found = BlackBox(lambda rows: answer).probabilities(X, labels, order)
    np.testing.assert_allclose(found, np.column_stack([1 - P, P]))


@pytest.mark.parametrize("labels", [["cat", "dog", "eel"], [0, 1, 2], [3, 5, 9]])
def test_a_label_is_a_probability_of_one(labels):
    numbers = np.arange(200) % 3
    found = BlackBox(lambda rows: np.array(labels)[numbers]).probabilities(X, labels)
    np.testing.assert_array_equal(found, np.eye(3)[numbers])


@pytest.mark.parametrize(
    ("fitted_on", "labels", "expected"),
    [(0 * Y, [0, 1], 0 * Y), (Y, ["no", "yes"], Y), (Y, [1, 2], Y), (Y + 1, [0, 1, 2], Y + 1)],
)
def test_an_estimators_classes_may_be_fewer_or_numbered(fitted_on, labels, expected):
    found = BlackBox(DecisionTreeClassifier().fit(X, fitted_on)).probabilities(X, labels)
    np.testing.assert_array_equal(found, np.eye(len(labels))[expected])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda rows: {"good": P, "bad": 1 - P}, r"calls its outputs \['good', 'bad'\].*classes="),
        (lambda rows: {"p_1": P, "p_2": 1 - P}, "calls its outputs"),
        (lambda rows: {"0": P, "1": P}, "as predict_proba does"),
        (lambda rows: np.zeros((200, 2, 2)), "wrong length or shape"),
        (lambda rows, *, sensitive_features: P, "rows alone.*sensitive_features"),
        (LogisticRegression().fit(X.rename(columns={"pay": "height"}), Y), "table lacks.*'height'"),
        (LogisticRegression().fit(X, np.array(["a", "b"])[Y]), "Use its own labels"),
    ],
)
def test_what_would_be_a_guess_is_refused(model, message):
    with pytest.raises(UlibError, match=message):
        BlackBox(model).probabilities(X, [0, 1])


def test_labels_alone_withhold_pass_unless_they_are_all_there_is():
    def outcomes(model, declared=False):
        answers = BlackBox(model).probabilities(X, [0, 1])
        return [(rule.outcome, rule.accuses) for rule in labels_only_rules(model, answers, declared=declared)]

    tree = DecisionTreeClassifier().fit(X, Y)
    assert outcomes(tree.predict) == outcomes(lambda rows: P > 0.5) == [("failed", False)]
    assert outcomes(tree.predict, declared=True) == [("met", False)]
    assert outcomes(tree) == outcomes(lambda rows: P) == []


@pytest.fixture
def serve():
    """Starts a server on which `reply(rows, stream)` writes the whole response, and gives its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            split = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["dataframe_split"]
            server.reply(pd.DataFrame(**split), self.wfile)

    def start(reply):
        server.reply = reply
        return f"http://127.0.0.1:{server.server_port}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield start
        server.shutdown()


def test_a_servers_outputs_are_read_by_name_though_their_order_changes(serve):
    orders = [["yes", "no"], ["no", "yes"]]

    def reply(rows, stream):
        orders.reverse()
        answer = pd.DataFrame({"yes": expit(rows["age"]), "no": expit(-rows["age"])})[orders[0]]
        stream.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(answer.to_dict("records")).encode())

    endpoint = Endpoint(serve(reply), batch_size=70)
    np.testing.assert_allclose(BlackBox(endpoint).probabilities(X, ["no", "yes"])[:, 1], P)
    for output, expected in [(None, P), ("no", 1 - P)]:
        scorer = Scorer(endpoint, {name: name for name in X}, output=output)
        for _ in range(2):
            np.testing.assert_allclose(scorer.score(X, lambda count: None)[:, 0], expected)


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 200 OK\r\nX-Padding: "])
def test_a_server_that_trickles_for_ever_times_out(serve, start):
    done = threading.Event()

    def reply(rows, stream):
        stream.write(start)
        while not done.wait(0.02):
            stream.write(b" ")

    try:
        with pytest.raises(UlibError, match=r"no answer within 0\.2 s"):
            Endpoint(serve(reply), timeout=0.2, retries=0)(X)
    finally:
        done.set()
