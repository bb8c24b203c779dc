"""A kind of model that ulib does not know, through both audits."""

import numpy as np
import pytest

import ulib
from ulib.data import load_text
from ulib.fleet import LanguageModel
from ulib.membership import FORGET, play
from ulib.tasks import Task
from ulib.unlearning import method

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 400))
Y = X[:, 0] + RNG.normal(size=600)


class Ridge(Task):
    def fit(self, model, x, y, seed):
        model["weights"] = x.T @ np.linalg.solve(x @ x.T + np.eye(len(x)), y)

    def read(self, model, x, y):
        error = np.abs(x @ model["weights"] - y)
        return {"signal": -error, "correct": error < 2}


def test_a_new_task_is_audited_with_its_own_pairs():
    sizes = set()

    def count(model, retain, forget, validation):
        sizes.add(tuple((len(x), len(y)) for x, y in (retain, forget, validation)))

    report = ulib.audit(dict, (X, Y), count, task=Ridge, shadows=12)
    verdicts = report.details["Methods"].set_index("Method")["Verdict"]
    small_request = ((388, 388), (8, 8), (50, 50))
    assert sizes == {((317, 317), (79, 79), (50, 50)), small_request}
    assert verdicts["count"] == verdicts["Identity"] == "LEAK" != verdicts["Retrain"]


@pytest.mark.parametrize(("trained", "leaks"), [(300, True), (200, False)])
def test_one_model_of_a_new_task(trained, leaks):
    model = {}
    Ridge.fit(None, model, X[:trained], Y[:trained], 0)
    rows = {"retain": slice(200), "forget": slice(200, 300), "unseen": slice(300, None)}
    report = ulib.audit_model(
        model, dict, **{name: (X[one], Y[one]) for name, one in rows.items()}, references=4, task=Ridge
    )
    assert (report.verdict == "LEAK") == leaks


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unlearn": "finetune"}, "Choose from: identity, retrain"),
        ({"unlearn": method("finetune")}, "another kind of model"),
        ({"task": "ridge"}, "subclass of ulib.tasks.Task"),
        ({"data": X}, r"pair \(x, y\)"),
    ],
)
def test_what_does_not_suit_the_task_is_refused(change, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit(**{"model_factory": dict, "data": (X, Y), "unlearn": "retrain", "task": Ridge} | change)


def test_passages_are_audited_as_text():
    passages = load_text("pydoc", model="tiny", passages=200, length=16)
    report = ulib.audit(LanguageModel("tiny", passages).factory, passages, "npo", shadows=3, epochs=1)
    assert report.parameters["settings"]["npo"]["beta"] == 0.1 and "AdamW" in report.parameters["train"]


def test_a_users_attack_is_scored_and_can_accuse():
    role = RNG.choice([0, 2], size=(24, 200))
    original = RNG.normal(size=role.shape) + 2 * (role == FORGET)
    # The trace is in a digit that no built-in attack looks at.
    unlearned = RNG.normal(size=role.shape).round(2) + 0.001 * (role == FORGET)
    evidence = ulib.Evidence(original, unlearned, role)

    def third_digit(evidence):
        return (1000 * evidence.unlearned).round() % 10

    assert play(evidence, third_digit).auc().value == 1
    assert ulib.attack(evidence).verdict != "LEAK"
    report = ulib.attack(evidence, attacks=[third_digit])
    assert report.verdict == "LEAK" and "my_third_digit" in report.reasons[0]
