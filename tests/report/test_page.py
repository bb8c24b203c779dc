"""A report explains itself to someone who has not read the manual."""

import re

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.figure import Figure

from ulib.report import Estimate, Picture, Report, Rule
from ulib.report.glossary import TERMS, terms_in
from ulib.report.verdict import FAILED, MET


@pytest.fixture
def report():
    rules = [
        Rule("accuracy", "80%", "90%", MET, "", asks="Does the model still work?"),
        Rule("main", "under 0.55", "an AUC of 0.9", FAILED, "They show.", True, "Gone?", "Set `a=1`."),
    ]
    table = pd.DataFrame([Estimate(0.9).row("auc")])
    summary = "The model knows the canaries."
    return Report.from_rules(rules, title="Audit", subject="model.pt", summary=summary, table=table)


def page_of(report, folder):
    return BeautifulSoup(report.save(folder).read_text("utf-8"), "html.parser")


def test_every_form_opens_with_the_verdict_its_rule_and_the_next_step(report, tmp_path):
    page = page_of(report, tmp_path)
    opening = r"LEAK.*model\.pt.*knows the canaries.*Gone\?\W+No.*They show.*0\.9.*0\.55.*a=1"
    for form in (str(report), page.body.text, (tmp_path / "report.md").read_text("utf-8")):
        assert re.search(opening, form.partition("still work")[0], re.S)
    assert page.select_one(".opening code").text == "a=1"


def test_the_page_explains_the_terms_that_it_uses_and_no_others(report, tmp_path):
    page = page_of(report, tmp_path)
    assert [term.text for term in page.select(".terms dt")] == ["AUC:", "canary:"]
    assert [page.select_one(link["href"]).dt.text for link in page.select("a.term")] == ["canary:", "AUC:"]


def test_a_logarithmic_axis_shows_powers_and_not_their_tex(report):
    def draw():
        figure = Figure()
        figure.subplots().semilogy([1, 1000])
        return figure

    report.pictures = [Picture("", draw)]
    ticks = report.without_names().plot().axes[0].get_yticklabels()
    assert {(tick.get_text()[0], tick.get_parse_math()) for tick in ticks} == {("$", True)}


def test_the_glossary_is_in_order_and_finds_each_term_by_its_name():
    names = [term.name.lower() for term in TERMS]
    assert names == sorted(set(names))
    too_common = {"evidence", "shift"}  # these count only in a phrase
    assert {term.name for term in TERMS if term not in terms_in(term.name)} == too_common
