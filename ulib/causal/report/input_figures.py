"""For images: the map of each leak, and an image beside its edit."""

import textwrap
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from ulib.causal.result import EditedPair, FuzzResult
from ulib.report import Picture


def pictures(result: FuzzResult) -> list[Picture]:
    found, drawn = result.inputs, []
    if found and found.maps:
        caption = (
            "Where in the image the leak is. Each square is one region of the image. Its colour shows how "
            "far the score moves when the edit is applied to that region alone."
        )
        drawn.append(Picture(caption, partial(_draw_maps, found.maps)))
    if found and found.pairs and found.kind == "image":
        caption = "For each leak, the image whose score moved most, its edit, and the difference, magnified."
        drawn.append(Picture(caption, partial(_draw_pairs, found.pairs)))
    return drawn


def _draw_maps(maps: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(1.2 + 2.4 * len(maps), 2.8), layout="constrained")
    panels = figure.subplots(1, len(maps), squeeze=False)[0]
    largest = max(changes.max() for changes in maps.values())
    for axes, (title, changes) in zip(panels, maps.items(), strict=True):
        shades = axes.imshow(changes, cmap="Oranges", vmin=0, vmax=largest)
        axes.set(title=textwrap.fill(title, 30), xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
    figure.colorbar(shades, ax=panels, label="mean change in score", shrink=0.8)
    return figure


def _draw_pairs(pairs: list[EditedPair]) -> Figure:
    figure = Figure(figsize=(6.6, 0.3 + 2.1 * len(pairs)), layout="constrained")
    panels = figure.subplots(len(pairs), 3, squeeze=False)
    for row, (title, before, after) in zip(panels, pairs, strict=True):
        low = float(min(before.min(), after.min()))
        high = float(max(before.max(), after.max()))
        for axes, image in zip(row, (before, after), strict=False):
            scaled = (image.astype(float) - low) / ((high - low) or 1)
            axes.imshow(
                scaled[..., :3] if image.shape[2] >= 3 else scaled[..., 0], cmap="gray", vmin=0, vmax=1
            )
        if before.shape == after.shape:
            row[2].imshow(abs(after.astype(float) - before).mean(axis=2), cmap="Oranges", vmin=0)
        row[0].set_ylabel(textwrap.fill(title, 24))
        for axes in row:
            axes.set(xticks=[], yticks=[])
    for axes, heading in zip(panels[0], ("before", "after the edit", "difference"), strict=True):
        axes.set_title(heading)
    return figure
