"""A folder holds the files of one run. Those of an earlier run go, and nothing else does."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ulib.errors import UlibError

# Other tools use these names too, so each file says near its start that it is ours.
MARKS = {"report.md": "<!-- written by ulib -->", "junit.xml": '<testsuites name="ulib"'}


@contextmanager
def reserved(folder: Path, patience: float = 0) -> Iterator[None]:
    """Keep other processes' reports out of `folder`, or one run's LEAK could point at another's PASS.

    It waits up to `patience` seconds for the folder. The system frees the lock of a process that dies.
    """
    is_new = not folder.exists()
    # One lock for the whole process, since a command that holds it goes on to save its report.
    lock = FileLock(folder.resolve() / ".ulib.lock", is_singleton=True)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=patience)
    except Timeout:
        raise UlibError(
            f"Another audit is writing its report to {folder}. Give each audit its own folder, with --out."
        ) from None
    except OSError as error:
        raise UlibError(f"Cannot write to {folder}: {error.strerror}. Choose a writable folder.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release
            if lock.lock_counter == 1:
                Path(lock.lock_file).unlink()
        lock.release()
        if is_new:
            with suppress(OSError):  # it is not empty
                folder.rmdir()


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
