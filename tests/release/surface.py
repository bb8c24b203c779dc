"""Everything that a program written against ulib can rely on. Run this file to record a release."""

import dataclasses
import inspect
import json
import pkgutil
import sys
from importlib import import_module

import typer

import ulib
from ulib.cli import app
from ulib.studies import book, catalog
from ulib.studies.parameters import declared


def arguments(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in exception has no signature
        return []
    return [
        {"name": one.name, "kind": one.kind.name, "default": _default(one.default)}
        for one in parameters
        if one.name != "self"
    ]


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, bool | int | float | str | tuple | None) else "optional"


def _members(cls):
    names = {name for name in dir(cls) if not name.startswith("_") and not hasattr(ValueError, name)}
    return names | (
        {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    )


def names():
    """Each exported name and each member of an exported class, with its arguments if it is called."""
    homes = [
        ulib,
        *(import_module(f"ulib.{one.name}") for one in pkgutil.iter_modules(ulib.__path__) if one.ispkg),
    ]
    found = {}
    for home in homes:
        for name in getattr(home, "__all__", []):
            item, path = getattr(home, name), f"{home.__name__}.{name}"
            found[path] = arguments(item) if callable(item) else []
            for member in sorted(_members(item)) if inspect.isclass(item) else []:
                value = getattr(item, member, None)
                ours = inspect.isfunction(value) or inspect.ismethod(value)
                found[f"{path}.{member}"] = arguments(value) if ours else []
    return found


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: sorted(flag for one in command.params for flag in (*one.opts, *one.secondary_opts))
        for name, command in commands.items()
    }


def parameters():
    return {study: sorted(declared(catalog.prepare(study, None).notebook)) for study in catalog.STUDIES}


def chapters():
    return {scale: [chapter.name for chapter in book.choose(scale, [])] for scale in catalog.SCALES}


if __name__ == "__main__":
    surface = {"names": names(), "flags": flags(), "parameters": parameters(), "chapters": chapters()}
    parts = [
        f'"{kind}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        + "\n}"
        for kind, entries in surface.items()
    ]
    sys.stdout.write("{\n" + ",\n".join(parts) + "\n}\n")
