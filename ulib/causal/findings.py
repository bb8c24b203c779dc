"""From a finished campaign to a verdict, its reasons and its limits."""

import math

import numpy as np
import pandas as pd

from ulib.causal import figures, tables
from ulib.causal.campaign import Campaign
from ulib.causal.checks import ALL, Check, overall
from ulib.causal.routes import DIRECT, SINGLE, count_paths
from ulib.causal.structure import difference
from ulib.report import Report
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS

_LEAKS_LISTED = 5


def leakage_report(campaign: Campaign, falsified: str, learned: bool, index: pd.Index) -> Report:
    causal, meter = overall(campaign.causal), campaign.meter
    doubts = [*_graph_doubts(campaign), *_proxy_doubts(campaign)]
    waiting = [check for check in campaign.checks if campaign.is_open(check)]
    withheld = doubts or campaign.failure or (waiting and campaign.plan.has_graph)
    verdict = INCONCLUSIVE if causal == PASS and withheld else causal
    fits = {node: mechanism.fits() for node, mechanism in campaign.world.mechanisms.items()}
    grade, why = _assurance(campaign, falsified, [node for node, good in fits.items() if not good])
    reasons = [
        *([campaign.failure] if campaign.failure else []),
        _headline(campaign, verdict),
        *_leaks(campaign),
        *doubts,
        *_changes(campaign),
        *([_missing(campaign)] if 4 * campaign.records.dropped > len(campaign.records.values) else []),
        *(_cost_of_deciding(campaign, waiting) if verdict == INCONCLUSIVE else []),
        f"Assurance {grade}: {why}.",
    ]
    return Report(
        title=f"Causal fuzzing of {campaign.world.target}",
        table=tables.estimates(campaign),
        verdict=verdict,
        reasons=reasons,
        notes=_notes(campaign, learned, waiting),
        details=tables.details(campaign, fits, index),
        pictures=figures.pictures(campaign),
        provenance={
            "queries": meter.spent,
            "model_seconds": meter.seconds,
            "assurance": grade,
            "falsification": falsified,
        },
    )


def _headline(campaign: Campaign, verdict: str) -> str:
    """Whether the target is still read, which is not the same as whether its influence remains."""
    target, oracle = campaign.world.target, campaign.oracle
    direct = [check for check in campaign.causal if check.name == DIRECT]
    leaks = [check for check in campaign.causal if check.verdict == LEAK]
    beyond = " more than the reference retrains" if oracle.excess else ""
    if overall(direct) == LEAK:
        return f"{target} is still read: changing it alone moves the score{beyond}."
    if overall(direct) != PASS:
        reading = f"Whether {target} is still read is undecided"
    elif oracle.meter.varies:
        reading = f"{target} alone moves the score by at most {oracle.tolerance:g}"
    elif any(check.responded for check in direct):
        reading = (
            f"{target} is still read, though directly it moves the score by at most {oracle.tolerance:g}"
        )
    else:
        how = "the model does not receive it" if direct[0].unreceived else "changing it alone moved no score"
        reading = f"{target} is no longer read ({how})"
    if leaks:
        return f"{reading}, but its influence remains" + (", above the references'." if beyond else ".")
    if verdict == PASS:
        return (
            f"{reading}, and no tested path moves the score by over {oracle.tolerance:g}{beyond} on average."
        )
    return f"{reading}. That its influence is gone has not been shown."


def _leaks(campaign: Campaign) -> list[str]:
    whole = {check.name: check for check in campaign.paths}
    beyond = " more than for the references" if campaign.oracle.excess else ""
    leaks = [check for check in tables.ranked(campaign.causal) if check.verdict == LEAK]
    hidden = [check for check in leaks if check.subgroup == ALL or whole[check.name].verdict != LEAK]
    lines = []
    for check in hidden[:_LEAKS_LISTED]:
        line = f"{check.title}: the score moves by {check.estimate():.3f}{beyond} on average"
        if check.subgroup != ALL and whole[check.name].verdict == PASS:
            line += f", which the mean over all rows ({whole[check.name].estimate().value:.3f}) masks"
        if beyond and check.seed_floor > campaign.oracle.tolerance / 2:
            line += f", though one reference exceeds the others by {check.seed_floor:.3f}"
        lines.append(line + ".")
    if len(hidden) > _LEAKS_LISTED:
        lines.append(f"{len(hidden) - _LEAKS_LISTED} more tests leak; see the ranked paths.")
    for inside, outside in campaign.found:
        if whole[inside.name].verdict == LEAK and inside.estimate().low > outside.estimate().high:
            sizes = f"{inside.estimate().value:.3f}, against {outside.estimate().value:.3f} elsewhere"
            lines.append(f"The effect is uneven: {inside.title} gives {sizes}.")
            break
    for contrast, kappa, up, down in tables.cancellations(campaign):
        if up and down and kappa.value >= 0.5:
            lines.append(
                f"Paths cancel (index {kappa.value:.2f}){contrast and f' for {contrast}'}: {up[0]} raises "
                f"the score and {down[0]} lowers it, so the total understates the dependence."
            )
            break
    return lines


