"""Costly results on disk, as named arrays under a hash of all that determines them."""

import hashlib
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from ulib.errors import UlibError
from ulib.files import cache_folder, write_atomically

Arrays = dict[str, np.ndarray]
_DIGEST_BYTES = 32
_OURS = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{62}|\.[0-9a-f]{32}\.partial)")


class Entry(NamedTuple):
    what: str
    size: int
    time: float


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

    def put(self, key: str, arrays: Mapping[str, np.ndarray], what: str) -> None:
        payload = save({name: np.asarray(array, order="C") for name, array in arrays.items()}, {"what": what})
        write_atomically(self._path(key), hashlib.sha256(payload).digest() + payload)

    def time(self, key: str) -> float | None:
        """When the entry was written, or None if it is absent."""
        with suppress(OSError):
            return self._path(key).stat().st_mtime
        return None

    def entries(self) -> list[Entry]:
        found = []
        for file in self._files():
            with suppress(FileNotFoundError):  # another run may be writing
                found.append(Entry(_what(file), file.stat().st_size, file.stat().st_mtime))
        return found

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


def _what(file: Path) -> str:
    """The label in an entry's safetensors header, which follows its own length."""
    with suppress(OSError, ValueError, KeyError, TypeError), file.open("rb") as stream:
        length = int.from_bytes(stream.read(_DIGEST_BYTES + 8)[_DIGEST_BYTES:], "little")
        return str(json.loads(stream.read(min(length, 2**24)))["__metadata__"]["what"])
    return "Unlabelled or unfinished"
