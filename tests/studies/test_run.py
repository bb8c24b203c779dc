import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from ulib.report import Report
from ulib.studies.catalog import fingerprint, read_notebook

STUDY = """\
import os, sys, time
import pandas as pd
import mine
from ulib.report import Report, progress, publish, say

for _ in progress(range(3), "Train" + "ing"):
    time.sleep(1.1)
say(f"{mine.name} got <script>{methods} for $5 or $10")
row = dict(metric="auc", value=rate, low=0, high=1, status="ok")
seen = [sys.executable, os.environ["ULIB_WORKERS"], os.environ["ULIB_SCHEDULER"]]
publish(Report(title="Toy", table=pd.DataFrame([row]), provenance={"seen": seen}))"""

WITH_A_WORKER = """\
import os, pathlib, subprocess, sys, time

worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
pathlib.Path("partial").write_text(f"{os.getpid()} {worker.pid}")
os.replace("partial", "pids")"""


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def all_ended():
    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(running(int(pid)) for pid in Path("pids").read_text().split())


@pytest.mark.slow
def test_a_run_leaves_its_three_files(ulib, write_study, tmp_path, monkeypatch):
    foreign = tmp_path / "jupyter" / "kernels" / "python3"
    foreign.mkdir(parents=True)
    (foreign / "kernel.json").write_text('{"argv": ["absent"], "display_name": "x", "language": "python"}')
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setattr(sys.modules["ulib.report.progress"], "_SECONDS_BETWEEN_LOG_LINES", 0)
    Path("mine.py").write_text("name = 'my module'")
    write_study("toy.ipynb", STUDY)
    options = [
        "-p",
        "methods",
        "a,b",
        "-p",
        "rate=1e-3",
        "-p",
        "shadows",
        "-1",
        "--workers",
        3,
        "--scheduler",
        "s",
    ]
    ending = ulib("run", "toy.ipynb", *options, "--out", "{out}")

    assert ending.status == 0, ending.err
    report = Report.load("{out}")
    assert report.table["value"].tolist() == [0.001]
    assert (report.parameters["methods"], report.parameters["shadows"]) == (["a", "b"], -1)
    assert report.provenance["seen"] == [sys.executable, "3", "s"] and report.provenance["seconds"] > 1
    assert re.search(r"^toy \d\d:\d\d, cell 3/3, Training: .* [12]/3 ", ending.err, re.M)
    notebook = Path("{out}/toy.ipynb").read_text(encoding="utf-8")
    assert "Training" not in notebook and "papermill" not in notebook
    assert [one.output_type for one in read_notebook(Path("{out}/toy.ipynb")).cells[2].outputs] == [
        "display_data"
    ]
    page, mathjax = Path("{out}/report.html").read_text(encoding="utf-8").rsplit("</html>", 1)
    assert "my module got &lt;script&gt;['a', 'b'] for $5 or $10" in page and r"\(a&lt;b\)" in page
    assert "http" not in page and len(mathjax) > 1e6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "message", "traceback"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero", True),
        ("import ulib; raise ulib.UlibError('No such ' + 'method.')", "No such method.", False),
        ("raise SystemExit(0)", "SystemExit: 0", False),
        ("%no_such_magic", "UsageError: Line magic function `%no_such_magic` not found", False),
        ("def (", "SyntaxError: invalid syntax", False),
    ],
)
def test_a_failing_cell_is_named_and_leaves_only_the_notebook(ulib, write_study, cell, message, traceback):
    Report(title="Earlier", table=pd.DataFrame(), verdict="PASS").save("out")
    publish = "import os; open(os.environ['ULIB_OUT'] + '/results.json', 'w').write('{}')"
    ending = ulib("run", write_study("toy.ipynb", publish, cell, "'never'"), "--out", "out")

    assert ending.status == 2
    assert 'cell 4, under "The run"' in ending.err and message in ending.err
    assert ("Traceback" in ending.err) == traceback
    assert [file.name for file in Path("out").iterdir()] == ["toy.ipynb"]
    assert [len(cell.outputs) > 0 for cell in read_notebook(Path("out/toy.ipynb")).cells[2:]] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["toy.ipynb", "-p", "shadow", "8"], "Did you mean 'shadows'?"),
        (["toy.ipynb", "-p", "shadows", "many"], "takes a whole number"),
        (["toy.ipynb", "-p", "shadows", "--out", "out"], "lacks a value"),
        (["toy.ipynb", "--scale", "laptp"], "Did you mean 'laptop'?"),
        (["toy.ipynb", "--scale", "laptop"], "Only ulib's studies"),
        (["toy.ipynb", "--out", "."], "would overwrite"),
        (["toy.ipynb", "--out", "toy.ipynb/out"], "Cannot write"),
        (["toy.ipynb", "--dry-run"], "no cell tagged 'plan'"),
        (["ruli_game"], "Did you mean 'ruli_games'?"),
        (["absent.ipynb"], "Cannot read"),
        (["text.ipynb"], "not a Jupyter notebook"),
    ],
)
def test_bad_input_stops_before_any_work(ulib, write_study, arguments, message):
    write_study("toy.ipynb", "open('worked', 'w')")
    Path("text.ipynb").write_text("[1, 2")
    ending = ulib("run", *arguments)
    assert ending.status == 2 and message in ending.err and "Traceback" not in ending.err
    assert sorted(file.name for file in Path().iterdir()) == ["text.ipynb", "toy.ipynb"]


