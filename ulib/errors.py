"""Messages for bad input: each names the cause and the fix."""

import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from pathlib import Path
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


@contextmanager
def exit_is_failure() -> Iterator[None]:
    """Around a user's code: its `sys.exit(0)` must not end the process, and pass for a verdict."""
    try:
        yield
    except SystemExit as ending:
        frames = traceback.extract_tb(ending.__traceback__)
        libraries = ("<frozen", str(Path(__file__).parent), *map(sysconfig.get_path, ("stdlib", "purelib")))
        frame = ([each for each in frames if not each.filename.startswith(libraries)] or frames)[-1]
        name, fix = f"{frame.name}()", "Make it return its result."
        if frame.name == "<module>":
            name, fix = "Importing the module", 'Put that code under `if __name__ == "__main__":`.'
        raise UlibError(
            f"{name} failed: it called sys.exit({ending.code!r}) at line {frame.lineno} of "
            f"{Path(frame.filename).name}. {fix}"
        ) from ending
