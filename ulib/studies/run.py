"""One run of a study, and the three files that it leaves."""

import copy
import json
import platform
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event

import nbformat
from nbformat import NotebookNode

import ulib
from ulib.errors import UlibError
from ulib.files import check_writable, write_atomically
from ulib.report import Report
from ulib.report.folder import report_files
from ulib.report.methods import export_methods
from ulib.studies.abstract import with_abstract
from ulib.studies.catalog import Chapter, fingerprint, read_notebook, require_extra, title
from ulib.studies.execute import execute
from ulib.studies.page import page
from ulib.studies.parameters import tagged, values

_ALWAYS = ("results.json", "report.html")


def run(
    chapter: Chapter,
    out: Path,
    environment: Mapping[str, str],
    cancelled: Event | None = None,
    *,
    export: bool = False,
) -> None:
    """Write `STUDY.ipynb`, `report.html` and `results.json`. A failed run leaves only the first."""
    require_extra(chapter.study)
    executed = out / f"{chapter.study}.ipynb"
    if executed.exists() and executed.samefile(chapter.source):
        raise UlibError(f"The run would overwrite {chapter.source}. Choose another folder with --out.")
    if executed.exists() and "ulib" not in read_notebook(executed).metadata:
        raise UlibError(f"{executed} may hold your work, so it stays. Choose another folder with --out.")
    clear(out)
    chapter.notebook.metadata["ulib"] = _stamp(chapter.notebook, chapter.study) | {"scale": chapter.scale}
    write_atomically(executed, nbformat.writes(chapter.notebook).encode())
    start = time.monotonic()
    # What the study publishes is held back until its last cell has run.
    with tempfile.TemporaryDirectory() as folder:
        exported = str(Path(folder, "export")) if export else ""
        variables = {**environment, "ULIB_OUT": folder, "ULIB_EXPORT": exported}
        notebook = execute(chapter.notebook, chapter.name, variables, executed, cancelled)
        found = (file.relative_to(folder).as_posix() for file in Path(folder).rglob("*") if file.is_file())
        further = sorted(set(found) - set(_ALWAYS))
        seconds = time.monotonic() - start
        results = _results(chapter, Path(folder, "results.json"), [executed.name, *further], seconds)
        if "export/report/methods.md" in further:  # written again, now that the settings are known
            Path(folder, "results.json").write_bytes(results.encode())
            export_methods(Report.load(folder), Path(exported, "report"))
        for name in further:
            write_atomically(out / name, Path(folder, name).read_bytes())
    notebook = with_abstract(notebook, json.loads(results).get("summary", ""))
    write_atomically(executed, (nbformat.writes(notebook) + "\n").encode())
    write_atomically(out / "report.html", page(notebook, chapter.name).encode())
    write_atomically(out / "results.json", results.encode())


def dry_run(chapter: Chapter, environment: Mapping[str, str]) -> str:
    """What the cell tagged `plan` shows: the work ahead, and its estimated time."""
    plans = tagged(chapter.notebook, "plan")
    if not plans:
        raise UlibError(f"{chapter.name} has no cell tagged 'plan', so a dry run has nothing to show.")
    plan = _run_up_to(plans[0], chapter, environment)
    shown = [one.get("text") or one.get("data", {}).get("text/plain", "") for one in plan.outputs]
    return "\n".join(text.rstrip() for text in shown)


def check(chapter: Chapter, environment: Mapping[str, str]) -> None:
    """Run no further than the notebook's own check of its parameters, if it has one before its plan."""
    cells = chapter.notebook.cells
    plans = tagged(chapter.notebook, "plan")
    early = cells[: cells.index(plans[0]) + 1] if plans else []
    if checks := [cell for cell in early if cell.cell_type == "code" and "check_ranges(" in cell.source]:
        _run_up_to(checks[-1], chapter, environment)


def clear(out: Path, keep: Collection[Path] = ()) -> None:
    """Remove what earlier runs left in `out`, finished or not, but for the folders of a sweep in `keep`."""
    check_writable(out)
    for folder in {out, *(one for one in out.glob("sweep/[0-9]*-*") if one.is_dir())} - set(keep):
        for file in saved_files(folder):
            file.unlink(missing_ok=True)
            with suppress(OSError):  # the folders that this leaves empty
                for parent in file.relative_to(out).parents[:-1]:
                    (out / parent).rmdir()


def saved_files(out: Path) -> list[Path]:
    """A run that failed has no `results.json` to list its notebook, which is then known by its stamp."""
    files = set(report_files(out))
    for file in out.glob("*.ipynb"):
        with suppress(UlibError):
            notebook = read_notebook(file)
            if _stamp(notebook, file.stem).items() <= notebook.metadata.get("ulib", {}).items():
                files.add(file)
    return sorted(files)


def is_finished(chapter: Chapter, out: Path, *, export: bool) -> bool:
    """Whether `out` holds a whole run of this very notebook."""
    executed = out / f"{chapter.study}.ipynb"
    files = report_files(out)
    whole = executed in files and all(file.exists() for file in files)
    same = whole and fingerprint(read_notebook(executed)) == fingerprint(chapter.notebook)
    return same and (not export or (out / "export").exists())


def _run_up_to(cell: NotebookNode, chapter: Chapter, environment: Mapping[str, str]) -> NotebookNode:
    require_extra(chapter.study)
    notebook = copy.deepcopy(chapter.notebook)
    del notebook.cells[notebook.cells.index(cell) + 1 :]
    return execute(notebook, chapter.name, {**environment, "ULIB_OUT": ""}, None).cells[-1]


def _stamp(notebook: NotebookNode, study: str) -> dict[str, str | None]:
    return {"study": study, "fingerprint": fingerprint(notebook)}


def _results(chapter: Chapter, published: Path, further: list[str], seconds: float) -> str:
    versions = {"ulib": ulib.__version__, "python": platform.python_version()}
    results: dict = {"format": 1, "title": title(chapter.notebook) or chapter.name, "verdict": None}
    results |= {"parameters": {}, "provenance": {}, "claims": [], "table": []}
    if published.exists():
        results = json.loads(published.read_bytes())
    results["parameters"] |= values(chapter.notebook)
    results["provenance"].setdefault("versions", versions)  # by which a later run knows the files as ours
    results["provenance"] |= {"scale": chapter.scale, "files": further, "seconds": round(seconds, 1)}
    return json.dumps(results, allow_nan=False, ensure_ascii=False, indent=1, default=str) + "\n"
