"""Messages for bad input: each names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from types import ModuleType


class UlibError(ValueError):
    """Input that ulib cannot use. The message says why, and what to do."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> UlibError:
    """The error for a name that is not among `choices`, with the nearest one."""
    names = [str(choice) for choice in choices]
    by_lower_case = {choice.lower(): choice for choice in names}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return UlibError(f"Unknown {kind} {name!r}.{hint}" + (f" Choose from: {listed}." if names else ""))


def check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise UlibError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UlibError(
            f"This needs the {error.name} package, which comes with the '{extra}' extra. "
            f'In your copy of ulib, run: pip install ".[{extra}]"'
        ) from error
