"""The real book, built once: every notebook runs at quick scale, with its solutions."""

import re
from pathlib import Path

from ulib.report import Report
from ulib.studies import api, catalog


def test_the_quick_book_builds_offline_and_clean(ulib, empty_cache, monkeypatch):
    monkeypatch.delenv("ULIB_DATA", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    ending = ulib("book", "--workers", 2)
    assert ending.status == 0, ending.err

    front, claims = Path("_build/html/index.html").read_text(encoding="utf-8"), []
    for study in catalog.STUDIES:
        run = Path("_build/chapters", study)
        report, notebook = Report.load(run), catalog.read_notebook(run / f"{study}.ipynb")
        claims += [claim.id for claim in report.claims]
        assert len(report.table) and "seed" in report.parameters, study
        assert (run / f"{study}.ipynb").stat().st_size < 700_000, study
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert [output.text for output in outputs if output.get("name") == "stderr"] == [], study
        assert str(empty_cache) not in str(outputs) and str(catalog.ROOT) not in str(outputs), study
        assert Path(f"_build/html/{study}.html").read_text(encoding="utf-8").count("Show solution") == 3
    assert len(set(claims)) == len(claims) == front.count('<td data-label="This run">') > 0

    for page in Path("_build/html").rglob("*.html"):
        remote = re.findall(r'<(?:script|link|img)\b[^>]*(?:src|href)="https?:[^"]*', page.read_text("utf-8"))
        assert remote == [], page
    documented = Path("_build/html/manual/api.html").read_text(encoding="utf-8")
    assert [name for one in api.packages() for name in one.__all__ if f"<h3>{name}<" not in documented] == []
