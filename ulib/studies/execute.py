"""papermill, set up to use this interpreter, report to the terminal and keep what a failed run has made."""

import copy
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any

import nbformat
import psutil
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager

from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.status import StatusLine, clock
from ulib.studies.kernel import stop_descendants


def execute(
    notebook: NotebookNode,
    name: str,
    environment: Mapping[str, str],
    keep: Path | None,
    cancelled: Event | None = None,
) -> None:
    """Run `notebook` in place, in the current folder, saving it to `keep` as it goes."""
    manager = _Manager(notebook, name, keep, cancelled or Event())
    kernel = AsyncKernelManager(kernel_spec_manager=_ThisInterpreter())
    client = _Client(
        manager, km=kernel, timeout=None, startup_timeout=300, iopub_timeout=60, record_timing=False
    )
    # A backend chosen for the user's scripts would keep figures out of the notebook.
    variables = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"} | dict(environment)
    manager.notebook_start()
    with tempfile.TemporaryFile() as log:
        try:
            client.execute(env=variables, stdout=log, stderr=log, cleanup_kc=True)
        except (DeadKernelError, RuntimeError) as error:
            log.seek(0)
            last_words = "\n".join(log.read().decode(errors="replace").splitlines()[-10:])
            cause = "Python died. If it ran out of memory, try fewer --workers or smaller parameters."
            raise UlibError(manager.failure(f"{cause}\n{last_words}".strip())) from error
        finally:
            manager.status.clear()
            manager.write()
    if manager.error:
        raise UlibError(manager.failure(_explain(manager.error)))


def plain(text: str) -> str:
    """`text` without a terminal's colour codes."""
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)


def write_notebook(notebook: NotebookNode, path: Path) -> None:
    """Save without papermill's timings, so that two runs differ only where their results do."""
    clean = copy.deepcopy(notebook)
    for part in (clean, *clean.cells):
        part.metadata.pop("papermill", None)
        part.metadata.pop("execution", None)
    write_atomically(path, (nbformat.writes(clean) + "\n").encode())


def _explain(error: Any) -> str:
    if error.ename in ("UlibError", "SystemExit"):
        return str(error.evalue)
    return plain(error.traceback).rpartition("------------------\n")[2].strip()


class _ThisInterpreter(KernelSpecManager):
    """The user's `python3` kernel may belong to another environment."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        launcher = [sys.executable, "-P", "-m", "ulib.studies.kernel", str(os.getpid())]
        return KernelSpec(argv=[*launcher, "-f", "{connection_file}"], language="python")


class _Manager(NotebookExecutionManager):
    def __init__(self, notebook: NotebookNode, name: str, keep: Path | None, cancelled: Event) -> None:
        notebook.metadata["papermill"] = {}
        super().__init__(notebook, progress_bar=False)
        self.name, self.keep, self.cancelled = name, keep, cancelled
        self.status = StatusLine()
        self.error: Any = None
        self.position, self.detail = 0, ""
        self.began = self.written = time.monotonic()

    def report(self) -> None:
        elapsed = clock(time.monotonic() - self.began)
        place = f"{self.name} {elapsed}, cell {self.position + 1}/{len(self.nb.cells)}"
        self.status.show(f"{place}. {self.detail}" if self.detail else place)

    def cell_start(self, cell: NotebookNode, cell_index: int = 0, **options: Any) -> None:
        if self.cancelled.is_set():
            raise DeadKernelError("cancelled")
        self.position = cell_index
        self.report()

    def cell_exception(self, cell: NotebookNode, cell_index: int = 0, **options: Any) -> None:
        self.error = options["exception"]

    def save(self, **options: Any) -> None:
        if time.monotonic() - self.written > 10:
            self.write()

    def write(self) -> None:
        if self.keep:
            write_notebook(self.nb, self.keep)
        self.written = time.monotonic()

    def failure(self, cause: str) -> str:
        prose = "\n".join(
            cell.source for cell in self.nb.cells[: self.position] if cell.cell_type == "markdown"
        )
        section = "".join(f', under "{heading}"' for heading in re.findall(r"^#+ (.+)", prose, re.M)[-1:])
        opening = self.nb.cells[self.position].source.strip().partition("\n")[0][:60]
        kept = f"\nThe notebook so far: {self.keep}" if self.keep else ""
        return f"{self.name} stopped at cell {self.position + 1}{section} (`{opening}`):\n{cause}{kept}"


class _Client(PapermillNotebookClient):
    def process_message(self, message: dict[str, Any], *where: Any) -> Any:
        content = message["content"]
        if content.get("metadata", {}).get("ulib_progress"):
            self.nb_man.detail = content["data"].get("text/plain", "")
            return self.nb_man.report()
        return super().process_message(message, *where)

    def papermill_execute_cells(self) -> None:
        kernel = psutil.Process(self.km.provisioner.pid)
        try:
            super().papermill_execute_cells()
        except BaseException:
            stop_descendants(kernel)
            if hasattr(os, "killpg"):  # a dead kernel's workers can only be found by their process group
                with suppress(OSError):
                    os.killpg(kernel.pid, signal.SIGTERM)
            self.shutdown_kernel = "immediate"
            raise

    async def _async_check_alive(self) -> None:
        """nbclient calls this every second while a cell runs."""
        self.nb_man.report()
        self.nb_man.save()
        if self.nb_man.cancelled.is_set():
            raise DeadKernelError("cancelled")
        await super()._async_check_alive()
