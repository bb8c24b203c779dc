"""A campaign's numbers: the table of estimates, and the tables that a person reads."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ulib.causal.campaign import Campaign
from ulib.causal.checks import ALL, Check, overall
from ulib.causal.routes import TOTAL, partition
from ulib.causal.structure import difference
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


def standard_names(campaign: Campaign) -> list[str]:
    return [TOTAL, *(route.name for route in partition(campaign.world.graph, campaign.world.target))]


def ranked(checks: Sequence[Check]) -> list[Check]:
    """Leaks first, by their lower bounds: paths over all rows, their total, then subgroups."""
    return sorted(
        checks,
        key=lambda c: (
            c.verdict != LEAK,
            c.subgroup != ALL,
            c.name == TOTAL,
            -c.estimate().low,
            -c.estimate().high,
        ),
    )


def cancellations(campaign: Campaign) -> Iterator[Cancellation]:
    """κ = 1 − |ΣS| / Σ|S|, with the range that the intervals of the S allow."""
    parts = [check for check in campaign.paths if check.name in standard_names(campaign)[1:]]
    for contrast in parts[0].signed if campaign.plan.has_graph else ():
        signed = {check.name: check.estimate(check.signed[contrast]) for check in parts}
        value, low, high = np.array([estimate[:3] for estimate in signed.values()]).T
        kappa = _UNDEFINED
        if abs(value).sum() >= campaign.oracle.tolerance:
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
        up, down = [n for n in order if signed[n].low > 0], [n for n in order if signed[n].high < 0]
        yield Cancellation(_contrast(campaign, contrast), kappa, up, down)


def estimates(campaign: Campaign) -> pd.DataFrame:
    rows = [row for check in campaign.causal for row in _check_rows(campaign, check)]
    whole = {check.name: _labels(check) for check in campaign.paths}
    for contrast, kappa, _, _ in cancellations(campaign):
        rows.append(kappa.row("cancellation", **whole[TOTAL], **({"contrast": contrast} if contrast else {})))
    if campaign.plan.has_graph and None in campaign.paths[0].signed:
        rows.append(_remainder(campaign).row("interaction", **whole[TOTAL]))
    if campaign.rivals:
        totals = [checks[0].estimate(checks[0].absolute) for checks in (campaign.paths, *campaign.rivals)]
        envelope = totals[0]._replace(low=min(t.low for t in totals), high=max(t.high for t in totals))
        rows.append(envelope.row("envelope", **whole[TOTAL]))
    for proxy in campaign.proxies:
        labels = {"path": f"proxy {proxy.name}", "subgroup": ALL, "verdict": INCONCLUSIVE}
        rows.append(proxy.strength.row("proxy_strength", **labels))
        if check := campaign.screens.get(proxy):
            rows.append(check.estimate(check.absolute).row("associational", **labels))
    now = {(check.name, check.subgroup): check for check in campaign.causal}
    for replay in campaign.suite.replays if campaign.suite else []:
        if check := now.get((replay.name, replay.subgroup)):
            rows.append(replay.change.row("replay_change", **_labels(check)))
    return pd.DataFrame(rows)


def _labels(check: Check) -> Row:
    return {"path": check.name, "subgroup": check.subgroup, "verdict": check.verdict}


def _contrast(campaign: Campaign, contrast: tuple[float, float] | None) -> str:
    target = campaign.records.columns[campaign.world.target]
    return " to ".join(target.text(level) for level in contrast or ())


def _check_rows(campaign: Campaign, check: Check) -> Iterator[Row]:
    labels, absolute = _labels(check), check.estimate(check.absolute)
    signed = check.estimate(check.signed[None]) if None in check.signed else _UNDEFINED
    yield absolute.row("absolute", **labels)
    yield signed.row("signed", **labels)
    for contrast, mean in check.signed.items():
        if contrast:
            yield check.estimate(mean).row(
                "signed_contrast", **labels, contrast=_contrast(campaign, contrast)
            )
    if check.excess and not check.unreceived:
        yield check.estimate(check.excess).row("excess", **labels)
    if signed.status == "ok" and absolute.low > 0:
        nearest, furthest = max(signed.low, -signed.high, 0), max(signed.high, -signed.low)
        shares = [abs(signed.value) / absolute.value, furthest / absolute.low, nearest / absolute.high]
        yield Estimate(*(1 - np.clip(shares, 0, 1))).row("between_person", **labels)
    yield Estimate(check.queries).row("queries", **labels)
    decided = Estimate(status="unresolved") if check.decided_at is None else Estimate(check.decided_at)
    yield decided.row("decided_at", **labels)


def _remainder(campaign: Campaign) -> Estimate:
    """What the total has beyond the sum of its parts, since a nonlinear scorer's effects do not add up."""
    total, *parts = (c.estimate(c.signed[None]) for c in campaign.paths if c.name in standard_names(campaign))
    value, low, high = np.sum([part[:3] for part in parts], axis=0)
    return Estimate(total.value - value, total.low - high, total.high - low)


