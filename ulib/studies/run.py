"""One run of a study, and the three files that it leaves."""

import json
import platform
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from threading import Event

import ulib
from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.studies.catalog import Chapter, require_extra, title
from ulib.studies.execute import execute
from ulib.studies.page import page
from ulib.studies.parameters import tagged, values

_ALWAYS = ("results.json", "report.html")


def run(chapter: Chapter, out: Path, environment: Mapping[str, str], cancelled: Event | None = None) -> None:
    """Write `STUDY.ipynb`, `report.html` and `results.json`. A failed run leaves only the first."""
    require_extra(chapter.study)
    executed = out / f"{chapter.study}.ipynb"
    if executed.exists() and executed.samefile(chapter.source):
        raise UlibError(f"The run would overwrite {chapter.source}. Choose another folder with --out.")
    write_atomically(executed, chapter.source.read_bytes())  # an unwritable folder shows before the work
    for stale in (*further_files(out), *_ALWAYS):
        (out / stale).unlink(missing_ok=True)
    chapter.notebook.metadata["ulib"] = {"scale": chapter.scale, "fingerprint": chapter.fingerprint}
    start = time.monotonic()
    # What the study publishes is held back until its last cell has run.
    with tempfile.TemporaryDirectory() as folder:
        notebook = execute(
            chapter.notebook, chapter.name, {**environment, "ULIB_OUT": folder}, executed, cancelled
        )
        found = (file.relative_to(folder).as_posix() for file in Path(folder).rglob("*") if file.is_file())
        further = sorted(set(found) - set(_ALWAYS))
        results = _results(chapter, Path(folder) / "results.json", further, time.monotonic() - start)
        for name in further:
            write_atomically(out / name, Path(folder, name).read_bytes())
    write_atomically(out / "report.html", page(notebook, chapter.name).encode())
    write_atomically(out / "results.json", results.encode())


def dry_run(chapter: Chapter, environment: Mapping[str, str]) -> str:
    """What the cell tagged `plan` shows: the work ahead, and its estimated time."""
    require_extra(chapter.study)
    notebook = chapter.notebook
    plans = tagged(notebook, "plan")
    if not plans:
        raise UlibError(f"{chapter.name} has no cell tagged 'plan', so a dry run has nothing to show.")
    del notebook.cells[notebook.cells.index(plans[0]) + 1 :]
    plan = execute(notebook, chapter.name, {**environment, "ULIB_OUT": ""}, None).cells[-1]
    shown = [one.get("text") or one.get("data", {}).get("text/plain", "") for one in plan.outputs]
    return "\n".join(text.rstrip() for text in shown)


def further_files(out: Path) -> list[str]:
    """What the run in `out` saved besides its three files. Anything else there is not ours to remove."""
    try:
        names = json.loads((out / "results.json").read_bytes())["provenance"]["files"]
        return [name for name in names if (out / name).resolve().is_relative_to(out.resolve())]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _results(chapter: Chapter, published: Path, further: list[str], seconds: float) -> str:
    versions = {"ulib": ulib.__version__, "python": platform.python_version()}
    results: dict = {"format": 1, "title": title(chapter.notebook) or chapter.name, "verdict": None}
    results |= {"parameters": {}, "provenance": {"versions": versions}, "claims": [], "table": []}
    if published.exists():
        results = json.loads(published.read_bytes())
    results["parameters"] |= values(chapter.notebook)
    results["provenance"] |= {"scale": chapter.scale, "files": further, "seconds": round(seconds, 1)}
    return json.dumps(results, allow_nan=False, ensure_ascii=False, indent=1, default=str) + "\n"