@pytest.mark.slow
def test_the_summary_stands_under_the_title_and_is_no_part_of_the_source(ulib, write_study):
    publishes = """\
import json, os
summary = f"{shadows} <b>models</b> cost $a$ or *more*."
results = dict(format=1, parameters={}, provenance={}, claims=[], summary=summary)
json.dump(results, open(os.environ["ULIB_OUT"] + "/results.json", "w"))"""
    source = read_notebook(write_study(Path("toy.ipynb"), publishes))
    assert ulib("run", "toy.ipynb", "--out", "first").status == 0
    assert ulib("run", "first/toy.ipynb", "-p", "shadows", 9, "--out", "second").status == 0
    first, second = (read_notebook(Path(out, "toy.ipynb")) for out in ("first", "second"))

    assert fingerprint(first) == fingerprint(source) != fingerprint(second)
    assert second.cells[0].source == "# Toy study" and second.cells[1].metadata.tags == ["abstract"]
    assert len(second.cells) == len(first.cells) == len(source.cells) + 2
    page = Path("second/report.html").read_text(encoding="utf-8").partition("</html>")[0]
    assert re.search(r"</h1>.* 9 &lt;b&gt;models&lt;/b&gt; cost \$a\$ or \*more\*\..*<h2>The run", page, re.S)
    assert page.count("Abstract") == 1


@pytest.mark.slow
def test_a_refused_parameter_is_one_line_and_stops_a_whole_sweep(ulib, write_study):
    check = "from ulib.report import check_ranges\ncheck_ranges(globals(), shadows=(3, 12))"
    write_study("toy.ipynb", check, ("", "plan"), "open('worked', 'w')")
    refusal = "Parameter 'shadows' must be at least 3 and at most 12, not 13.\n"
    assert ulib("run", "toy.ipynb", "-p", "shadows", 13)[::2] == (2, f"Error: toy: {refusal}")
    assert ulib("run", "toy.ipynb", "--sweep", "shadows", "3,13")[::2] == (2, f"Error: shadows=13: {refusal}")
    assert not Path("worked").exists()


@pytest.mark.slow
def test_a_dry_run_ends_at_the_plan(ulib, write_study):
    write_study("toy.ipynb", "print('before')", ("print(shadows, 'models')", "plan"), "open('worked', 'w')")
    assert ulib("run", "toy.ipynb", "--dry-run", "-p", "shadows", 9)[:2] == (0, "9 models\n")
    assert [file.name for file in Path().iterdir()] == ["toy.ipynb"]


