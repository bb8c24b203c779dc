"""Ending a process together with the one that started it, even when that one is killed."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil


def end_with(parent: int, clean_up: Callable[[], None] | None = None) -> None:
    """Make this process exit once `parent` has gone, even in the middle of a job."""

    def follow() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        if clean_up:
            clean_up()
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
