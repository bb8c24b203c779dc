"""Figures and tables in the forms that a paper takes: PDF and SVG, Markdown and LaTeX."""

import io
import re
from collections.abc import Callable
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from ulib.files import write_atomically

# What LaTeX would obey or misprint, then the symbols of our tables that pdfLaTeX cannot read.
_LATEX = {sign: "\\" + sign for sign in "&%$#_{}"} | {sign: f"{{{sign}}}" for sign in "[*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {sign: f"${sign}$" for sign in "<>|"} | {"−": "$-$"}
_NAMES = "alpha beta gamma delta varepsilon lambda mu rho sigma tau Delta ell le ge ne approx to surd infty"
_LATEX |= {sign: f"$\\{name}$" for sign, name in zip("αβγδελμρστΔℓ≤≥≠≈→√∞", _NAMES.split(), strict=True)}
_LATEX |= {"φ": r"$\varphi$", "●": r"$\bullet$", "⅛": r"$\frac{1}{8}$"}


def export(item: Figure | pd.DataFrame, caption: str, folder: Path, name: str) -> list[Path]:
    """Write a figure as `name.pdf` and `.svg`, with its caption in `.txt`, or a table as `.md` and `.tex`."""
    if isinstance(item, Figure):
        forms = {"pdf": _drawn(item, "pdf"), "svg": _drawn(item, "svg"), "txt": f"{caption}\n".encode()}
    else:
        markdown = f"{markdown_table(item)}\n\n{markdown_text(caption)}\n"
        forms = {"md": markdown.encode(), "tex": latex_table(item, caption).encode()}
    for suffix, content in forms.items():
        write_atomically(folder / f"{name}.{suffix}", content)
    return [folder / f"{name}.{suffix}" for suffix in forms]


def markdown_text(text: str) -> str:
    """`text` on one line, with nothing that Markdown would take for markup."""
    return re.sub(r"[\\`*|<&~$]|(?<![^\W_])_|_(?![^\W_])|\](?=\()", r"\\\g<0>", " ".join(text.split()))


def abstract(summary: str) -> str:
    return f"> **Abstract.** {markdown_text(summary)}" if summary else ""


def markdown_table(table: pd.DataFrame) -> str:
    return _written(table, markdown_text).to_markdown(index=False, disable_numparse=True)


def latex_table(table: pd.DataFrame, caption: str) -> str:
    """A `table` environment, which needs the package booktabs."""
    style = _written(table, latex_text).style.hide(axis="index")
    return style.to_latex(caption=latex_text(caption), hrules=True, position_float="centering")


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _written(table: pd.DataFrame, escape: Callable[[str], str]) -> pd.DataFrame:
    """The table with each heading and cell written as on the page, and escaped."""

    def write(cell: object) -> str:
        return escape(f"{cell:.4g}" if isinstance(cell, float) else str(cell))

    shown = table.reset_index(drop=all(name is None for name in table.index.names))
    return shown.astype(object).where(shown.notna(), "–").map(write).rename(columns=write)


def _drawn(figure: Figure, kind: str) -> bytes:
    with mpl.rc_context({"pdf.fonttype": 42}):  # publishers refuse matplotlib's default, Type 3
        figure.savefig(file := io.BytesIO(), format=kind)
    return file.getvalue()
