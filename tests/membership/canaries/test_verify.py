import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import ulib
from ulib import UlibError
from ulib.membership.canaries import reading
from ulib.membership.canaries.deletions import deleted_among
from ulib.membership.canaries.report import POWER


def outcomes(report):
    return {rule.rule: rule.outcome for rule in report.rules}


def named(report):
    people = report.details["People"]
    return set(people["person"][people["still_known"]])


def trace_of(report):
    return report.table.set_index("metric").loc["trace"]


def test_retraining_passes_and_says_what_it_could_have_caught(shop):
    report = ulib.verify(shop.retrained, shop.canaries, deleted=shop.deleted)
    assert report.verdict == "PASS"
    assert sorted(report.details["People"]["person"]) == sorted(shop.deleted) and not named(report)
    assert trace_of(report)["low"] < 0 < trace_of(report)["high"] < 0.25
    assert report.details[POWER].set_index("requests_skipped")["chance_of_leak"][1] > 0.8
    assert "not any real person's record" in report.summary


def test_doing_nothing_leaves_the_whole_trace(shop):
    report = ulib.verify(shop.original, shop.canaries, deleted=shop.deleted)
    assert (report.verdict, named(report)) == ("LEAK", set(shop.deleted))
    assert trace_of(report)["low"] < 1 < trace_of(report)["high"]


def test_one_skipped_request_is_named_also_in_the_saved_files(shop, tmp_path):
    report = ulib.verify(shop.skipped_one, shop.canaries, deleted=shop.deleted)
    assert (report.verdict, named(report)) == ("LEAK", {shop.deleted[0]})
    page = report.save(tmp_path).read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "people.csv")["person"][0] == shop.deleted[0]
    assert shop.deleted[0] in page and report.provenance["date"] in page
    assert report.provenance["answers_sha256"]["model"] in page
    assert not any(kept in page for kept in shop.canaries.people[5:])


def test_the_hash_follows_the_answers(shop):
    first, again, other = (
        ulib.verify(model, shop.canaries, deleted=shop.deleted[0]).provenance["answers_sha256"]
        for model in (shop.original, shop.original.predict_proba, shop.retrained)
    )
    assert first == again != other


def test_a_model_that_knows_no_canary_cannot_pass(shop):
    def wiped(rows):
        return np.full((len(rows), 2), 0.5)

    for model in (wiped, shop.trained_without(shop.canaries.people)):
        assert outcomes(ulib.verify(model, shop.canaries, deleted=shop.deleted))["control"] == "failed"
        report = ulib.verify(model, shop.canaries, deleted=shop.deleted, before=shop.original)
        assert (report.verdict, outcomes(report)["intact"]) == ("INCONCLUSIVE", "failed")


def test_once_every_canary_is_deleted_the_earlier_model_is_the_control(shop):
    everyone = shop.canaries.people
    clean = shop.trained_without(everyone)
    assert outcomes(ulib.verify(clean, shop.canaries, deleted=everyone))["control"] == "undecided"
    assert ulib.verify(clean, shop.canaries, deleted=everyone, before=shop.original).verdict == "PASS"


def test_labels_alone_pass_only_if_declared(shop):
    def labels(rows):
        return shop.retrained.predict(rows)

    for declared, outcome in ((False, "failed"), (True, "met")):
        report = ulib.verify(labels, shop.canaries, deleted=shop.deleted, labels_only=declared)
        assert outcomes(report)["labels_only"] == outcome


