import json
import re
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest

from ulib.report import Claim, Report
from ulib.studies.sweep import compare

STUDY = """\
import json, os, pathlib

print(shadows, file=open("ran", "a"), flush=True)
assert not pathlib.Path(f"fail{shadows}").exists()
rows = [dict(method=name, metric="auc", value=shadows / 10, low=0, high=1, status="ok") for name in methods]
results = dict(format=1, title="T", verdict="PASS", parameters={}, provenance={}, claims=[], table=rows)
pathlib.Path(os.environ["ULIB_OUT"], "results.json").write_text(json.dumps(results))"""


def report(value, rows, **more):
    table = pd.DataFrame([{"metric": "m", "value": 0.5, "status": "ok"} | row for row in rows])
    return Report(title="T", table=table, parameters={"rate": value, "derived": value, "same": 1}, **more)


@pytest.mark.slow
def test_a_sweep_resumes_gives_one_table_and_leaves_nothing_in_the_next_run(ulib, write_study):
    command = ("run", write_study("toy.ipynb", STUDY), "--out", "out")
    Path("fail8").touch()
    stopped = ulib(*command, "--sweep", "shadows", "6,7,8")
    assert stopped.status == 2 and "shadows=8 stopped at cell 3" in stopped.err
    assert not Path("out/results.json").exists()

    ending = ulib(*command, "--sweep", "shadows", "6, 7, 9")
    assert ending.status == 0 and "shadows=7 is kept" in ending.out, ending.err
    assert Path("ran").read_text().split() == ["6", "7", "8", "9"]
    assert sorted(one.name for one in Path("out/sweep").iterdir()) == [
        "1-shadows=6",
        "2-shadows=7",
        "3-shadows=9",
    ]
    results = json.loads(Path("out/results.json").read_bytes())
    assert [(row["shadows"], row["method"], row["value"]) for row in results["table"]] == [
        (count, method, count / 10) for count in (6, 7, 9) for method in ("identity", "retrain")
    ]
    assert results["parameters"]["shadows"] == [6, 7, 9] and results["reasons"][2] == "shadows=9: PASS"
    assert pd.read_csv("out/comparison.csv")["shadows=9"].tolist() == ["0.9 [0, 1]"] * 2
    assert Path("out/report.html").read_text(encoding="utf-8").count("<img") == 1
    pages = re.findall(r'<a href="(sweep/.*?)"', Path("out/report.html").read_text(encoding="utf-8"))
    assert [Path("out", unquote(page)).is_file() for page in pages] == [True] * 3

    assert ulib(*command).status == 0
    assert sorted(one.name for one in Path("out").iterdir()) == ["report.html", "results.json", "toy.ipynb"]


@pytest.mark.slow
def test_a_run_of_an_edited_notebook_is_not_kept(ulib, write_study):
    Path("fail7").touch()
    for comment in ("", "  # edited"):
        assert ulib("run", write_study("toy.ipynb", STUDY + comment), "--sweep", "shadows", "6,7").status == 2
    assert Path("ran").read_text().split() == ["6", "7", "6", "7"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "reading"),
    [
        ("mine/__init__.py", "import mine"),
        ("mine/data.csv", "open('mine/data.csv').read()"),
        ("mine/lazy.py", "import mine, subprocess, sys\nsubprocess.run([sys.executable, '-m', 'mine.lazy'])"),
    ],
)
def test_a_run_is_not_kept_once_a_file_that_it_read_has_changed(ulib, write_study, file, reading):
    Path("mine").mkdir()
    for name in ("fail7", "mine/__init__.py"):
        Path(name).touch()
    study = write_study("toy.ipynb", reading, STUDY)
    for content in ("1", "22"):
        Path(file).write_text(content)
        assert ulib("run", study, "--sweep", "shadows", "6,7").status == 2
    assert Path("ran").read_text().split() == ["6", "7", "6", "7"]


@pytest.mark.slow
def test_runs_are_not_compared_if_the_code_changed_between_them(ulib, write_study):
    Path("mine.py").write_text("edited = False")
    edit = (
        "import mine\nif not mine.edited:\n    print('edited = True', file=open('mine.py', 'w'), flush=True)"
    )
    command = ("run", write_study("toy.ipynb", edit, STUDY), "--sweep", "shadows", "6,7", "--out", "out")
    ending = ulib(*command)
    assert ending.status == 2 and "mine.py changed during the sweep" in ending.err
    assert not Path("out/results.json").exists()
    assert ulib(*command).status == 0
    assert Path("ran").read_text().split() == ["6", "7", "6"]


def test_a_sweep_says_when_its_parameter_made_no_difference():
    same = compare("rate", {f"rate={value}": report(value, [{}]) for value in (1, 2)})
    different = compare("rate", {f"rate={value}": report(value, [{"value": value}]) for value in (1, 2)})
    assert "no effect of rate" in same.reasons[0] and different.reasons == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shadow", "1,2"], "Did you mean 'shadows'?"),
        (["shadows", "1,many"], "takes a whole number"),
        (["shadows", "1"], "two or more values"),
        (["rate", "0.1,1e-1"], "each once"),
        (["shadows", "1,2", "-p", "shadows", "3"], "both set with -p and swept"),
        (["shadows", "1,2", "--sweep", "rate", "1,2"], "once"),
        (["value", "1,2"], "column of every result"),
    ],
)
def test_a_bad_sweep_stops_before_any_work(ulib, write_study, arguments, message):
    ending = ulib("run", write_study("toy.ipynb", STUDY), "--sweep", *arguments)
    assert ending.status == 2 and message in ending.err
    assert [file.name for file in Path().iterdir()] == ["toy.ipynb"]


@pytest.mark.slow
def test_a_dry_run_plans_each_value_even_of_a_list(ulib, write_study):
    write_study("toy.ipynb", ("print(len(methods))", "plan"))
    ending = ulib("run", "toy.ipynb", "--sweep", "methods", '[["a", "b"], ["c"]]', "--dry-run")
    assert ending.out.split() == ["methods=a,b", "2", "methods=c", "1"]


def test_a_studys_own_label_and_claims_are_kept():
    claim = Claim(
        id="c", statement="It leaks.", source="", rule="", published="", ours="", status="reproduced"
    )
    runs = {
        "rate=a,b": report(["a", "b"], [{"rate": 1}, {"rate": 2}], claims=[claim]),
        "rate=none": report(None, [{}], verdict="LEAK", summary="All of it."),
    }
    both = compare("rate", runs)
    assert both.table["rate"].tolist() == ["a,b", "a,b", "none"]
    assert both.table["study_rate"].tolist()[:2] == [1, 2] and len(both.details["Comparison"]) == 3
    assert both.reasons == ["rate=none: LEAK. All of it."]
    assert both.parameters == {"same": 1, "rate": [["a", "b"], None]}
    assert [(one.id, one.statement) for one in both.claims] == [("c@rate=a,b", "With rate=a,b: It leaks.")]


@pytest.mark.parametrize(("rows", "drawn"), [([], 0), ([{}], 1), ([{"n": n} for n in range(20)], 12)])
def test_the_figure_says_when_it_shows_a_part(rows, drawn, tmp_path):
    both = compare("rate", {f"rate={value}": report(value, rows) for value in (1, 2)})
    both.save(tmp_path)
    assert sum(len(one.draw().axes[0].get_yticks()) for one in both.pictures) == drawn
    assert any("first 12 of its 20" in one.caption for one in both.pictures) == (drawn == 12)
