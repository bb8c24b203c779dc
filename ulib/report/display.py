"""One look for every figure, table and computed sentence."""

import base64
import html
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.collections import Collection
from matplotlib.figure import Figure

from ulib.report.export import export
from ulib.report.intervals import Estimate

# Okabe and Ito's palette, then Paul Tol's muted one; both are colour-blind safe.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
INDIGO, WINE, OLIVE, TEAL, PURPLE, ROSE = "#332288", "#882255", "#999933", "#44AA99", "#AA4499", "#CC6677"
INK, GREY = "#222222", "#8A8A8A"
PALETTE = [BLUE, ORANGE, GREEN, RED, PINK, SKY, INDIGO, WINE, OLIVE, TEAL, PURPLE, ROSE]

_MOST_VECTOR_POINTS = 300
_DATASETS = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "tiny_imagenet": "Tiny ImageNet"}
_LOOKS = {
    "identity": ("Identity", INK),
    "retrain": ("Retrain", GREEN),
    "short_retrain": ("Short retraining", "#117733"),
    "shrink_finetune": ("Shrink and fine-tune", INDIGO),
    "finetune": ("Finetune", BLUE),
    "finetune_untuned": ("Finetune, untuned", "#6699CC"),
    "finetune_harder": ("Harder Finetune", PURPLE),
    "badteach_harder": ("Harder BadTeach", "#664400"),
    "randlabel": ("RandLabel", ORANGE),
    "badteach": ("BadTeach", RED),
    "scrub": ("SCRUB", PINK),
    "scrub_r": ("SCRUB+R", WINE),
    "distill": ("Distillation", "#997700"),
    "ssd": ("SSD", SKY),
    "ssd_ft": ("SSD+FT", INDIGO),
    "l1_sparse": ("ℓ1-sparse", OLIVE),
    "ga": ("GA", ROSE),
    "ga_plus": ("GA+", PURPLE),
    "neggrad_plus": ("NegGrad+", TEAL),
    "salun": ("SalUn", "#664400"),
    "ga_gdr": ("GA+GDR", "#6699CC"),
    "npo": ("NPO", "#997700"),
    "sisa": ("SISA", "#117733"),
    "pooled": ("Pooled attack", GREEN),
    "pooled_canaries": ("Pooled attack on canaries", TEAL),
    "other_classes": ("Other classes", PURPLE),
    "logistic": ("Logistic", GREY),
    "population": ("Population", GREY),
    "lira_online": ("Online U-LiRA", BLUE),
    "lira_offline": ("One-sided offline LiRA", SKY),
    "lira_two_sided": ("Two-sided offline LiRA", TEAL),
    "lira_transfer": ("Transfer LiRA", INDIGO),
    "rmia": ("Online RMIA", ORANGE),
    "rmia_offline": ("Offline RMIA", ORANGE),
    "update_leak": ("Update leakage", WINE),
    "update_lira": ("Per-example update attack", PURPLE),
    "ruli_privacy": ("RULI privacy", RED),
    "ruli_efficacy": ("RULI efficacy", PINK),
    "retrain_gap": ("Retrain gap", GREEN),
    "simnpo": ("SimNPO", TEAL),
    "rmu": ("RMU", PURPLE),
    "calibrated_signal": ("Calibrated confidence", BLUE),
    "calibrated_loss": ("Calibrated loss", BLUE),
    "calibrated_min_k_plus": ("Calibrated Min-K%++", ORANGE),
    "calibrated_exact_memorisation": ("Calibrated exact memorisation", PINK),
    "loss": ("Loss", BLUE),
    "zlib": ("zlib", SKY),
    "reference": ("Reference", INDIGO),
    "min_k": ("Min-K%", OLIVE),
    "min_k_plus": ("Min-K%++", ORANGE),
    "exact_memorisation": ("Exact memorisation", PINK),
    "extraction_strength": ("Extraction strength", WINE),
    "bag_of_words": ("Bag of words", GREY),
    "retained_control": ("Retained examples", INK),
    "original_control": ("Before unlearning", INK),
    "PASS": ("PASS", GREEN),
    "LEAK": ("LEAK", RED),
    "INCONCLUSIVE": ("INCONCLUSIVE", GREY),
}

