"""The forms for a pull request and for CI, and a folder that holds one run."""

import json
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from ulib import Report, UlibError
from ulib.cli import main
from ulib.report import Estimate, results
from ulib.report.verdict import FAILED, MET, RULES, UNDECIDED, Rule, fold


def judged(*outcomes, name="a rule", **details):
    ruling = fold([Rule(name, "≤ 1", "2", outcome, name, accuses=True) for outcome in outcomes])
    table, details = pd.DataFrame([Estimate(1.0).row("auc")]), details | {RULES: ruling.rules}
    texts = {"title": name, "summary": name, "assumptions": [name], "reasons": ruling.reasons}
    return Report(table=table, verdict=ruling.verdict, details=details, **texts)


def names(folder):
    return {file.name for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("outcomes", "failures", "skipped"), [([MET], 0, 0), ([MET, UNDECIDED], 1, 1), ([FAILED, MET], 2, 0)]
)
def test_junit_fails_unless_the_verdict_is_pass(tmp_path, outcomes, failures, skipped):
    judged(*outcomes).save(tmp_path)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    found = [len(suite.findall(path)) for path in ("testcase", "*/failure", "*/skipped")]
    assert found == [int(suite.get(name)) for name in ("tests", "failures", "skipped")]
    assert found == [len(outcomes) + 1, failures, skipped]


@pytest.mark.parametrize("name", ["<b>a</b> | *b* `c` [d](e) &amp;", "# a", "1. a", "> a", "- a"])
def test_users_text_stays_text_and_records_stay_out(tmp_path, name):
    judged(FAILED, name=name, Records=pd.DataFrame({"who": ["a private name"]})).save(tmp_path)
    markdown, xml = ((tmp_path / file).read_text("utf-8") for file in ("report.md", "junit.xml"))
    inline = [token for token in MarkdownIt().enable("table").parse(markdown) if token.type == "inline"]
    assert {child.type for token in inline for child in token.children} == {"text"}
    assert ["".join(child.content for child in token.children) for token in inline].count(name) == 4
    assert ElementTree.fromstring(xml).findall("*/testcase")[1].get("name") == name
    assert "private" not in markdown + xml


def test_control_characters_leave_the_xml_valid(tmp_path):
    judged(FAILED, name="a\x01b").save(tmp_path)
    assert ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("name") == "a\ufffdb"


def test_a_report_loads_with_its_date_summary_and_assumptions(tmp_path):
    (report := judged(MET)).save(tmp_path)
    loaded = Report.load(tmp_path)
    assert (loaded.summary, loaded.assumptions) == ("a rule", ["a rule"])
    assert loaded.provenance["date"] == report.provenance["date"]


def test_saving_replaces_the_earlier_report_and_nothing_else(tmp_path):
    (out := tmp_path / "out").mkdir()
    for file in (out / "mine.csv", tmp_path / "outside.csv"):
        file.write_text("mine")
    judged(FAILED, Leaks=pd.DataFrame({"a": [1]})).save(out)
    saved = json.loads((out / "results.json").read_bytes())
    saved["provenance"]["files"].append("../outside.csv")
    (out / "results.json").write_text(json.dumps(saved))
    Report(title="No verdict", table=pd.DataFrame()).save(out)
    assert names(out) == {"mine.csv", "results.json", "report.html"}
    assert (tmp_path / "outside.csv").exists()


def test_a_save_that_fails_leaves_no_verdict(tmp_path, monkeypatch):
    write = results.write_atomically

    def full_disk(file, content):
        if file.suffix == ".xml":
            raise UlibError("No space")
        write(file, content)

    monkeypatch.setattr(results, "write_atomically", full_disk)
    with pytest.raises(UlibError):
        judged(MET).save(tmp_path)
    assert names(tmp_path) == set()


def status(*words):
    with pytest.raises(SystemExit) as end:
        main(list(words))
    return end.value.code


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("attack absent.npz --out out", set()),
        ("attack absent.npz --out=out --misspelt", set()),
        ("attack out/answers.npz --out out", {"answers.npz"}),
        ("fuzz absent.csv --target z --model absent:model --out out", {"answers.npz"}),
    ],
)
def test_a_failed_command_leaves_no_earlier_pass(tmp_path, monkeypatch, command, left):
    monkeypatch.chdir(tmp_path)
    report = judged(MET)
    report.provenance["files"] = ["answers.npz"]
    report.save("out")
    for name in ("answers.npz", "junit.xml"):
        (tmp_path / "out" / name).write_text("written by something else")
    assert status("attack", "--out", "out", "--help") == 0
    assert Report.load("out").verdict == "PASS"
    assert status(*command.split()) == 2
    assert names(tmp_path / "out") == {"junit.xml", *left}


def test_another_tools_results_are_not_removed(tmp_path):
    for name in ("results.json", "report.html", "report.md"):
        (tmp_path / name).write_text('{"provenance": {"files": ["report.md"]}}')
    assert status("attack", "absent.npz", "--out", str(tmp_path)) == 2
    assert len(names(tmp_path)) == 3
