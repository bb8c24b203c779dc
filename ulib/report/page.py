"""A report as HTML: a page of its own, or a block in a notebook."""

import json
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple
from urllib.parse import quote

import pandas as pd
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape
from matplotlib.figure import Figure
from matplotlib.text import Text

from ulib.report import citations, methods, wording
from ulib.report.contents import Contents
from ulib.report.display import drawn_in_style, png, table_html
from ulib.report.glossary import TERMS, Term, terms_in
from ulib.report.stored import csv_name, plain
from ulib.report.verdict import MET, OTHER_RULES, RULES, Rule

_ROWS_SHOWN = 100


class _Table(NamedTuple):
    title: str
    shown: pd.DataFrame
    rows_left_out: int
    file: str
    folded: bool


class _Sentences:
    """Turns sentences into HTML. Code is set as code, and a term's first use shows its meaning."""

    def __init__(self, with_links: bool, files: Collection[str]) -> None:
        self.files = files
        self.with_links = with_links  # a notebook may hold several reports, whose anchors would clash
        self.unexplained = list(TERMS)

    def __call__(self, sentence: str) -> Markup:
        pieces = wording.CODE.split(sentence)  # text and code by turns
        return Markup().join(
            self._code(piece) if number % 2 else self._explained(piece) for number, piece in enumerate(pieces)
        )

    def _code(self, text: str) -> Markup:
        """The name of a file that is saved with the report leads to that file."""
        code = Markup("<code>{}</code>").format(text)
        if self.with_links and text in self.files:
            return Markup('<a href="{}">{}</a>').format(quote(text), code)
        return code

    def _explained(self, text: str) -> Markup:
        for term in self.unexplained:
            if found := re.search(term.pattern, text):
                self.unexplained.remove(term)
                link = Markup(' href="#{}"').format(_anchor(term)) if self.with_links else ""
                marked = Markup('<a class="term" title="{}"{}>{}</a>').format(term.meaning, link, found[0])
                return self._explained(text[: found.start()]) + marked + self._explained(text[found.end() :])
        return escape(text)


def report_html(report: Contents, *, whole_page: bool) -> str:
    figures = [drawn_in_style(picture.draw) for picture in report.pictures]
    tables = list(_tables(report))
    rules = _rules(report)
    paragraph = methods.paragraph(report)
    templates = Environment(loader=PackageLoader("ulib.report", "."), autoescape=True)
    prose = _Sentences(with_links=whole_page, files=report.provenance.get("files", []))
    templates.filters.update(prose=prose, table=table_html, answer=wording.answer, anchor=_anchor)
    return templates.get_template("report.html").render(
        report=report,
        whole_page=whole_page,
        decision=wording.decision(report),
        reasons=wording.further_reasons(report),
        rules=rules[:_ROWS_SHOWN],
        rules_left_out=len(rules) - _ROWS_SHOWN,
        pictures=[(png(figure), one.caption) for figure, one in zip(figures, report.pictures, strict=True)],
        tables=tables,
        terms=terms_in("\n".join(_texts(report, rules, figures, tables))),
        estimates=wording.readable_estimates(report.table),
        record=json.dumps(plain({"parameters": report.parameters, **report.provenance}), indent=2),
        methods=paragraph,
        sources=citations.cited_in(paragraph),
        latex=methods.as_latex(paragraph),
    )


def _rules(report: Contents) -> list[Rule]:
    """The deciding rule comes first, and then the others that are not met."""
    rules = wording.all_rules(report)
    return sorted(rules, key=lambda rule: (rule is not report.decided_by, rule.outcome == MET))


def _tables(report: Contents) -> Iterator[_Table]:
    for title, table in wording.readable_tables(report).items():
        if title != RULES:
            shown = table.head(0 if title in report.unshown else _ROWS_SHOWN)
            yield _Table(title, shown, len(table) - len(shown), csv_name(title), folded=title == OTHER_RULES)


def _texts(report: Contents, rules: list[Rule], figures: list[Figure], tables: list[_Table]) -> Iterator[str]:
    """Everything that the page says before it is unfolded."""
    yield from (report.title, report.summary, *report.reasons, *report.next_steps)
    yield from (*report.assumptions, *report.notes)
    for rule in rules:
        yield from (rule.question, rule.measured, rule.needs)
    for picture, figure in zip(report.pictures, figures, strict=True):
        yield picture.caption
        yield from (text.get_text() for text in figure.findobj(Text))
    for table in tables:
        if len(table.shown) and not table.folded:
            yield from (table.title, table.shown.to_csv(index=False))


def _anchor(term: Term) -> str:
    return "term-" + re.sub(r"\W+", "-", term.name.lower())
