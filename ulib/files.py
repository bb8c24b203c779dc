"""Where ulib keeps things, and how it writes them."""

import os
import uuid
from pathlib import Path

import platformdirs

from ulib.errors import UlibError


def cache_folder() -> Path:
    """The folder for trained models and downloads. It is always safe to delete."""
    return Path(os.environ.get("ULIB_CACHE") or platformdirs.user_cache_dir("ulib")).expanduser()


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file that is either whole or absent, even if the process is killed."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UlibError(
            f"Cannot write {path}: {error.strerror}. Choose a writable folder with space."
        ) from error


def check_writable(folder: Path) -> None:
    """Find out before costly work that its result could not be saved."""
    write_atomically(probe := folder / ".writable", b"")
    probe.unlink(missing_ok=True)
