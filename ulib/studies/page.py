"""An executed notebook as one HTML file that needs no network."""

import html
import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from ulib.studies.catalog import title
from ulib.studies.execute import plain


def page(notebook: NotebookNode, name: str) -> str:
    """Prose, figures and tables in the open, and code folded, as suits a reader of results."""
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    markdown.use(dollarmath_plugin, double_inline=True, allow_digits=False, renderer=_formula)
    cells = [cell for cell in notebook.cells if "remove-cell" not in cell.metadata.get("tags", [])]
    body = "\n".join(_cell(cell, markdown) for cell in cells)
    mathjax = files("sphinx-mathjax-offline") / "static" / "mathjax" / "tex-svg-full.js"
    template = Environment(loader=PackageLoader("ulib.studies", "."), autoescape=True).get_template(
        "page.html"
    )
    return template.render(
        title=title(notebook) or name,
        body=body,
        code_style=HtmlFormatter().get_style_defs(".highlight"),
        mathjax=mathjax.read_text(encoding="utf-8") if 'class="math' in body else "",
    )


def unbroken_intervals(markup: str) -> str:
    """A narrow column of a table may then wrap before `[low, high]`, but not inside it."""
    return (
        re.sub(r"(\[[-+−\d.%]+,) (?=[-+−\d.%]+\])", r"\1&nbsp;", markup) if "ulib-table" in markup else markup
    )


def _formula(tex: str, options: dict[str, bool]) -> str:
    return rf"\[{html.escape(tex)}\]" if options["display_mode"] else rf"\({html.escape(tex)}\)"


def _cell(cell: NotebookNode, markdown: MarkdownIt) -> str:
    if cell.cell_type != "code":
        return markdown.render(cell.source) if cell.cell_type == "markdown" else ""
    tags = cell.metadata.get("tags", [])
    code = highlight(cell.source, PythonLexer(), HtmlFormatter())
    outputs = "\n".join(_output(output, markdown) for output in cell.outputs)
    if "solution" in tags:
        return f"<details><summary>Solution</summary>{code}{outputs}</details>"
    if "parameters" in tags:
        return f"<details open><summary>Parameters</summary>{code}</details>{outputs}"
    return f"<details><summary>Code</summary>{code}</details>{outputs}"


def _output(output: NotebookNode, markdown: MarkdownIt) -> str:
    data = output.get("data", {})
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            alt = html.escape(data.get("text/plain", ""))
            return f'<img src="data:{kind};base64,{html.escape(data[kind])}" alt="{alt}">'
    for kind in ("text/html", "image/svg+xml"):
        if kind in data:
            return f'<div class="output">{unbroken_intervals(data[kind])}</div>'
    for kind in ("text/markdown", "text/latex"):
        if kind in data:
            return markdown.render(data[kind])
    text = output.get("text") or data.get("text/plain") or "\n".join(output.get("traceback", []))
    return f"<pre>{html.escape(plain(text))}</pre>" if text else ""
