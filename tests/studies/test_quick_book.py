"""The real book, built once: every notebook runs at quick scale, with its solutions."""

import re
import runpy
from pathlib import Path

import pytest

from ulib.report import Report
from ulib.studies import catalog

STRONGEST = {"ruli_games": "ruli_privacy", "ruli_text": "ruli_privacy", "vision_benchmarks": "lira_online"}


@pytest.mark.slow
def test_the_quick_book_builds_offline_and_clean(ulib, empty_cache, monkeypatch):
    monkeypatch.delenv("ULIB_DATA", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    ending = ulib("book", "--workers", 2)
    assert ending.status == 0, ending.err

    table = Path("_build/html/claims.html").read_text(encoding="utf-8")
    claims = []
    for study in catalog.STUDIES:
        run = Path("_build/chapters", study)
        report, notebook = Report.load(run), catalog.read_notebook(run / f"{study}.ipynb")
        claims += [claim.id for claim in report.claims]
        assert len(report.table) and "seed" in report.parameters, study
        assert (run / f"{study}.ipynb").stat().st_size < 2 * 700_000, study  # each figure as PNG and as SVG
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert [output.text for output in outputs if output.get("name") == "stderr"] == [], study
        assert str(empty_cache) not in str(outputs) and str(catalog.ROOT) not in str(outputs), study
        assert Path(f"_build/html/{study}.html").read_text(encoding="utf-8").count("Show solution") == 3
    assert len(set(claims)) == len(claims) == table.count('<td data-label="This run">') > 0

    for page in Path("_build/html").rglob("*.html"):
        remote = re.findall(r'<(?:script|link|img)\b[^>]*(?:src|href)="https?:[^"]*', page.read_text("utf-8"))
        assert remote == [], page
    documented = Path("_build/html/manual/api.html").read_text(encoding="utf-8")
    exported = runpy.run_path(str(Path(__file__).with_name("test_reference.py")))["EXPORTS"]
    names = {path.rpartition(".")[2] for path in exported}
    assert names - set(re.findall(r'id="ulib\.(?:\w+\.)?(\w+)"', documented)) == set()

    for study, attack in STRONGEST.items():
        table = Report.load(Path("_build/chapters", study)).table.query("metric == 'auc'")
        # The first row of each is the chapter's main experiment.
        auc = table[table["attack"] == attack].drop_duplicates("method").set_index("method")
        assert auc.loc["identity", "low"] > 0.55, f"{study} misses Identity's leak"
        assert auc.loc["retrain", "low"] < 0.5 < auc.loc["retrain", "high"], f"{study} accuses Retrain"
    first = Report.load("_build/chapters/first_audit")
    assert first.verdicts["identity"] == "LEAK" and "surely forgets, gets LEAK" not in first.summary
    games = Report.load("_build/chapters/ruli_games").table.query("targets == 'random'")
    verdicts = games.groupby("method")["verdict"].first()
    assert (verdicts["identity"], verdicts["retrain"]) == ("LEAK", "PASS")
