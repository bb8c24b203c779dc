"""Links are written for the repository's layout. These functions rewrite them for every other place."""

import html
import re
from collections.abc import Callable, Mapping

from nbformat import NotebookNode

from ulib.report.glossary import TERMS

_PAGE = r"(?:\.\./)?book/[\w/]+\.md"
_CHAPTER = r"(?:\.\./notebooks/)?\w+\.ipynb"
# Only the book knows MyST's role: {term}`canary`, or {term}`canaries <canary>`.
_TERM_ROLE = re.compile(r"\{term\}`([^`<]+?)(?:\s*<([^`>]+)>)?`")
_TERM_LINK = re.compile(r"\[([^][]*)\]\((?:\.\./)*(?:book/)?glossary\.md#([^)\s]+)\)")
_TERM_NAMES = {term.name.lower(): term.name for term in TERMS}


def for_book(markdown: str, figures: Mapping[str, str]) -> str:
    """In the book, the chapters lie beside the front page. `figures` has the address of each named figure."""

    def to_figure(link: re.Match[str]) -> str:  # MyST knows no anchor that is in an output
        text, up, target = link.groups()
        return f'<a href="{up}{html.escape(figures[target])}">{text}</a>' if target in figures else link[0]

    markdown = _TERM_LINK.sub(_as_role, _terms_as_links(markdown, "glossary.md"))
    markdown = re.sub(r"(\]\((?:\.\./)*)\.\./(?:notebooks|book)/", r"\1", markdown)
    markdown = re.sub(r"\]\(book/(?=[^)\s]*\.md\b)", "](", markdown)  # as `for_copies` wrote them
    return re.sub(r"\[([^][]*)\]\(((?:\.\./)*)([^)\s]*#[^)\s]+)\)", to_figure, markdown)


def for_copies(markdown: str) -> str:
    """In a folder from `ulib init`, the notebooks lie at the top and the book's pages under `book`."""
    markdown = _terms_as_links(markdown, "book/glossary.md")
    return markdown.replace("](../book/", "](book/").replace("](../notebooks/", "](")


def for_copied_page(markdown: str, glossary: str) -> str:
    """The links of those pages to the notebooks, and to the `glossary` as seen from the page."""
    markdown = _terms_as_links(markdown, glossary)
    return re.sub(r"(\]\((?:\.\./)+)notebooks/", r"\1", markdown)


def for_lone_file(markdown: str) -> str:
    """A downloaded notebook or a report has no other chapter beside it, so such links become their text."""
    markdown = _TERM_ROLE.sub(r"\1", markdown)
    return re.sub(rf"\[([^][]*)\]\((?:{_PAGE}|{_CHAPTER})(?:#[\w%-]*)?\)", r"\1", markdown)


def rewrite(notebook: NotebookNode, how: Callable[[str], str]) -> None:
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = how(cell.source)


def _terms_as_links(markdown: str, glossary: str) -> str:
    def as_link(role: re.Match[str]) -> str:
        name = " ".join((role[2] or role[1]).split())
        return f"[{role[1]}]({glossary}#{_anchor(_TERM_NAMES.get(name.lower(), name))})"

    return _TERM_ROLE.sub(as_link, markdown)


def _as_role(link: re.Match[str]) -> str:
    names = {_anchor(name).lower(): name for name in _TERM_NAMES.values()}
    return f"{{term}}`{link[1]} <{names.get(link[2].lower(), link[2])}>`"


def _anchor(heading: str) -> str:
    """As JupyterLab makes it."""
    return heading.replace(" ", "-")
