"""A result's numbers: the table of estimates, and the tables that a person reads."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ulib.causal.model.discovery import difference
from ulib.causal.result import ALL, Effect, FuzzResult, Proxy, overall, ranked
from ulib.report import Estimate
from ulib.report.verdict import INCONCLUSIVE, LEAK

Row = dict[str, Any]
_UNDEFINED = Estimate(status="undefined")


class Cancellation(NamedTuple):
    """The index over the direct path and the first hops, and which surely raise or lower the score."""

    contrast: str
    kappa: Estimate
    up: list[str]
    down: list[str]


def cancellations(result: FuzzResult) -> Iterator[Cancellation]:
    """κ = 1 − |ΣS| / Σ|S|, with the range that the intervals of the S allow."""
    parts = result.standard[1:]
    for contrast in parts[0].signed if result.has_graph and parts else ():
        signed = {effect.name: effect.signed[contrast] for effect in parts}
        value, low, high = np.array([estimate[:3] for estimate in signed.values()]).T
        kappa = _UNDEFINED
        if abs(value).sum() >= result.tolerance:
            # κ = 2·min(P, N) / (P + N), for the sums P and N of the positive and the negative effects.
            positive, negative = (
                [part.clip(min=0).sum() for part in ends] for ends in ((low, high), (-high, -low))
            )
            corners = [2 * min(p, n) / ((p + n) or 1) for p in positive for n in negative]
            balanced = positive[0] <= negative[1] and negative[0] <= positive[1]
            kappa = Estimate(
                1 - abs(value.sum()) / abs(value).sum(), min(corners), 1.0 if balanced else max(corners)
            )
        order = sorted(signed, key=lambda name: -abs(signed[name].value))
        up = [n for n in order if signed[n].low > 0]
        down = [n for n in order if signed[n].high < 0]
        yield Cancellation(contrast, kappa, up, down)


def estimates(result: FuzzResult) -> pd.DataFrame:
    rows = [row for effect in result.causal for row in _effect_rows(effect)]
    total = result.paths[0]
    for contrast, kappa, _, _ in cancellations(result):
        rows.append(
            kappa.row("cancellation", **_labels(total), **({"contrast": contrast} if contrast else {}))
        )
    if (
        result.has_graph and result.standard[1:] and "" in total.signed
    ):  # a nonlinear scorer's effects do not add up
        whole = total.signed[""]
        parts = np.sum([part.signed[""][:3] for part in result.standard[1:]], axis=0)
        remainder = Estimate(whole.value - parts[0], whole.low - parts[2], whole.high - parts[1])
        rows.append(remainder.row("interaction", **_labels(total)))
    if result.rivals:
        totals = [total.absolute, *(effects[0].absolute for _, effects in result.rivals)]
        envelope = totals[0]._replace(low=min(t.low for t in totals), high=max(t.high for t in totals))
        rows.append(envelope.row("envelope", **_labels(total)))
    for proxy, effect in result.proxies.items():
        labels = {"path": f"proxy {proxy.name}", "subgroup": ALL, "verdict": INCONCLUSIVE}
        rows.append(proxy.strength.row("proxy_strength", **labels))
        if effect:
            rows.append(effect.absolute.row("associational", **labels))
    if real := result.real_rows:
        measures = {"real_gap": real.gap, "chance_gap": real.chance, "detectable_gap": real.smallest}
        rows += [Estimate(value).row(metric, **_labels(total)) for metric, value in measures.items()]
    now = {(effect.name, effect.subgroup): effect for effect in result.causal}
    for replay in result.replays:
        if effect := now.get((replay.name, replay.subgroup)):
            rows.append(replay.change.row("replay_change", **_labels(effect)))
    return pd.DataFrame(rows)


def _labels(effect: Effect) -> Row:
    return {"path": effect.name, "subgroup": effect.subgroup, "verdict": effect.verdict}


def _effect_rows(effect: Effect) -> Iterator[Row]:
    labels = _labels(effect)
    absolute = effect.absolute
    signed = effect.signed.get("", _UNDEFINED)
    yield absolute.row("absolute", **labels)
    yield signed.row("signed", **labels)
    for contrast, mean in effect.signed.items():
        if contrast:
            yield mean.row("signed_contrast", **labels, contrast=contrast)
    if effect.excess:
        yield effect.excess.row("excess", **labels)
    if np.isfinite(effect.floor):
        yield Estimate(effect.floor).row("placebo_floor", **labels)
    if np.isfinite(effect.sham):
        yield Estimate(effect.sham).row("sham_floor", **labels)
    if signed.status == "ok" and absolute.low > 0:
        nearest = max(signed.low, -signed.high, 0)
        furthest = max(signed.high, -signed.low)
        shares = [abs(signed.value) / absolute.value, furthest / absolute.low, nearest / absolute.high]
        yield Estimate(*(1 - np.clip(shares, 0, 1))).row("between_person", **labels)
    yield Estimate(effect.queries).row("queries", **labels)
    decided = Estimate(status="unresolved") if effect.decided_at is None else Estimate(effect.decided_at)
    yield decided.row("decided_at", **labels)


def details(result: FuzzResult) -> dict[str, pd.DataFrame]:
    now = {(effect.name, effect.subgroup): effect.verdict for effect in result.causal}
    sections = {
        "Ranked paths": [_ranked_row(effect) for effect in result.ranked],
        "Example pairs": [
            {"path": effect.title, **effect.example}
            for effect in result.ranked
            if effect.example and effect.verdict == LEAK and not effect.is_complement
        ],
        "A text and its edit": [
            {"path": title, "before": before, "after the edit": after}
            for title, before, after in (result.inputs.pairs if result.inputs else [])
            if result.noun == "text"
        ],
        "Leak map": [
            {"path": title, "row": row + 1, "column": column + 1, "change in score": change}
            for title, changes in (result.inputs.maps.items() if result.inputs else [])
            for (row, column), change in sorted(np.ndenumerate(changes), key=lambda cell: -cell[1])
        ],
        "Changes since the saved suite": [
            {
                "path": replay.name,
                "subgroup": replay.subgroup,
                "verdict then": replay.verdict,
                "verdict now": now.get((replay.name, replay.subgroup)),
                "effect then": replay.then,
                "paired change": f"{replay.change:.3f}" if replay.probes else None,
                "probes replayed": replay.probes,
            }
            for replay in result.replays
        ],
        "Proxies": [_proxy_row(result, proxy, effect) for proxy, effect in result.proxies.items()],
        "Graph family": [
            {
                "graph": difference(result.graph, graph) or "as given",
                "verdict": overall(effects),
                "total effect": f"{effects[0].size:.3f}",
                "leaking paths": ", ".join(one.name for one in ranked(effects) if one.verdict == LEAK),
            }
            for graph, effects in [(result.graph, result.paths), *result.rivals]
            if result.rivals
        ],
        "Mechanisms": [
            {"column": node, "type": kind, "model": model, "noise": noise}
            | {"fit on held-out rows": "good" if good else "poor"}
            for node, (kind, model, noise, good) in result.mechanisms.items()
        ],
    }
    return {title: pd.DataFrame(rows) for title, rows in sections.items() if rows}


def _ranked_row(effect: Effect) -> Row:
    row = _labels(effect)
    row["absolute"] = "0 (not received)" if effect.unreceived else f"{effect.absolute:.3f}"
    row["placebo floor"] = f"{effect.floor:.3f}" if np.isfinite(effect.floor) else None
    if np.isfinite(effect.sham):
        row["sham floor"] = f"{effect.sham:.3f}"
    if "" in effect.signed:
        row["signed"] = "0" if effect.unreceived else f"{effect.signed['']:.3f}"
    if effect.excess and effect.probes:
        row |= {"excess": f"{effect.excess:.3f}", "seed floor": round(effect.seed_floor, 3)}
    return row | {"queries": effect.queries}


def _proxy_row(result: FuzzResult, proxy: Proxy, effect: Effect | None) -> Row:
    place = "not moved by the target" if proxy.columns[0] in result.graph else "not declared"
    return {
        "column": proxy.name,
        "strength": f"{proxy.strength:.2f}",
        "p (Holm)": "< 0.001" if proxy.p_value < 0.001 else f"{proxy.p_value:.3f}",
        "in the graph": "an effect of the target" if proxy.columns[0] in result.mechanisms else place,
        "associational effect": f"{effect.size:.3f}" if effect else "–",
    }
