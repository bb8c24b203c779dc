"""From a result to a verdict and its reasons."""

from collections.abc import Iterator

import networkx as nx
import numpy as np

from ulib.causal.model.discovery import difference
from ulib.causal.model.routes import DIRECT
from ulib.causal.report import caveats, estimates, figures, summary
from ulib.causal.result import ALL, Effect, Result, overall
from ulib.report import Report
from ulib.report.verdict import FAILED, INCONCLUSIVE, LEAK, MET, PASS, RULES, UNDECIDED, Rule, fold

_LEAKS_LISTED = 5
_OUTCOMES = {PASS: MET, LEAK: FAILED, INCONCLUSIVE: UNDECIDED}


def leakage_report(result: Result) -> Report:
    doubts = [*_graph_rules(result), *_column_rules(result), *_real_row_rules(result)]
    unmet = [rule.reason for rule in doubts if rule.outcome != MET]
    ruling = fold(
        [*_path_rules(result), *doubts], if_leak=[*_patterns(result), *unmet], if_pass=_reach_of_pass(result)
    )
    grade, why = caveats.assurance(result)
    reasons = [
        result.failure,
        _headline(result, ruling.verdict),
        *ruling.reasons,
        _changes(result),
        caveats.left_out(result) if 4 * result.left_out > result.fitted_rows + result.probed_rows else "",
        *(caveats.what_would_decide(result) if ruling.verdict == INCONCLUSIVE else []),
        *caveats.about_scores(result),
        f"Assurance {grade}: {why}.",
    ]
    found = {"queries": result.queries, "assurance": grade, "falsification": result.falsification}
    found["score_spread"] = result.spread
    return Report(
        title=f"Causal fuzzing of {result.target}",
        table=estimates.estimates(result),
        verdict=ruling.verdict,
        reasons=[reason for reason in reasons if reason],
        summary=summary.paragraph(result, ruling.verdict),
        assumptions=summary.assumptions(result),
        next_steps=summary.next_steps(result, ruling.verdict),
        procedure=summary.procedure(result),
        notes=caveats.notes(result),
        details=estimates.details(result) | {RULES: ruling.rules},
        pictures=figures.pictures(result),
        parameters=result.parameters,
        provenance=found | result.provenance,
    )


def _path_rules(result: Result) -> Iterator[Rule]:
    """One for each test. A subgroup's leak gets a sentence only if all the rows together do not leak."""
    whole = {effect.name: effect for effect in result.paths}
    leaks = [effect for effect in result.ranked if effect.verdict == LEAK]
    told = [effect for effect in leaks if effect.subgroup == ALL or whole[effect.name].verdict != LEAK]
    reasons = dict.fromkeys(told, f"{len(told) - _LEAKS_LISTED} more tests leak; see the ranked paths.")
    reasons |= {effect: _leak(result, effect, whole[effect.name]) for effect in told[:_LEAKS_LISTED]}
    for effect in result.ranked:
        needs, outcome = f"an effect of at most {result.tolerance:g}", _OUTCOMES[effect.verdict]
        floor = f", placebo floor {effect.floor:.3f}" if np.isfinite(effect.floor) else ""
        measured = f"{effect.size:.3f}{floor}"
        yield Rule(effect.title, needs, measured, outcome, reasons.get(effect, ""), accuses=True)


def _leak(result: Result, effect: Effect, whole: Effect) -> str:
    beyond = " more than for the references" * result.over_references
    line = f"{effect.title}: the score moves by {effect.size:.3f}{beyond} on average"
    if np.isfinite(effect.floor):
        line += f" (placebo floor {effect.floor:.3f})"
    if effect.subgroup != ALL and whole.verdict == PASS:
        line += f", which the mean over all rows ({whole.size.value:.3f}) masks"
    if beyond and effect.seed_floor > result.tolerance / 2:
        line += f", though one reference exceeds the others by {effect.seed_floor:.3f}"
    return line + "."