def _graph_doubts(campaign: Campaign) -> list[str]:
    if not campaign.plan.has_graph:
        return [
            "Without a graph, only the direct path and proxies are tested. Give one to test the other paths."
        ]
    if overall(campaign.causal) == LEAK:
        return []
    return [
        f"The model leaks under the graph {difference(campaign.world.graph, graph)}. Settle those edges."
        for graph, checks in zip(campaign.plan.rivals, campaign.rivals, strict=True)
        if overall(checks) == LEAK
    ]


def _proxy_doubts(campaign: Campaign) -> list[str]:
    target, lines = campaign.world.target, []
    for proxy, check in campaign.screens.items():
        if check.verdict == LEAK:
            line = (
                f"The model uses {proxy.name}, a {'strong ' * campaign.is_strong(proxy)}proxy of {target} "
                f"(strength {proxy.strength.value:.2f}; associational effect {check.estimate():.3f})."
            )
            advice = (
                f" Intervening on {target} does not move it. Drop it, or accept it by raising strong_proxy."
            )
            lines.append(line + advice * campaign.plan.has_graph)
    if campaign.swap and campaign.swap.responded and not campaign.meter.varies:
        names = ", ".join(campaign.undeclared_read) or f"one of {', '.join(campaign.undeclared)}"
        lines.append(
            f"The model reads {names}, which the graph does not declare, so {target} may act through it "
            "unseen. Add it to the graph, alone if it has no edges."
        )
    return lines


def _changes(campaign: Campaign) -> list[str]:
    if not campaign.suite:
        return []
    now = {(check.name, check.subgroup): check.verdict for check in campaign.causal}
    changes = [
        f"{replay.name} went from {replay.verdict} to {now[replay.name, ALL]}"
        + (f" (effect {replay.change.value:+.3f} on the same probes)" if replay.probes else "")
        for replay in campaign.suite.replays
        if replay.subgroup == ALL and now.get((replay.name, ALL), replay.verdict) != replay.verdict
    ]
    return [f"Since the saved suite, {'; '.join(changes) or 'no path has changed its verdict'}."]


def _missing(campaign: Campaign) -> str:
    records = campaign.records
    where = f" (most in {', '.join(records.gaps)})" if records.dropped else ""
    total = len(records.values) + records.dropped
    return f"{records.dropped:,} of {total:,} rows had a missing value and were left out{where}."


def _cost_of_deciding(campaign: Campaign, waiting: list[Check]) -> list[str]:
    if not waiting:
        return []
    meter = campaign.meter
    titles = list(dict.fromkeys(check.title for check in waiting))
    listed = "; ".join(titles[:4]) + (f"; and {len(titles) - 4} more" if titles[4:] else "")
    start = f"Undecided after {meter.spent:,} queries: {listed}."
    if meter.varies and any(check.estimate().low > campaign.oracle.tolerance for check in waiting):
        return [f"{start} The scorer's own noise is above the tolerance. Seed it, or average it, to decide."]
    costs = [check.queries_needed() for check in waiting]
    if math.isinf(sum(costs)):
        close = waiting[int(np.argmax(costs))]
        return [
            f"{start} The effect of {close.title}, {close.estimate():.4f}, is so near the tolerance "
            "that deciding would take over a million more queries. Repair it, or reconsider the tolerance."
        ]
    more = int(float(f"{sum(costs):.2g}"))
    if campaign.plan.once and any(check.exhausted for check in waiting):
        return [
            f"{start} The rows are used up. Deciding would take roughly {more:,} more queries, on new rows."
        ]
    reach = max(
        meter.spent + more, max(check.count + cost for check, cost in zip(waiting, costs, strict=True))
    )
    advice = "" if campaign.failure else f": try a budget of {int(float(f'{1.5 * reach:.2g}')):,}"
    return [f"{start} Deciding would take roughly {more:,} more queries{advice}."]


