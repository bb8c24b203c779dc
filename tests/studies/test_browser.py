"""A chapter of the edition, with the book's real theme and style, as a browser shows it."""

import runpy
import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from scipy.special import logit

from ulib.membership import Evidence, play
from ulib.studies.catalog import ROOT, read_notebook

HERE = Path(__file__).parent
FAULTS = (HERE / "layout_faults.js").read_text(encoding="utf-8")
CHAPTER = "ruli_text"
LEFT_KEY = "\ue012"  # in WebDriver

GLOSSARY = """\
# Course

```{glossary}
Adapter
  A few weights <b> trained in place of all of them.
```
"""

# The rules of a careless style sheet, and what each must be reported as.
PLANTED = {
    "article img { width: 200px !important; min-width: 0 !important }": "labels too small",
    ".ulib-figure { overflow: hidden !important } article img { min-width: 3000px !important }": (
        "figure cut off"
    ),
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
    shutil.copy(ROOT / "book" / "glossary.md", toy_book / "book")
    (toy_book / "book" / "course.md").write_text(GLOSSARY)
    ending = ulib("book", "--published")
    # The chapter's links to the real manual's headings lead nowhere here.
    assert all("xref_missing" in line for line in ending.err.splitlines() if "WARNING" in line), ending.err
    return Path("_build/html").resolve()


def test_the_reader_can_play_the_attacker_offline_and_print_a_still(toy_book, ulib):
    shutil.copytree(ROOT / "book" / "_static", toy_book / "book" / "_static")
    for name in ("identity", "retrain"):
        shutil.copy(ROOT / f"book/edition/evidence/cifar10_{name}.npz", toy_book / "book/edition/evidence")
    (toy_book / "book" / "be_the_attacker.md").write_text("# Play\n\n```{include} _explorer.md\n```\n")
    assert ulib("book", "--published").status == 0
    decisions = play(Evidence.load(ROOT / "book/edition/evidence/cifar10_retrain.npz"), "lira_online")
    exposed = (decisions.scores[0] >= logit(0.5995))[decisions.truth[0]].sum()

    with runpy.run_path(str(HERE / "browser.py"))["chromium"]() as browser:
        browser.open(Path("_build/html/be_the_attacker.html").resolve().as_uri(), 390)
        browser.click(".ulib-explorer option:nth-child(2)")
        browser.type(".ulib-explorer input", LEFT_KEY * 30)
        assert browser.text(".ulib-threshold") == "60%"
        assert browser.text(".ulib-explorer output").startswith(f"{exposed} of 400 deleted")
        assert browser.run("return document.querySelectorAll('.ulib-plot .point').length") == 800
        assert (browser.run(FAULTS), browser.errors()) == ([], [])

        still_is_shown = "return document.querySelector('.ulib-still').checkVisibility()"
        assert not browser.run(still_is_shown)
        browser.devtools("Emulation.setEmulatedMedia", media="print")
        assert browser.run(still_is_shown)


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

        check_a_tap_enlarges_a_figure(browser, page)
        check_a_wide_table_keeps_its_first_column(browser, page)
        check_a_definition_comes_first(browser, site)


def check_a_tap_enlarges_a_figure(browser, page):
    browser.open(page, 390)
    browser.click(".cell_output img")
    assert browser.run("return document.querySelector('dialog[open] img').width") > 2 * 390
    browser.click("dialog[open] button")
    assert not browser.run("return document.querySelector('dialog[open]')")


def check_a_wide_table_keeps_its_first_column(browser, page):
    browser.open(page, 390)
    browser.click(".ulib-table.ulib-scrolls")  # waits until one is marked
    first, second = browser.run("""
        const frame = document.querySelector('.ulib-table.ulib-scrolls');
        const cells = [...frame.querySelector('tr').cells];
        const places = () => cells.map((cell) => cell.getBoundingClientRect().x);
        const before = places();
        frame.scrollLeft = 20;
        return places().map((place, column) => before[column] - place).slice(0, 2)""")
    assert (first, second) == pytest.approx((0, 20), abs=2)


def check_a_definition_comes_first(browser, site):
    browser.open(f"{(site / 'search.html').as_uri()}?q=adapters")
    browser.text(f"#search-results li:has(a[href*={CHAPTER}])")  # waits for the results
    assert browser.text("#search-results li").startswith("Glossary: Adapter (A few weights <b> trained")
    assert browser.run("return document.querySelector('#search-results a').hash") == "#term-Adapter"
    assert "adapter" in browser.text(f"#search-results li:has(a[href*={CHAPTER}]) > span").lower()
    assert browser.errors() == []
