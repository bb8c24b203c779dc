"""Data and models that people really bring, each beside a plain form with the same content."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.pipeline import make_pipeline
from torch import nn

import ulib
from ulib.tasks import make_task

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(600, 4)), columns=list("abcd")).assign(
    job=RNG.choice(["nurse", "clerk", "cook"], 600)
)
Y = (TABLE["a"] + 2 * RNG.normal(size=600) > 0).to_numpy(int)
CODES = RNG.integers(17, size=(600, 6))
ROWS = {"retain": slice(200), "forget": slice(200, 400), "unseen": slice(400, None)}


def sets(x, y=Y):
    return {name: (x[rows], y[rows]) for name, rows in ROWS.items()}


def task_of(factory, data, group=None):
    return make_task(None, factory, {"data": data}, {}, group)


def confidence(report):
    return report.details["Records"].sort_values("record")["confidence"].to_numpy()


def xgboost(**options):
    kind = pytest.importorskip("xgboost").XGBClassifier
    return kind(n_estimators=8, learning_rate=1, min_child_weight=0, n_jobs=1, **options)


def test_rows_may_be_dictionaries_that_lack_keys():
    rows = [{key: cell for key, cell in row.items() if cell != "cook"} for row in TABLE.to_dict("records")]
    model = make_pipeline(DictVectorizer(), RandomForestClassifier(5, random_state=0)).fit(
        rows[:400], Y[:400]
    )
    expected = model.predict_proba(rows[200:400])[range(200), Y[200:400]]
    for x in (rows, pd.DataFrame(rows)):
        report = ulib.audit_model(model, **sets(x), references=4)
        assert report.verdict == "LEAK"
        np.testing.assert_allclose(confidence(report), expected, atol=0.011)
    assert ulib.audit(model, (rows, Y), "identity").verdict == "LEAK"


@pytest.mark.parametrize("names", [[0, 1, 2], [3, 7, 9], ["no", "rare", "yes"]])
def test_xgboost_takes_text_any_labels_and_a_class_that_a_part_lacks(names):
    y = np.array(names)[np.where(np.arange(600) == 205, 1, 2 * Y)]
    task = task_of(xgboost, (TABLE, y))
    model = task.fit(task.factory(), *task.examples(np.arange(200)), 0)
    readings = task.read_model(model, np.arange(600))
    assert readings.correct[0, :200].all() and not readings.probs[0, :, 1].any()


def test_xgboost_can_be_asked_to_forget_a_class():
    y = np.where(TABLE["b"] > 0.8, 1, 2 * Y)
    assert ulib.audit(xgboost, (TABLE, y), "identity", forget_class=1).verdict == "LEAK"


def test_a_booster_is_audited_like_its_estimator():
    words = np.array(["no", "yes"])[Y]
    model = xgboost(enable_categorical=True).fit(TABLE.astype({"job": "category"})[:400], Y[:400])
    expected = model.predict_proba(TABLE.astype({"job": "category"}))[range(200, 400), Y[200:400]]
    report = ulib.audit_model(model.get_booster(), xgboost, **sets(TABLE, words), references=4)
    assert report.verdict == "LEAK"
    np.testing.assert_allclose(confidence(report), expected, atol=1e-4)


@pytest.mark.parametrize(
    "numbers",
    [
        {"Unnamed: 0": np.arange(600)},
        {"n": RNG.permutation(600) + 1000},
        {"visitId": [f"v{row}" for row in range(600)]},
        {"id": RNG.choice(10**9, 600, replace=False)},
    ],
)
def test_row_numbers_do_not_hide_repeats(numbers):
    twice = TABLE.drop(columns="job").iloc[np.arange(600) // 2].assign(**numbers)
    with pytest.warns(UserWarning, match=f"300 of 600 rows repeat another.*{next(iter(numbers))}"):
        task = task_of(RandomForestClassifier, (twice, Y))
    assert task.distinct.tolist() == list(range(0, 600, 2))
    assert list(task.examples(task.distinct)[0]) == list(twice)


def test_row_numbers_that_start_again_in_each_part_do_not_hide_repeats():
    numbers = TABLE.drop(columns="job")
    parts = {"forget": numbers[:200], "retain": numbers[100:400], "unseen": numbers[400:]}
    parts = {name: (x.assign(n=range(len(x))), Y[x.index]) for name, x in parts.items()}
    with pytest.warns(UserWarning, match="100 of 700 rows repeat another"):
        make_task(None, RandomForestClassifier, parts, {})


def test_a_measurement_that_never_repeats_is_no_row_number():
    table = pd.DataFrame({"income": RNG.choice(90_000, 600, replace=False), "sex": Y})
    assert len(task_of(RandomForestClassifier, (table, Y)).distinct) == 600


def embedding(sparse=False):
    return nn.Sequential(nn.Embedding(17, 4, sparse=sparse), nn.Flatten(), nn.Linear(24, 2))


def test_codes_reach_an_embedding_as_whole_numbers(tmp_path):
    np.savez(tmp_path / "codes.npz", x=CODES, y=Y)
    table = pd.DataFrame(CODES)
    forms = [(table, Y), (table.astype("Int16"), Y), (CODES.astype(np.uint8), Y), tmp_path / "codes.npz"]
    for data in forms:
        x = task_of(embedding, data).data.x
        assert x.dtype == torch.int64 and np.array_equal(x, CODES)


@pytest.mark.filterwarnings("ignore:These models are not kept")
def test_sparse_gradients_need_the_users_own_training():
    with pytest.raises(ulib.UlibError, match="train="):
        ulib.audit(lambda: embedding(sparse=True), (CODES, Y), "identity", epochs=1)


def test_batch_norm_on_a_request_of_one_example_is_explained():
    def network():
        return nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))

    with pytest.raises(ulib.UlibError, match="name more examples"):
        ulib.audit(network, (CODES, Y), "ga", forget=[1, 2, 3], shadows=4, epochs=1)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(200, 8), nn.Embedding(30, 8)

    def forward(self, pairs):
        return (self.users(pairs[:, 0]) * self.items(pairs[:, 1])).sum(1)


@pytest.mark.parametrize("ratings", [2, 5])
def test_a_ruined_recommender_is_noticed_although_its_test_users_are_strangers(ratings):
    pairs = np.array([(user, item) for user in range(200) for item in RNG.choice(30, 6, replace=False)])
    stars = RNG.integers(ratings, size=len(pairs))

    def start_again(model, retain, forget, validation):
        return Recommender()

    options = {"group": pairs[:, 0], "trainings": 3, "epochs": 10, "lr": 0.2, "batch_size": 256}
    report = ulib.audit(Recommender, (pairs, stars), start_again, **options)
    assert any("damaged" in reason for reason in report.reasons)


def loaders_first(data_loaders, model, criterion, args, mask=None):
    pass


def with_an_optimizer(loaders, net, criterion, optimizer, epoch, args):
    pass


def swapped(model, forget_loader, retain_loader, val_loader):
    pass


@pytest.mark.parametrize("method", [loaders_first, with_an_optimizer, swapped])
def test_a_method_with_other_arguments_is_refused_before_any_training(method):
    def train(model, loader):
        pytest.fail("a model was trained")

    with pytest.raises(ulib.UlibError, match="published_methods"):
        ulib.audit(embedding, (CODES, Y), method, train=train)
