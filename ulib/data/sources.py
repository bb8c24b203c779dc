"""Finding a dataset's files: in `ULIB_DATA`, else downloaded once and verified."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from ulib.errors import UlibError
from ulib.files import cache_folder

HUB = "https://huggingface.co/datasets"

Content = TypeVar("Content")


class Source(NamedTuple):
    """A file's place under `ULIB_DATA`, its official address, and its SHA-256 where that is known."""

    path: str
    url: str
    checksum: str | None = None


def fetch(source: Source, read: Callable[[Path], Content], what: str) -> Content:
    """What `read` makes of the file. A copy in `ULIB_DATA` needs no checksum, since it may be a subset."""
    folder = os.environ.get("ULIB_DATA")
    own = Path(folder or "FOLDER").expanduser() / source.path
    by_hand = f"save it as {own}" + ("." if folder else ", and set ULIB_DATA=FOLDER.")
    file = own if folder and own.is_file() else _download(source, by_hand)
    try:
        return read(file)
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        if file == own:
            raise UlibError(f"{file} is not {what}. Replace it with {source.url}.") from error
        file.unlink()
        raise UlibError(
            f"The download of {source.url} is not {what}, so it was not kept. Try again, or get that file "
            f"another way and {by_hand}"
        ) from error


def _download(source: Source, by_hand: str) -> Path:
    import pooch

    target = cache_folder() / "data" / source.path
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(source.url, source.checksum, target.name, target.parent, downloader=_stream)
    except (OSError, ValueError) as error:
        cause = type(error).__name__ if isinstance(error, OSError) else "it does not match its checksum"
        raise UlibError(
            f"Could not download {source.url} ({cause}). Try again, or get that file another way and "
            f"{by_hand}"
        ) from error
    return target


def _stream(url: str, output_file: str, _pooch: object) -> None:
    import requests

    from ulib.report import progress

    megabyte = 2**20
    with requests.get(url, stream=True, timeout=30) as response, Path(output_file).open("wb") as file:
        response.raise_for_status()
        size = -(-int(response.headers.get("content-length", 0)) // megabyte) or None
        title = f"Downloading {url.rpartition('/')[2]} (MB)"
        file.writelines(progress(response.iter_content(megabyte), title, size))
