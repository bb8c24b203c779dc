"""Executed chapters and the pages in `book/`, bound by jupyter-book."""

import copy
import html
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

import nbformat
import yaml
from jinja2 import Environment, PackageLoader
from nbformat import NotebookNode

from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.report.claims import STATUSES
from ulib.studies import catalog
from ulib.studies.catalog import STUDIES, title
from ulib.studies.edition import Outcome
from ulib.studies.execute import plain
from ulib.studies.page import unbroken_intervals
from ulib.studies.parameters import tagged

_SCALES = {
    "quick": "small built-in data, to show the method in seconds. It is not a test of the papers.",
    "laptop": "data and models that fit two processor cores.",
    "paper": "the papers' own models and sizes.",
}


def check_replaceable(site: Path) -> None:
    """Refuse, before any work, a folder that holds something other than an earlier book."""
    if site.exists() and not (site / ".buildinfo").exists() and (site.is_file() or any(site.iterdir())):
        raise UlibError(f"{site} is not a book that ulib built, so it stays. Choose another --out.")


def render(shown: list[Outcome], published: list[Outcome], current: list[Outcome], site: Path) -> Path:
    """Build the book of `shown` in `site`. The other two lists are the columns of the table of claims."""
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "book"), Path(scratch, "_build", "html")
        _copy_pages(source)
        _add_chapters(source, shown)
        for name, only in {"_claims.md": False, "_contradicted.md": True}.items():
            text = claims_page(published, current, only_contradicted=only)
            (source / name).write_text(text, encoding="utf-8")
        command = [sys.executable, "-P", "-X", "utf8", "-c", "from jupyter_book.cli.main import main; main()"]
        command += ["build", str(source), "--path-output", scratch, "--warningiserror", "--keep-going", "-q"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if has_pages := (built / "index.html").exists():
            _replace(site, built)
    if done.returncode:
        log = plain(done.stderr).replace(scratch, "")
        faults = re.findall(r".*(?:WARNING|ERROR|CRITICAL).*", log)
        warnings = "\n".join(line.lstrip("/\\") for line in faults)
        where = f"\nThe pages, with these faults, are in {site}." if has_pages else ""
        raise UlibError(f"jupyter-book found faults in the book:\n{warnings or log[-3000:]}{where}")
    return site / "index.html"


def claims_page(published: list[Outcome], current: list[Outcome], *, only_contradicted: bool = False) -> str:
    """One table of every claim: the paper's figure, and the measurement and status of each run."""
    runs = {"Edition": published, "This run": current}
    runs = {name: outcomes for name, outcomes in runs.items() if any(one.claims for one in outcomes)}
    studies: dict[str, dict[str, list[dict]]] = {study: {} for study in STUDIES}
    studies |= {one.chapter.study: {} for one in current}
    for run, outcomes in runs.items():
        for outcome in outcomes:
            study = outcome.chapter.study
            variant = outcome.chapter.name.removeprefix(study).strip("_")
            for claim in outcome.claims:
                entry = claim | {"run": run, "variant": variant, "changed": bool(outcome.warning)}
                studies[study].setdefault(claim["id"], []).append(entry)
    for claims in studies.values() if only_contradicted else []:
        for key, entries in list(claims.items()):
            if all(entry["status"] != "not_reproduced" for entry in entries):
                del claims[key]
    missing = {one.chapter.study for one in published if not one.published}
    titles = {study: title(catalog.prepare(study, None).notebook) for study in STUDIES}
    titles |= {
        one.chapter.study: title(one.notebook) or one.chapter.study for one in current if not one.chapter.ours
    }
    templates = Environment(loader=PackageLoader("ulib.studies", "."), autoescape=True)
    template = templates.get_template("claims.html")
    # A blank line would end the HTML block in Markdown.
    table = template.render(runs=runs, studies=studies, titles=titles, missing=missing, statuses=STATUSES)
    return re.sub(r"\s*\n\s*", "\n", table).strip() + "\n"


def _copy_pages(source: Path) -> None:
    book = catalog.ROOT / "book"
    for file in book.rglob("*"):
        if file.is_file() and file.suffix != ".ipynb":
            target = source / file.relative_to(book)
            target.parent.mkdir(parents=True, exist_ok=True)
            content = file.read_bytes()
            target.write_bytes(_relink(content.decode()).encode() if file.suffix == ".md" else content)


def _relink(markdown: str) -> str:
    """Links are written for the repository's layout. In the book, the chapters lie beside the front page."""
    return re.sub(r"(\]\((?:\.\./)*)\.\./(?:notebooks|book)/", r"\1", markdown)


def _add_chapters(source: Path, shown: list[Outcome]) -> None:
    contents = yaml.safe_load((source / "_toc.yml").read_bytes())
    if added := [{"file": one.chapter.study} for one in shown if one.chapter.study not in STUDIES]:
        contents["parts"].insert(0, {"caption": "Your chapters", "chapters": added})
    for entry in (entry for part in contents["parts"] for entry in part["chapters"]):
        outcomes = [outcome for outcome in shown if outcome.chapter.study == entry["file"]]
        # The first chapter takes the study's name, so that a link to it holds at every scale.
        names = [entry["file"], *(outcome.chapter.name for outcome in outcomes[1:])]
        if names[1:]:
            entry["sections"] = [{"file": name} for name in names[1:]]
        for name, outcome in zip(names, outcomes, strict=False):
            nbformat.write(_for_reading(outcome), source / f"{name}.ipynb")
            _copy_linked(outcome, source)
    (source / "_toc.yml").write_text(yaml.safe_dump(contents), encoding="utf-8")


def _copy_linked(outcome: Outcome, source: Path) -> None:
    """The pictures and other files in a notebook's folder that its text links to."""
    folder = outcome.chapter.source.parent.resolve()
    prose = "\n".join(cell.source for cell in outcome.notebook.cells if cell.cell_type == "markdown")
    for link in re.findall(r"\]\(([^):\s]+)", prose):
        file = (folder / unquote(link)).resolve()
        if file.is_relative_to(folder) and file.is_file() and file.suffix not in (".ipynb", ".md"):
            name = file.relative_to(folder).as_posix()
            for spelling in {name, quote(name)}:  # MyST looks for a picture under its URL
                write_atomically(source / spelling, file.read_bytes())


def _for_reading(outcome: Outcome) -> NotebookNode:
    notebook = copy.deepcopy(outcome.notebook)
    imports = [cell for cell in notebook.cells if cell.cell_type == "code" and "\nuse_style()" in cell.source]
    folded = {
        "solution": tagged(notebook, "solution"),
        "the cost": tagged(notebook, "plan"),
        "imports": imports,
    }
    for what, cells in folded.items():
        for cell in cells:
            cell.metadata["tags"] = sorted({*cell.metadata.get("tags", []), "hide-cell"})
            cell.metadata["mystnb"] = {"code_prompt_show": f"Show {what}", "code_prompt_hide": f"Hide {what}"}
    for cell in notebook.cells:
        shown = [output.data for output in cell.get("outputs", []) if "data" in output]
        for data in shown:
            if "text/html" in data:
                data["text/html"] = unbroken_intervals(data["text/html"])
        if captions := [data.get("text/plain", "") for data in shown if "image/png" in data]:
            cell.metadata.setdefault("mystnb", {})["image"] = {"alt": " ".join(captions)}
    if not title(notebook):
        notebook.cells.insert(0, nbformat.v4.new_markdown_cell(f"# {outcome.chapter.study}"))
    prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    for cell in prose:
        cell.source = _relink(cell.source)
    heading, _, rest = prose[0].source.partition("\n")
    prose[0].source = f"{heading}\n\n{_notice(outcome)}\n\n{rest}"
    return notebook


def _notice(outcome: Outcome) -> str:
    parts = [] if outcome.chapter.ours else ['<p class="ulib-notice">From a notebook in your folder.</p>']
    if scale := outcome.notebook.metadata.get("ulib", {}).get("scale"):
        run = "The published run" if outcome.published else "Run"
        parts.append(f'<p class="ulib-notice">{run} at <code>{scale}</code> scale: {_SCALES[scale]}</p>')
    if outcome.warning:
        parts.append(f'<p class="ulib-notice ulib-warning">{html.escape(outcome.warning)}</p>')
    return "\n".join(parts)


def _replace(site: Path, built: Path) -> None:
    try:
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(built, site, dirs_exist_ok=True)
        (site / ".buildinfo").touch()
    except OSError as error:
        raise UlibError(f"Cannot write the book to {site}: {error}. Choose another --out.") from error
