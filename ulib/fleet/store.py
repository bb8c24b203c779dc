"""Costly results on disk, as named arrays under a hash of all that determines them."""

import hashlib
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from safetensors.numpy import load, save

from ulib.errors import UlibError
from ulib.files import cache_folder, make_private, write_atomically

Arrays = dict[str, np.ndarray]
_DIGEST_BYTES = 32
_OURS = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{62}|\.[0-9a-f]{32}\.partial)")


class Entry(NamedTuple):
    """`dependencies` holds the state of each file and environment variable that the result came from."""

    what: str
    size: int
    time: float
    dependencies: Mapping[str, str] = {}


class Store:
    """An entry is a SHA-256 digest and a safetensors file, so damage shows and nothing is unpickled."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or cache_folder() / "store"

    def get(self, key: str) -> Arrays | None:
        """The entry, or None if it is absent or damaged."""
        try:
            content = self._path(key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if hashlib.sha256(payload).digest() == digest:
            return load(payload)
        warnings.warn(f"Cache entry {key[:12]} is damaged, and will be computed again.", stacklevel=2)
        self._path(key).unlink(missing_ok=True)
        return None

    def put(
        self, key: str, arrays: Mapping[str, np.ndarray], what: str, dependencies: Mapping[str, str] = {}
    ) -> None:
        payload = _as_bytes(arrays, {"what": what, "dependencies": json.dumps(dependencies)})
        make_private(self.folder)  # a model gives away the data that it was trained on
        write_atomically(self._path(key), hashlib.sha256(payload).digest() + payload, private=True)

    def entry(self, key: str) -> Entry | None:
        """What is known of an entry without loading it, or None if it is absent."""
        return _entry(self._path(key))

    def entries(self) -> list[Entry]:
        return [entry for entry in map(_entry, self._files()) if entry]

    def clear(self) -> None:
        """Delete the entries, and nothing else that the folder holds."""
        for file in self._files():
            try:
                file.unlink(missing_ok=True)
            except OSError as error:
                raise UlibError(f"Cannot delete {file}: {error.strerror}. Check who owns it.") from error
            with suppress(OSError):
                file.parent.rmdir()

    def _files(self) -> list[Path]:
        files = self.folder.glob("*/*")
        return [one for one in files if _OURS.fullmatch(f"{one.parent.name}/{one.name}") and one.is_file()]

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key


class Scratch:
    """A store in a file without a name, which no other process can open and which ends with this object."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._index: dict[str, tuple[int, Entry]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Scratch, ()

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def get(self, key: str) -> Arrays | None:
        if self._file is None or key not in self._index:
            return None
        start, entry = self._index[key]
        self._file.seek(start)
        return load(self._file.read(entry.size))

    def put(
        self, key: str, arrays: Mapping[str, np.ndarray], what: str, dependencies: Mapping[str, str]
    ) -> None:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        start = self._file.seek(0, os.SEEK_END)
        size = self._file.write(_as_bytes(arrays, {}))
        self._index[key] = start, Entry(what, size, time.time(), dependencies)

    def entry(self, key: str) -> Entry | None:
        return self._index[key][1] if key in self._index else None


def _as_bytes(arrays: Mapping[str, np.ndarray], labels: dict[str, str]) -> bytes:
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()}, labels or None)


def _entry(file: Path) -> Entry | None:
    """From the labels in the file's safetensors header, which follows its own length."""
    try:
        status = file.stat()
    except OSError:  # also if another run has just replaced it
        return None
    with suppress(OSError, ValueError, KeyError, TypeError), file.open("rb") as stream:
        length = int.from_bytes(stream.read(_DIGEST_BYTES + 8)[_DIGEST_BYTES:], "little")
        labels = json.loads(stream.read(min(length, 2**24)))["__metadata__"]
        dependencies = json.loads(labels.get("dependencies", "{}"))
        return Entry(str(labels["what"]), status.st_size, status.st_mtime, dependencies)
    return Entry("Unlabelled or unfinished", status.st_size, status.st_mtime)
