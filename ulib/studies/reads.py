"""The files that a run read, so that a sweep never sets old results beside those of changed code.

The kernel lists what Python opens. A file that a compiled library opens by itself goes unseen.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from ulib.files import cache_folder, write_atomically

LOG = "ULIB_READS"  # the variable that tells the kernel where to list them


def list_in(log: str) -> None:
    """In the kernel: from now on, add each file that is opened for reading to `log`."""
    listing = os.open(log, os.O_WRONLY | os.O_APPEND)
    seen = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            path = str(Path(os.fsdecode(arguments[0])).absolute())
            if path not in seen:
                seen.add(path)
                os.write(listing, f"{json.dumps(path)}\n".encode())

    sys.addaudithook(note)


class Reads:
    """What the run in `folder` read. The list names local paths, so it is kept in the cache."""

    def __init__(self, folder: Path) -> None:
        name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()
        self._record = cache_folder().absolute() / "sweeps" / f"{name}.json"

    @contextmanager
    def recording(self) -> Iterator[dict[str, str]]:
        """Give the variables for the run's kernel, and keep its list if the run ends well."""
        self._record.unlink(missing_ok=True)
        log = self._record.with_suffix(".log")
        write_atomically(log, b"")
        started = time.time_ns()
        try:
            yield {LOG: str(log)}
            opened = [Path(json.loads(line)) for line in log.read_bytes().splitlines()]
        finally:
            log.unlink(missing_ok=True)
        files = sorted({str(file) for file in _inputs(opened)})
        write_atomically(self._record, json.dumps({"started": started, "files": files}).encode())

    def still_hold(self) -> bool:
        """Whether the run was recorded, and nothing that it may have read has changed since it started."""
        if not self._record.exists():
            return False
        started, files = self._load()
        # A worker process may import a module that the kernel never did. It most likely lies beside one.
        folders = {Path.cwd(), *(file.parent for file in files if file.suffix == ".py")}
        neighbours = [module for folder in folders for module in folder.glob("*.py")]
        return not any(_has_changed(file, started) for file in [*files, *neighbours])

    def changed_modules(self) -> list[Path]:
        """The modules that the run imported, and that have been edited since it started."""
        if not self._record.exists():
            return []
        started, files = self._load()
        return [file for file in files if file.suffix == ".py" and _has_changed(file, started)]

    def _load(self) -> tuple[int, list[Path]]:
        record = json.loads(self._record.read_bytes())
        return record["started"], [Path(file) for file in record["files"]]


def _inputs(opened: Iterable[Path]) -> Iterator[Path]:
    """Leave out temporary files, and those that change by themselves. The cache checks its own models."""
    changing = (cache_folder().absolute(), Path("/proc"), Path("/sys"))
    for file in opened:
        if file.match("__pycache__/*.*.pyc") and file.name.count(".") == 2:
            file = Path(source_from_cache(str(file)))
        if not any(map(file.is_relative_to, changing)) and os.access(file, os.R_OK) and file.is_file():
            yield file


def _has_changed(file: Path, since: int) -> bool:
    try:
        status = file.stat()
    except OSError:
        return True
    return max(status.st_mtime_ns, status.st_ctime_ns) >= since  # a file that was moved here keeps its mtime