def _graph_rules(result: Result) -> Iterator[Rule]:
    reason = "Without a graph, only the direct path and proxies are tested. Give one to test the other paths."
    yield Rule.check("graph", "given", "given" if result.has_graph else "none", result.has_graph, reason)
    if result.falsification != "not run":
        reason = "DoWhy rejects the graph: it fits the table no better than shuffled ones. Revise it."
        stands = result.falsification != "falsified"
        yield Rule.check("graph's fit", "not falsified", result.falsification, stands, reason)
    for graph, effects in result.rivals if overall(result.causal) != LEAK else []:
        other, verdict = f"the graph {difference(result.graph, graph)}", overall(effects)
        reason = f"The model leaks under {other}. Settle those edges." * (verdict == LEAK)
        if verdict != LEAK and any(effect.wants_rows for effect in effects):
            reason = f"The table has too few rows to decide under {other}. Settle those edges, or add rows."
        yield Rule(other, PASS, verdict, _OUTCOMES[verdict], reason)


def _column_rules(result: Result) -> Iterator[Rule]:
    target, settings = result.target, result.parameters
    for proxy, effect in result.proxies.items():
        if effect:
            strong = "strong " * proxy.is_strong(settings["strong_proxy"], settings["alpha"])
            reason = (
                f"The model uses {proxy.name}, a {strong}proxy of {target} (strength "
                f"{proxy.strength.value:.2f}; associational effect {effect.size:.3f})."
            )
            if result.has_graph:
                reason += f" Intervening on {target} does not move it. Drop it, or raise strong_proxy."
            outcome = _OUTCOMES[effect.verdict]
            yield Rule(effect.name, "not used", f"{effect.size:.3f}", outcome, reason * (outcome == FAILED))
    if effect := result.undeclared:
        reason = (
            f"The model reads {result.undeclared_read}, which the graph does not declare, so {target} may "
            "act through it unseen. Add it to the graph, alone if it has no edges."
        )
        outcome = FAILED if effect.responded and not result.varies else _OUTCOMES[effect.verdict]
        yield Rule(effect.name, "not read", f"{effect.size:.3f}", outcome, reason * (outcome == FAILED))
    if result.failure:
        yield Rule("the model answers", "every query", "it stopped", FAILED, "")


def _real_row_rules(result: Result) -> Iterator[Rule]:
    target, real = result.target, result.real_rows
    if result.left_out:
        reason = (
            f"Which rows were left out depends on {target}, so it may act through the gaps in "
            f"{', '.join(result.left_out_for)}. Let the model take such rows, as it must in use."
        )
        measured = f"{result.left_out:,} rows, {'not ' * (not result.left_out_by_target)}related to {target}"
        yield Rule.check(
            "rows left out", f"not related to {target}", measured, not result.left_out_by_target, reason
        )
    needs = "no gap beyond chance, the graph and the tolerance"
    if real:
        reason = (
            f"The scores of real rows differ by {real.gap:.3f} across {target}, where chance gives "
            f"{real.chance:.3f}, and the graph does not explain it. {_repair(result, real.carriers)}"
        )
        measured = f"{real.gap:.3f}, by chance {real.chance:.3f}"
        unsettled = any(effect.verdict == INCONCLUSIVE for effect in result.standard)
        if unsettled and all(name in result.graph[target] for name in real.carriers):  # a path may explain it
            reason = f"The scores of real rows differ by {measured}, across {target}."
        yield Rule.check("real rows", needs, measured, not real.unexplained, reason)
    elif overall(result.causal) != LEAK and result.has_graph:
        yield Rule("real rows", needs, "not compared", UNDECIDED, "")