@pytest.mark.slow
def test_any_notebook_gets_results_and_a_page_that_follows_its_tags(ulib, write_study):
    cells = [("1 / 0", "raises-exception"), ("'hid' + 'den'", "remove-cell"), ("6 * 7", "solution")]
    assert ulib("run", write_study("toy.ipynb", *cells)).status == 0
    assert len(read_notebook(Path("results/toy/toy.ipynb")).cells) == 5
    page = Path("results/toy/report.html").read_text(encoding="utf-8").partition("</html>")[0]
    assert re.findall("<summary>(.*?)<", page) == ["Parameters", "Code", "Solution"] and "hidden" not in page
    assert re.search("Solution.*42.*</details>", page, re.S) and "ZeroDivisionError" in page
    assert json.loads(Path("results/toy/results.json").read_bytes())["parameters"]["shadows"] == 4
    assert Report.load("results/toy").table.empty


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
def test_a_dead_kernel_is_reported_and_its_workers_end(ulib, write_study):
    ending = ulib("run", write_study("toy.ipynb", WITH_A_WORKER, "os._exit(9)"))
    assert ending.status == 2 and "cell 4" in ending.err and "Python died" in ending.err
    assert eventually(all_ended)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_client_leaves_no_process_behind(ulib, write_study, name):
    deaf = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"  # as some training libraries are
    write_study("toy.ipynb", WITH_A_WORKER.replace("\npathlib", f"\n{deaf}\npathlib") + "\ntime.sleep(120)")
    # A shell's background job starts with SIGINT ignored.
    start = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); from ulib.cli import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", start, "run", "toy.ipynb"], stderr=subprocess.PIPE
    ) as client:
        assert eventually(Path("pids").exists) and not all_ended()
        client.send_signal(getattr(signal, name))
        said = client.communicate(timeout=90)[1].decode()
    assert eventually(all_ended)
    assert [file.name for file in Path("results/toy").iterdir()] == ["toy.ipynb"]
    if name == "SIGINT":
        assert client.returncode == 130 and said.splitlines()[-1].startswith("Interrupted")
        assert "Traceback" not in said


@pytest.mark.slow
def test_a_folder_holds_one_run_and_whatever_is_the_users(ulib, write_study):
    saves = "import os; open(os.environ['ULIB_OUT'] + '/extra.csv', 'w').close()"
    assert ulib("run", write_study("first.ipynb", saves), "--out", "out").status == 0
    Path("out/backup.ipynb").write_bytes(Path("out/first.ipynb").read_bytes())
    write_study("out/mine.ipynb")
    mine = ["backup.ipynb", "mine.ipynb"]

    assert ulib("run", write_study("second.ipynb", "1 / 0"), "--out", "out").status == 2
    assert sorted(file.name for file in Path("out").iterdir()) == [*mine, "second.ipynb"]
    assert "may hold your work" in ulib("run", write_study("mine.ipynb"), "--out", "out").err
    assert ulib("run", write_study("third.ipynb"), "--out", "out").status == 0
    assert sorted(file.name for file in Path("out").iterdir()) == [
        *mine,
        "report.html",
        "results.json",
        "third.ipynb",
    ]


@pytest.mark.slow
def test_export_saves_what_the_notebook_shows(ulib, write_study):
    shows = """\
import matplotlib.pyplot as plt, pandas as pd
from ulib.report import Report, publish, show

show(plt.figure(), "Empty.")
for number in (1, 2):
    show(pd.DataFrame({"n": [number]}), "Counted.")
publish(Report(title="Toy", table=pd.DataFrame()))"""
    assert ulib("run", write_study("toy.ipynb", shows), "--export", "--out", "out").status == 0
    names = (
        "figure_01.pdf figure_01.svg figure_01.txt report table_01.md table_01.tex table_02.md table_02.tex"
    )
    assert sorted(file.name for file in Path("out/export").iterdir()) == names.split()
    assert "| 2 " in Path("out/export/table_02.md").read_text()
    assert "shadows = 4; rate = 0.1" in Path("out/export/report/methods.md").read_text()
    assert "export/report/table_01.tex" in Report.load("out").provenance["files"]
