"""Every kind of audit opens with advice that fits its verdict, and says how it measured."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.tree import DecisionTreeClassifier

import ulib

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(1500, 4)), RNG.integers(2, size=1500)  # a tree can only memorise these


def attack(models, trace):
    rng = np.random.default_rng(1)
    role = rng.choice([0, 2], size=(models, 400))
    original, unlearned, retrained = (rng.normal(size=role.shape) + k * (role == 2) for k in (3, trace, 0))
    return ulib.attack(ulib.Evidence(original, unlearned=unlearned, retrained=retrained, role=role))


def few(method, trainings):
    return ulib.audit(DecisionTreeClassifier, (X, Y), method, trainings=trainings)


def one_model(trained_on, listed, given=False):
    model, *others = (
        DecisionTreeClassifier(random_state=0).fit(X[a:800], Y[a:800]) for a in (trained_on, 300)
    )
    parts = {"forget": slice(listed), "retain": slice(300, 800), "unseen": slice(800, None)}
    data = {name: (X[rows], Y[rows]) for name, rows in parts.items()}
    return ulib.audit_model(model, **data, references=others if given else 4)


def fuzz(weights, graph="z -> m; other"):
    rng = np.random.default_rng(2)
    z = rng.integers(2, size=4000)
    table = pd.DataFrame({"z": z, "m": z + rng.normal(size=4000), "other": rng.normal(size=4000)})
    graph = graph and f"digraph {{ {graph} }}"
    return ulib.fuzz(
        lambda rows: 1 / (1 + np.exp(-rows[list(table)] @ weights)), table, target="z", graph=graph
    )


@pytest.mark.parametrize(
    ("audit", "verdict", "advice", "method"),
    [
        (lambda: attack(24, 3), "LEAK", "serve no deletion request", "24 unlearned shadow models"),
        (lambda: attack(30, 0), "PASS", "audit of few trainings too", "Naderloui et al., 2025"),
        (lambda: attack(12, 0), "INCONCLUSIVE", "shadows in all", "on 400 examples"),
        (lambda: few("identity", 2), "LEAK", "serve no deletion request", "Steinke et al., 2023"),
        (lambda: few("retrain", 2), "INCONCLUSIVE", "`trainings=8`", "on 1 shadow model."),
        (lambda: one_model(0, 300), "LEAK", "do not report these records", "4 reference models"),
        (
            lambda: one_model(300, 20),
            "INCONCLUSIVE",
            "several deletion requests together",
            "the listed records",
        ),
        (lambda: one_model(0, 300, given=True), "LEAK", "do not report these records", "Blind attacks"),
        (lambda: fuzz([2, 0, 0]), "LEAK", "Retrain without z: the model still", "Mazhar and Galhotra, 2026"),
        (lambda: fuzz([0, 2, 0]), "LEAK", "whether z may act through m.", "given graph of 3 nodes"),
        (lambda: fuzz([0, 0, 2]), "PASS", "confirm the graph", "tolerance = "),
        (lambda: fuzz([0, 0, 2], None), "INCONCLUSIVE", "Give a causal graph", "Without a causal graph"),
    ],
)
def test_a_report_opens_with_what_to_do(audit, verdict, advice, method, tmp_path):
    report = audit()
    assert report.verdict == verdict and advice in " ".join(report.next_steps)
    report.pictures = []
    page = BeautifulSoup(report.save(tmp_path).read_text("utf-8"), "html.parser")
    assert method in page.select_one(".methods p").text
    steps = [step.replace("`", "") for step in ulib.Report.load(tmp_path).next_steps]
    assert [step.text for step in page.select(".opening ol li")] == steps
    assert all(step in str(report) for step in report.next_steps)
    section = (tmp_path / "report.md").read_text("utf-8").partition("### What to do next\n\n")[2]
    assert len(section.partition("\n\n")[0].splitlines()) == len(steps)
