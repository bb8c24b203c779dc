"""The one figure that compares estimates: a dot with its interval for each."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import cycle
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle

from ulib.report.display import GREY, INK, color, heading, label, styled
from ulib.report.intervals import Estimate

Band = tuple[float, float]

# In inches. A phone can show the whole of a figure of the usual width.
_USUAL_WIDTH = 6.0
_NARROWEST_PANEL = 1.9
_LETTER = 0.075
_DIGIT = 0.1  # with room to spare, so that tick labels never touch


@styled()
def plot_intervals(
    estimates: pd.DataFrame | Mapping[str, Mapping[Any, Estimate]],
    y: str = "name",
    *,
    hue: str | None = None,
    panel: str = "metric",
    titles: Mapping[str, str] | None = None,
    lines: float | Mapping[str, float] | None = None,
    bands: Band | Mapping[str, Band] | None = None,
    percent: Collection[str] = (),
    names: Callable[[str], str] = label,
    colors: Callable[[str], str] = color,
    sharex: bool = False,
    columns: int | None = None,
) -> Figure:
    """Draw estimates as dots with intervals, in panels side by side, and return the figure.

    Rows, panels and series keep their order of appearance. An estimate without a value shows its status.

    Args:
        estimates: A results table, or `{panel: {row: estimate}}`.
        y: The column that names the rows.
        hue: The column that sets colour and marker, with a legend. By default the row sets the colour.
        panel: The column that names the panels.
        titles: The panels to draw, each with the title of its axis. By default all.
        lines: Where a dashed reference line stands, in every panel or by panel.
        bands: The range that is shaded as acceptable, in every panel or by panel.
        percent: The panels whose values are shares, shown as percentages.
        names: How a row is written.
        colors: The colour of a row or, with `hue`, of a series.
        sharex: Whether the panels have one scale.
        columns: How many panels stand side by side, with the others below them. By default all.
    """
    table = estimates if isinstance(estimates, pd.DataFrame) else _table(estimates, y, panel)
    titles = titles or {name: heading(name) if table is estimates else name for name in table[panel]}
    table = table[table[panel].isin(list(titles))].reset_index(drop=True)
    rows = list(dict.fromkeys(table[y]))
    series = table[hue or y].astype(object)
    markers = dict(zip(dict.fromkeys(series), cycle("osD^v" if hue else "o")))
    abreast = len(markers) if hue and table.duplicated([panel, y]).any() else 1
    offsets = ((pd.factorize(series)[0] % abreast + 0.5) / abreast - 0.5) * 0.7
    table = table.assign(
        height=[rows.index(row) for row in table[y]] + offsets,
        ink=series.map(colors),
        mark=[MarkerStyle(markers[name]) for name in series],
    )
    written = [names(row) for row in rows]
    pitch = 0.17 + 0.12 * max([abreast, *(text.count("\n") + 1 for text in written)])
    across = min(columns or len(titles), len(titles))
    down = math.ceil(len(titles) / across)
    margin = 0.3 + _text_width(written)
    panel_width = max(_NARROWEST_PANEL, _text_width(titles.values()), (_USUAL_WIDTH - margin) / across)
    height = 0.3 + 0.3 * bool(hue) + down * (0.7 + pitch * len(rows))
    figure = Figure(figsize=(margin + across * panel_width, height), layout="constrained")
    axes = figure.subplots(
        down, across, sharex=sharex, sharey=True, squeeze=False, gridspec_kw={"wspace": 0.08, "hspace": 0.08}
    ).ravel()
    for spare in axes[len(titles) :]:
        spare.remove()
    for ax, (name, title) in zip(axes, titles.items(), strict=False):
        line = lines.get(name) if isinstance(lines, Mapping) else lines
        band = bands.get(name) if isinstance(bands, Mapping) else bands
        _draw_panel(ax, table[table[panel] == name], line, band)
        ax.set_xlabel(title)
        ax.tick_params(labelbottom=True, labelleft=ax in axes[::across])
        if name in percent:
            ax.xaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 8):zg}%".replace("-", "−"))
        _space_ticks(ax, int(panel_width / _DIGIT))
    axes[0].set(yticks=range(len(rows)), yticklabels=written, ylim=(len(rows) - 0.5, -0.5))
    if hue:
        keys = [Line2D([], [], color=to_hex(colors(name)), marker=mark) for name, mark in markers.items()]
        series_names = [label(name) for name in markers]
        fitting = int(figure.get_figwidth() / (0.7 + _text_width(series_names)))
        figure.legend(keys, series_names, loc="outside upper center", ncols=max(1, fitting))
    return figure


def _table(estimates: Mapping[str, Mapping[Any, Estimate]], y: str, panel: str) -> pd.DataFrame:
    return pd.DataFrame(
        {panel: name, y: row, **estimate._asdict()}
        for name, column in estimates.items()
        for row, estimate in column.items()
    )


def _text_width(texts: Iterable[str]) -> float:
    return _LETTER * max((len(line) for text in texts for line in text.splitlines()), default=0)


def _space_ticks(ax: Axes, characters: int) -> None:
    ax.locator_params(axis="x", nbins=max(characters // 5, 2), steps=[1, 2, 5, 10])
    widest = max(len(text.get_text()) for text in ax.get_xticklabels())
    bins = characters // (widest + 2)
    ax.locator_params(axis="x", nbins=max(bins, 2), steps=[1, 2, 5, 10] if bins > 2 else [1, 2, 4, 5, 10])


def _draw_panel(ax: Axes, table: pd.DataFrame, line: float | None, band: Band | None) -> None:
    import seaborn.objects as so

    known = table["status"] == "ok"
    if known.any():
        with warnings.catch_warnings(action="ignore"):  # seaborn passes pandas a deprecated keyword
            (
                so.Plot(table[known], x="value", y="height", color="ink")
                .add(so.Range(linewidth=2), xmin="low", xmax="high", orient="y", legend=False)
                .add(so.Dot(pointsize=5), marker="mark", legend=False)
                .scale(color=None, marker=None)
                .label(y="")
                .theme(mpl.rcParams.find_all("^(axes|font|grid|.tick)"))
                .on(ax)
                .plot()
            )
    for height, status in table.loc[~known, ["height", "status"]].to_numpy():
        ax.text(0.5, height, status, color=GREY, ha="center", va="center", transform=ax.get_yaxis_transform())
    if band is not None:
        ax.axvspan(*band, color=color("PASS"), alpha=0.13, linewidth=0, zorder=0)
    if line is not None:
        ax.axvline(line, color=INK, linestyle="--", linewidth=0.8, zorder=0.9)
