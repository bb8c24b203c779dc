"""The book's machinery, on toy notebooks."""

import re
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from ulib.studies import book, catalog, edition, overview, render, run


@pytest.fixture
def rendered(monkeypatch):
    """What would have been rendered, for tests that need no pages."""
    shown = {}

    def remember(published, current, site):
        shown.update({outcome.chapter.name: outcome for outcome in published + current})
        return site / "index.html"

    monkeypatch.setattr(render, "render", remember)
    return shown


def text(path):
    return Path(path).read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_edition_is_stored_clean_and_stands_beside_a_new_run(toy_book, ulib, rendered, monkeypatch):
    stored = toy_book / "book" / "edition"
    (stored / "ruli_games_dropped").mkdir()
    (stored / "ruli_games_dropped" / "ruli_games.ipynb").touch()
    assert ulib("book", "--refresh-edition", "--chapter", "ruli_games").status == 0
    assert sorted(file.relative_to(stored).as_posix() for file in stored.rglob("*.*")) == [
        "evidence/cifar10.npz",
        "evidence/cifar100.npz",
        "evidence/small.npz",
        "ruli_games_hundred/results.json",
        "ruli_games_hundred/ruli_games.ipynb",
        "ruli_games_ten/results.json",
        "ruli_games_ten/ruli_games.ipynb",
    ]
    notebook = text(stored / "ruli_games_ten" / "ruli_games.ipynb")
    assert '"ULIB_CACHE' in notebook and "pytest-" not in notebook and "papermill" not in notebook

    settings = toy_book / "book" / "chapters" / "ruli_games.toml"
    settings.write_text(text(settings).replace("rate = 1", "rate = 2"))
    with monkeypatch.context() as patch:
        patch.delattr("ulib.studies.run.run")
        assert ulib("book", "--published").status == 0
    assert rendered["ruli_games_ten"].warning == ""
    assert "changed since" in rendered["ruli_games_hundred"].warning
    assert "no run" in rendered["ruli_text"].warning

    outcomes = [edition.stored(chapter) for chapter in book.choose("laptop", ["ruli_games"])]
    table = overview.claims_page(outcomes, outcomes[:1])
    cells = [re.sub(r"<.*?>|\s+", " ", cell).split() for cell in re.findall("<td.*?</td>", table, re.S)]
    assert [" ".join(cell) for cell in cells] == [
        "a &lt;b&gt; c Paper, 2: rule and figures Rule. r Edition, ten. 48 on cifar10 Published: 0.9 "
        "Edition, hundred. 48 on cifar100 Published: 0.9 This run, ten. 48 on cifar10 Published: 0.9",
        "reproduced ten reproduced hundred The notebook has changed since.",
        "reproduced ten",
    ]


@pytest.mark.slow
def test_a_refresh_removes_only_the_evidence_that_the_last_one_saved(toy_book, ulib, rendered):
    settings, run = toy_book / "book" / "chapters" / "ruli_text.toml", Path("_build/chapters/ruli_text")
    (run / "evidence").mkdir(parents=True)
    (run / "evidence" / "small.npz").touch()
    for dataset in ("old", "new"):
        settings.write_text(f'laptop.parameters.dataset = "{dataset}"')
        assert ulib("book", "--refresh-edition", "--chapter", "ruli_text").status == 0
    for folder in (run, edition.folder()):
        assert sorted(file.name for file in (folder / "evidence").iterdir()) == ["new.npz", "small.npz"]


def test_a_claim_is_contradicted_if_any_run_contradicts_it(toy_book):
    chapter = catalog.prepare("ruli_text", None)

    def run(**statuses):
        claims = [
            {"id": name, "statement": name, "ours": "1", "status": status, "fairness": f"<{status}>"}
            for name, status in statuses.items()
        ]
        return [edition.ChapterRun(chapter, chapter.notebook, claims, published=True)]

    first = run(alpha="reproduced", beta="inconclusive")
    table = overview.claims_page(
        first, run(alpha="not_reproduced", beta="reproduced"), only_contradicted=True
    )
    assert "alpha" in table and "beta" not in table and table.count("ulib-status") == 2
    assert "&lt;not_reproduced&gt;" in table and "&lt;reproduced&gt;" not in table
    assert overview.claims_page(first, [], only_contradicted=True) == "<p>No run contradicts a claim.</p>\n"


def test_one_statement_is_one_row_whatever_its_id_on_each_dataset(toy_book):
    runs = [
        edition.ChapterRun(
            one, one.notebook, [{"id": one.name, "statement": "Same.", "status": "reproduced"}]
        )
        for one in book.choose("laptop", ["ruli_games"])
    ]
    table = overview.across(runs)
    assert (table.count("Same."), table.count("ulib-status")) == (1, 2)


