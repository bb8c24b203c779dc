"""Costly results on disk, as named arrays under a hash of all that determines them."""

import hashlib
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from ulib.files import cache_folder, write_atomically

Arrays = dict[str, np.ndarray]
_DIGEST_BYTES = 32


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

    def put(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        payload = save({name: np.asarray(array, order="C") for name, array in arrays.items()})
        write_atomically(self._path(key), hashlib.sha256(payload).digest() + payload)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key