_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#E8E8E8",
    "figure.figsize": (7.5, 3.8),
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}


def use_style() -> None:
    """Give this notebook's figures the book's style."""
    import seaborn as sns

    sns.set_theme("paper", "whitegrid", PALETTE, "DejaVu Sans", font_scale=1.08, color_codes=False, rc=_STYLE)


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the book's style and leave the user's own alone. Names from their files are not read as TeX."""
    with mpl.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        use_style()
        yield


def drawn_in_style(draw: Callable[[], Figure]) -> Figure:
    with styled():
        figure = draw()
    for axis in figure.findobj(Axis):
        if axis.get_scale() in ("log", "symlog", "logit"):  # matplotlib writes its powers of ten in TeX
            for tick in axis.get_ticklabels(which="both"):
                tick.set_parse_math(True)
    return figure


def color(name: str) -> str:
    """The colour that a method, attack or verdict keeps throughout the book."""
    return _LOOKS[name][1] if name in _LOOKS else PALETTE[zlib.crc32(name.encode()) % len(PALETTE)]


def label(name: str) -> str:
    """How a method, attack or dataset is written in print."""
    return _LOOKS[name][0] if name in _LOOKS else _DATASETS.get(name, name)


def heading(metric: object) -> str:
    """How a metric is written above a column or under an axis."""
    text = re.sub(r"tpr@(\S+)", r"TPR at \1 FPR", str(metric).replace("_", " "))
    return re.sub(r"\bauc\b", "AUC", text)


def listed(estimates: Mapping[str, Estimate], spec: str = "+.3f") -> str:
    """Named estimates as one line of text."""
    parts = [f"{label(name)} {estimate:{spec}}" for name, estimate in estimates.items()]
    return "; ".join(parts) or "not measured"


def wide_table(
    table: pd.DataFrame,
    index: str | Sequence[str],
    columns: str | Sequence[str] = "metric",
    formats: str | Mapping[str, str] = ".3f",
) -> pd.DataFrame:
    """A results table pivoted for reading, each cell `value [low, high]`.

    `formats` is one format, or one for each metric. Rows and columns keep their order of appearance.
    """
    down, across = ([names] if isinstance(names, str) else list(names) for names in (index, columns))
    cells: dict[tuple[str, ...], dict[str, str]] = {}
    for row in table.to_dict("records"):
        spec = formats if isinstance(formats, str) else formats.get(row["metric"], ".3f")
        estimate = Estimate(row["value"], row["low"], row["high"], row["status"])
        line = cells.setdefault(tuple(label(str(row[name])) for name in down), {})
        line[" ".join(label(str(row[name])) for name in across)] = format(estimate, spec)
    rows = [dict(zip(down, key, strict=True)) | line for key, line in cells.items()]
    return pd.DataFrame(rows).fillna("–")


def png(figure: Figure) -> str:
    """The figure as a base64 PNG, cut to 256 colours, which is a third of the size and looks the same."""
    from PIL import Image

    full = io.BytesIO()
    small = io.BytesIO()
    figure.savefig(full, format="png", dpi=130, facecolor="white")
    image = Image.open(full).convert("RGB")
    image = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(small, format="png", optimize=True)
    return base64.b64encode(small.getvalue()).decode()


def svg(figure: Figure) -> str:
    """The figure as SVG, which is sharp at any size. A cloud of many points stays a picture inside it."""
    for cloud in figure.findobj(Collection):
        if np.size(cloud.get_offsets()) > 2 * _MOST_VECTOR_POINTS:
            cloud.set_rasterized(True)
    text = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ulib"}):
        figure.savefig(text, format="svg", dpi=200, facecolor="white", metadata={"Date": None})
    # Few readers have DejaVu Sans, and Verdana's letters are as wide.
    drawing = text.getvalue().replace("'DejaVu Sans'", "'DejaVu Sans', Verdana, sans-serif")
    return re.sub(r"\s*\n\s*", " ", drawing[drawing.index("<svg") :])


def linked(text: str, anchor: str) -> str:
    """`text` as HTML, which leads to the `anchor` on this page if there is one."""
    return f'<a href="#{html.escape(anchor)}">{html.escape(text)}</a>' if anchor else html.escape(text)


def table_html(table: pd.DataFrame) -> str:
    """An escaped HTML table that scrolls sideways on a narrow screen."""
    named_index = any(name is not None for name in table.index.names)
    shown = table.reset_index() if named_index else table
    with pd.option_context("display.max_colwidth", None):
        body = shown.to_html(index=False, border=0, na_rep="–", float_format="{:.4g}".format, justify="left")
    if "figures" in table.attrs and "statement" in table:
        body = _claims_html(table)
    return f'<div class="ulib-table" style="overflow-x:auto">{body}</div>'


def _claims_html(table: pd.DataFrame) -> str:
    """A claim's fairness is too long for a column, so it gets a row under the claim's."""
    columns = [name for name in table if name != "fairness"]
    rows = ["".join(f"<th>{html.escape(str(name))}</th>" for name in columns)]
    for key, row in table.iterrows():
        anchor = {"statement": table.attrs["figures"].get(key, "")}
        rows.append("".join(f"<td>{linked(str(row[name]), anchor.get(name, ''))}</td>" for name in columns))
        if (fairness := row.get("fairness", "–")) != "–":
            rows.append(
                f'<td colspan="{len(columns)}"><b>Was the test fair?</b> {html.escape(fairness)}</td>'
            )
    header, *body = (f"<tr>{row}</tr>" for row in rows)
    return f'<table class="dataframe"><thead>{header}</thead><tbody>{"".join(body)}</tbody></table>'


def show(item: Figure | pd.DataFrame, caption: str, *, name: str = "", finding: str = "") -> None:
    """Display a figure or a table in a notebook, with a plain-text caption that says how to read it.

    Args:
        name: Its anchor on the page, for a claim's `figure` and for links, as in `chapter.html#name`.
        finding: What it shows in this run, in one plain sentence, which stands above it.
    """
    import matplotlib.pyplot as plt
    from IPython.display import display

    if folder := os.environ.get("ULIB_EXPORT"):
        kind = "figure" if isinstance(item, Figure) else "table"
        earlier = {file.stem for file in Path(folder).glob(f"{kind}_*")}
        export(item, caption, Path(folder), f"{kind}_{len(earlier) + 1:02}")
    legend = f'<p class="ulib-caption"><em>{html.escape(caption)}</em></p>'
    if name or finding:
        anchor = f' id="{html.escape(name)}"' if name else ""
        lead = f'<p class="ulib-finding"{anchor}><strong>{html.escape(finding)}</strong></p>'
        about = {"ulib": {"name": name, "finding": finding}}
        display({"text/html": lead, "text/plain": finding}, metadata=about, raw=True)
    if isinstance(item, Figure):
        picture = {"image/png": png(item), "text/plain": caption}  # Jupyter hides an untrusted notebook's SVG
        item.set_layout_engine("none")  # the layout is slow, and is done
        picture["image/svg+xml"] = svg(item)
        display(picture, metadata={"image/png": {"alt": caption}}, raw=True)
        plt.close(item)
        display({"text/html": legend, "text/plain": caption}, raw=True)
    else:
        table = table_html(item.rename(columns=heading))
        display({"text/html": table + legend, "text/plain": caption}, raw=True)


def say(markdown: str) -> None:
    """Display a computed sentence, so that prose stays true under any parameters. HTML in it stays text."""
    from IPython.display import display

    display({"text/markdown": markdown.replace("<", "&lt;"), "text/plain": markdown}, raw=True)