def test_the_claims_page_shows_marks_and_what_was_not_testable(toy_book):
    [chapter] = book.choose("quick", ["ruli_games"])
    claim = {"id": "a", "statement": "A", "ours": "1", "status": "not_testable", "marks": ["self-test"]}
    runs = [edition.ChapterRun(chapter, chapter.notebook, [claim], published=True)]
    assert ">not testable at this scale<" in overview.claims_page(runs, [])
    assert ">self-test<" in overview.claims_page(runs, [])
    assert "self-test" not in overview.claims_page(runs, [], only_contradicted=True)


@pytest.mark.slow
def test_pages_name_a_missing_extra_and_a_warning_fails_the_build(toy_book, ulib, monkeypatch):
    monkeypatch.setitem(catalog.EXTRAS, "ruli_text", ("an_absent_package", "text"))
    (toy_book / "book" / "closing.md").write_text("# Closing\n\n[Nowhere](absent.md)\n")
    ending = ulib("book", "--scale", "laptop", "--chapter", "ruli_games", "--chapter", "ruli_text")

    assert ending.status == 2 and ending.err.count("WARNING") == 1 and "closing.md:3" in ending.err
    assert 'pip install ".[text]"' in ending.out
    assert re.search(r"pip install .{1,6}\.\[text\]", text("_build/html/ruli_text.html"))
    assert "48 on cifar100" in text("_build/html/claims.html")
    assert 'href="ruli_games.html"><span class="std std-doc">Go' in text("_build/html/index.html")
    page = text("_build/html/ruli_games_hundred.html")
    assert "<title>On a hundred" in page and "Show solution" in text("_build/html/ruli_games.html")
    assert ulib("run", "ruli_text").status == 2


@pytest.mark.slow
def test_the_published_book_builds_and_owns_up_to_old_and_absent_runs(toy_book, ulib, write_study):
    chapter = catalog.prepare("ruli_text", edition.SCALE)
    run.run(chapter, Path("run"), {})
    edition.store(chapter, Path("run"))
    write_study(chapter.source, "'rewritten'")
    ending = ulib("book", "--published")

    assert ending.status == 0, ending.err
    assert "ruli_text: Its notebook or parameters have changed" in ending.out
    assert "first_audit: The edition has no run" in ending.out
    old, absent, claims = (
        text(f"_build/html/{name}.html") for name in ("ruli_text", "first_audit", "claims")
    )
    assert "have changed since this run" in old and "4 models" in old and "rewritten" not in old
    assert "has no run of this chapter" in absent and "The published run" not in absent
    assert "The notebook has changed since" in claims
    assert set(re.findall(r'lacks a run of <a href="(\w+)', claims)) == set(catalog.STUDIES) - {"ruli_text"}