def _repair(result: Result, carriers: list[str]) -> str:
    target, graph, names = result.target, result.graph, ", ".join(carriers[:5])
    if not carriers:
        return (
            "No single column carries it: look for a missing cause of the target, or a missing interaction."
        )
    if graph.has_edge(target, carriers[0]):
        return f"It is carried by {names}, whose fitted mechanism misses it: declare `types` or `equations`."
    upstream = nx.ancestors(graph, target)
    edges = [f"{name} -> {target}" if name in upstream else f"{target} -> {name}" for name in carriers[:5]]
    return (
        f"It is carried by {names}: add {' and '.join(edges)} to the graph, unless you know of a shared "
        "cause or that the edge runs the other way."
    )


def _reach_of_pass(result: Result) -> Iterator[str]:
    """What a PASS could have caught, and the edges on which it rests."""
    target, real = result.target, result.real_rows
    if not real:
        return
    if real.smallest < np.ptp(result.parameters["bounds"]):
        yield (
            f"The scores of {real.rows:,} real rows show no unexplained gap across {target}. The smallest "
            f"gap that a table of this size could have shown, at least four times in five, is "
            f"{real.smallest:.3f}."
        )
    else:
        yield f"Real rows could have shown no gap at all, since the causes of {target} all but determine it."
    if real.explained:
        edges = ", ".join(f"{cause} -> {target}" for cause in result.graph.predecessors(target))
        yield (
            f"Scores do differ by {real.explained:.3f} across {target}, and its declared causes explain "
            f"that. So PASS rests on the direction of {edges}, which no table can confirm."
        )


def _headline(result: Result, verdict: str) -> str:
    """Whether the target is still read, which is not the same as whether its influence remains."""
    target, tolerance = result.target, f"{result.tolerance:g}"
    direct = [effect for effect in result.causal if effect.name == DIRECT]
    beyond = " more than the reference retrains" * result.over_references
    if overall(direct) == LEAK:
        return f"{target} is still read: changing it alone moves the score{beyond}."
    if overall(direct) != PASS:
        reading = f"Whether {target} is still read is undecided"
    elif result.varies:
        reading = f"{target} alone moves the score by at most {tolerance}"
    elif any(effect.responded for effect in direct):
        reading = f"{target} is still read, though directly it moves the score by at most {tolerance}"
    else:
        how = "the model does not receive it" if direct[0].unreceived else "changing it alone moved no score"
        reading = f"{target} is no longer read ({how})"
    if verdict == LEAK:
        return f"{reading}, but its influence remains" + (", above the references'." if beyond else ".")
    if verdict == PASS:
        return f"{reading}, and no tested path moves the score by over {tolerance}{beyond} on average."
    return f"{reading}. That its influence is gone has not been shown."


def _patterns(result: Result) -> list[str]:
    """The first subgroup in which a leak is stronger, and the first paths that cancel."""
    leaking = {effect.name for effect in result.paths if effect.verdict == LEAK}
    uneven = [
        f"The effect is uneven: {inside.title} gives {inside.size.value:.3f}, against "
        f"{outside.size.value:.3f} elsewhere."
        for inside, outside in result.found
        if inside.name in leaking and inside.size.low > outside.size.high
    ]
    cancelling = [
        f"Paths cancel (index {kappa.value:.2f}){contrast and f' for {contrast}'}: {up[0]} raises the score "
        f"and {down[0]} lowers it, so the total understates the dependence."
        for contrast, kappa, up, down in estimates.cancellations(result)
        if up and down and kappa.value >= 0.5
    ]
    return uneven[:1] + cancelling[:1]


def _changes(result: Result) -> str:
    now = {effect.name: effect.verdict for effect in result.paths}
    changes = "; ".join(
        f"{replay.name} went from {replay.verdict} to {now[replay.name]}"
        + (f" (effect {replay.change.value:+.3f} on the same probes)" if replay.probes else "")
        for replay in result.replays
        if replay.subgroup == ALL and now.get(replay.name, replay.verdict) != replay.verdict
    )
    return f"Since the saved suite, {changes or 'no path has changed its verdict'}." if result.replays else ""
