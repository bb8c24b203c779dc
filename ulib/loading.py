"""Importing what a user names as `module:name`."""

import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from ulib.errors import UlibError, exit_is_failure, unknown


def load_object(reference: str) -> Any:
    """The object `name` of `module`, which is installed or lies in the current folder."""
    module_name, _, name = reference.partition(":")
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in [*module_name.split("."), *name.split(".")]):
        raise UlibError(f"{reference!r} is not of the form module:name, as in mypackage.models:build.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        with exit_is_failure():
            module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the user's module was found, and its own import failed
        raise UlibError(
            f"Cannot find the module {module_name!r}. Install it, or run from the folder that holds it."
        ) from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [entry for entry in dir(module) if not entry.startswith("_")]
        raise unknown(f"name in {module_name}:", name, public) from None
