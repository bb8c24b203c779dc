"""The published run, stored in `book/edition/CHAPTER/` as an executed notebook and its `results.json`."""

import base64
import copy
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from ulib.errors import UlibError
from ulib.files import cache_folder, write_atomically
from ulib.report.folder import report_files
from ulib.studies import catalog
from ulib.studies.abstract import with_abstract
from ulib.studies.catalog import Chapter, read_notebook, title
from ulib.studies.parameters import tagged, values

SCALE = "laptop"
MOST_BYTES = 20_000_000


@dataclass(frozen=True)
class ChapterRun:
    """A chapter as the book shows it, and what the reader must be told about it."""

    chapter: Chapter
    notebook: NotebookNode
    claims: list[dict[str, Any]]
    published: bool = False
    warning: str = ""
    summary: str = ""
    page: str = ""

    @property
    def dataset(self) -> str:
        """What tells it from the study's other runs, as its title spells that. Empty if there are none."""
        variant = self.chapter.name.removeprefix(self.chapter.study).strip("_")
        _, on, spelt = title(self.chapter.notebook).rpartition(" on ")
        return spelt if variant and on else variant


def place(
    published: list[ChapterRun], current: list[ChapterRun]
) -> tuple[list[ChapterRun], list[ChapterRun]]:
    """Give each run a page. A study's first, of this build if it has any, is its chapter and has its name."""
    runs = [*current, *published]
    pages = list[str]()
    taken = {one.chapter.study for one in runs}
    for one in runs:
        page = one.chapter.name if one.chapter.study in pages else one.chapter.study
        while page in taken and one.chapter.study in pages:
            page += "_edition"
        pages.append(page)
        taken |= {page, one.chapter.name}
    placed = [replace(one, page=page) for one, page in zip(runs, pages, strict=True)]
    return placed[len(current) :], placed[: len(current)]


def anchors(cells: Iterable[NotebookNode]) -> dict[str, dict[str, Any]]:
    """What `show` displayed under each name: its `finding`, and the figure or table by media type."""
    return {
        lead.metadata["ulib"]["name"]: {**lead.metadata["ulib"], **item.get("data", {})}
        for cell in cells
        for lead, item in pairwise(cell.get("outputs", []))
        if lead.get("metadata", {}).get("ulib", {}).get("name")
    }


def folder() -> Path:
    return catalog.ROOT / "book" / "edition"


def read_run(chapter: Chapter, run: Path, *, published: bool = False) -> ChapterRun:
    notebook = read_notebook(run / f"{chapter.study}.ipynb")
    results = json.loads((run / "results.json").read_bytes())
    summary = results.get("summary", "")
    if [cell.source for cell in _code(notebook)] != [cell.source for cell in _code(chapter.notebook)]:
        warning = "Its notebook or parameters have changed since this run, so a rerun may differ."
        return ChapterRun(chapter, notebook, results["claims"], published, warning, summary)
    notebook = with_abstract(_with_outputs(chapter.notebook, notebook), summary)
    return ChapterRun(chapter, notebook, results["claims"], published, summary=summary)


def _code(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _with_outputs(written: NotebookNode, executed: NotebookNode) -> NotebookNode:
    """Today's text around the outputs of the same code, so that rewording a chapter needs no new run."""
    notebook = copy.deepcopy(written)
    for cell, ran in zip(_code(notebook), _code(executed), strict=True):
        cell.outputs, cell.execution_count = ran.outputs, ran.execution_count
    notebook.metadata = executed.metadata
    notebook.metadata.setdefault("ulib", {})["fingerprint"] = catalog.fingerprint(written)
    return notebook


def stored(chapter: Chapter) -> ChapterRun:
    """The edition's run of a chapter."""
    if not (folder() / chapter.name / "results.json").exists():
        return ChapterRun(chapter, chapter.notebook, [], warning="The edition has no run of this chapter.")
    return read_run(chapter, folder() / chapter.name, published=True)


def check_refreshable(chapters: list[Chapter]) -> None:
    if not (catalog.ROOT / "pyproject.toml").exists():
        raise UlibError("The edition is part of the repository. Clone it, and run `make edition` there.")
    for chapter in chapters:
        catalog.require_extra(chapter.study)
        if values(chapter.notebook).get("show_examples"):
            raise UlibError(
                f"The edition may hold no dataset's examples: turn off show_examples in {chapter.name}."
            )


def store(chapter: Chapter, run: Path) -> None:
    """Put a finished run and its Evidence files in the edition, without this machine's paths."""
    notebook = nbformat.from_dict(_without_paths(read_notebook(run / f"{chapter.study}.ipynb")))
    results = _without_paths(json.loads((run / "results.json").read_bytes()))
    target = folder() / chapter.name
    contents = {
        target / f"{chapter.study}.ipynb": (nbformat.writes(notebook) + "\n").encode(),
        target / "results.json": (json.dumps(results, ensure_ascii=False, indent=1) + "\n").encode(),
        **{folder() / name: (run / name).read_bytes() for name in _evidence(run)},
    }
    for output in (output for cell in tagged(notebook, "cover") for output in cell.outputs):
        if image := output.get("data", {}).get("image/png"):
            contents[folder() / "cover.png"] = base64.b64decode(image)
    stale = {folder() / name for name in _evidence(target)} - contents.keys()
    others = {file for file in folder().rglob("*") if file.is_file()} - stale - contents.keys()
    size = sum(file.stat().st_size for file in others) + sum(map(len, contents.values()))
    if size > MOST_BYTES:
        raise UlibError(
            f"With {chapter.name} the edition would take {size / 1e6:.1f} MB, over its limit of "
            f"{MOST_BYTES / 1e6:.0f} MB. Show fewer or smaller figures. The run is kept in {run}."
        )
    for path, content in contents.items():
        write_atomically(path, content)
    for path in stale:
        path.unlink(missing_ok=True)


def remove_dropped(chapters: list[Chapter]) -> None:
    """Delete the runs of chapters that the book no longer has. Other files stay."""
    names = {chapter.name for chapter in chapters}
    for notebook in list(folder().glob("*/*.ipynb")):
        if notebook.stem in catalog.STUDIES and notebook.parent.name not in names:
            shutil.rmtree(notebook.parent)


def _evidence(run: Path) -> list[str]:
    names = [file.relative_to(run).as_posix() for file in report_files(run)]
    return [name for name in names if re.fullmatch(r"evidence/[^/]+\.npz", name)]


def _without_paths(item: Any) -> Any:
    places = {
        str(Path.home()): "~",
        tempfile.gettempdir(): "TMP",
        str(Path.cwd()): ".",
        str(catalog.ROOT): ".",
        sys.base_prefix: "PYTHON",
        sys.prefix: "PYTHON",
        str(cache_folder()): "ULIB_CACHE",
        str(Path(os.environ.get("ULIB_DATA", "")).expanduser()): "ULIB_DATA",
    }
    absolute = [place for place in places if Path(place).is_absolute() and Path(place).name]
    longest_first = "|".join(map(re.escape, sorted(absolute, key=len)[::-1]))
    pattern = re.compile(rf"(?<![\w.<])({longest_first})(?![\w-])")

    def clean(part: Any) -> Any:
        if isinstance(part, dict):
            return {
                key: one if key.startswith(("image/", "source")) else clean(one) for key, one in part.items()
            }
        if isinstance(part, list):
            return [clean(one) for one in part]
        return pattern.sub(lambda found: places[found[1]], part) if isinstance(part, str) else part

    return clean(item)
