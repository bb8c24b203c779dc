"""The manual's API page, written from the docstrings of every name in a package's `__all__`."""

import functools
import inspect
import pkgutil
import re
import textwrap
from importlib import import_module
from types import ModuleType
from typing import Any

import ulib

_LINE = 80


def packages() -> list[ModuleType]:
    names = [f"ulib.{found.name}" for found in pkgutil.iter_modules(ulib.__path__) if found.ispkg]
    return [package for package in map(import_module, ["ulib", *names]) if getattr(package, "__all__", None)]


def api_page() -> str:
    parts: list[str] = []
    for package in packages():
        parts += [f"## {package.__name__}", _markdown(package.__doc__)]
        for name in package.__all__:
            item = getattr(package, name)
            parts.append(f"### {name}")
            if package is not ulib and name in ulib.__all__ and getattr(ulib, name) is item:
                parts.append(f"The same as `ulib.{name}`, above.")
            else:
                parts += _entry(f"{package.__name__}.{name}", item)
    return "\n\n".join(filter(None, parts)) + "\n"


def _entry(name: str, item: Any) -> list[str]:
    if not callable(item):
        if isinstance(item, dict):
            return [f"`{name}` has the keys {', '.join(f'`{key}`' for key in item)}."]
        return [f"`{name} = {_shown(item)}`"]
    parts = [f"```python\n{_signature(name, item)}\n```", _markdown(item.__doc__)]
    for member, raw in vars(item).items() if inspect.isclass(item) else []:
        if member.startswith("_"):
            continue
        if isinstance(raw, property | functools.cached_property):
            call = f".{member}"
        elif inspect.isfunction(raw):
            call = _signature(f".{member}", raw, wrap=False)
        elif isinstance(raw, classmethod | staticmethod):
            call = _signature(f"{item.__name__}.{member}", getattr(item, member), wrap=False)
        else:
            continue
        parts.append(f"**`{call}`** {_markdown(raw.__doc__)}")
    return parts


def _signature(name: str, item: Any, *, wrap: bool = True) -> str:
    """Names and defaults. The docstring gives the types in words, which reads better than their aliases."""
    try:
        parameters = [one for one in inspect.signature(item).parameters.values() if one.name != "self"]
    except ValueError:
        return name
    bare = [
        one.replace(
            annotation=one.empty,
            default=one.empty if one.default is one.empty else _Text(_shown(one.default)),
        )
        for one in parameters
    ]
    inside = str(inspect.Signature(bare))[1:-1]
    if not wrap or len(name + inside) < _LINE:
        return f"{name}({inside})"
    return f"{name}(\n{textwrap.indent(textwrap.fill(inside, _LINE, break_long_words=False), '    ')}\n)"


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def _shown(value: Any) -> str:
    text = getattr(value, "__name__", None) or repr(value)
    return "..." if "<" in text else text


def _markdown(docstring: str | None) -> str:
    """A docstring as Markdown: `Args:` and its like become lists, and `>>>` examples code."""
    text = inspect.cleandoc(docstring or "")

    def section(found: re.Match[str]) -> str:
        body = textwrap.dedent(found[2])
        if found[1].startswith("Example"):
            return f"\n*{found[1]}*\n\n```text\n{body.strip()}\n```\n\n"
        body = re.sub(r"^([\w*]+(?:, [\w*]+)*): ", r"- `\1`: ", body, flags=re.M)
        return f"\n*{found[1]}*\n\n{body}\n"

    headings = "Args|Arguments|Attributes|Returns|Raises|Yields|Examples?"
    text = re.sub(r"^(>>> .*(?:\n.+)*)", r"```text\n\1\n```", text, flags=re.M)
    return re.sub(rf"^({headings}):\n((?:(?: {{4}}.*)?(?:\n|$))+)", section, text, flags=re.M).strip()
