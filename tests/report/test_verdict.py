from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from ulib.report import Band, Estimate, Report, needed_to_settle, subject_of
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule, reasons_of, rules_table, verdict_of


@pytest.mark.parametrize(
    ("attack", "control", "verdict", "reasons"),
    [
        (MET, MET, "PASS", []),
        (MET, FAILED, "INCONCLUSIVE", ["blind"]),
        (UNDECIDED, MET, "INCONCLUSIVE", ["found"]),
        (UNDECIDED, FAILED, "INCONCLUSIVE", ["blind", "found"]),
        (FAILED, MET, "LEAK", ["found"]),
        (FAILED, FAILED, "LEAK", ["found", "blind"]),
    ],
)
def test_only_an_accusing_rule_gives_leak_and_any_rule_withholds_pass(attack, control, verdict, reasons):
    rules = [Rule("attack", "", "", attack, "found", accuses=True), Rule("control", "", "", control, "blind")]
    assert (verdict_of(rules), reasons_of(rules)) == (verdict, reasons)
    assert list(rules_table(rules)["outcome"]) == [attack, control]


def test_no_rules_are_no_pass():
    assert verdict_of([]) == "INCONCLUSIVE"


def rule(name, outcome, accuses=False):
    return Rule(name, "≤ 1", "2", outcome, f"why {name}", accuses, f"Is {name} fine?", f"mend {name}")


def built(rules, **more):
    return Report.from_rules(rules, title="T", subject="m.pt", summary="S", table=pd.DataFrame(), **more)


@pytest.mark.parametrize(
    ("control", "attack", "verdict", "decided_by", "explained", "mended"),
    [
        (MET, MET, "PASS", "attack", [], []),
        (FAILED, MET, "INCONCLUSIVE", "control", ["control"], ["control"]),
        (UNDECIDED, UNDECIDED, "INCONCLUSIVE", "control", ["control", "attack"], ["control", "attack"]),
        (FAILED, UNDECIDED, "INCONCLUSIVE", "control", ["control", "attack"], ["control"]),
        (UNDECIDED, FAILED, "LEAK", "attack", ["attack"], ["attack"]),
        (FAILED, FAILED, "LEAK", "attack", ["attack", "control"], ["attack"]),
    ],
)
def test_a_report_follows_from_its_rules(control, attack, verdict, decided_by, explained, mended):
    rules = [rule("control", control), rule("attack", attack, accuses=True)]
    report = built(rules, findings=["found"], advice={verdict: ["file it"], "other": ["never"]})
    assert (report.verdict, report.decided_by.rule) == (verdict, decided_by)
    assert report.reasons == [*(f"why {name}" for name in explained), "found"]
    steps = [step for step in report.next_steps if "INCONCLUSIVE" not in step]
    assert steps == [*(f"mend {name}" for name in mended), "file it"]


def test_the_first_of_several_methods_gives_the_verdict():
    rules = {"mine": [rule("attack", MET, True)], "identity": [rule("attack", FAILED, True)]}
    report = built(rules, headlines={"mine": {"AUC": "0.5"}, "identity": {"AUC": "0.9"}})
    assert (report.verdict, report.verdicts) == ("PASS", {"mine": "PASS", "identity": "LEAK"})
    assert report.details["Methods"].iloc[1].tolist()[:3] == ["Identity", "LEAK", "0.9"]


def test_rules_and_subject_survive_saving(tmp_path):
    report = built([rule("attack", FAILED, True)._replace(estimate=Estimate(0.7, 0.6, 0.8))])
    report.save(tmp_path)
    loaded = Report.load(tmp_path)
    assert (loaded.subject, loaded.decided_by) == ("m.pt", report.rules[0])


@pytest.mark.parametrize(
    ("audited", "name"),
    [
        ("https://kim:secret@host:8080/v1/score?key=secret#secret", "https://host:8080/v1/score"),
        ("https://kim:se/c#r@et@host/score", "https://host/score"),
        ("https://secret@host/models/a@2", "https://host/models/a@2"),
        ("http://host:80/score?to=kim@secret", "http://host:80/score"),
        (Path.home() / "model.pt", "model.pt"),
        ("runs/checkpoint-500", "runs/checkpoint-500"),
        (partial(rule, "secret"), "rule"),
        (pd.DataFrame({"__name__": ["secret"]}), "DataFrame"),
    ],
)
def test_a_subject_holds_no_secret(audited, name):
    assert subject_of(audited) == name


@pytest.mark.parametrize(
    ("bands", "needed"),
    [
        ([Band(Estimate(0, -2, 2), -1, 1)], 60),  # half the width takes four times as many, and half to spare
        ([Band(Estimate(0, -2, 2), -1, 1), Band(Estimate(0, -3, 3), high=1)], 135),
        ([Band(Estimate(0, -3, 3), -1, 1), Band(Estimate(2, 0, 4), high=1)], 60),
        ([Band(Estimate(2, 0, 4), -1, 1, expected=0.5)], 240),
        ([Band(Estimate(0.99, 0, 2), high=1)], None),
        ([Band(Estimate(1, 0, 2), high=1)], None),
        ([Band(Estimate(status="unresolved"), high=1)], None),
    ],
)
def test_the_forecast_shrinks_intervals_with_the_square_root(bands, needed):
    assert needed_to_settle(bands, have=10) == needed
