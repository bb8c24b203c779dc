"""Progress and time left, for long work."""

import multiprocessing
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")

_SECONDS_BETWEEN_LOG_LINES = 15

# Optuna, SHAP and transformers import tqdm.auto, which in a notebook asks for widgets that nothing here uses.
warnings.filterwarnings("ignore", message="IProgress not found")


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, showing progress and the time left once the work has taken a second.

    The bar appears in the terminal or under the notebook cell, and vanishes when the loop ends.
    """
    in_worker = multiprocessing.parent_process() is not None  # its bar would tangle with its parent's
    yield from items if in_worker else bar(items, desc=description, total=total)


def announce(text: str) -> None:
    """Tell whoever is waiting. In a notebook this is an output that a stored run does not keep."""
    if _in_kernel():
        from IPython.display import publish_display_data

        publish_display_data({"text/plain": text}, {"ulib_progress": True})
    else:
        print(text, file=sys.stderr, flush=True)


def _in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


def bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A tqdm that suits where it is shown: a notebook cell, a terminal or a log."""
    options |= {"leave": False, "miniters": 0, "delay": 1, "mininterval": 0.25}
    if _in_kernel():
        return _InCell(items, **options)
    if sys.stderr.isatty():
        return _Bar(items, dynamic_ncols=True, **options)
    return _InLog(items, **options | dict.fromkeys(("delay", "mininterval"), _SECONDS_BETWEEN_LOG_LINES))


class _Bar(tqdm):
    monitor_interval = 0


# tqdm's own lock is a semaphore, which a killed process leaks with a warning.
_Bar.set_lock(threading.RLock())


class _InLog(_Bar):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)


class _InCell(_Bar):
    """One output, updated in place. `ulib run` finds it by its metadata, shows it, and does not store it."""

    shown: str | None = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import DisplayHandle, publish_display_data

        update = bool(self.shown)
        self.shown = self.shown or DisplayHandle().display_id
        data = {"text/plain": str(self)} if msg is None else {}
        publish_display_data(
            data, {"ulib_progress": True}, transient={"display_id": self.shown}, update=update
        )
