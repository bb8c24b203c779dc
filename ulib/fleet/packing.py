"""Jobs, and the argument that they share, as bytes for a worker."""

import hashlib
import io
import pickle
import sys
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle

from ulib.data.dataset import Dataset
from ulib.errors import UlibError
from ulib.fleet.fingerprint import module_installed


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
        self.token = hashlib.sha256(self.pack(shared, _DatasetsByHash)).hexdigest()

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
