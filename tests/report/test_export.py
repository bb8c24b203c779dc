import html
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from ulib.report import Picture, Report
from ulib.report.export import latex_table, markdown_table

ODD = ["a|b", "*x* _y_ `z`", "<b>&amp;", "[a](b) ![c](d)", r"\input{x} \|", "5% $1 #2 ~~3~~ ^4", "tpr_at_1"]


def test_text_stays_text_in_markdown():
    table = pd.DataFrame({"a|b": [*ODD, "two\nlines"]})
    page = MarkdownIt().enable(["table", "strikethrough"]).render(markdown_table(table))
    cells = re.findall("<t[dh]>(.*?)</t[dh]>", page)
    assert "<" not in "".join(cells) and list(map(html.unescape, cells)) == ["a|b", *ODD, "two lines"]


def test_a_table_in_both_forms():
    table = pd.DataFrame(
        {"n": [123456, 2], "ε": [0.123456, None]}, pd.Index(["[a_b]", "5% & \\x"], name="row")
    )
    assert markdown_table(table).splitlines()[:3] == [
        "| row | n | ε |",
        "| --- | --- | --- |",
        "| [a_b] | 123456 | 0.1235 |",
    ]
    assert latex_table(table, "x < 1").splitlines()[2:9] == [
        r"\caption{x $<$ 1}",
        r"\begin{tabular}{lll}",
        r"\toprule",
        r"row & n & $\varepsilon$ \\",
        r"\midrule",
        r"{[}a\_b] & 123456 & 0.1235 \\",
        r"5\% \& \textbackslash{}x & 2 & – \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_latex_compiles(tmp_path):
    table = latex_table(pd.DataFrame({"x": [*ODD, "[1]", "ℓ1 ≥ −2 ± 3 × α → ½"]}), "A\n\n100% caption")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-interaction=batchmode", "paper"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (tmp_path / "paper.log").read_text(errors="replace")[-2000:]


def test_a_report_exports_every_figure_and_table(tmp_path):
    def draw():
        (figure := Figure()).subplots().set_title("cost in $ or \\$")
        return figure

    table = pd.DataFrame([{"metric": "auc", "value": 0.75, "low": 0.5, "high": 1, "status": "ok"}])
    details = {"Rows": pd.DataFrame({"id": [7]})}
    files = Report(title="T", table=table, details=details, pictures=[Picture("Read it.", draw)]).export(
        tmp_path
    )
    assert sorted(files) == sorted(tmp_path.iterdir()) and len(files) == 7
    pdf = (tmp_path / "figure_01.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
    assert ElementTree.parse(tmp_path / "figure_01.svg").getroot().tag.endswith("svg")
    assert (tmp_path / "table_01.md").read_text() == "| id |\n| --- |\n| 7 |\n\nRows\n"
    assert r"auc & 0.75 & 0.5 & 1 & ok \\" in (tmp_path / "table_02.tex").read_text()
