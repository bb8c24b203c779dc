"""The rules that the stored notebooks, the manual and the lock file keep."""

import ast
import pkgutil
import re
import sys
import tomllib
import types
from importlib import import_module

import pytest
import yaml
from IPython.core.inputtransformer2 import TransformerManager
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ulib
from ulib.studies import book
from ulib.studies.catalog import ROOT, SCALES, STUDIES, prepare
from ulib.studies.parameters import declared, tagged

HOMES = ["ulib", *(f"ulib.{one.name}" for one in pkgutil.iter_modules(ulib.__path__) if one.ispkg)]
PACKAGES = [package for package in map(import_module, HOMES) if hasattr(package, "__all__")]
PAGES = [ROOT / "README.md", *sorted((ROOT / "book" / "manual").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not tested -->\n)^```python\n(.*?)^```", re.M | re.S)


def private_names(sources):
    """What `sources` take from ulib that is neither a public package nor in the `__all__` of one."""
    packages = {package.__name__: package.__all__ for package in PACKAGES}
    public = {
        *packages,
        "ulib.__version__",
        *(f"{home}.{name}" for home in packages for name in packages[home]),
    }
    nodes = [
        node for one in sources for node in ast.walk(ast.parse(TransformerManager().transform_cell(one)))
    ]
    used, bound = [], {"ulib": "ulib"}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            used += [prefix + alias.name for alias in node.names]
            bound |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute) and (home := bound.get(ast.unparse(node.value))) in packages:
            used.append(f"{home}.{node.attr}")
    return [name for name in used if name.partition(".")[0] == "ulib" and name not in public]


def test_private_names_are_noticed():
    imports = "from ulib.report import say, display\nimport ulib.files\nfrom ulib import report as r"
    found = private_names([imports, "ulib.attack, ulib.errors, r.show, r.results"])
    assert found == ["ulib.report.display", "ulib.files", "ulib.errors", "ulib.report.results"]


def test_every_notebook_is_a_study():
    assert {path.stem for path in (ROOT / "notebooks").glob("*.ipynb")} == set(STUDIES)


@pytest.mark.parametrize("study", STUDIES)
def test_a_notebook_keeps_the_books_form(study):
    notebook = prepare(study, None).notebook
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    private = private_names([cell.source for cell in code])
    assert [name for name in private if not name.startswith("ulib.studies.ledgers.")] == []
    assert notebook.cells[0].source.startswith("# ")
    assert "What you will learn" in "".join(cell.source for cell in notebook.cells[:3])
    assert tagged(notebook, "parameters") == code[:1] and "seed" in declared(notebook)
    assert 'find_spec("ulib")' in code[1].source
    assert len(tagged(notebook, "plan")) == 1
    assert ["hide-cell" in cell.metadata.tags for cell in tagged(notebook, "solution")] == [True] * 3


@pytest.mark.parametrize("scale", SCALES)
def test_every_scale_sets_parameters_that_exist(scale):
    assert {chapter.study for chapter in book.choose(scale, [])} == set(STUDIES)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert private_names(EXAMPLE.findall(text)) == []
    for example in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, example.start(1))  # so that a traceback names the page's line
        exec(compile(padding + example[1], str(page), "exec"), vars(module))


def test_the_lock_file_pins_every_dependency_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [
        *project["dependencies"],
        *(one for extra in project["optional-dependencies"].values() for one in extra),
    ]
    pins = [Requirement(line) for line in (ROOT / "requirements.lock").read_text().splitlines()]
    assert all(pin.url is None and re.fullmatch(r"==[\w.]+", str(pin.specifier)) for pin in pins)
    for need in map(Requirement, wanted):
        versions = [str(pin.specifier)[2:] for pin in pins if pin.name == canonicalize_name(need.name)]
        if need.name != project["name"]:
            assert versions and all(version in need.specifier for version in versions), (
                f"{need}: run make lock"
            )


def test_the_citation_is_of_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_bytes())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert (citation["version"], citation["license"]) == (ulib.__version__, project["license"])
