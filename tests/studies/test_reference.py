"""The reference is made of docstrings, so they must exist, parse and be true."""

import doctest
import inspect
import io
import pkgutil
import re
from importlib import import_module

import pytest
from docutils.core import publish_doctree
from docutils.nodes import line_block
from sphinx.ext.napoleon import Config, GoogleDocstring

import ulib
from ulib.studies.catalog import ROOT

MAIN = ["audit", "audit_model", "plant", "verify", "attack", "fuzz", "coverage", "select_tests"]
HOMES = ["ulib", *(f"ulib.{one.name}" for one in pkgutil.iter_modules(ulib.__path__) if one.ispkg)]
EXPORTS = {
    f"{home.__name__}.{name}": getattr(home, name)
    for home in map(import_module, HOMES)
    for name in getattr(home, "__all__", [])
}
CALLABLE = [path for path, item in EXPORTS.items() if callable(item)]


def faults(docstring):
    """What docutils objects to. It takes the rows of a Markdown table for verse, without objecting."""
    text = str(GoogleDocstring(inspect.cleandoc(docstring), Config(napoleon_use_ivar=True)))
    text = re.sub(r"^\.\. \w+::", "", text, flags=re.M)  # napoleon writes directives that only Sphinx knows
    tree = publish_doctree(text, settings_overrides={"warning_stream": (warnings := io.StringIO())})
    return [*warnings.getvalue().splitlines(), *(node.astext() for node in tree.findall(line_block))]


@pytest.mark.parametrize("text", ["| a | b |\n| 1 | 2 |", "The least |x|.", "Two `row`s.", "A\n- b\n  c"])
def test_markdown_is_noticed(text):
    assert faults(f"Summary.\n\n{text}")


@pytest.mark.parametrize("path", CALLABLE)
def test_an_export_has_a_docstring_that_renders(path):
    item = EXPORTS[path]
    # Dataclasses and named tuples without a docstring get their signature as one.
    assert item.__doc__ and not item.__doc__.startswith(path.rpartition(".")[2] + "(")
    members = [one for name, one in vars(item).items() if name[0] != "_"] if inspect.isclass(item) else []
    code = [one for one in members if inspect.isroutine(one) or isinstance(one, property)]
    assert [fault for one in (item, *code) for fault in faults(one.__doc__ or "")] == []


def test_the_page_names_what_autodoc_cannot_find_alone():
    page = (ROOT / "book" / "manual" / "api.md").read_text(encoding="utf-8")
    assert re.findall(r"autofunction:: ulib\.(\w+)", page) == MAIN
    packages = {path.rpartition(".")[0] for path in EXPORTS} - {"ulib"}
    assert packages == set(re.findall(r"automodule:: (\S+)", page))
    by_hand = {*ulib.__all__, *(path.rpartition(".")[2] for path in EXPORTS if path not in CALLABLE)}
    assert by_hand - set(re.findall(r"\w+", page)) == set()


@pytest.mark.slow
@pytest.mark.parametrize("name", MAIN)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(
        getattr(ulib, name).__doc__, {"__name__": "__main__"}, name, None, 0
    )
    assert any(example.want for example in test.examples), "needs a >>> example that shows a result"
    assert (
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test).failed
        == 0
    )
