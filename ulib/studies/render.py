"""Executed chapters and the pages in `book/`, bound by jupyter-book."""

import html
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

import nbformat
import yaml
from nbformat import NotebookNode

from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.report import citations
from ulib.studies import catalog, explorer, links, overview, reading
from ulib.studies.abstract import with_abstract
from ulib.studies.catalog import STUDIES, title
from ulib.studies.edition import ChapterRun, anchors
from ulib.studies.execute import plain


def check_replaceable(site: Path) -> None:
    """Refuse, before any work, a folder that holds something other than an earlier book."""
    if site.exists() and not (site / ".buildinfo").exists() and (site.is_file() or any(site.iterdir())):
        raise UlibError(f"{site} is not a book that ulib built, so it stays. Choose another --out.")


def render(published: list[ChapterRun], current: list[ChapterRun], site: Path) -> Path:
    """Build the book of the edition and of this build's runs in `site`."""
    # A run that the edition lacks gets a page only where nothing else stands in for it.
    rerun = {one.chapter.study for one in current}
    shown = current + [one for one in published if one.published or one.chapter.study not in rerun]
    gathered = {
        "_findings.md": overview.findings_page(published),
        "_claims.md": overview.claims_page(published, current),
        "_contradicted.md": overview.claims_page(published, current, only_contradicted=True),
        "_glossary.md": overview.glossary_page(),
        "_explorer.md": explorer.page(),
        "references.bib": citations.bibliography(),
    }
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "book")
        built = Path(scratch, "_build", "html")
        _copy_pages(source, reading.figures(published))
        _add_chapters(source, shown)
        for name, text in gathered.items():
            (source / name).write_text(text, encoding="utf-8")
        command = [sys.executable, "-P", "-X", "utf8", "-c", "from jupyter_book.cli.main import main; main()"]
        command += ["build", str(source), "--path-output", scratch, "--warningiserror", "--keep-going", "-q"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if has_pages := (built / "index.html").exists():
            _add_downloads(built, shown)
            explorer.add_script(built)
            _replace(site, built)
    if done.returncode:
        log = plain(done.stderr).replace(scratch, "")
        faults = re.findall(r".*(?:WARNING|ERROR|CRITICAL).*", log)
        warnings = "\n".join(line.lstrip("/\\") for line in faults)
        where = f"\nThe pages, with these faults, are in {site}." if has_pages else ""
        raise UlibError(f"jupyter-book found faults in the book:\n{warnings or log}{where}")
    return site / "index.html"


def _copy_pages(source: Path, figures: dict[str, str]) -> None:
    book = catalog.ROOT / "book"
    for file in book.rglob("*"):
        if file.is_file() and file.suffix != ".ipynb":
            target = source / file.relative_to(book)
            target.parent.mkdir(parents=True, exist_ok=True)
            content = file.read_bytes()
            if file.suffix == ".md":
                content = links.for_book(content.decode(), figures).encode()
            target.write_bytes(content)


def _add_chapters(source: Path, shown: list[ChapterRun]) -> None:
    contents = yaml.safe_load((source / "_toc.yml").read_bytes())
    if added := [{"file": one.chapter.study} for one in shown if one.chapter.study not in STUDIES]:
        contents["parts"].insert(0, {"caption": "Your chapters", "chapters": added})
    figures = reading.figures(shown)
    for entry in (entry for part in contents["parts"] for entry in part["chapters"]):
        if runs := [one for one in shown if one.chapter.study == entry["file"]]:
            pages = _pages(runs)
            for name, (_, notebook) in pages.items():
                own = figures | {f"#{anchor}": f"#{anchor}" for anchor in anchors(notebook.cells)}
                links.rewrite(notebook, partial(links.for_book, figures=own))
                nbformat.write(notebook, source / f"{name}.ipynb")
            first, *others = ({"file": name, "title": listed} for name, (listed, _) in pages.items())
            entry |= first | {"sections": others} if others else {}
            _copy_linked(runs[0], source)
    (source / "_toc.yml").write_text(yaml.safe_dump(contents), encoding="utf-8")


def _pages(runs: list[ChapterRun]) -> dict[str, tuple[str, NotebookNode]]:
    """A study's chapter and then its pages of results, each with its name in the sidebar."""
    first, *others = runs
    pages = {}
    pointers = []
    for one in others:
        kind = "Published results" if one.published and not first.published else "Results"
        listed = f"{kind} on {one.dataset}" if one.dataset else kind
        pages[one.page] = listed, reading.results(one, f"{title(one.notebook)} ({kind.lower()})")
        pointers.append(f'<a href="{one.page}.html">{html.escape(listed.replace(kind, kind.lower(), 1))}</a>')
    pointer = f"See also the {', '.join(pointers)}." if pointers else ""
    builds = ([one for one in runs if one.published == stored] for stored in (False, True))
    across = next((overview.across(build) for build in builds if len(build) > 1), "")
    listed = title(first.notebook).removesuffix(f" on {first.dataset}") or first.page
    return {first.page: (listed, reading.chapter(first, pointer, across)), **pages}


def _add_downloads(built: Path, shown: list[ChapterRun]) -> None:
    """The download button gives the notebook as it ran, not as it was folded for the page."""
    for one in shown:
        executed = with_abstract(one.notebook, one.summary)
        links.rewrite(executed, links.for_lone_file)
        write_atomically(built / "_sources" / f"{one.page}.ipynb", nbformat.writes(executed).encode())


def _copy_linked(outcome: ChapterRun, source: Path) -> None:
    """The pictures and other files in a notebook's folder that its text links to."""
    folder = outcome.chapter.source.parent.resolve()
    prose = "\n".join(cell.source for cell in outcome.notebook.cells if cell.cell_type == "markdown")
    for link in re.findall(r"\]\(([^):\s]+)", prose):
        file = (folder / unquote(link)).resolve()
        if file.is_relative_to(folder) and file.is_file() and file.suffix not in (".ipynb", ".md"):
            name = file.relative_to(folder).as_posix()
            for spelling in {name, quote(name)}:  # MyST looks for a picture under its URL
                write_atomically(source / spelling, file.read_bytes())


def _replace(site: Path, built: Path) -> None:
    try:
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(built, site, dirs_exist_ok=True)
        (site / ".buildinfo").touch()
    except OSError as error:
        raise UlibError(f"Cannot write the book to {site}: {error}. Choose another --out.") from error
