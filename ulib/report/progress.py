"""Progress and time left, for long work."""

import multiprocessing
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

from ulib.status import StatusLine, clock

T = TypeVar("T")

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_UPDATES = 0.25

# Optuna, SHAP and transformers import tqdm, which in a notebook asks for widgets that nothing here uses.
warnings.filterwarnings("ignore", message="IProgress not found")


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, showing progress and the time left once the work has taken a second.

    The line appears in the terminal or under the notebook cell, and vanishes when the loop ends.
    """
    if multiprocessing.parent_process() is not None:  # a worker's lines would tangle with its parent's
        yield from items
        return
    if total is None and isinstance(items, Sized):
        total = len(items)
    line = _CellLine() if _in_kernel() else StatusLine()
    start = time.monotonic()
    due = start + _QUIET_SECONDS
    try:
        for done, item in enumerate(items, start=1):
            yield item
            if (now := time.monotonic()) >= due:
                line.show(_describe(description, done, total, now - start))
                due = now + _SECONDS_BETWEEN_UPDATES
    finally:
        line.clear()


def _describe(description: str, done: int, total: int | None, seconds: float) -> str:
    if not total or done > total:
        return f"{description}: {done:,} in {clock(seconds)}"
    return f"{description}: {done:,}/{total:,}, {clock(seconds * (total - done) / done)} left"


def _in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _CellLine:
    """A cell output that is updated in place. Its metadata tells `ulib run` to send it to the terminal."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, text: str) -> None:
        self._send({"text/plain": text})

    def clear(self) -> None:
        if self._handle is not None:
            self._send({})

    def _send(self, data: dict[str, str]) -> None:
        from IPython.display import DisplayHandle, publish_display_data

        update = self._handle is not None
        self._handle = self._handle or DisplayHandle()
        transient = {"display_id": self._handle.display_id}
        publish_display_data(data, {"ulib_progress": True}, transient=transient, update=update)
