"""A hash of values and of the code they reach, so that a change never meets a stale result."""

import copyreg
import dis
import hashlib
import inspect
import os
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import _GeneratorContextManager
from contextvars import ContextVar
from functools import cache, cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ulib.data.dataset import Dataset

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_STANDARD_LIBRARY = str(Path(os.__file__).parent) + os.sep
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), torch.dtype, np.dtype)
# Code that names one of these, and is not rehearsed, may depend on something that no hash can see.
_REACHES_OUTSIDE = {
    *("open", "load", "load_file", "loadtxt", "genfromtxt", "fromfile", "read_text", "read_bytes"),
    *("read_csv", "read_json", "read_parquet", "environ", "getenv", "exec", "globals", "import_module"),
}
# These decide where work runs and is kept, and never how it comes out. Their state differs from run to run.
_BOOKKEEPING = tuple(f"ulib.fleet.{name}" for name in ("caching", "compute", "dependencies", "fingerprint"))
_kept_alive: dict[int, Any] = {}


class Fingerprint(NamedTuple):
    """A hex digest, and whether it means the same thing in another process."""

    digest: str
    durable: bool


def fingerprint(*items: Any, rehearsed: bool = False) -> Fingerprint:
    """Hash `items`. An installed package counts by its version; ulib's code and the user's by bytecode,
    together with the globals, closures and defaults that it uses.

    What cannot be hashed, such as an open file, makes the result last only for this process. If the code is
    `rehearsed`, which shows its effect, that counts by its type instead.
    """
    walk = _Walk(rehearsed)
    walk.add(items)
    return Fingerprint(walk.digest.hexdigest(), walk.durable)


@cache
def _installed(file: str | None) -> bool:
    if file is None or file.startswith("<frozen"):
        return True
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return not file.startswith(_PACKAGE) and (in_packages or file.startswith(_STANDARD_LIBRARY))


def is_users_file(path: str) -> bool:
    """Whether a file belongs neither to Python, nor to an installed package, nor to ulib."""
    whole = str(Path(path).absolute())
    return not (_installed(whole) or whole.startswith(_PACKAGE))


def module_installed(name: str | None) -> bool:
    module = sys.modules.get(name or "builtins")
    return name != "__main__" and module is not None and _installed(getattr(module, "__file__", None))


def _version(module_name: str | None) -> str:
    top = (module_name or "builtins").partition(".")[0]
    if top in sys.stdlib_module_names:
        return sys.version.split()[0]
    if version := getattr(sys.modules.get(top), "__version__", None):
        return str(version)
    # A package that states no version changes when it is installed anew.
    file = getattr(sys.modules.get(top), "__file__", None)
    return str(Path(file).stat().st_mtime_ns) if file else ""


@lru_cache(4096)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*dis.get_instructions(code), *(one for part in inner for one in _instructions(part))]


def _as_written(cls: type) -> dict[str, Any]:
    """A class's own members. Making an optimiser wraps its class's `step`, even an inherited one."""
    members = dict(vars(cls))
    if issubclass(cls, torch.optim.Optimizer) and getattr(members.get("step"), "hooked", False):
        members["step"] = step = members["step"].__wrapped__
        if inspect.unwrap(step) is inspect.unwrap(super(cls, cls).step):  # type: ignore[misc]
            del members["step"]
    return members