@pytest.mark.slow
def test_a_study_is_one_chapter_and_every_link_leads_to_its_own_runs_figure(toy_book, ulib, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(render, "render", lambda published, current, site: site)
        assert ulib("book", "--refresh-edition", "--chapter", "ruli_games").status == 0

    def pages(*arguments):
        ending = ulib("book", *arguments)
        assert ending.status == 0, ending.err
        return {
            path.stem: BeautifulSoup(text(path), "html.parser") for path in Path("_build/html").glob("*.html")
        }

    def evidence(page, selector):
        """What stands after the anchor to which each link leads."""
        targets = (link["href"].split(".html#") for link in built[page].select(selector))
        return [built[name].find(id=anchor).find_next("p").text for name, anchor in targets]

    (toy_book / "book/manual/files.md").write_text("# Files\n\n[See](../../notebooks/ruli_games.ipynb#gap)")
    built = pages("--published")
    chapter, other = built["ruli_games"].article, built["ruli_games_hundred"].article
    assert chapter.select_one("h1 + blockquote").text.strip() == "Abstract. Of cifar10, <i>much</i> is left."
    assert "Of cifar100, <i>much" in other.select_one("h1 + blockquote").text
    assert "Across datasets" in chapter.text and "toy of cifar10" in chapter.text and chapter.select(".math")
    assert "The run" in other.text and "toy of" not in other.text and not other.select(".math, .tag_solution")
    open_code = [one.text for one in chapter.select(".cell_input") if not one.find_parent("details")]
    assert len(open_code) == 1 and 'name="toy"' in open_code[0]
    assert not chapter.find(id="gap").find_parent("details")
    both = ["gap of cifar10", "gap of cifar100"]
    assert evidence("ruli_games", "a.ulib-status") == evidence("claims", "a.ulib-status") == both
    downloaded = catalog.read_notebook(Path("_build/html/_sources/ruli_games_hundred.ipynb"))
    assert catalog.fingerprint(downloaded) == downloaded.metadata.ulib.fingerprint

    built = pages("--chapter", "ruli_games")
    assert evidence("claims", "a.ulib-status") == [*both, "gap of digits"]
    assert evidence("ruli_games", "a.ulib-status") == both
    assert [one.text for one in built["index"].select(".ulib-findings h3")] == ["A gap <1"]
    assert "It is a toy." in built["index"].select_one(".ulib-caveat").text
    assert evidence("index", ".ulib-findings a") == both[:1]
    assert '<a href="../ruli_games_ten.html#gap">See' in text("_build/html/manual/files.html")


def test_no_two_runs_share_a_page(toy_book, write_study):
    def runs(scale, *names):
        return [edition.ChapterRun(one, one.notebook, []) for one in book.choose(scale, list(names))]

    mine = catalog.prepare(str(write_study(toy_book / "ruli_text_edition.ipynb")), None)
    fresh = [*runs("laptop", "ruli_games_hundred", "ruli_text"), edition.ChapterRun(mine, mine.notebook, [])]
    published, current = edition.place(runs("laptop", "ruli_games", "ruli_text"), fresh)
    assert [one.page for one in current] == ["ruli_games", "ruli_text", "ruli_text_edition"]
    assert [one.page for one in published] == [
        "ruli_games_ten",
        "ruli_games_hundred_edition",
        "ruli_text_edition_edition",
    ]


@pytest.mark.slow
def test_one_failing_chapter_stops_those_beside_it(toy_book, ulib, write_study, rendered):
    write_study(
        toy_book / "notebooks" / "first_audit.ipynb", "import time; time.sleep(120); open('late', 'w')"
    )
    write_study(toy_book / "notebooks" / "vision_benchmarks.ipynb", "1 / 0")
    ending = ulib("book", "--workers", 2)
    assert ending.status == 2 and "vision_benchmarks stopped at cell 3" in ending.err
    assert not rendered and not Path("late").exists()


@pytest.mark.slow
def test_an_oversized_edition_is_refused(toy_book, ulib, monkeypatch):
    monkeypatch.setattr(edition, "MOST_BYTES", 1000)
    ending = ulib("book", "--refresh-edition", "--chapter", "ruli_games_ten")
    assert ending.status == 2 and "over its limit" in ending.err
    assert not (edition.folder() / "ruli_games_ten").exists()


def test_an_edition_with_examples_is_refused(toy_book, ulib):
    (toy_book / "book" / "chapters" / "ruli_text.toml").write_text("laptop.parameters.show_examples = true")
    assert "turn off show_examples in ruli_text" in ulib("book", "--refresh-edition").err


@pytest.mark.slow
def test_a_dry_run_gives_each_chapters_plan(toy_book, ulib):
    ending = ulib("book", "--scale", "laptop", "--chapter", "ruli_games_ten", "--dry-run")
    assert ending.out.strip() == "ruli_games_ten\n48 models"
    assert not list(Path().iterdir())


def test_somebody_elses_html_folder_is_kept(toy_book, ulib):
    Path("html").mkdir()
    Path("html/mine.html").touch()
    assert ulib("book", "--out", ".").status == 2
    assert [file.name for file in Path().rglob("*")] == ["html", "mine.html"]


@pytest.mark.slow
def test_a_readers_folder_makes_a_book(toy_book, ulib, write_study):
    assert ulib("init", "mine").status == 0
    for study in set(catalog.STUDIES) - {"ruli_text"}:
        Path("mine", f"{study}.ipynb").unlink()
    copy = Path("mine/ruli_text.ipynb")
    copy.write_text(text(copy).replace("shadows = 4", "shadows = 77").replace("Toy study", "Edited"), "utf-8")
    Path("mine/helper.py").write_text("word = 'nearby'")
    Path("mine/a sketch.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    cells = [
        new_code_cell("import helper; print(helper.word)"),
        new_markdown_cell("![Sketch](a%20sketch.svg)"),
    ]
    nbformat.write(new_notebook(cells=cells), "mine/my notes.ipynb")
    ending = ulib("book", "mine")

    assert ending.status == 0, ending.err
    claims, edited, added = (text(f"_build/html/{name}.html") for name in ("claims", "ruli_text", "my notes"))
    assert "<title>Edited" in edited and "77 models" in edited and "notebook in your folder" in edited
    assert (
        "<title>my notes" in added
        and "nearby" in added
        and Path("_build/html", unquote(re.search('src="(_images.*?)"', added)[1])).exists()
    )
    assert "Show code" in edited and "Show code" not in added
    assert "77 on digits" in claims and "Your chapters" in claims and "my%20notes.html" in claims


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "not a folder of notebooks"),
        (["mine", "--published"], "ulib's own notebooks"),
        (["mine", "--chapter", "note"], "Did you mean 'notes'?"),
        (["taken"], "already has a page named index"),
    ],
)
def test_a_bad_folder_is_refused_before_any_work(toy_book, ulib, write_study, arguments, message):
    for path in (Path("mine/notes.ipynb"), Path("taken/index.ipynb")):
        path.parent.mkdir()
        write_study(path)
    ending = ulib("book", *arguments)
    assert ending.status == 2 and message in ending.err and not Path("_build").exists()
