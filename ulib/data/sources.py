"""Finding a dataset's files: in `ULIB_DATA`, else downloaded once and verified."""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

from ulib.errors import UlibError
from ulib.files import cache_folder


class Source(NamedTuple):
    """A file's place under `ULIB_DATA`, its official address, and its checksum where one is published."""

    path: str
    url: str
    checksum: str | None = None


def fetch(source: Source) -> Path:
    """The file on this machine. A copy in `ULIB_DATA` is taken as it is, since it may be a subset."""
    own_folder = os.environ.get("ULIB_DATA")
    if own_folder and (own := Path(own_folder).expanduser() / source.path).is_file():
        return own
    target = cache_folder() / "data" / source.path
    try:
        return _download(source, target)
    except OSError as error:
        raise UlibError(
            f"Could not download {source.url} ({type(error).__name__}). Get that file another way, save it "
            f"as {Path(own_folder or 'FOLDER') / source.path}"
            + ("." if own_folder else ", and set ULIB_DATA=FOLDER.")
        ) from error
    except ValueError as error:
        raise UlibError(
            f"The file at {source.url} does not match its checksum, so it was not kept. Try again, or put a "
            f"copy that you trust at {source.path} under the folder ULIB_DATA."
        ) from error


def _download(source: Source, target: Path) -> Path:
    import pooch

    # With no published checksum, later reads are checked against that of the first download.
    record = target.with_name(target.name + ".sha256")
    checksum = source.checksum or (record.read_text() if record.is_file() else None)
    if checksum and target.is_file() and not pooch.hashes.hash_matches(target, checksum):
        warnings.warn(f"The cached {source.path} is damaged, and will be downloaded again.", stacklevel=2)
    pooch.get_logger().setLevel("WARNING")
    pooch.retrieve(source.url, checksum, target.name, target.parent, downloader=_stream)
    if checksum is None:
        record.write_text(pooch.file_hash(target))
    return target


def _stream(url: str, output_file: str, _pooch: object) -> None:
    import requests

    from ulib.report import progress

    megabyte = 2**20
    with requests.get(url, stream=True, timeout=30) as response, Path(output_file).open("wb") as file:
        response.raise_for_status()
        size = -(-int(response.headers.get("content-length", 0)) // megabyte) or None
        for chunk in progress(
            response.iter_content(megabyte), f"Downloading {url.rpartition('/')[2]} (MB)", size
        ):
            file.write(chunk)
