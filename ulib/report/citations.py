"""The literature. `references.bib` is its one source, for reports and for the book."""

import functools
from importlib import resources
from typing import NamedTuple

from pybtex.database import Entry, parse_string
from pybtex.richtext import Text


class Citation(NamedTuple):
    """A paper. `cited_for` holds the methods, attacks and metrics that it introduced, by their names here."""

    key: str
    in_short: str  # as a sentence cites it: "Carlini et al., 2022"
    in_full: str
    address: str
    cited_for: list[str]


def bibliography() -> str:
    return resources.files("ulib.report").joinpath("references.bib").read_text("utf-8")


@functools.cache
def sources() -> tuple[Citation, ...]:
    """Every source, in alphabetical order."""
    entries = parse_string(bibliography(), "bibtex").entries
    return tuple(sorted(_source(key, entry) for key, entry in entries.items()))


def cited_in(text: str) -> list[Citation]:
    return [source for source in sources() if source.in_short in text]


def _source(key: str, entry: Entry) -> Citation:
    authors, fields = entry.persons["author"], entry.fields
    surnames = [" ".join(author.last_names) for author in authors]
    names = ", ".join(" ".join(author.bibtex_first_names + author.last_names) for author in authors)
    names = names.replace(", others", " et al.")  # BibTeX's mark for a shortened list
    is_whole = len(authors) <= 2 and "others" not in surnames
    in_short = " and ".join(surnames) if is_whole else f"{surnames[0]} et al."
    title = Text.from_latex(fields["title"]).render_as("text")
    return Citation(
        key=key,
        in_short=f"{in_short}, {fields['year']}",
        in_full=f"{names} ({fields['year']}). {title}.",
        address=fields["url"],
        cited_for=fields.get("keywords", "").replace(",", " ").split(),
    )
