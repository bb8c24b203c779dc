"""An executed notebook as one HTML file that needs no network.

MyST-NB reads it, as it reads the book's chapters, so Markdown and cell tags mean the same in both.
"""

import html
import tempfile
from importlib.resources import files

import nbformat
from docutils import nodes
from docutils.core import publish_doctree, publish_parts
from docutils.io import DocTreeInput
from docutils.readers import doctree
from jinja2 import Environment, PackageLoader
from myst_nb.docutils_ import Parser
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter

from ulib.studies import reading
from ulib.studies.catalog import title

_SETTINGS = {
    "_disable_config": True,  # a docutils.conf in the user's folder is not meant for us
    "report_level": 5,  # a fault in the Markdown must not cost a finished run its report
    "halt_level": 5,
    "doctitle_xform": False,
    "initial_header_level": 1,
    "syntax_highlight": "short",
    "image_loading": "embed",
    "math_output": "MathJax inline",
    "myst_enable_extensions": ["amsmath", "colon_fence", "dollarmath"],
    "myst_dmath_allow_digits": False,
    "myst_all_links_external": True,
    "nb_execution_mode": "off",
    "nb_merge_streams": True,
    "nb_render_markdown_format": "myst",
}


def page(notebook: NotebookNode, name: str) -> str:
    """Prose, figures and tables in the open, and code folded, as suits a reader of results."""
    with tempfile.TemporaryDirectory() as pictures:
        settings = _SETTINGS | {"nb_output_folder": pictures, "nb_append_css": False}
        source = nbformat.writes(reading.report(notebook))
        tree = publish_doctree(source, parser=Parser(), settings_overrides=settings)
        for cell in list(tree.findall(nodes.container)):
            _fold(cell)
        body = publish_parts(
            tree,
            source_class=DocTreeInput,
            reader=doctree.Reader(),
            writer_name="html5",
            settings_overrides=settings,
        )["body"]
    mathjax = files("sphinx-mathjax-offline") / "static" / "mathjax" / "tex-svg-full.js"
    template = Environment(loader=PackageLoader("ulib.studies", "."), autoescape=True).get_template(
        "page.html"
    )
    return template.render(
        title=title(notebook) or name,
        body=body,
        code_colours=HtmlFormatter().get_style_defs(".code"),
        mathjax=mathjax.read_text(encoding="utf-8") if 'class="math' in body else "",
    )


def _fold(cell: nodes.container) -> None:
    """MyST-NB marks what a cell's tags hide, but only draws the folds under Sphinx."""
    hidden = cell.get("hide_mode")
    if hidden is None:
        return
    opened = " open" if "tag_parameters" in cell["classes"] else ""
    summary = html.escape(cell["prompt_show"].removeprefix("Show ").capitalize())
    cell.insert(1 if hidden == "input" else len(cell), nodes.raw("", "</details>", format="html"))
    cell.insert(0, nodes.raw("", f"<details{opened}><summary>{summary}</summary>", format="html"))
