import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pandas as pd
import pytest
from scipy.special import expit

from ulib import UlibError, endpoint
from ulib.causal import Endpoint, Heart

TOKEN = "a-made-up-token"


def model(rows):
    return expit(Heart.logit(rows, smoking=0))


class Handler(BaseHTTPRequestHandler):
    """MLflow's protocol, with a `fault` that may give another status and body for the n-th request."""

    def do_POST(self):
        split = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["dataframe_split"]
        rows = pd.DataFrame(split["data"], columns=split["columns"])
        self.server.seen.append((self.path, self.headers["Authorization"], len(rows)))
        usual = (200, {"predictions": [[1 - score, score] for score in model(rows)]})
        status, answer = self.server.fault(len(self.server.seen)) or usual
        if status:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            if self.server.retry_after:
                self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("ulib.endpoint._FIRST_PAUSE", 0)
    monkeypatch.setenv("ULIB_MODEL_TOKEN", TOKEN)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.fault, server.url = [], lambda _: None, f"http://127.0.0.1:{server.server_port}"
        server.retry_after = None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def rows_sent(server):
    return sum(count for _, _, count in server.seen)


def test_a_url_gives_what_the_function_gives(server, audit):
    remote = audit(Endpoint(server.url, batch_size=100), budget=1_500)
    pd.testing.assert_frame_equal(remote.table, audit(model, budget=1_500).table)
    assert {request[:2] for request in server.seen} == {("/invocations", f"Bearer {TOKEN}")}
    assert max(count for _, _, count in server.seen) == 100


def test_retried_rows_count_against_the_budget(server, audit):
    server.fault = lambda number: (503, "busy") if number % 2 else None
    report = audit(server.url, budget=1_500)
    assert 1_200 < report.provenance["queries"] == rows_sent(server) <= 1_500


def test_a_request_that_times_out_is_tried_again_only_so_often(server, audit):
    release = threading.Event()
    server.fault = lambda _: release.wait() and (0, None)
    try:
        with pytest.raises(UlibError, match=r"no answer within 0\.2 s"):
            audit(Endpoint(server.url, timeout=0.2, retries=1))
    finally:
        release.set()
    assert len(server.seen) <= 2


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        ((401, f"bad token {TOKEN}"), "status 401.*ULIB_MODEL_TOKEN", 1),
        ((400, "unseen feature"), "status 400.*`columns`", 1),
        ((307, ""), "redirects", 1),
        ((500, "broken"), "status 500", 4),
        ((200, {"predictions": ["yes"] * 32}), "predict_proba", 1),
        ((200, {"predictions": [0.5]}), "wrong length", 1),
    ],
)
def test_a_server_that_never_works_is_an_error(server, audit, fault, message, requests):
    server.fault = lambda _: fault
    with pytest.raises(UlibError, match=message) as failure:
        audit(server.url)
    assert TOKEN not in str(failure.value)
    assert len(server.seen) == requests


@pytest.mark.parametrize(
    ("header", "pauses"),
    [
        ("7", [7] * 3),
        ("Fri, 01 Jan 2100 00:00:00 GMT", [60] * 3),
        ("soon", [0.25, 0.5, 1]),
        (None, [0.25, 4, 60]),
    ],
)
def test_retries_wait_out_a_rate_limit(server, audit, monkeypatch, header, pauses):
    waited = []
    monkeypatch.setattr(endpoint, "_FIRST_PAUSE", 0.25)
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=waited.append, time=time.time))
    server.fault, server.retry_after = lambda _: (429, "slow down"), header
    with pytest.raises(UlibError, match="status 429"):
        audit(server.url)
    assert waited == pauses


def test_a_failure_part_way_keeps_the_answers_paid_for(server, audit, tmp_path):
    server.fault = lambda number: (403, f"{TOKEN} expired") if number > 8 else None
    url, answers = server.url + "/invocations?key=in-the-address", tmp_path / "answers.npz"
    partial = audit(url, answers=answers, search_subgroups=False)
    assert partial.verdict == "INCONCLUSIVE"
    assert "stopped after" in partial.reasons[0]
    shown = str(vars(partial))
    assert TOKEN not in shown
    assert "in-the-address" not in shown
    paid, server.fault = sum(count for _, _, count in server.seen[:8]), lambda _: None
    resumed, whole = (
        audit(url, answers=answers, resume=True, search_subgroups=False),
        audit(model, search_subgroups=False),
    )
    assert resumed.verdict == "LEAK"
    assert resumed.provenance["queries"] == whole.provenance["queries"] - paid + 48  # the rows asked twice
    with pytest.raises(UlibError, match="so it changed"):
        audit(lambda rows: model(rows) / 2, answers=answers, resume=True)