class _Walk:
    def __init__(self, rehearsed: bool) -> None:
        self.digest = hashlib.sha256()
        self.rehearsed = rehearsed
        self.durable = True
        self.seen: dict[int, tuple[int, Any]] = {}

    def note(self, *words: Any) -> None:
        self.digest.update(repr(words).encode())

    def add(self, item: Any) -> None:
        if isinstance(item, Fingerprint):
            self.note(item.digest)
            self.durable &= item.durable
        elif item is _kept_alive:  # reached from any code that calls `fingerprint`, and no part of its work
            pass
        elif isinstance(item, _PLAIN):
            self.note(item)
        elif isinstance(item, Dataset):
            self.note(item.sha256, len(item.classes))
            self.add(item.redraws)
        elif isinstance(item, torch.Tensor):
            self.note(item.dtype, tuple(item.shape), item.requires_grad)
            self.digest.update(item.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
            self.note(item.dtype, item.shape)
            self.digest.update(item.tobytes())
        elif type(item) in (set, frozenset):
            self.add(sorted(fingerprint(member, rehearsed=self.rehearsed) for member in item))
        elif type(item) is tuple:
            self.add_all(item)
        elif id(item) in self.seen:
            self.note("again", self.seen[id(item)][0])
        else:
            self.seen[id(item)] = (len(self.seen), item)
            self.add_object(item)

    def add_all(self, items: tuple[Any, ...] | list[Any]) -> None:
        self.note("sequence", len(items))
        for member in items:
            self.add(member)

    def add_object(self, item: Any) -> None:
        if type(item) is list:
            self.add_all(item)
        elif type(item) in (dict, types.MappingProxyType):
            self.add_all(list(item.items()))
        elif isinstance(item, types.FunctionType):
            self.add_function(item)
        elif isinstance(item, types.CodeType):
            self.add_code(item, None)
        elif isinstance(item, type):
            self.add_class(item)
        elif isinstance(item, types.ModuleType):
            self.add_module(item, set(vars(item)))
        elif isinstance(item, types.MethodType):
            self.add((item.__func__, item.__self__))
        elif isinstance(item, property):
            self.add(item.fget)
        elif isinstance(item, cached_property):
            self.add(item.func)
        elif callable(item) and "__wrapped__" in getattr(item, "__dict__", {}):
            self.add(item.__wrapped__)
        elif isinstance(item, classmethod):
            self.add(item.__func__)
        elif isinstance(item, _GeneratorContextManager):  # as a decorator
            self.add([vars(item).get(name) for name in ("func", "args", "kwds")])
        elif isinstance(item, ContextVar):
            self.add((item.name, item.get(None)))
        else:
            self.add_instance(item)

    def add_instance(self, item: Any) -> None:
        """Hash what pickling would write, without pickling."""
        try:
            registered = copyreg.dispatch_table.get(type(item))
            parts = registered(item) if registered else item.__reduce_ex__(4)
        except Exception:
            return self.add_identity(item)
        if isinstance(parts, str):
            return self.note(parts, getattr(item, "__module__", None))
        return self.add(tuple(list(part) if isinstance(part, Iterator) else part for part in parts))

    def add_identity(self, item: Any) -> None:
        if self.rehearsed:
            self.note(type(item).__qualname__)
        else:
            _kept_alive[id(item)] = item  # so that no later object takes its id
            self.note("id", id(item))
            self.durable = False

    def add_code(self, code: types.CodeType, docstring: str | None) -> None:
        self.note(code.co_code, code.co_names, code.co_varnames, code.co_exceptiontable)
        first, *rest = code.co_consts or (None,)
        self.add((None if isinstance(first, str) and first == docstring else first, *rest))

    def add_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if str(function.__globals__.get("__name__")).startswith(_BOOKKEEPING):
            return self.note(code.co_qualname)
        for cell in function.__closure__ or ():
            self.add(cell.cell_contents if cell != types.CellType() else None)
        if _installed(code.co_filename):
            home = function.__globals__.get("__name__")
            return self.note(home, code.co_qualname, _version(home))
        self.add_code(code, function.__doc__)
        self.add((function.__defaults__, function.__kwdefaults__))
        steps = list(_instructions(code))
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        if names & _REACHES_OUTSIDE and not code.co_filename.startswith(_PACKAGE):
            self.add_identity(function)
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        self.add_members(function.__globals__, used, names)
        for name in [step.argval for step in steps if step.opname == "IMPORT_NAME"]:
            try:
                self.add_module(import_module(name), names)
            except (ImportError, ValueError):
                self.add_identity(function)
        return None

    def add_members(self, namespace: Mapping[str, Any], wanted: set[str], attributes: set[str]) -> None:
        for name in sorted(wanted & namespace.keys()):
            if isinstance(member := namespace[name], types.ModuleType):
                self.add_module(member, attributes - {name})
            elif not name.startswith("__"):
                self.add((name, member))

    def add_module(self, module: types.ModuleType, attributes: set[str]) -> None:
        is_namespace = getattr(module, "__file__", None) is None and hasattr(module, "__path__")
        if module_installed(module.__name__) and not is_namespace:
            self.note(module.__name__, _version(module.__name__))
        else:
            self.add_members(vars(module), attributes, attributes)

    def add_class(self, cls: type) -> None:
        if module_installed(cls.__module__):
            return self.note(cls.__module__, cls.__qualname__, _version(cls.__module__))
        self.add((cls.__name__, cls.__bases__))
        generated = ("__repr__", "_make", "_replace", "_asdict", *getattr(cls, "_fields", ()))
        for name, member in sorted(_as_written(cls).items()):
            bookkeeping = name.startswith(("__", "_abc_")) and not isinstance(member, types.FunctionType)
            if not (bookkeeping or name in generated):
                self.add((name, member))
        return None
