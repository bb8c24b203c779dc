"""Whatever is written down calls people by pseudonyms, unless their names are asked for."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeClassifier

import ulib
from ulib.cli import main
from ulib.report import Picture, Pseudonyms, Report, Rule, mention
from ulib.report.verdict import FAILED


def files_that_hold(text, folder):
    found = set()
    for file in folder.iterdir():
        content = file.read_bytes()
        if file.suffix == ".npz":
            with zipfile.ZipFile(file) as arrays:
                content = b"".join(map(arrays.read, arrays.namelist())).replace(b"\0", b"")
        if text.encode() in content:
            found.add(file.name)
    return found


@pytest.fixture(scope="module")
def audited():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=1500), "label": rng.integers(2, size=1500)})
    table["who"] = [f"Mustermann {number // 2}" for number in range(1500)]
    return ulib.audit(DecisionTreeClassifier, table, "identity", group="who", trainings=4)


def test_an_audit_saves_no_name_and_knows_who_is_who(audited, tmp_path):
    audited.save(tmp_path)
    assert files_that_hold("Mustermann", tmp_path) == set()
    saved = ulib.Evidence.load(tmp_path / "evidence.npz").person
    people = audited.who_is_who()
    assert [people[pseudonym] for pseudonym in saved] == audited.evidence.person.tolist()
    audited.save(tmp_path, names=True)
    assert "evidence.npz" in files_that_hold("Mustermann", tmp_path)


def test_pseudonyms_change_no_estimate(audited, tmp_path):
    saved = ulib.Evidence.load(audited.evidence.save(tmp_path / "evidence.npz"))
    pd.testing.assert_frame_equal(ulib.attack(saved).table, ulib.attack(audited.evidence).table)


def test_the_command_hides_the_names_in_a_file_that_has_them(audited, tmp_path, capsys):
    named = audited.evidence.save(tmp_path / "named.npz", names=True)
    with pytest.raises(SystemExit) as end:
        main(["attack", str(named), "--out", str(tmp_path / "out")])
    assert end.value.code == 1
    assert "Mustermann" not in capsys.readouterr().out
    assert files_that_hold("Mustermann", tmp_path / "out") == set()


def test_no_part_of_a_report_keeps_a_name(tmp_path):
    def draw():
        figure = Figure()
        figure.subplots().barh(["Kim Lee"], [1])
        return figure

    said = f"The model knows {mention('Kim')}, Kim Lee and kim@example.org."
    report = Report.from_rules(
        [Rule("people", "none", said, FAILED, said, accuses=True, remedy=said)],
        title="Audit",
        subject="model",
        summary=said,
        table=pd.DataFrame(),
        details={"People": pd.DataFrame({"person": ["Kim Lee", "Kim"]})},
        pictures=[Picture(said, draw)],
        parameters={"deleted": ["Kim Lee"]},
    )
    report.save(tmp_path)
    report.export(tmp_path)
    assert files_that_hold("Kim", tmp_path) | files_that_hold("kim@", tmp_path) == set()
    assert "Kim Lee" in str(report)
    with pytest.raises(AssertionError, match="person anon-2, anon-1 and anon-3"):
        report.assert_passed()


@pytest.mark.parametrize(
    ("people", "text", "hidden"),
    [
        ([17], f"17 rows are of {mention(17)}", "17 rows are of person anon-1"),
        (["Low"], "Low accuracy", "Low accuracy"),
        (["user_1", "user_12"], "user_12, user_1 and user_123", "anon-2, anon-1 and user_123"),
        (["anon-4", "Kim Lee"], "anon-4 and Kim Lee", "anon-4 and anon-5"),
    ],
)
def test_only_names_are_replaced(people, text, hidden):
    assert Pseudonyms(people).in_text(text) == hidden
