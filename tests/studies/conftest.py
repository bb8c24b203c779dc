import shutil
from typing import NamedTuple

import nbformat
import pytest
import yaml
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from ulib.cli import main
from ulib.studies import catalog

PARAMETERS = """\
dataset = "digits"  # données
methods = ["identity", "retrain"]  # what to compare
shadows = 4
rate = 0.1
show_examples = False"""

# What `publish` would write, without the seconds that importing pandas takes.
PUBLISH = """\
import json, os, pathlib

claim = dict(id="c", statement="a <b> c", source="Paper, 2", rule="r", published="0.9")
claim |= dict(ours=f"{shadows} on {dataset}", status="reproduced" if shadows > 4 else "inconclusive")
claim["figure"] = "gap"
results = dict(format=1, title="T", verdict=None, parameters={}, provenance={}, claims=[claim], table=[])
results["summary"] = f"Of {dataset}, <i>much</i> is left."
pathlib.Path(os.environ["ULIB_OUT"], "results.json").write_text(json.dumps(results))
pathlib.Path(os.environ["ULIB_OUT"], "evidence").mkdir()
pathlib.Path(os.environ["ULIB_OUT"], "evidence", f"{dataset}.npz").touch()
print(os.path.join(os.environ["ULIB_CACHE"], "store"))"""

# What `show(figure, "Read it so.", name=..., finding=...)` would display.
SHOW = """\
about = dict(name="{0}", finding=f"The {0} on {{dataset}} is <1.")
display({{"text/html": "<p id='{0}'></p>"}}, metadata={{"ulib": about}}, raw=True)
display({{"text/html": f"<p>{0} of {{dataset}}</p>", "text/plain": "Read it so."}}, raw=True)"""


class Ending(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def ulib(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder whose name has spaces and braces."""
    folder = tmp_path / "my {own} folder"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Ending(ending.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def write_study():
    """Write a notebook of a title, PARAMETERS and code cells, each a string or `(source, *tags)`."""

    def write(path, *cells):
        cells = [(PARAMETERS, "parameters"), *((cell,) if isinstance(cell, str) else cell for cell in cells)]
        code = [new_code_cell(source, metadata={"tags": tags}) for source, *tags in cells]
        prose = new_markdown_cell("# Toy study\n\nIs $a<b$?\n\n## The run")
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        metadata = {"kernelspec": kernel, "language_info": {"name": "python"}}
        nbformat.write(new_notebook(cells=[prose, *code], metadata=metadata), path)
        return path

    return write


@pytest.fixture
def toy_book(tmp_path, monkeypatch, write_study):
    """A checkout with the real configuration, one-line pages, and a toy notebook for every study."""
    root, real = tmp_path / "checkout", catalog.ROOT / "book"
    book = root / "book"
    for folder in (root / "notebooks", book / "manual", book / "chapters", book / "edition" / "evidence"):
        folder.mkdir(parents=True)
    (root / "pyproject.toml").touch()
    (book / "edition" / "evidence" / "small.npz").write_bytes(b"arrays")
    for name in ("_config.yml", "_toc.yml"):
        shutil.copy(real / name, book)
    shutil.copytree(real / "_ext", book / "_ext")
    (book / "index.md").write_text(
        "# Front\n\n```{include} _findings.md\n```\n\n[Go](../notebooks/ruli_games.ipynb)\n"
    )
    (book / "findings.toml").write_text(
        "".join(
            f'[[finding]]\nfigure = "{figure}"\nheadline = "A gap <1"\ncaveat = "It is a toy."\n'
            for figure in ("ruli_games#gap", "ruli_text#gap", "ruli_games#absent")
        )
    )
    for part in yaml.safe_load((book / "_toc.yml").read_text())["parts"]:
        for name in (entry["file"] for entry in part["chapters"]):
            if name in catalog.STUDIES:
                cells = [("print(shadows, 'models')", "plan"), PUBLISH, ("6 * 7", "solution", "hide-cell")]
                cells[1:1] = [(SHOW.format("toy"), "shared", "lesson"), (SHOW.format("gap"), "shared")]
                write_study(root / "notebooks" / f"{name}.ipynb", *cells)
            else:
                (book / f"{name}.md").write_text(f"# {name}\n")
    (book / "claims.md").write_text("# Claims\n\n```{include} _claims.md\n```\n")
    (book / "chapters" / "ruli_games.toml").write_text(
        "[laptop.parameters]\nshadows = 48\n"
        '[laptop.chapters.ten]\ntitle = "On ten"\nparameters = {dataset = "cifar10"}\n'
        '[laptop.chapters.hundred]\ntitle = "On a hundred"\nparameters = {dataset = "cifar100", rate = 1}\n'
    )
    monkeypatch.setattr(catalog, "ROOT", root)
    return root
