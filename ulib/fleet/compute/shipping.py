"""A job on its way: packed as bytes here, then unpacked and run in a worker."""

import ctypes
import io
import pickle
import platform
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from ulib.data.dataset import Dataset, content_hash
from ulib.errors import UlibError, exit_is_failure
from ulib.fleet.fingerprint import module_installed

KEPT = 3  # shared arguments in a worker: a study goes back and forth between a few fleets
_received: dict[str, Any] = {}
# Jobs seed the global generators and time the whole process, so a worker's threads must take turns.
_turn = threading.Lock()


class Shipment:
    """A shared argument and its `token`. Its datasets are copied only if a worker lacks that token.

    The code of the user's modules is packed too: a worker on another machine cannot import them, and one on
    this machine may hold an older version.
    """

    def __init__(self, shared: Any) -> None:
        self._shared = shared
        self._own_modules = [
            module
            for name, module in list(sys.modules.items())
            if not module_installed(name)
            and name.partition(".")[0] != "ulib"
            and name not in cloudpickle.list_registry_pickle_by_value()
            and getattr(module, "__name__", None) == name
            and Path(getattr(module, "__file__", None) or "").is_absolute()
        ]
        self.token = content_hash(self.pack(shared, _DatasetsByHash))

    def own_files(self) -> list[Path]:
        return [Path(str(module.__file__)) for module in self._own_modules]

    @cached_property
    def packed(self) -> bytes:
        return self.pack(self._shared)

    def pack(self, item: Any, pickler: type[pickle.Pickler] = cloudpickle.Pickler) -> bytes:
        def dumps() -> bytes:
            pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(item)
            return file.getvalue()

        with suppress(TypeError, pickle.PicklingError), ExitStack() as undo:
            for module in self._own_modules:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
            return dumps()
        try:  # their code uses a global such as an open file, so the worker must import it after all
            return dumps()
        except (TypeError, pickle.PicklingError) as error:
            raise UlibError(
                f"This work cannot be sent to a worker ({error}). Create that object inside the function "
                "that uses it, or use one local worker."
            ) from error


class _DatasetsByHash(cloudpickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if type(item) is Dataset:
            layout = item.x.stride(), item.x.device, item.y.device
            return tuple, ((item.name, item.sha256, item.classes, item.official_rows, layout),)
        return super().reducer_override(item)


class NeedsShared(Exception):
    """A worker's answer when it has not yet received the shared argument."""


def unpack_and_run(token: str, packed: bytes | None, task: bytes, device: str) -> Any:
    """In a worker, run a packed function and job on the shared argument, which is kept under `token`."""
    _reuse_freed_memory()
    with _turn, exit_is_failure():  # unpickling may import a module of the user's
        if token not in _received:
            if packed is None:
                raise NeedsShared
            if len(_received) == KEPT:
                del _received[next(iter(_received))]
            _received[token] = cloudpickle.loads(packed)
        function, job = cloudpickle.loads(task)
        return run_job(function, _received[token], job, device)


def run_job(function: Callable[[Any, Any], Any], shared: Any, job: Any, device: str) -> Any:
    """Sums round differently on more threads, and results must not depend on the number of workers."""
    with exit_is_failure(), ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if device.startswith("cuda"):
            undo.enter_context(torch.cuda.device(device))
            undo.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
            torch.backends.cudnn.deterministic = True
        return function(shared, job)


@cache
def _reuse_freed_memory() -> None:
    """glibc would hand each step's activations back to the system, and fault them in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
            ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
