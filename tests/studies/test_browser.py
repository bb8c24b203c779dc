"""A chapter of the edition, with the book's real theme and style, as a browser shows it."""

import runpy
import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

from ulib.studies.catalog import ROOT, read_notebook

HERE = Path(__file__).parent
FAULTS = (HERE / "layout_faults.js").read_text(encoding="utf-8")
CHAPTER = "ruli_text"

# The rules of a careless style sheet, and what each must be reported as.
PLANTED = {
    "article img { width: 3000px !important; max-width: none !important }": "figure cut off",
    ".ulib-table { overflow: visible !important } table { min-width: 3000px !important }": "table cut off",
    "span.math { display: inline-block !important; overflow: auto !important; height: 5px }": "scrollbar",
    "article .ulib-caption em { color: #555 !important }": "contrast",
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("chromedriver"), reason="needs a browser: apt install chromium chromium-driver"
    ),
]


@pytest.fixture
def site(toy_book, ulib):
    for folder in ("_static", f"edition/{CHAPTER}"):
        shutil.copytree(ROOT / "book" / folder, toy_book / "book" / folder)
    ending = ulib("book", "--published")
    # The chapter's links to the real manual's headings lead nowhere here.
    assert all("xref_missing" in line for line in ending.err.splitlines() if "WARNING" in line), ending.err
    return Path("_build/html").resolve()


def test_a_chapter_reads_well_and_its_buttons_work(site):
    page = (site / f"{CHAPTER}.html").as_uri()
    with runpy.run_path(str(HERE / "browser.py"))["chromium"]() as browser:
        for width in (1280, 390):
            for theme in ("light", "dark"):
                for address in ((site / "index.html").as_uri(), page):
                    browser.open(address, width, theme)
                    assert (browser.run(FAULTS), browser.errors()) == ([], []), (address, width, theme)

        for rule, fault in PLANTED.items():
            assert fault not in str(browser.run(FAULTS))
            browser.style(rule)
            assert fault in str(browser.run(FAULTS))

        browser.open(page)
        code = "return document.querySelector('.tag_hide-input pre').checkVisibility()"
        assert not browser.run(code)
        browser.click(".tag_hide-input summary")
        assert browser.run(code)
        download = browser.run("return document.querySelector('a.btn-download-source-button').href")
        assert read_notebook(Path(url2pathname(urlparse(download).path))).cells
        browser.run("window.print = () => { window.printed = true }")
        browser.click(".dropdown-download-buttons > button")
        browser.click(".btn-download-pdf-button")
        assert browser.run("return window.printed")

        browser.click(".bd-sidebar-primary .search-button__button")
        browser.type("dialog input[type=search]", "perplexity\n")
        browser.click(f"#search-results a[href*={CHAPTER}]")
        assert browser.run("return location.pathname").endswith(f"{CHAPTER}.html") and browser.errors() == []