def _assurance(campaign: Campaign, falsified: str, misfits: list[str]) -> tuple[str, str]:
    world, plan = campaign.world, campaign.plan
    if not plan.has_graph:
        return "D", "there is no graph"
    standard = overall([check for check in campaign.paths if check.name in tables.standard_names(campaign)])
    verdicts = [overall(checks) for checks in campaign.rivals]
    if opposed := [i for i, other in enumerate(verdicts) if {other, standard} == {PASS, LEAK}]:
        edges = difference(world.graph, plan.rivals[opposed[0]])
        return "D", f"the graphs disagree, since the graph {edges} gives {verdicts[opposed[0]]}"
    if falsified == "falsified":
        return "C", "the data falsify the graph, which fits them no better than shuffled ones. Revise it"
    if misfits:
        return "C", f"the mechanism of {', '.join(misfits)} fits held-out rows poorly"
    if world.mechanisms and all(getattr(each, "equation", None) for each in world.mechanisms.values()):
        return "A", "the causal model is given, not fitted"
    if not plan.rivals:
        return "C", "only one graph was tested"
    if set(verdicts) != {standard} or standard == INCONCLUSIVE:
        return "C", "the verdict is undecided under some of the graphs"
    if falsified != "not falsified":
        return "C", f"all {len(verdicts) + 1} graphs agree, but falsification was {falsified}"
    return "B", f"all {len(verdicts) + 1} graphs agree, and the diagnostics pass"


def _notes(campaign: Campaign, learned: bool, waiting: list[Check]) -> list[str]:
    world, records, plan = campaign.world, campaign.records, campaign.plan
    probed = len(records.probing)
    scope = (
        "Each was probed at most once a test, so the intervals describe their population"
        if plan.once
        else f"The intervals describe those rows; a group rarer than 1 in {probed // 3:,} may be absent"
    )
    notes = [
        f"{len(records.fitting):,} rows fitted the mechanisms and {probed:,} others were probed. {scope}.",
        _missing(campaign),
        f"{campaign.meter.spent:,} of {campaign.meter.budget:,} queries were spent. The intervals on effects "
        f"hold together at {1 - plan.alpha:.0%}, whenever testing stopped, given the graph and mechanisms.",
        "PASS means that these probes found no effect above the tolerance, not that there is none. Hidden "
        "common causes are assumed away, and grades are not probabilities.",
    ]
    if plan.has_graph:
        singles = sum(check.route is not None and check.route.kind == SINGLE for check in campaign.paths)
        if untested := count_paths(world.graph, world.target) - 1 - singles:
            notes.append(
                f"Not tested one by one: {untested:,} indirect paths. They were tested in bundles by first "
                "hop, within which they can cancel. Ask for the paths 'all' or 'entries' to look inside."
            )
    if waiting:
        notes.append(f"Not decided: {'; '.join(list(dict.fromkeys(check.title for check in waiting))[:10])}.")
    if not campaign.searched:
        notes.append("Not tested: subgroups other than those named.")
    if weak := [
        name for name in campaign.unmoved if all(name not in each.columns for each in campaign.screens)
    ]:
        listed = ", ".join(weak[:10]) + (", ..." if weak[10:] else "")
        notes.append(f"Not tested: {listed}, which no intervention moves and which say little of the target.")
    for check in campaign.paths:
        if check.route and (witness := check.route.witness(world.graph)):
            notes.append(
                f"{check.name} has the recanting witness {witness}: no experiment could confirm its effect."
            )
    if discrete := [
        f"{n} ({m.coupling})" for n, m in world.mechanisms.items() if m.coupling != "additive noise"
    ]:
        notes.append(
            f"Data cannot tell how a discrete column would have changed. Assumed: {', '.join(discrete)}."
        )
    if world.limits:
        notes.append(
            f"{world.clipped / max(world.moved, 1):.1%} of changed values with limits were clipped to them."
        )
    if learned:
        notes.append("LiNGAM learned the graph. It assumes linear equations with non-Gaussian noise.")
    if campaign.meter.varies:
        notes.append("The scorer gave the same row different scores, so only signed effects can show a leak.")
    elif set(campaign.meter.answers.values()) == {0.0, 1.0}:
        notes.append(
            "Every score was 0 or 1. If the model has probabilities, they show leaks that labels hide."
        )
    if campaign.suite:
        notes.append(
            "The verdict rests on fresh probes, since those that guided a repair cannot certify it. "
            f"{campaign.suite.purged:,} saved probes were not replayed, as their rows have left the table."
        )
    return notes
