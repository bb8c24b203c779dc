"""The files and environment variables that a job read, so that its result is not reused once they change.

Python's audit hooks show the files that Python opens. A file that a compiled library opens by itself goes
unseen, and is left to the rehearsal.
"""

import hashlib
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, TypeVar

from ulib.fleet.fingerprint import is_users_file

Dependencies = dict[str, str]  # a digest for each "file PATH" and "variable NAME"
Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")

_LARGEST_HASHED = 16 << 20  # bytes; a larger file counts by its size and time
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
# Their variables choose threads, folders and logging. Some differ in a worker, or are set while it runs.
_PLUMBING = {
    *("ulib", "torch", "triton", "sklearn", "joblib", "loky", "threadpoolctl", "transformers"),
    *("huggingface_hub", "dask", "distributed", "ctypes", "subprocess", "multiprocessing"),
}
_WORKER_VARIABLES = ("OMP_", "MKL_", "OPENBLAS_", "LOKY_", "TORCHINDUCTOR_", "KMP_")
_ENVIRONMENT = type(os.environ)


@dataclass
class _Watch:
    started: int = field(default_factory=time.time_ns)
    seen: set[str] = field(default_factory=set)
    found: Dependencies = field(default_factory=dict)


_watches: list[_Watch] = []


def watched(
    function: Callable[[Shared, Job], Result], shared: Shared, job: Job
) -> tuple[Result, Dependencies]:
    """`function(shared, job)`, and the state in which it found each file and variable that it read."""
    _install_hook()
    watch = _Watch()
    environment = type(os.environ)
    _watches.append(watch)
    os.environ.__class__ = _WatchedEnvironment  # reading a variable raises no audit event
    try:
        return function(shared, job), watch.found
    finally:
        os.environ.__class__ = environment
        _watches.pop()


def present_state(names: Iterable[str]) -> Dependencies:
    return {name: _state(name) for name in names}


def _state(name: str) -> str:
    kind, _, subject = name.partition(" ")
    if kind == "variable":
        value = os.environ.get(subject)
        return "absent" if value is None else hashlib.sha256(os.fsencode(value)).hexdigest()
    try:
        status = Path(subject).stat()
        if not stat.S_ISREG(status.st_mode):
            return "no plain file"
        if status.st_size > _LARGEST_HASHED:
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(Path(subject).read_bytes()).hexdigest()
    except (OSError, ValueError):
        return "absent"


def _note(name: str, changed: int = 0) -> None:
    for watch in list(_watches):
        if name not in watch.seen:
            watch.seen.add(name)  # first, because hashing a file opens it again
            # A job may read back what it wrote, such as its best checkpoint.
            if not watch.started <= changed <= time.time_ns():
                watch.found[name] = _state(name)


@cache
def _install_hook() -> None:
    """An audit hook cannot be removed, so this one does nothing between jobs."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in ("open", "sqlite3.connect"):
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    if event == "open" and arguments[2] & _WRITING:
        return
    path = os.fsdecode(arguments[0])  # left relative, since the next run may start in another folder
    if path.endswith(".pyc") and Path(path).parent.name == "__pycache__" and Path(path).name.count(".") == 2:
        path = source_from_cache(path)
    if is_users_file(path) and not path.startswith(("/proc/", "/sys/", "/dev/")):
        _note(f"file {path}", _changed(path))


def _changed(path: str) -> int:
    try:
        return Path(path).stat().st_mtime_ns
    except (OSError, ValueError):
        return 0


class _WatchedEnvironment(_ENVIRONMENT):  # type: ignore[misc, valid-type]
    def __getitem__(self, name: str) -> str:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        reader = str(frame.f_globals.get("__name__")).partition(".")[0]
        if reader not in _PLUMBING and not str(name).startswith(_WORKER_VARIABLES):
            _note(f"variable {name}")
        return super().__getitem__(name)
