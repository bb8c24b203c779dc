"""The kernel that runs a study: IPython's, but it takes its workers with it when its client is killed."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from ulib.parent import end_with
from ulib.studies import reads


def stop(kernel: int) -> None:
    """End a kernel and all that it started."""
    with suppress(psutil.Error):
        for child in psutil.Process(kernel).children(recursive=True):
            with suppress(psutil.Error):
                child.terminate()
    if hasattr(os, "killpg"):  # a dead kernel's workers can only be found by their process group
        with suppress(OSError):
            os.killpg(kernel, signal.SIGTERM)
    with suppress(psutil.Error):
        psutil.Process(kernel).kill()


if __name__ == "__main__":
    # IPython's own watch on its parent would exit first, and leave the workers running.
    os.environ.pop("JPY_PARENT_PID", None)
    end_with(int(sys.argv.pop(1)), clean_up=lambda: stop(os.getpid()))

    if log := os.environ.pop(reads.LOG, ""):
        reads.list_in(log)

    from ipykernel.kernelapp import launch_new_instance

    # As in JupyterLab, the user's modules come after the standard library and before installed packages.
    installed = [
        i for i, folder in enumerate(sys.path) if folder.endswith(("site-packages", "dist-packages"))
    ]
    sys.path.insert(min(installed, default=0), str(Path.cwd()))
    launch_new_instance()
