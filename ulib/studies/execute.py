"""papermill, set up to use this interpreter, report to the terminal and keep what a failed run has made."""

import copy
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import IO, Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbformat import NotebookNode

from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.report.planning import ParameterError
from ulib.report.progress import bar
from ulib.studies.kernel import stop

logging.getLogger("papermill").addHandler(logging.NullHandler())  # we word its failures ourselves


def execute(
    notebook: NotebookNode,
    name: str,
    environment: Mapping[str, str],
    keep: Path | None,
    cancelled: Event | None = None,
) -> NotebookNode:
    """Run `notebook` in the current folder, saving it to `keep` as it goes, and return the result."""
    run = _Run(notebook, name, keep)
    layout = "{desc} {elapsed}, cell {n}/{total}{postfix}"
    with (
        tempfile.TemporaryFile() as log,
        bar(desc=name, total=len(notebook.cells), bar_format=layout) as line,
    ):
        # papermill gets a thread, which leaves this one free to report and to hear Ctrl-C.
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(run.through_papermill, environment, log)
            try:
                while wait([running], timeout=0.25).not_done and not (cancelled and cancelled.is_set()):
                    line.set_postfix_str(run.activity(), refresh=False)
                    line.update(run.position + 1 - line.n)
            finally:
                run.stop()
        try:
            running.result()
        except RuntimeError as error:
            log.seek(0)
            last_words = "\n".join(log.read().decode(errors="replace").splitlines()[-10:])
            cause = "Python died. If it ran out of memory, try fewer --workers or smaller parameters."
            raise run.failure(f"{cause}\n{last_words}".strip()) from error
    return run.save()


def plain(text: str) -> str:
    """`text` without a terminal's colour codes."""
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)


class _Run:
    """A notebook while papermill runs it, followed through nbclient's hooks."""

    def __init__(self, notebook: NotebookNode, name: str, keep: Path | None) -> None:
        self.notebook, self.name, self.keep = notebook, name, keep
        self.position = 0
        self.saved = time.monotonic()
        self.stopped = False
        self.kernel: int | None = None

    def through_papermill(self, environment: Mapping[str, str], log: IO[bytes]) -> None:
        run = self
        # A backend chosen for the user's scripts would keep figures out of the notebook.
        variables = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"} | {**environment}
        launcher = [sys.executable, "-P", "-m", "ulib.studies.kernel", str(os.getpid())]

        class ThisInterpreter(AsyncKernelManager):
            """The user's `python3` kernel may belong to another environment."""

            kernel_spec = KernelSpec(argv=[*launcher, "-f", "{connection_file}"], language="python")

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                await super().start_kernel(env=variables, stdout=log, stderr=log, **options)
                run.kernel = self.provisioner.pid  # type: ignore[union-attr]

        try:
            # `_cell_failed` has raised by then, unless the notebook allows the error.
            with suppress(papermill.PapermillExecutionError):
                papermill.execute_notebook(
                    self.notebook,
                    None,
                    kernel_name="python3",
                    kernel_manager_class=ThisInterpreter,
                    progress_bar=False,
                    start_timeout=300,
                    iopub_timeout=60,
                    record_timing=False,
                    on_notebook_start=lambda notebook: setattr(self, "notebook", notebook),
                    on_cell_start=self._cell_starts,
                    on_cell_error=self._cell_failed,
                )
        finally:
            self.save()

    def _cell_starts(self, cell: NotebookNode, cell_index: int) -> None:
        if self.stopped:
            raise RuntimeError("stopped")
        self.position = cell_index
        if time.monotonic() - self.saved > 10:
            self.save()

    def _cell_failed(self, cell: NotebookNode, cell_index: int, execute_reply: dict[str, Any]) -> None:
        error = execute_reply["content"]
        if "raises-exception" in cell.metadata.tags:
            return
        if error["ename"] == ParameterError.__name__:
            raise UlibError(f"{self.name}: {error['evalue']}")
        if error["ename"] == "UlibError":
            raise self.failure(error["evalue"])
        # IPython gives no traceback for its own errors, such as an unknown magic.
        raise self.failure(plain("\n".join(error["traceback"])) or f"{error['ename']}: {error['evalue']}")

    def activity(self) -> str:
        """The innermost progress bar of the cell that is running."""
        outputs = filter(_is_progress, self.notebook.cells[self.position].get("outputs", [])[::-1])
        return next((text for output in outputs if (text := output.data.get("text/plain"))), "")

    def stop(self) -> None:
        self.stopped = True
        if self.kernel:
            stop(self.kernel)

    def save(self) -> NotebookNode:
        """Without bars and papermill's timings, so that two runs differ only where their results do."""
        clean = copy.deepcopy(self.notebook)
        clean.cells = [
            one for one in clean.cells if "papermill-error-cell-tag" not in one.metadata.get("tags", [])
        ]
        for part in (clean, *clean.cells):
            part.metadata.pop("papermill", None)
            if "outputs" in part:
                part.outputs = [output for output in part.outputs if not _is_progress(output)]
        if self.keep:
            write_atomically(self.keep, (nbformat.writes(clean) + "\n").encode())
        self.saved = time.monotonic()
        return clean

    def failure(self, cause: str) -> UlibError:
        cells = self.notebook.cells
        prose = "\n".join(cell.source for cell in cells[: self.position] if cell.cell_type == "markdown")
        section = "".join(f', under "{heading}"' for heading in re.findall(r"^#+ (.+)", prose, re.M)[-1:])
        opening = cells[self.position].source.strip().partition("\n")[0][:60]
        kept = f"\nThe notebook so far: {self.keep}" if self.keep else ""
        return UlibError(
            f"{self.name} stopped at cell {self.position + 1}{section} (`{opening}`):\n{cause}{kept}"
        )


def _is_progress(output: NotebookNode) -> bool:
    return "ulib_progress" in output.get("metadata", {})
