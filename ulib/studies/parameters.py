"""A notebook's `parameters` cell: what it declares, and checked values written into it.

papermill cannot do this. Its `inspect_notebook` skips a line with a second `=`, even in the comment, and cuts
a text at `#`. It only warns about a misspelt name, and passes `true`, `1e-3` and lists on as strings.
"""

import ast
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nbformat import NotebookNode

from ulib.errors import UlibError, unknown

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_SWITCHES = {"true": True, "yes": True, "on": True, "1": True}
_SWITCHES |= {"false": False, "no": False, "off": False, "0": False}
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    dict: 'a table such as {"lr": 0.1}',
}


@dataclass(frozen=True)
class Parameter:
    """One `name = value  # description` line. `span` is where the value stands in the cell, in bytes."""

    value: Any
    description: str
    span: slice
    computed: bool


def tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def declared(notebook: NotebookNode) -> dict[str, Parameter]:
    """The parameters of a notebook, in order."""
    source = next((cell.source for cell in tagged(notebook, "parameters")), "")
    try:
        statements = ast.parse(source).body
    except SyntaxError as error:
        raise UlibError(f"The cell tagged 'parameters' must be plain Python: {error}.") from error
    lines = source.encode().splitlines(keepends=True)
    found = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], node) | ast.AnnAssign(ast.Name(name), _, ast.expr() as node):
                first, last, end = node.lineno - 1, (node.end_lineno or 1) - 1, node.end_col_offset or 0
                before_first, before_last = (sum(map(len, lines[:line])) for line in (first, last))
                span = slice(before_first + node.col_offset, before_last + end)
                comment = lines[last][end:].decode().partition("#")[2].strip()
                try:
                    found[name] = Parameter(ast.literal_eval(node), comment, span, computed=False)
                except ValueError:
                    found[name] = Parameter(None, comment, span, computed=True)
    return found


def values(notebook: NotebookNode) -> dict[str, Any]:
    return {name: one.value for name, one in declared(notebook).items() if not one.computed}


def fill(notebook: NotebookNode, changes: Mapping[str, Any]) -> None:
    """Write `changes` over the defaults, each converted to its default's type, keeping the comments."""
    parameters = declared(notebook)
    if changes and not parameters:
        raise UlibError("This notebook has no parameters. Assign them in a cell with the tag 'parameters'.")
    for name in changes:
        if name not in parameters:
            raise unknown("parameter", name, parameters)
    for name in sorted(changes, key=lambda name: -parameters[name].span.start):
        cell = tagged(notebook, "parameters")[0]
        source = bytearray(cell.source.encode())
        value = _convert(name, changes[name], parameters[name].value)
        source[parameters[name].span] = literal(value).encode()
        cell.source = source.decode()


def literal(value: Any) -> str:
    """`value` as Python source, with the double quotes that the notebooks use."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def spelt(value: Any) -> str:
    """`value` as one would type it after `-p NAME`."""
    if isinstance(value, list | tuple):
        flat = value and not any(isinstance(item, list | tuple | dict) for item in value)
        return ",".join(map(spelt, value)) if flat else json.dumps(value)
    return str(value).lower() if value is None or isinstance(value, bool) else str(value) or '""'


def _convert(name: str, given: Any, default: Any) -> Any:
    if isinstance(default, list | tuple):
        kinds = {type(item) for item in default}
        example = 0.0 if kinds == {int, float} else default[0] if len(kinds) == 1 else None
        return type(default)(_convert(name, item, example) for item in split(given))
    if default is None:
        return _guess(given) if isinstance(given, str) else given
    kind = type(default)
    value = given
    if isinstance(given, str) and kind is not str:
        value = _SWITCHES.get(given.strip().lower()) if kind is bool else _guess(given)
    if kind in (int, float) and type(value) in (int, float) and (kind is float or value == int(value)):
        return kind(value)
    if type(value) is not kind:
        expected = _KINDS.get(kind, f"a {kind.__name__}")
        raise UlibError(f"Parameter {name!r} takes {expected}, such as {spelt(default)}, not {given!r}.")
    return value


def split(given: Any) -> list[Any]:
    """The items of a list, which may be typed as `a,b` or `[a, b]`."""
    if not isinstance(given, str):
        return list(given) if isinstance(given, list | tuple) else [given]
    text = given.strip()
    if text.startswith("[") and text.endswith("]"):
        if isinstance(parsed := _guess(text), list):
            return parsed
        text = text[1:-1]
    return [item.strip() for item in text.split(",") if item.strip()]


def _guess(text: str) -> Any:
    """The finite number, truth value, list or table that `text` spells, or else the text itself."""
    if text.strip().lower() in _WORDS:
        return _WORDS[text.strip().lower()]
    for read in (int, float, json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            value = read(text)
            if not isinstance(value, float) or math.isfinite(value):
                return list(value) if isinstance(value, tuple) else value
    return text
