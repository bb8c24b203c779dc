"""Editable copies of the notebooks, for a researcher or a class."""

import re
from pathlib import Path

import nbformat

from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.report.export import markdown_text
from ulib.report.glossary import TERMS
from ulib.studies import catalog, edition, links
from ulib.studies.catalog import STUDIES, prepare
from ulib.studies.parameters import tagged


def write_copies(folder: Path, scale: str, *, student: bool) -> None:
    """Write the notebooks, the pages that they link to and the Evidence files. Replace no other work."""
    evidence = sorted((edition.folder() / "evidence").glob("*.*"))
    contents = {folder / "evidence" / file.name: file.read_bytes() for file in evidence}
    book = catalog.ROOT / "book"
    for page in [*book.glob("*.md"), *book.glob("manual/*.md"), *book.glob("figures/*.svg")]:
        contents[folder / page.relative_to(catalog.ROOT)] = _copy_of(page, book).encode()
    for study in STUDIES:
        notebook = prepare(study, scale).notebook
        links.rewrite(notebook, links.for_copies)
        for cell in tagged(notebook, "solution") if student else []:
            cell.source, cell.metadata = "# Your solution", {}
        contents[folder / f"{study}.ipynb"] = (nbformat.writes(notebook) + "\n").encode()
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise UlibError(
                f"{path} exists and may hold your work, so nothing was written. Choose another folder."
            )
    for path, content in contents.items():
        write_atomically(path, content)


def _copy_of(page: Path, book: Path) -> str:
    """The page as plain Markdown, without the parts that only a build of the book fills in."""
    terms = "\n\n".join(f"### {term.name}\n\n{markdown_text(term.meaning)}" for term in TERMS)

    def fill(include: re.Match[str]) -> str:
        return terms if include[1] == "_glossary.md" else "*`ulib book --published` shows the results here.*"

    text = re.sub(r"```\{include\} (\S+)\n```", fill, page.read_text(encoding="utf-8"))
    return links.for_copied_page(text, "glossary.md" if page.parent == book else "../glossary.md")
