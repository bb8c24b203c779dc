"""The graph with its leaking paths coloured, and the effects with their intervals."""

import textwrap
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from ulib.causal.campaign import Campaign
from ulib.causal.checks import overall
from ulib.causal.routes import DIRECT, ENTRY, FIRST_HOP, SINGLE
from ulib.causal.tables import ranked
from ulib.report import Estimate, Picture, color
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


class Bar(NamedTuple):
    title: str
    verdict: str
    size: Estimate
    signed: Estimate | None


def pictures(campaign: Campaign) -> list[Picture]:
    """Figures hold only what they draw, so that a report keeps neither the model nor the table alive."""
    target, oracle = campaign.world.target, campaign.oracle
    shown = [check for check in ranked(campaign.causal) if not check.is_complement]
    bars = [
        Bar(c.title, c.verdict, c.estimate(), c.estimate(c.signed[None]) if None in c.signed else None)
        for c in [*shown[:_MOST_BARS], *list(campaign.screens.values())[:5]]
    ]
    bars = [bar._replace(verdict=INCONCLUSIVE) if bar.title.startswith("proxy ") else bar for bar in bars]
    measure = "excess over the references" if oracle.excess else "mean absolute change in score"
    column = campaign.records.columns[target]
    ends = [column.text(value) for value in column.support[[0, -1]]]
    rise = (
        f"changing {target} from {ends[0]} to {ends[1]}"
        if len(column.support) == 2
        else f"a rise in {target}"
    )
    effects = Picture(
        "Effects with simultaneous intervals. A path leaks when its interval lies right of the dashed "
        "tolerance, and passes when it lies left. A signed effect is positive where "
        f"{rise} raises the score.",
        partial(_draw_effects, bars, oracle.tolerance, measure),
    )
    if not campaign.plan.has_graph:
        return [effects]
    graph = Picture(
        f"Each edge out of {target} carries the verdict on all paths that start with it, in any subgroup. "
        "Edges into the model are drawn only from columns that the target moves and the model receives.",
        partial(_draw_graph, _judged_graph(campaign), target),
    )
    return [graph, effects]


def _judged_graph(campaign: Campaign) -> nx.DiGraph:
    world, target = campaign.world, campaign.world.target
    moved = {target, *world.mechanisms}
    leaking = [c.route.nodes[-1] for c in ranked(campaign.causal) if c.route and c.verdict == LEAK]
    nearby = [target, *leaking, *world.graph[target], *world.mechanisms, *world.graph.predecessors(target)]
    nearby += [cause for node in world.mechanisms for cause in world.graph.predecessors(node)]
    kept = list(dict.fromkeys(nearby))[:_MOST_NODES]
    graph = nx.DiGraph()
    graph.add_nodes_from([*(node for node in world.graph if node in kept), _MODEL])
    graph.add_edges_from((edge for edge in world.graph.edges if set(edge) <= set(kept)), look=_OTHER)
    read = [node for node in kept if node in moved and node in campaign.meter.scorer.names]
    graph.add_edges_from(((node, _MODEL) for node in read), look=_OTHER)
    for route in dict.fromkeys(check.route for check in campaign.causal if check.route):
        verdict = overall([check for check in campaign.causal if check.route == route])
        looks = {}
        if route.kind in (DIRECT, FIRST_HOP):
            looks[(*route.nodes, _MODEL)[:2]] = verdict
        if verdict == LEAK and route.kind == FIRST_HOP:
            onward = graph.out_edges([node for node in route.changes(world.graph) if node in graph])
            looks |= dict.fromkeys(onward, _ONWARD)
        if verdict == LEAK and route.kind in (SINGLE, ENTRY):
            looks |= dict.fromkeys(pairwise((*route.nodes[1:], _MODEL)), LEAK)
        nx.set_edge_attributes(graph, looks, "look")
    return graph


def _draw_graph(graph: nx.DiGraph, target: str) -> Figure:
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
            boxes[node], places[node] = text.get_bbox_patch(), (x, y)
    looks = nx.get_edge_attributes(graph, "look")
    for (cause, effect), look in looks.items():
        shade, width, dashes = _LOOKS[look]
        (x0, y0), (x1, y1) = places[cause], places[effect]
        bend = 0.14 * (-1 if y0 + y1 > 0 else 1) if x1 - x0 > 1 and abs(y0 - y1) < 0.4 else 0.0
        arrow = FancyArrowPatch(
            places[cause],
            places[effect],
            patchA=boxes[cause],
            patchB=boxes[effect],
            arrowstyle="-|>",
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


def _draw_effects(bars: list[Bar], tolerance: float, measure: str) -> Figure:
    parts = [bar.title.replace(" where ", "\0where ", 1).split("\0") for bar in bars]
    titles = ["\n".join(textwrap.fill(part, 48, max_lines=3 - len(each)) for part in each) for each in parts]
    figure = Figure(figsize=(8.6, 1.3 + len(bars) * (0.4 if "\n" in "".join(titles) else 0.3)))
    panels = figure.subplots(1, 1 + any(bar.signed for bar in bars), sharey=True, squeeze=False)[0]
    markers = {LEAK: "o", PASS: "s", INCONCLUSIVE: "D"}
    for y, bar in enumerate(bars):
        for axes, estimate in zip(panels, (bar.size, bar.signed), strict=False):
            if estimate and estimate.status == "ok":
                axes.hlines(y, estimate.low, estimate.high, color=color(bar.verdict), linewidth=2)
                axes.plot(estimate.value, y, markers[bar.verdict], color=color(bar.verdict), markersize=5)
    panels[0].axvline(tolerance, color="#222222", linestyle="--", linewidth=1)
    panels[0].set(xlabel=measure, ylim=(len(bars) - 0.5, -0.5), yticks=range(len(bars)), yticklabels=titles)
    for axes in panels[1:]:
        axes.axvline(0, color="#222222", linewidth=0.8)
        axes.set_xlabel("mean signed change")
    used = [verdict for verdict in markers if any(bar.verdict == verdict for bar in bars)]
    keys = [Line2D([], [], color=color(verdict), marker=markers[verdict]) for verdict in used]
    figure.legend(keys, used, loc="outside upper right", ncols=3)
    return figure