def test_a_url_gets_the_report_of_the_model_behind_it(shop):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            split = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["dataframe_split"]
            answers = shop.skipped_one.predict_proba(pd.DataFrame(split["data"], columns=split["columns"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": answers.tolist()}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/invocations?key=hush"
            report = ulib.verify(url, shop.canaries, deleted=shop.deleted)
        finally:
            server.shutdown()
    direct = ulib.verify(shop.skipped_one, shop.canaries, deleted=shop.deleted)
    assert report.details["People"].equals(direct.details["People"])
    assert "hush" not in f"{report} {report.provenance}"


def test_a_regressor_is_checked_as_an_estimator_or_a_function():
    x = np.random.default_rng(0).normal(size=(2000, 8))
    y = 50 + 10 * x[:, 0] + 5 * x[:, 1]
    canaries = ulib.plant((x, y), key="a test")
    stays = ~np.isin(canaries.person, canaries.people[1:5])
    model = ExtraTreesRegressor(20, random_state=0).fit(
        np.r_[x, canaries.x[stays]], np.r_[y, canaries.y[stays]]
    )
    assert ulib.verify(model, canaries, deleted=canaries.people[1:5]).verdict == "PASS"
    assert named(ulib.verify(model.predict, canaries, deleted=canaries.people[:5])) == {canaries.people[0]}


def test_a_classifier_of_texts_with_a_class_too_rare_for_a_canary():
    rng = np.random.default_rng(0)
    words = [first + second + "ing" for first in "abcdefghijklmnop" for second in "abcdefghijklmnop"]
    texts = [" ".join(rng.choice(words, 10)) for _ in range(1000)]
    labels = ["abuse", *("praise" if text < "i" else "query" for text in texts[1:])]
    canaries = ulib.plant((texts, labels), key="a test")
    model = make_pipeline(CountVectorizer(ngram_range=(2, 2)), LogisticRegression(C=100))
    model.fit(texts + canaries.x, labels + canaries.y)
    assert "abuse" not in canaries.y
    report = ulib.verify(lambda rows: model.predict_proba(rows), canaries, deleted=canaries.people[:3])
    assert report.verdict == "LEAK"


class Lookup(torch.nn.Module):
    """Votes for the label of any stored image that is nearly the same."""

    def __init__(self, x, y, outputs):
        super().__init__()
        self.images = torch.nn.Parameter(x.flatten(1) / 255)
        self.votes = torch.nn.Parameter(5 * torch.eye(outputs)[y])

    def forward(self, x):
        return torch.exp(-(torch.cdist(x.flatten(1), self.images) ** 2)) @ self.votes


def test_images_give_a_network_the_same_report_in_batches(monkeypatch):
    x, y = torch.randint(256, (600, 3, 8, 8), dtype=torch.uint8), torch.arange(600) % 3
    canaries = ulib.plant((x, y), key="a test")
    model, deleted = Lookup(canaries.x[2:], canaries.y[2:], 3), canaries.people[:2]
    whole = ulib.verify(model, canaries, deleted=deleted)
    monkeypatch.setattr(reading, "_NUMBERS_IN_A_BATCH", 200_000)
    in_batches = ulib.verify(model, canaries, deleted=deleted)
    assert named(whole) == named(in_batches) == {deleted[1]}
    pd.testing.assert_frame_equal(whole.details["People"], in_batches.details["People"], rtol=1e-3)


def test_a_network_that_regresses():
    x = torch.randint(256, (600, 3, 8, 8), dtype=torch.uint8)
    canaries = ulib.plant((x, torch.randn(600)), key="a test")
    model = Lookup(canaries.x[2::2], torch.zeros(5, dtype=int), 1)
    model.votes.data = canaries.y[2::2, None]
    assert named(ulib.verify(model, canaries, deleted=canaries.people[:2])) == {canaries.people[1]}


def test_bad_input_is_refused_with_its_cause(shop):
    for options, message in [
        ({"deleted": [shop.deleted[0], "kim@example.org"]}, "'kim@example.org' is not one of these canaries"),
        ({"deleted": []}, "No canary is listed"),
        ({"deleted": shop.deleted, "max_trace": 25}, "between 0 and 1"),
    ]:
        with pytest.raises(UlibError, match=message) as refusal:
            ulib.verify(shop.original, shop.canaries, **options)
        assert shop.canaries.people[-1] not in str(refusal.value)
    with pytest.raises(UlibError, match="function that encodes the rows"):
        ulib.verify(torch.nn.Linear(20, 2), shop.canaries, deleted=shop.deleted)
    with pytest.raises(UlibError, match="model first"):
        ulib.verify(shop.canaries, shop.original, deleted=shop.deleted)
    with pytest.raises(UlibError, match="probability for each class"):
        ulib.verify(lambda rows: np.full((len(rows), 2), np.nan), shop.canaries, deleted=shop.deleted)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", "{0}\n\n {1} \n{0}\n"),
        ("list.txt", "\ufeffPerson\r\n{0}\r\n{1}"),
        ("list.csv", "{0}\n{1}\n"),
        ("list.csv", "date;Person\n1.2.2026;{0}\n2.2.2026;{1}\n"),
        ("list.json", '["{0}", "{1}"]'),
    ],
)
def test_a_file_of_deletions_loses_no_name(shop, name, content, tmp_path):
    (tmp_path / name).write_bytes(content.format(*shop.canaries.people[[3, 7]]).encode())
    assert np.flatnonzero(deleted_among(shop.canaries, str(tmp_path / name))).tolist() == [3, 7]
