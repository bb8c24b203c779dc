"""An executed notebook as one HTML file that needs no network."""

import html
import re
from importlib.resources import files

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from nbconvert import HTMLExporter
from nbformat import NotebookNode

from ulib.studies.catalog import title


def page(notebook: NotebookNode, name: str) -> str:
    """Prose, figures and tables in the open, and code folded, as suits a reader of results."""
    # The book's Markdown parser: nbconvert's own takes "$5 or $10" for a formula.
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    markdown.use(dollarmath_plugin, double_inline=True, allow_digits=False, renderer=_formula)
    exporter = HTMLExporter(
        template_name="classic",
        raw_template=(files("ulib.studies") / "page.html").read_text(encoding="utf-8"),
        filters={"markdown2html": markdown.render, "unbroken_intervals": unbroken_intervals},
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    markup, _ = exporter.from_notebook_node(notebook, {"title": title(notebook) or name})
    mathjax = files("sphinx-mathjax-offline") / "static" / "mathjax" / "tex-svg-full.js"
    script = f"<script>{mathjax.read_text(encoding='utf-8')}</script>" if 'class="math' in markup else ""
    return markup + script


def unbroken_intervals(markup: str) -> str:
    """A narrow column of a table may then wrap before `[low, high]`, but not inside it."""
    interval = r"(\[[-+−\d.%]+,) (?=[-+−\d.%]+\])"
    return re.sub(interval, r"\1&nbsp;", markup) if "ulib-table" in markup else markup


def _formula(tex: str, options: dict[str, bool]) -> str:
    return rf"\[{html.escape(tex)}\]" if options["display_mode"] else rf"\({html.escape(tex)}\)"
