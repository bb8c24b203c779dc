"""The forms for a pull request and for CI, and a folder that holds one run."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

from ulib import Report, UlibError
from ulib.cli import main
from ulib.report import Estimate, results
from ulib.report.folder import reserved
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule
from ulib.studies.catalog import ROOT


def judged(*outcomes, name="a rule", **details):
    rules = [Rule(name, "≤ 1", "2", outcome, "why", accuses=True, remedy="mend it") for outcome in outcomes]
    table = pd.DataFrame([Estimate(1.0).row("auc")])
    texts = {"title": name, "subject": name, "summary": name, "assumptions": [name]}
    return Report.from_rules(rules, table=table, details=details, **texts)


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
    assert all("why" in one.text and "mend it" in one.text for one in suite.findall("*/failure"))


def test_the_example_for_github_actions_says_when_it_runs():
    example = re.search("```yaml\n(.*?)```", (ROOT / "book/manual/reports.md").read_text("utf-8"), re.S)
    assert set(yaml.load(example[1], yaml.BaseLoader)) == {"on", "jobs"}


@pytest.mark.parametrize("name", ["<b>a</b> | *b* `c` [d](e) &amp;", "# a", "1. a", "> a", "- a"])
def test_users_text_stays_text_and_records_stay_out(tmp_path, name):
    judged(FAILED, name=name, Records=pd.DataFrame({"who": ["a private name"]})).save(tmp_path)
    markdown, xml = ((tmp_path / file).read_text("utf-8") for file in ("report.md", "junit.xml"))
    inline = [token for token in MarkdownIt().enable("table").parse(markdown) if token.type == "inline"]
    ours = {"text", "code_inline", "strong_open", "strong_close"}
    assert {child.type for token in inline for child in token.children} <= ours
    lines = ["".join(child.content for child in token.children) for token in inline]
    assert [line.replace("`", "") for line in lines].count(name.replace("`", "")) == 3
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


def test_a_second_command_leaves_a_folder_in_use_alone(tmp_path):
    judged(FAILED).save(tmp_path)
    with reserved(tmp_path):
        command = [sys.executable, "-m", "ulib", "attack", "absent.npz", "--out", str(tmp_path)]
        second = subprocess.run(command, capture_output=True, text=True)
    assert second.returncode == 2 and "Another audit" in second.stderr
    assert Report.load(tmp_path).verdict == "LEAK"


def test_another_tools_results_are_not_removed(tmp_path):
    for name in ("results.json", "report.html", "report.md"):
        (tmp_path / name).write_text('{"provenance": {"files": ["report.md"]}}')
    assert status("attack", "absent.npz", "--out", str(tmp_path)) == 2
    assert len(names(tmp_path)) == 3
