"""A link leads somewhere wherever its notebook ends up."""

import re
from pathlib import Path

import pytest

from ulib.studies import links
from ulib.studies.catalog import STUDIES, prepare, read_notebook


def prose(notebook):
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def local_targets(markdown):
    return re.findall(r"\]\(([\w./-]+\.(?:md|ipynb|svg))[#)]", markdown)


def test_every_link_in_a_folder_of_copies_leads_to_a_file(ulib):
    assert ulib("init", "class").status == 0
    texts = {file: prose(read_notebook(file)) for file in Path("class").glob("*.ipynb")}
    texts |= {file: file.read_text(encoding="utf-8") for file in Path("class").rglob("*.md")}
    targets = [file.parent / target for file, text in texts.items() for target in local_targets(text)]
    assert {".md", ".ipynb"} <= {target.suffix for target in targets}
    assert [target for target in targets if not target.is_file()] == []


@pytest.mark.parametrize("study", STUDIES)
def test_a_copy_links_in_the_book_as_its_study_does_and_alone_to_no_file(study):
    text = prose(prepare(study, None).notebook)
    assert links.for_book(links.for_copies(text), {}) == links.for_book(text, {})
    assert local_targets(links.for_lone_file(text)) == []


def test_a_term_leads_to_the_glossary_wherever_there_is_one(ulib):
    text = "Two {term}`shadows <shadow model>` and an {term}`AUC`."
    copied = links.for_copies(text)
    assert copied == "Two [shadows](book/glossary.md#shadow-model) and an [AUC](book/glossary.md#AUC)."
    assert links.for_book(copied, {}) == "Two {term}`shadows <shadow model>` and an {term}`AUC <AUC>`."
    assert links.for_lone_file(text) == links.for_lone_file(copied) == "Two shadows and an AUC."
    ulib("init", "class")
    assert "\n### shadow model\n" in Path("class/book/glossary.md").read_text(encoding="utf-8")


def test_a_lone_file_keeps_a_links_words_and_its_other_links():
    others = "[web](https://example.org/book/a.md) ![sketch](book/a.png) [below](#gap)"
    assert links.for_lone_file(f"[The ranking](../notebooks/a.ipynb#b) {others}") == f"The ranking {others}"
