"""The book's paragraphs and definitions as a script, for `scorer.js`.

Sphinx makes its excerpts by fetching each page, which a browser forbids in a book that was opened as a file.
"""

import json
from pathlib import Path

from docutils import nodes
from sphinx import addnodes


def _flat(node):
    return " ".join(node.astext().split())


def _definitions(page, tree):
    for glossary in tree.findall(addnodes.glossary):
        for item in glossary.findall(nodes.definition_list_item):
            meaning = _flat(item.next_node(nodes.definition))
            for term in item.findall(nodes.term):
                yield {"page": page, "term": _flat(term), "anchor": term["ids"][0], "meaning": meaning}


def _write(app, error):
    if error:
        return
    trees = {page: app.env.get_doctree(page) for page in sorted(app.env.found_docs)}
    paragraphs = {page: [_flat(one) for one in tree.findall(nodes.paragraph)] for page, tree in trees.items()}
    definitions = [one for page, tree in trees.items() for one in _definitions(page, tree)]
    script = f"const PARAGRAPHS = {json.dumps(paragraphs)};\nconst DEFINITIONS = {json.dumps(definitions)};\n"
    Path(app.outdir, "_static", "excerpts.js").write_text(script, encoding="utf-8")


def _load_on_search_page(app, page, template, context, tree):
    if page == "search":
        app.add_js_file("excerpts.js")


def setup(app):
    app.config.html_search_scorer = str(Path(__file__).with_name("scorer.js"))
    app.connect("html-page-context", _load_on_search_page)
    app.connect("build-finished", _write)
