"""Estimators, prediction functions and URLs, on a table with text and gaps."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import expit
from scipy.stats import ttest_ind
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import ulib
from ulib.causal import Endpoint
from ulib.fleet.store import Store
from ulib.membership import FORGET, OUT
from ulib.tasks import EstimatorTask
from ulib.tasks.estimator import EstimatorOptions, _neighbours

RNG = np.random.default_rng(0)
NUMBERS = RNG.normal(size=(900, 5))
TABLE = pd.DataFrame(NUMBERS, columns=list("abcde"), index=RNG.permutation(900)).assign(
    b=np.where(RNG.random(900) < 0.1, np.nan, NUMBERS[:, 1]),
    job=RNG.choice(np.array(["nurse", "clerk", "cook", None]), 900),
    age=RNG.integers(18, 90, 900),
)
Y = (NUMBERS[:, 0] + 2 * RNG.normal(size=900) > 0).astype(int)
WORDS = np.array(["no", "yes"])[Y]
ROWS = {"retain": slice(400), "forget": slice(400, 600), "unseen": slice(600, None)}
ENCODER = make_column_transformer((OrdinalEncoder(), ["job"]), remainder="passthrough")


def forest():
    return make_pipeline(ENCODER, RandomForestClassifier(8, random_state=0))


def lightgbm():
    return pytest.importorskip("lightgbm").LGBMClassifier(
        n_estimators=15, learning_rate=0.5, min_child_samples=2, n_jobs=1, verbose=-1
    )


def xgboost():
    return pytest.importorskip("xgboost").XGBClassifier(
        n_estimators=15, max_depth=9, min_child_weight=0, n_jobs=1, enable_categorical=True
    )


def sets(x=TABLE, y=Y):
    return {name: (x[rows], y[rows]) for name, rows in ROWS.items()}


def confidence(model, factory, **options):
    report = ulib.audit_model(model, factory, **sets() | {"references": 4} | options)
    return report.details["Records"].sort_values("record")["confidence"].to_numpy()


def test_a_method_gets_pairs_and_a_forest_that_keeps_them_leaks(empty_cache):
    def keep(model, retain, forget, validation):
        for x, y in (retain, forget, validation):
            pd.testing.assert_frame_equal(x, TABLE.loc[x.index])
            assert y.tolist() == pd.Series(WORDS, TABLE.index)[x.index].tolist()

    report = ulib.audit(forest, (TABLE, WORDS), keep, shadows=12)
    verdicts = report.details["Methods"].set_index("Method")["Verdict"]
    assert verdicts["keep"] == verdicts["Identity"] == "LEAK" != verdicts["Retrain"]
    stored = [Store().get(file.name) for file in empty_cache.glob("store/*/*")]
    kinds = {name.rpartition("/")[2] for entry in stored for name in entry}
    assert kinds == {"signal", "correct", "probs", "seconds", "parts"}


@pytest.mark.parametrize("factory", [forest, lightgbm, xgboost])
def test_few_trainings_tell_doing_nothing_from_retraining(factory):
    report = ulib.audit(factory, (TABLE, Y), "identity", compare=["retrain"], trainings=6)
    assert report.verdict == "LEAK" != report.details["Methods"].set_index("Method")["Verdict"]["Retrain"]
    assert {"neighbours", "output entropy"} <= set(report.evidence.view)


def test_the_neighbours_see_through_a_filter_on_the_exact_rows():
    class Filtered:
        def __init__(self, original, retrained, known):
            self.models, self.known, self.classes_ = (original, retrained), known, original.classes_

        def predict_proba(self, x):
            exact = np.array([row.tobytes() in self.known for row in x])
            return np.where(exact[:, None], *(model.predict_proba(x) for model in self.models[::-1]))

    def cheat(model, retain, forget, validation, context):
        retrained = context.train(context.fresh_model(), retain)
        return Filtered(model, retrained, {row.tobytes() for row in forget[0]})

    report = ulib.audit(RandomForestClassifier(8), (NUMBERS, Y), cheat, trainings=6)
    evidence = report.evidence
    forgotten, never_seen = (evidence.role == role for role in (FORGET, OUT))
    near = evidence.unlearned_views[..., list(evidence.view).index("neighbours")]
    assert report.verdict == "LEAK"
    # The original learned from some canaries to expect odd labels, so only on real rows does it resemble
    # the retrained model.
    plain = [evidence.unlearned[role & ~evidence.canary] for role in (forgotten, never_seen)]
    assert ttest_ind(*plain).pvalue > 0.01
    assert ttest_ind(near[forgotten], near[never_seen], alternative="greater").pvalue < 1e-6


def test_a_neighbour_differs_in_one_cell_and_keeps_the_types():
    table = TABLE.assign(job=TABLE["job"].astype("category"), text="x", old=TABLE["age"] > 50)
    near = _neighbours(table[:300], table[300:], np.random.default_rng(0))
    changed = near.astype(object).fillna("").to_numpy() != table[:300].astype(object).fillna("").to_numpy()
    assert near.dtypes.equals(table.dtypes) and changed.sum(1).max() == 1 and changed.sum() > 150


@pytest.mark.parametrize("factory", [forest, lightgbm, xgboost])
@pytest.mark.parametrize(("trained", "leaks"), [(600, True), (400, False)])
def test_one_estimator_is_audited_against_its_clones_and_left_alone(factory, trained, leaks):
    typed = TABLE if factory is forest else TABLE.astype({"job": "category"})
    model = factory().fit(typed[:trained], Y[:trained])
    before = model.predict_proba(typed)
    assert (ulib.audit_model(model, **sets(), references=4).verdict == "LEAK") == leaks
    assert np.array_equal(before, model.predict_proba(typed))


@pytest.mark.parametrize(("trained", "leaks"), [(600, True), (400, False)])
def test_texts_go_through_a_pipeline_whose_fit_is_not_random(trained, leaks):
    texts = [
        " ".join(f"w{word}" for word in row) for row in np.random.default_rng(1).integers(3000, size=(900, 9))
    ]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts[:trained], Y[:trained])
    assert (ulib.audit_model(model, **sets(texts), references=4).verdict == "LEAK") == leaks


def test_certainty_and_a_class_that_the_model_never_saw_give_finite_signals():
    y = np.array(["cat", "dog", "eel"])[Y + (NUMBERS[:, 1] > 1)]
    task, known = EstimatorTask(DecisionTreeClassifier, {"data": (NUMBERS, y)}), y != "cat"
    read = task.read(DecisionTreeClassifier().fit(NUMBERS[known], y[known]), NUMBERS, y)
    assert np.isfinite(read["signal"]).all() and np.array_equal(read["correct"], known)
    assert read["signal"][known].min() > 3 and read["signal"][~known].max() < -3


def test_the_signal_is_the_models_own_log_odds():
    for model in (LogisticRegression().fit(NUMBERS, Y), LinearSVC().fit(NUMBERS, Y)):
        found = confidence(model, None, **sets(NUMBERS, Y.astype(float)))
        np.testing.assert_allclose(found, expit(model.decision_function(NUMBERS) * (2 * Y - 1))[400:600])


def test_each_model_has_a_seed_of_its_own_and_train_may_fit_it():
    def train(model, examples):
        return model.fit(*examples, randomforestclassifier__sample_weight=examples[1] + 1e-9)

    task = EstimatorTask(forest, {"data": (TABLE, Y)})
    first, again, other = (
        task.fit(task.factory(), TABLE, Y, seed).predict_proba(TABLE) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    weighted = EstimatorTask(forest, {"data": (TABLE, Y)}, EstimatorOptions(train=train))
    assert weighted.fit(weighted.factory(), TABLE, Y, 1).predict(TABLE).mean() > 0.9


def test_a_table_may_be_a_file_or_from_polars(tmp_path):
    TABLE.assign(label=Y).to_parquet(tmp_path / "rows.parquet", index=False)
    forms = [
        (TABLE, Y),
        tmp_path / "rows.parquet",
        (pytest.importorskip("polars").from_pandas(TABLE), list(Y)),
    ]
    assert len({EstimatorTask(forest, {"data": form}).data.sha256 for form in forms}) == 1


@pytest.fixture
def served():
    """The URL of a forest that is busy at first, and the forest."""
    model, requests = forest().fit(TABLE[:600], Y[:600]), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append(rows := json.loads(text, parse_constant=pytest.fail)["dataframe_split"])
            answer = model.predict_proba(pd.DataFrame(**rows).astype(TABLE.dtypes))
            self.send_response(503 if len(requests) == 1 else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": answer.tolist()}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", model
        server.shutdown()


@pytest.mark.slow
def test_a_function_and_a_url_answer_like_the_estimator(served):
    url, model = served
    expected = confidence(model, forest)
    forms = [
        model.predict_proba,
        lambda x: model.predict_proba(x)[:, 1],
        url,
        Endpoint(url, batch_size=99),
    ]
    for form in forms:
        np.testing.assert_allclose(confidence(form, forest), expected)
    np.testing.assert_allclose(
        confidence(lambda x: model.predict_proba(x)[:, ::-1], forest, classes=[1, 0]), expected
    )
    retrained = [forest().fit(TABLE[:400], Y[:400])]
    for references in (retrained, [retrained[0].predict_proba]):
        assert ulib.audit_model(url, **sets(), references=references).verdict == "LEAK"


def test_a_function_is_audited_against_networks_too():
    model, options = torch.nn.Linear(5, 2), {"epochs": 1, **sets(NUMBERS)}
    found, expected = (
        confidence(form, lambda: torch.nn.Linear(5, 2), **options)
        for form in (lambda x: model(torch.from_numpy(x)).softmax(1), model)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": lambda x: np.full(len(x), 3.0)}, "as predict_proba does"),
        ({"model": lambda x: np.full(len(x), np.nan)}, "as predict_proba does"),
        ({"model": lambda x: ["yes"] * len(x)}, "not numbers"),
        ({"model": lambda x: [0.5, 0.5]}, "For 900 rows"),
        ({"model": lambda x: np.full((len(x), 4), 0.25)}, "Pass classes="),
        ({"model": {}}, "must be a function"),
        ({"model_factory": RandomForestClassifier}, r"\['job'\] hold text"),
        ({"model_factory": lambda: torch.nn.Linear(5, 2), "unseen": TABLE}, "encoded as in training"),
        ({"epochs": 3}, "epochs would play no part"),
        ({"unseen": (TABLE[600:].drop(columns="age"), Y[600:])}, r"the columns \['age'\]"),
        ({"unseen": (sparse.eye(300), Y[600:])}, "sparse matrix"),
    ],
)
def test_what_cannot_be_served_gets_the_way_out(change, message):
    with pytest.raises(ValueError, match=message):
        ulib.audit_model(**{"model": lambda x: expit(x["a"]), "model_factory": forest, **sets()} | change)
