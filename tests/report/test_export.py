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
from ulib.report.citations import sources
from ulib.report.export import latex_table, markdown_table
from ulib.report.methods import as_latex

ODD = ["a|b", "*x* _y_ `z`", "<b>&amp;", "[a](b) ![c](d)", r"\input{x} \|", "5% $1 #2 ~~3~~ ^4", "tpr_at_1"]


def test_text_stays_text_in_markdown():
    table = pd.DataFrame({"a|b": [*ODD, "two\nlines"]})
    page = MarkdownIt().enable(["table", "strikethrough"]).render(markdown_table(table))
    cells = re.findall("<t[dh] .*?>(.*?)</t[dh]>", page)
    assert "<" not in "".join(cells) and list(map(html.unescape, cells)) == ["a|b", *ODD, "two lines"]


def test_a_table_in_both_forms():
    table = pd.DataFrame(
        {"n": [123456, 2], "ε": [0.123456, None]}, pd.Index(["[a_b]", "5% & \\x"], name="row")
    )
    heading, _, first, _ = (line.split("|")[1:-1] for line in markdown_table(table).splitlines())
    assert [cell.strip() for cell in heading + first] == ["row", "n", "ε", "[a_b]", "123456", "0.1235"]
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
    table = latex_table(pd.DataFrame({"x": [*ODD, "[1]", "ℓ1 ≥ −2 ± 3 × α → ½ ⅛ φ ●"]}), "A\n\n100% caption")
    table += as_latex(" ".join([*ODD, *(source.in_short for source in sources())]))
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-interaction=batchmode", "paper"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (tmp_path / "paper.log").read_text(errors="replace")[-2000:]


def test_the_methods_cite_what_the_table_holds_and_give_the_settings(tmp_path):
    table = pd.DataFrame([{"method": "scrub", "attack": "rmia", "metric": "auc", "status": "ok"}])
    parameters = {"seed": 7, "settings": {"my_lr": "5% <b>"}, "graph": ["a -> b"] * 99, "unset": None}
    Report(title="T", table=table, procedure="We looked (Cho, 2026).", parameters=parameters).save(tmp_path)
    Report.load(tmp_path).export(tmp_path)
    markdown, latex = ((tmp_path / f"methods.{kind}").read_text("utf-8") for kind in ("md", "tex"))
    assert markdown.startswith(
        "We looked (Cho, 2026). The results include SCRUB (Kurmanji et al., 2023), Online RMIA (Zarifzadeh "
        r"et al., 2024). The settings were seed = 7; settings.my_lr = 5% \<b>, and the longer ones in"
    )
    assert re.findall(r"<https.*/(.*)>", markdown) == ["3774748.3787661", "2302.09880", "2312.03262"]
    assert r"settings.my\_lr = 5\% $<$b$>$" in latex
    keys = ["ulib:cho2026", "ulib:kurmanji2023", "ulib:zarifzadeh2024"]
    assert re.findall(r"\\cite{(.*?)}", latex) == re.findall(r"\\bibitem{(.*?)}", latex) == keys


def test_a_source_is_cited_by_its_authors_and_year():
    cited = {source.key: source.in_short for source in sources()}
    assert cited["cho2026"] == "Cho, 2026"
    assert cited["weiss2022"] == "Weiss and Tonella, 2022"
    assert cited["carlini2019"] == "Carlini et al., 2019"
    assert cited["siddiqui2025"] == "Siddiqui et al., 2025"
    assert len(set(cited.values())) == len(cited)
    assert not [source.key for source in sources() if "others" in source.in_full]


def test_a_report_exports_every_figure_and_table(tmp_path):
    def draw():
        (figure := Figure()).subplots().set_title("cost in $ or \\$")
        return figure

    table = pd.DataFrame([{"metric": "auc", "value": 0.75, "low": 0.5, "high": 1, "status": "ok"}])
    details = {"Rows": pd.DataFrame({"id": [7]})}
    files = Report(title="T", table=table, details=details, pictures=[Picture("Read it.", draw)]).export(
        tmp_path
    )
    assert sorted(files) == sorted(tmp_path.iterdir()) and len(files) == 9
    pdf = (tmp_path / "figure_01.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
    assert ElementTree.parse(tmp_path / "figure_01.svg").getroot().tag.endswith("svg")
    assert re.findall(r"\w+", (tmp_path / "table_01.md").read_text()) == ["Id", "7", "Rows"]
    assert r"auc & 0.75 & 0.5 & 1 & ok \\" in (tmp_path / "table_02.tex").read_text()
