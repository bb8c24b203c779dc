"""The graph with its leaking paths coloured, and the effects with their intervals."""

import re
import textwrap
from functools import partial
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from ulib.causal.model.routes import DIRECT, ENTRY, FIRST_HOP, SINGLE
from ulib.causal.result import FuzzResult, overall
from ulib.report import Picture, color, plot_intervals
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS

_MODEL = "\0model"
_ONWARD, _OTHER = "onward from a leak", "other edge"
_LOOKS = {
    LEAK: (color(LEAK), 2.6, "-"),
    _ONWARD: ("#E9A873", 1.2, "-"),
    PASS: (color(PASS), 1.6, "--"),
    INCONCLUSIVE: ("#555555", 1.6, ":"),
    _OTHER: ("#CFCFCF", 0.8, "-"),
}
_MOST_NODES, _MOST_BARS = 18, 14


def pictures(result: FuzzResult) -> list[Picture]:
    effects = Picture(
        "Effects with simultaneous intervals. A path leaks when its interval lies right of the dashed "
        "tolerance, and passes when it lies left. A cross marks its floor: the effect that the error of the "
        f"fit, or of the edits, gives by itself. A signed effect is positive where {result.rise} raises the "
        "score.",
        partial(_draw_effects, result),
    )
    graph = Picture(
        f"Each edge out of {result.target} carries the verdict on all paths that start with it, in any "
        "subgroup. Edges into the model are drawn only from columns that the target moves and the model "
        "receives.",
        partial(_draw_graph, result),
    )
    return [graph, effects] if result.has_graph and not result.versions else [effects]


def _judged_graph(result: FuzzResult) -> nx.DiGraph:
    target, whole = result.target, result.graph
    moved = {target, *result.mechanisms}
    leaking = [one.route.nodes[-1] for one in result.ranked if one.route and one.verdict == LEAK]
    nearby = [target, *leaking, *whole[target], *result.mechanisms, *whole.predecessors(target)]
    nearby += [cause for node in result.mechanisms for cause in whole.predecessors(node)]
    kept = list(dict.fromkeys(nearby))[:_MOST_NODES]
    graph = nx.DiGraph()
    graph.add_nodes_from([*(node for node in whole if node in kept), _MODEL])
    graph.add_edges_from((edge for edge in whole.edges if set(edge) <= set(kept)), look=_OTHER)
    read = [node for node in kept if node in moved and node in result.received]
    graph.add_edges_from(((node, _MODEL) for node in read), look=_OTHER)
    for route in dict.fromkeys(effect.route for effect in result.causal if effect.route):
        verdict = overall([effect for effect in result.causal if effect.route == route])
        looks = {}
        if route.kind in (DIRECT, FIRST_HOP):
            looks[(*route.nodes, _MODEL)[:2]] = verdict
        if verdict == LEAK and route.kind == FIRST_HOP:
            onward = graph.out_edges([node for node in route.changes(whole) if node in graph])
            looks |= dict.fromkeys(onward, _ONWARD)
        if verdict == LEAK and route.kind in (SINGLE, ENTRY):
            looks |= dict.fromkeys(pairwise((*route.nodes[1:], _MODEL)), LEAK)
        nx.set_edge_attributes(graph, looks, "look")
    return graph


def _draw_graph(result: FuzzResult) -> Figure:
    graph = _judged_graph(result)
    target = result.target
    layers = list(nx.topological_generations(graph.subgraph(set(graph) - {_MODEL}).copy()))
    layers = [[node for node in graph if node in layer] for layer in layers] + [[_MODEL]]
    tallest = max(map(len, layers))
    figure = Figure(figsize=(8.6, max(3.8, 0.62 * tallest + 1)))
    axes = figure.add_subplot(xlim=(-0.5, len(layers) - 0.5), ylim=(-1.15, 1.15))
    axes.set_axis_off()
    boxes, places = {}, {}
    for x, layer in enumerate(layers):
        # Lone nodes alternate above and below the axis, so that long edges miss the nodes between.
        lone = 0.0 if x in (0, len(layers) - 1) or target in layer else 0.85 * (-1) ** x
        heights = np.linspace(1, -1, len(layer)) * (0.8 + 0.15 * (x % 2)) if layer[1:] else [lone]
        for node, y in zip(layer, heights, strict=True):
            dark = node in (target, _MODEL)
            letters = int(np.clip(95 / len(layers), 9, 18))
            text = axes.text(
                x,
                y,
                textwrap.fill(node.strip("\0").replace("_", "_ "), letters, max_lines=3).replace("_ ", "_"),
                ha="center",
                va="center",
                fontsize=9.5,
                color="white" if dark else "#222222",
                bbox={"boxstyle": "round,pad=0.4", "fc": "#333333" if dark else "white", "ec": "#777777"},
                zorder=5,
            )
            boxes[node] = text.get_bbox_patch()
            places[node] = x, y
    looks = nx.get_edge_attributes(graph, "look")
    associated = nx.get_edge_attributes(result.graph, "associated")
    for (cause, effect), look in looks.items():
        shade, width, dashes = _LOOKS[look]
        (x0, y0), (x1, y1) = places[cause], places[effect]
        bend = 0.14 * (-1 if y0 + y1 > 0 else 1) if x1 - x0 > 1 and abs(y0 - y1) < 0.4 else 0.0
        arrow = FancyArrowPatch(
            places[cause],
            places[effect],
            patchA=boxes[cause],
            patchB=boxes[effect],
            arrowstyle="<|-|>" if (cause, effect) in associated else "-|>",
            connectionstyle=f"arc3,rad={bend}",
            mutation_scale=12,
            color=shade,
            linewidth=width,
            linestyle=dashes,
            zorder=1 + width,
        )
        axes.add_patch(arrow)
    used = [look for look in _LOOKS if look in looks.values()]
    lines = [Line2D([], [], color=_LOOKS[look][0], lw=_LOOKS[look][1], ls=_LOOKS[look][2]) for look in used]
    if used:
        figure.legend(lines, used, loc="outside lower center", ncols=len(used))
    figure.draw_without_rendering()  # arrows stop at the boxes only once those have a size
    return figure


def _draw_effects(result: FuzzResult) -> Figure:
    paths = [effect for effect in result.ranked if not effect.is_complement][:_MOST_BARS]
    rows = [
        estimate.row(metric, name=effect.title, verdict=effect.verdict if effect.route else INCONCLUSIVE)
        for effect in [*paths, *list(filter(None, result.proxies.values()))[:5]]
        for metric, estimate in (("size", effect.size), ("signed", effect.signed.get("")))
        if estimate
    ]
    size = "excess over the references" if result.over_references else "mean absolute change in score"
    figure = plot_intervals(
        pd.DataFrame(rows),
        hue="verdict",
        titles={"size": size} | ({"signed": "mean signed change"} if "" in paths[0].signed else {}),
        lines={"size": result.tolerance, "signed": 0},
        names=lambda title: "\n".join(
            textwrap.fill(part, 40, max_lines=2) for part in re.split(" (?=where )", title, maxsplit=1)
        ),
    )
    floors = [np.fmax(effect.floor, effect.sham) for effect in paths]
    if np.isfinite(floors).any():
        figure.axes[0].plot(floors, range(len(paths)), "x", color="#222222", markersize=5)
    return figure
