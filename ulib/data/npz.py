"""Opening an `.npz` file that may be damaged, too large, or hold pickles."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ulib.errors import UlibError

NO_OBJECTS = "Arrays of Python objects need pickle, which ulib never loads."


@contextmanager
def open_npz(file: Path, *, gigabytes: float, advice: str) -> Iterator[Mapping[str, np.ndarray]]:
    """The file's arrays, each read when asked for. Any failure within the block is blamed on the file."""
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist()) / 2**30
        if size > gigabytes:
            raise UlibError(
                f"{file} unpacks to {size:,.1f} GB, and the limit is {gigabytes} GB. Save fewer examples."
            )
        with np.load(file, allow_pickle=False) as saved:
            yield saved
    except UlibError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UlibError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise UlibError(f"Cannot read {file} ({error}). {advice}") from error