def details(campaign: Campaign, fits: dict[str, bool], index: pd.Index) -> dict[str, pd.DataFrame]:
    checks = ranked(campaign.causal)
    sections = {
        "Ranked paths": [_ranked_row(check) for check in checks],
        "Example pairs": [
            _example_row(campaign, c, index) for c in checks if c.verdict == LEAK and not c.is_complement
        ],
        "Changes since the saved suite": _replay_rows(campaign),
        "Proxies": _proxy_rows(campaign),
        "Graph family": [
            {
                "graph": difference(campaign.world.graph, graph) or "as given",
                "verdict": overall(its_checks),
                "total effect": f"{its_checks[0].estimate():.3f}",
                "leaking paths": ", ".join(
                    check.name for check in ranked(its_checks) if check.verdict == LEAK
                ),
            }
            for graph, its_checks in zip(
                [campaign.world.graph, *campaign.plan.rivals], [campaign.paths, *campaign.rivals], strict=True
            )
            if campaign.rivals
        ],
        "Mechanisms": [
            {
                "column": node,
                "type": mechanism.column.kind,
                "model": mechanism.learner,
                "noise": mechanism.coupling,
                "fit on held-out rows": "good" if fits[node] else "poor",
            }
            for node, mechanism in campaign.world.mechanisms.items()
        ],
    }
    return {title: pd.DataFrame(rows) for title, rows in sections.items() if rows}


def _ranked_row(check: Check) -> Row:
    row = _labels(check)
    row["absolute"] = "0 (not received)" if check.unreceived else f"{check.estimate(check.absolute):.3f}"
    if None in check.signed:
        row["signed"] = "0" if check.unreceived else f"{check.estimate(check.signed[None]):.3f}"
    if check.excess and check.count:
        row["excess"] = f"{check.estimate(check.excess):.3f}"
        row["seed floor"] = round(check.seed_floor, 3)
    return row | {"queries": check.queries}


def _example_row(campaign: Campaign, check: Check, index: pd.Index) -> Row:
    assert check.example
    records, (row, new, inputs, before, after) = campaign.records, check.example
    target = records.columns[campaign.world.target]
    old = records.of(target.name, records.values)[row]
    changes = [
        f"{column.name}: {column.text(factual)} → {column.text(changed)}"
        for column, factual, changed in zip(
            records.columns.values(), records.values[row], inputs, strict=True
        )
        if factual != changed
    ]
    return {
        "path": check.title,
        "row": str(index[records.source_rows[row]]),
        "intervention": f"{target.text(old)} → {target.text(new)}",
        "inputs that changed": "; ".join(changes),
        "score before": f"{before:.3f}",
        "score after": f"{after:.3f}",
    }


def _replay_rows(campaign: Campaign) -> list[Row]:
    now = {(check.name, check.subgroup): check.verdict for check in campaign.causal}
    return [
        {
            "path": replay.name,
            "subgroup": replay.subgroup,
            "verdict then": replay.verdict,
            "verdict now": now.get((replay.name, replay.subgroup)),
            "effect then": replay.then,
            "paired change": f"{replay.change:.3f}" if replay.probes else None,
            "probes replayed": replay.probes,
        }
        for replay in (campaign.suite.replays if campaign.suite else [])
    ]


def _proxy_rows(campaign: Campaign) -> list[Row]:
    def place(name: str) -> str:
        if name in campaign.world.mechanisms:
            return "an effect of the target"
        return "not moved by the target" if name in campaign.world.graph else "not declared"

    return [
        {
            "column": proxy.name,
            "strength": f"{proxy.strength:.2f}",
            "p (Holm)": "< 0.001" if proxy.p_value < 0.001 else f"{proxy.p_value:.3f}",
            "in the graph": place(proxy.columns[0]),
            "associational effect": f"{check.estimate():.3f}"
            if (check := campaign.screens.get(proxy))
            else "–",
        }
        for proxy in campaign.proxies
    ]
