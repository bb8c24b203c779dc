"""A run arranged for a reader: a chapter with its code folded, its results alone, or its own report."""

import copy
import html
import re
from urllib.parse import quote

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from ulib.report.export import abstract
from ulib.studies import links
from ulib.studies.abstract import title_cell, without_abstract
from ulib.studies.catalog import STUDIES, title
from ulib.studies.edition import ChapterRun, anchors

_SCALES = {
    "quick": "small built-in data, to show the method in seconds. It is not a test of the papers.",
    "laptop": "data and models that fit two processor cores.",
    "paper": "the papers' own models and sizes.",
}
_INTERVAL = re.compile(r"(\[[-+−\d.%]+,) (?=[-+−\d.%]+\])")
_FOLDS = {"solution": "solution", "plan": "the cost", "parameters": "parameters"}


def chapter(outcome: ChapterRun, pointer: str, across: str) -> NotebookNode:
    """`pointer` leads to the study's other runs, and `across` is the section that compares them."""
    notebook = without_abstract(outcome.notebook)
    if across:
        exercises = (at for at, cell in enumerate(notebook.cells) if cell.source.startswith("## Exercises"))
        notebook.cells.insert(next(exercises, len(notebook.cells)), new_markdown_cell(across))
    _fold(notebook, code_too=outcome.chapter.study in STUDIES)
    return _finish(notebook, outcome, pointer)


def results(outcome: ChapterRun, heading: str) -> NotebookNode:
    """What is particular to this run: its outputs, each under its section's heading."""
    notebook = without_abstract(outcome.notebook)
    decisive = {claim.get("figure") for claim in outcome.claims}
    kept = [new_markdown_cell(f"# {heading}")]
    waiting = list[str]()
    for cell in notebook.cells:
        tags = _tags(cell)
        common = "shared" in tags and not decisive & anchors([cell]).keys()
        if cell.cell_type == "markdown":
            prose = re.sub(r"^```.*?^```", "", cell.source, flags=re.M | re.S)
            for line in re.findall(r"^##+ .*", prose, re.M):
                waiting = [*(one for one in waiting if one.index(" ") < line.index(" ")), line]
        elif "parameters" in tags:
            kept.append(cell)
        elif cell.get("outputs") and not common and not tags & {"solution", "plan", "remove-cell"}:
            cell.metadata["tags"] = ["remove-input"]
            kept += [*map(new_markdown_cell, waiting), cell]
            waiting = []
    notebook.cells = kept
    _fold(notebook, code_too=True)
    method = f'<a href="{outcome.chapter.study}.html">The chapter</a> explains the method.'
    return _finish(notebook, outcome, f"This page has its results only. {method}")


def report(executed: NotebookNode) -> NotebookNode:
    """The run as a page by itself, outside the book."""
    notebook = copy.deepcopy(executed)
    links.rewrite(notebook, links.for_lone_file)
    _fold(notebook, code_too=True)
    _tidy_outputs(notebook)
    return notebook


def figures(runs: list[ChapterRun]) -> dict[str, str]:
    """The address of each named figure, by how the repository links to it. A study's first run wins."""
    return {
        f"{one.chapter.study}.ipynb#{name}": f"{quote(one.page)}.html#{name}"
        for one in reversed(runs)
        for name in anchors(one.notebook.cells)
    }


def _tags(cell: NotebookNode) -> set[str]:
    return set(cell.metadata.get("tags", []))


def _fold(notebook: NotebookNode, *, code_too: bool) -> None:
    """Code that shows nothing joins the next folded cell, so that one control stands for both."""
    cells, notebook.cells, silent = notebook.cells, [], False
    for cell in (cell for cell in cells if "remove-cell" not in _tags(cell)):
        tags = _tags(cell)
        what = next((_FOLDS[tag] for tag in _FOLDS if tag in tags), "code")
        whole = bool(tags & {"solution", "plan"})
        folded = cell.cell_type == "code" and (whole or (code_too and not tags & {"lesson", "remove-input"}))
        if folded:
            if silent and not tags & {"solution", "parameters"}:
                cell.source = f"{notebook.cells.pop().source}\n\n{cell.source}"
            cell.metadata["tags"] = sorted({*tags, "hide-cell" if whole else "hide-input"})
            cell.metadata["mystnb"] = {"code_prompt_show": f"Show {what}", "code_prompt_hide": f"Hide {what}"}
        silent = folded and what == "code" and not cell.outputs
        notebook.cells.append(cell)


def _tidy_outputs(notebook: NotebookNode) -> None:
    """A figure's caption becomes its alternative text, and no table wraps inside an interval."""
    for cell in notebook.cells:
        shown = [output.data for output in cell.get("outputs", []) if "data" in output]
        for data in shown:
            if "ulib-table" in data.get("text/html", ""):
                data["text/html"] = _INTERVAL.sub(r"\1&nbsp;", data["text/html"])
        if captions := [data.get("text/plain", "") for data in shown if "image/png" in data]:
            cell.metadata.setdefault("mystnb", {})["image"] = {"alt": " ".join(captions)}


def _finish(notebook: NotebookNode, outcome: ChapterRun, pointer: str) -> NotebookNode:
    _tidy_outputs(notebook)
    if not title(notebook):
        notebook.cells.insert(0, new_markdown_cell(f"# {outcome.chapter.study}"))
    if cell := title_cell(notebook):
        heading, _, rest = cell.source.partition("\n")
        cell.source = "\n\n".join([heading, abstract(outcome.summary), _notice(outcome, pointer), rest])
    return notebook


def _notice(outcome: ChapterRun, pointer: str) -> str:
    parts = [] if outcome.chapter.ours else ["From a notebook in your folder."]
    if scale := outcome.notebook.metadata.get("ulib", {}).get("scale"):
        run = "The published run" if outcome.published else "Run"
        parts.append(f"{run} at <code>{scale}</code> scale: {_SCALES[scale]}")
    notice = f'<p class="ulib-notice">{" ".join([*parts, pointer])}</p>'
    if outcome.warning:
        notice += f'\n<p class="ulib-notice ulib-warning">{html.escape(outcome.warning)}</p>'
    return notice
