"""Editable copies of the notebooks, for a researcher or a class."""

from pathlib import Path

import nbformat

from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.studies import edition
from ulib.studies.catalog import STUDIES, prepare
from ulib.studies.parameters import tagged


def write_copies(folder: Path, scale: str, *, student: bool) -> None:
    """Write each study's notebook, and the edition's Evidence files, replacing nothing that differs."""
    evidence = sorted((edition.folder() / "evidence").glob("*.*"))
    contents = {folder / "evidence" / file.name: file.read_bytes() for file in evidence}
    for study in STUDIES:
        notebook = prepare(study, scale).notebook
        for cell in tagged(notebook, "solution") if student else []:
            cell.source, cell.metadata = "# Your solution", {}
        contents[folder / f"{study}.ipynb"] = (nbformat.writes(notebook) + "\n").encode()
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise UlibError(
                f"{path} exists and may hold your work, so nothing was written. Choose another folder."
            )
    for path, content in contents.items():
        write_atomically(path, content)
