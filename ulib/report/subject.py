"""What a report calls the thing that was audited."""

import functools
import os
import re
from pathlib import Path


def subject_of(audited: object) -> str:
    """A short name for a file, folder, URL or object, which is safe to file.

    A URL loses its user, password and query. An absolute path loses its folders, which name the user.
    An object gives only the name of its function or class, since its `repr` may hold data or keys.
    """
    if isinstance(audited, functools.partial):
        return subject_of(audited.func)
    if not isinstance(audited, str | os.PathLike):
        name = getattr(audited, "__name__", None)
        if not isinstance(name, str):
            return type(audited).__name__
        return "an unnamed function" if name == "<lambda>" else name
    text = os.fsdecode(audited)
    scheme, is_url, rest = text.partition("://")
    if is_url:
        return f"{scheme}://{_without_credentials(rest)}"
    return Path(text).name if Path(text).is_absolute() else text


def _without_credentials(address: str) -> str:
    # urlsplit would take a password that holds a "/" or a "#" for the host and the path.
    address = re.sub(r"^[^/?#@]*:(?!\d+(?:[/?#]|$))[^@]*@", "@", address)
    address = re.sub(r"^[^/?#]*@", "", address)
    return re.split("[?#;]", address)[0]
