"""The rules that every chapter keeps, in its source and in its stored run."""

import ast
import re
from collections import Counter

import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbformat.v4 import new_markdown_cell

from ulib.report.export import latex_text
from ulib.studies import book, edition, overview
from ulib.studies.catalog import STUDIES, prepare
from ulib.studies.parameters import tagged

RUNS = [edition.stored(chapter) for chapter in book.choose(edition.SCALE, [])]
every_run = pytest.mark.parametrize("run", RUNS, ids=lambda run: run.chapter.name)


def sentences(text):
    return len(re.findall(r"(?<!\bal)(?<!\bvs)[.?!][\"')]?(?= \S|$)", text))


def test_sentences_are_counted():
    assert sentences("Grimes et al. (2024) give 0.5. Is it so? ℓ1-sparse has 0.7 [0.6, 0.8].") == 3


def test_every_run_is_of_todays_notebook():
    assert [run.chapter.name for run in RUNS if run.warning] == []


def test_new_words_keep_a_stored_run_and_new_code_outdates_it():
    chapter = prepare("first_audit", edition.SCALE)
    chapter.notebook.cells.insert(1, new_markdown_cell("Other words."))
    reworded = edition.stored(chapter)
    assert not reworded.warning and "verdict" in edition.anchors(reworded.notebook.cells)
    assert "Other words." in [cell.source for cell in reworded.notebook.cells]

    tagged(chapter.notebook, "lesson")[0].source += "\nx = 2 * x"
    recoded = edition.stored(chapter)
    assert recoded.warning and "Other words." not in [cell.source for cell in recoded.notebook.cells]


@every_run
def test_the_run_has_an_abstract(run):
    assert sentences(run.summary) == 3, run.summary


@every_run
def test_each_claim_leads_to_a_figure_and_each_refutation_was_fair(run):
    shown = edition.anchors(run.notebook.cells)
    assert [claim["id"] for claim in run.claims if claim.get("figure") not in shown] == []
    refuted = [claim for claim in run.claims if claim["status"] == "not_reproduced"]
    assert [claim["id"] for claim in refuted if not claim.get("fairness")] == []


@every_run
def test_the_run_states_a_finding_and_uses_no_anchor_twice(run):
    assert any(one["finding"] for one in edition.anchors(run.notebook.cells).values())
    names = Counter(name for cell in run.notebook.cells for name in edition.anchors([cell]))
    assert [name for name, count in names.items() if count > 1] == []


@every_run
def test_pdflatex_can_read_every_symbol_that_the_run_shows(run):
    outputs = [output for cell in run.notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert {sign for sign in latex_text(shown) if ord(sign) > 255} <= set("–‘’“”…")


@pytest.mark.parametrize("study", STUDIES)
def test_a_notebook_checks_its_parameters_before_its_plan_and_shows_a_lesson(study):
    notebook = prepare(study, None).notebook
    early = notebook.cells[: notebook.cells.index(tagged(notebook, "plan")[0])]
    code = (TransformerManager().transform_cell(cell.source) for cell in early if cell.cell_type == "code")
    calls = [node for source in code for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    assert any(ast.unparse(call.func).endswith("check_ranges") for call in calls)
    assert tagged(notebook, "lesson") and not tagged(notebook, "hide-input")


def test_the_front_page_finds_each_of_its_findings():
    findings = overview.findings(RUNS)
    assert [name for name, found in findings.items() if not found] == []
    assert len(findings) in (5, 6)


def test_the_front_pages_words_were_checked_against_todays_edition():
    findings = [found for found in overview.findings(RUNS).values() if found]
    assert [one["rests_on"] for one in findings] == [one["finding"] for one in findings], "see findings.toml"
