"""A run's summary as a cell under the title. It is an output, so a fingerprint and a rerun leave it out."""

import copy

from nbformat import NotebookNode, from_dict

from ulib.report.export import abstract

_ABSTRACT, _OPENING = "ulib-abstract", "ulib-opening"  # the second holds what followed the title in its cell


def title_cell(notebook: NotebookNode) -> NotebookNode | None:
    prose = (cell for cell in notebook.cells if cell.cell_type == "markdown")
    return next((cell for cell in prose if cell.source.startswith("# ")), None)


def with_abstract(notebook: NotebookNode, summary: str) -> NotebookNode:
    notebook = without_abstract(notebook)
    if not summary:
        return notebook
    added = {_ABSTRACT: abstract(summary)}
    place = 0
    if cell := title_cell(notebook):
        place = notebook.cells.index(cell) + 1
        heading, _, rest = cell.source.partition("\n")
        if rest.strip():
            cell.source, added[_OPENING] = heading, rest
    for role, source in reversed(added.items()):
        metadata = {"ulib": role, "tags": ["abstract"] if role == _ABSTRACT else []}
        named = {"id": role} if notebook.nbformat_minor >= 5 else {}
        notebook.cells.insert(
            place, from_dict({"cell_type": "markdown", "metadata": metadata, "source": source, **named})
        )
    return notebook


def without_abstract(notebook: NotebookNode) -> NotebookNode:
    """A copy of the notebook as it was written."""
    notebook = copy.deepcopy(notebook)
    cells, notebook.cells = notebook.cells, []
    for cell in cells:
        if cell.metadata.get("ulib") == _OPENING and (heading := title_cell(notebook)):
            heading.source += f"\n{cell.source}"
        elif cell.metadata.get("ulib") != _ABSTRACT:
            notebook.cells.append(cell)
    return notebook
