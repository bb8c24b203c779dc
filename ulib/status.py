"""One line on standard error that says how far the work has come."""

import shutil
import sys
import time

_SECONDS_BETWEEN_LOG_LINES = 15


class StatusLine:
    """Redrawn in place on a terminal. A log file or a pipe gets a plain line now and then."""

    def __init__(self) -> None:
        self._width = 0
        self._logged = time.monotonic()

    def show(self, text: str) -> None:
        if sys.stderr.isatty():
            self._width = shutil.get_terminal_size().columns - 1
            print(f"\r{text[: self._width]:{self._width}}\r", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._logged >= _SECONDS_BETWEEN_LOG_LINES:
            print(text, file=sys.stderr, flush=True)
            self._logged = time.monotonic()

    def clear(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
            self._width = 0


def clock(seconds: float) -> str:
    """`m:ss`, or `h:mm:ss` from an hour up."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
