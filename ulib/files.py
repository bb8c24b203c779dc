"""Where ulib keeps things, and how it reads and writes them."""

import json
import os
import re
import uuid
from pathlib import Path

import platformdirs
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from ulib.errors import UlibError


def cache_folder() -> Path:
    """The folder for trained models and downloads. It is always safe to delete."""
    return Path(os.environ.get("ULIB_CACHE") or platformdirs.user_cache_dir("ulib")).expanduser()


def read_text(file: Path, *, limit: int, advice: str, encoding: str | None = None) -> str:
    """A user's text file of at most `limit` bytes, unpacked if its name says so, with `\\n` for line ends."""
    from bs4 import UnicodeDammit
    from pandas.io.common import get_handle

    try:
        with get_handle(file.absolute(), "rb", compression="infer", is_text=False) as opened:
            content = opened.handle.read(limit + 1)
    except Exception as error:  # each kind of compression has errors of its own
        raise UlibError(
            f"Cannot read {file}: {getattr(error, 'strerror', None) or error}. {advice}"
        ) from error
    if len(content) > limit:
        raise UlibError(f"{file.name} is too large: the limit is {limit >> 20:,} MB of text. {advice}")
    try:
        # Statistical detectors misjudge short tables, so the candidates are named: Unicode, then Windows.
        candidates = [json.detect_encoding(content), "cp1252"]
        if encoding:
            text = content.decode(encoding)
        else:
            text = UnicodeDammit(content or b"\n", candidates).unicode_markup or ""
    except (UnicodeError, LookupError) as error:
        raise UlibError(f"{file.name} cannot be read as {encoding} ({error}). Save it as UTF-8.") from error
    text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\x1a\x00"))
    if re.search("[\x00-\x08]", text):
        raise UlibError(f"{file.name} is not text in UTF-8, UTF-16 or Windows-1252. {advice}")
    return text


def make_private(folder: Path) -> None:
    """Create `folder` if need be, and let only its owner into it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    except OSError as error:
        raise UlibError(
            f"Cannot write {folder}: {error.strerror}. Choose a writable folder of your own."
        ) from error


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Write a file that is either whole or absent, even if the process is killed.

    Only its owner can read a `private` file.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(0o600 if private else 0o666)
            partial.write_bytes(content)
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UlibError(
            f"Cannot write {path}: {error.strerror}. Choose a writable folder with space."
        ) from error


# Windows cannot replace a file while another process, such as a chapter sharing the cache, has it open.
@retry(
    retry=retry_if_exception_type(PermissionError),
    wait=wait_fixed(0.1),
    stop=stop_after_attempt(30),
    reraise=True,
)
def _replace(partial: Path, path: Path) -> None:
    partial.replace(path)


def check_writable(folder: Path) -> None:
    """Find out before costly work that its result could not be saved."""
    write_atomically(probe := folder / ".writable", b"")
    probe.unlink(missing_ok=True)
