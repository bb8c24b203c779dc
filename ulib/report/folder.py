"""A folder holds the files of one run. Those of an earlier run go, and nothing else does."""

import json
from collections.abc import Iterable
from pathlib import Path

from ulib.errors import UlibError

# Other tools use these names too, so each file says near its start that it is ours.
MARKS = {"report.md": "<!-- written by ulib -->", "junit.xml": '<testsuites name="ulib"'}


def report_files(folder: Path) -> list[Path]:
    """What ulib wrote there for the last report, whose `results.json` lists the files with other names."""
    names = [name for name, mark in MARKS.items() if mark.encode() in _content(folder / name)[:200]]
    try:
        provenance = json.loads(_content(folder / "results.json"))["provenance"]
        if "ulib" in provenance["versions"]:
            names += [*provenance.get("files", []), "report.html", "results.json"]
        return [folder / name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())]
    except (ValueError, KeyError, TypeError):
        return [folder / name for name in names if name in MARKS]


def clear_report(folder: Path, keep: Iterable[Path] = ()) -> None:
    """Remove the last report's files, but for those in `keep`."""
    kept = {file.resolve() for file in keep}
    for file in report_files(folder):
        try:
            if file.is_file() and file.resolve() not in kept:
                file.unlink()
        except OSError as error:
            raise UlibError(
                f"Cannot remove the earlier {file}: {error.strerror}. Choose another folder."
            ) from error


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
