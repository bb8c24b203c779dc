"""The conditions of PASS. Only a test of a path can give LEAK."""

from collections.abc import Iterator

import networkx as nx
import numpy as np

from ulib.causal.model.discovery import difference
from ulib.causal.model.routes import DIRECT, FIRST_HOP
from ulib.causal.report import forecasts
from ulib.causal.report.input_rules import change_every_trace, input_rules
from ulib.causal.result import ALL, Effect, FuzzResult, overall
from ulib.report.verdict import FAILED, INCONCLUSIVE, LEAK, MET, PASS, UNDECIDED, Rule

_LEAKS_LISTED, _CARRIERS_LISTED = 5, 5
_OUTCOMES = {PASS: MET, LEAK: FAILED, INCONCLUSIVE: UNDECIDED}


def rules_of(result: FuzzResult) -> list[Rule]:
    return [
        *_path_rules(result),
        *_answer_rules(result),
        *input_rules(result),
        *_graph_rules(result),
        *_column_rules(result),
        *_real_row_rules(result),
    ]


def _path_rules(result: FuzzResult) -> Iterator[Rule]:
    """One for each test: the leaks from the largest down, or else the total first."""
    reasons = _leak_reasons(result)
    for effect in result.ranked if reasons else result.causal:
        floors = {"placebo floor": effect.floor, "sham floor": effect.sham}
        measured = [
            f"{effect.size:.3f}",
            *(f"{name} {at:.3f}" for name, at in floors.items() if np.isfinite(at)),
        ]
        reason = reasons.get(effect, "")
        remedy = ""
        if effect.verdict == LEAK:
            remedy = _repair(result, effect)
        elif effect.verdict == INCONCLUSIVE:
            reason, remedy = forecasts.for_effect(result, effect)
        stays = "move no more than the references'" if result.over_references else "stay the same"
        limited = "an excess over the references" if result.over_references else "an effect"
        yield Rule(
            effect.title,
            f"{limited} of at most {result.tolerance:g}",
            ", ".join(measured),
            _OUTCOMES[effect.verdict],
            reason,
            accuses=True,
            asks=f"Does the score {stays} when {result.target} changes {effect.way}?",
            remedy=remedy,
            estimate=effect.size,
        )


def _leak_reasons(result: FuzzResult) -> dict[Effect, str]:
    """A subgroup's leak gets a sentence only if all the rows together do not leak."""
    whole = {effect.name: effect for effect in result.paths}
    leaks = [effect for effect in result.ranked if effect.verdict == LEAK]
    told = [effect for effect in leaks if effect.subgroup == ALL or whole[effect.name].verdict != LEAK]
    reasons = dict.fromkeys(told, f"{len(told) - _LEAKS_LISTED} more tests leak; see the ranked paths.")
    return reasons | {effect: _leak(result, effect, whole[effect.name]) for effect in told[:_LEAKS_LISTED]}


def _leak(result: FuzzResult, effect: Effect, whole: Effect) -> str:
    beyond = " more than for the references" if result.over_references else ""
    line = f"{effect.title}: the score moves by {effect.size:.3f}{beyond} on average"
    if effect.subgroup != ALL and whole.verdict == PASS:
        line += f", which the mean over all rows ({whole.size.value:.3f}) masks"
    if beyond and effect.seed_floor > result.tolerance / 2:
        line += f", though one reference exceeds the others by {effect.seed_floor:.3f}"
    return line + "."


def _repair(result: FuzzResult, effect: Effect) -> str:
    """One step for all leaks of a kind."""
    target = result.target
    if result.inputs:
        return (
            f"Retrain on {result.inputs.kind}s in which {target} says nothing about the outcome. For "
            f"example, edit each training {result.inputs.kind} to a random value of {target}."
        )
    if effect.name == DIRECT:
        return f"Retrain without {target}: the model still reads it."
    routes = [one.route for one in result.ranked if one.verdict == LEAK and one.route]
    if hops := [route.nodes[1] for route in routes if route.kind == FIRST_HOP]:
        return (
            f"Decide whether {target} may act through {forecasts.some(hops, 5)}. If not, retrain without the "
            f"columns that carry it, or with {target}'s part in them removed."
        )
    if any(route.kind == DIRECT for route in routes):
        return ""
    return f"Start with the largest leak, {result.ranked[0].title}, and retrain without its columns."


def _answer_rules(result: FuzzResult) -> Iterator[Rule]:
    if result.failure:
        yield Rule(
            "the model answers",
            "every query",
            "it stopped",
            FAILED,
            result.failure,
            asks="Did the model answer every query?",
            remedy="Make the model answer every query, and audit again.",
        )
    yield from result.labels_rules


def _graph_rules(result: FuzzResult) -> Iterator[Rule]:
    yield Rule.check(
        "graph",
        "given",
        "given" if result.has_graph else "none",
        result.has_graph,
        "Without a graph, only the direct path and proxies are tested.",
        asks=f"Is it known which columns {result.target} causes?",
        remedy=f"Give a causal graph. If {result.target} causes no other column, list each column by itself.",
    )
    if result.falsification != "not run":
        yield Rule.check(
            "graph's fit",
            "not falsified",
            result.falsification,
            result.falsification != "falsified",
            "DoWhy rejects the graph: it fits the table no better than shuffled ones.",
            asks="Does the graph fit the table?",
            remedy="Revise the graph, which the table contradicts.",
        )
    if overall(result.causal) == LEAK:
        return
    for graph, effects in result.rivals:
        other = f"the graph {difference(result.graph, graph)}"
        verdict = overall(effects)
        reason = f"The model leaks under {other}."
        remedy = "Settle the edges in which the graphs differ."
        if verdict != LEAK and any(effect.wants_rows for effect in effects):
            reason = f"The table has too few rows to decide under {other}."
        elif verdict != LEAK:
            reason, remedy = forecasts.more_queries(result)
        asks = f"Does the model also pass under {other}?"
        yield Rule(other, PASS, verdict, _OUTCOMES[verdict], reason, asks=asks, remedy=remedy)


def _column_rules(result: FuzzResult) -> Iterator[Rule]:
    target, settings = result.target, result.parameters
    for proxy, effect in result.proxies.items():
        if effect is None:
            continue
        kind = "strong proxy" if proxy.is_strong(settings["strong_proxy"], settings["alpha"]) else "proxy"
        reason = (
            f"The model uses {proxy.name}, a {kind} of {target} (strength {proxy.strength.value:.2f}). "
            f"Moving it changes the score by {effect.size:.3f}."
        )
        remedy = ""
        if result.has_graph:
            remedy = (
                f"Retrain without {proxy.name}. If the model may use it, raise `strong_proxy` above its "
                "strength."
            )
        if effect.verdict == INCONCLUSIVE:
            reason, remedy = forecasts.more_queries(result)
        asks = f"Does the model ignore {proxy.name}, which reveals {target}?"
        outcome = _OUTCOMES[effect.verdict]
        yield Rule(effect.name, "not used", f"{effect.size:.3f}", outcome, reason, asks=asks, remedy=remedy)
    if effect := result.undeclared:
        outcome = FAILED if effect.responded and not result.varies else _OUTCOMES[effect.verdict]
        reason = (
            f"The model reads {result.undeclared_read}, which the graph does not declare, so {target} may "
            "act through it unseen."
        )
        remedy = "Add each column that the model reads to the graph, by itself if it has no edges."
        if outcome == UNDECIDED:
            reason, remedy = forecasts.more_queries(result)
        asks = "Does the graph hold every column that the model reads?"
        yield Rule(effect.name, "not read", f"{effect.size:.3f}", outcome, reason, asks=asks, remedy=remedy)


def _real_row_rules(result: FuzzResult) -> Iterator[Rule]:
    target, real = result.target, result.real_rows
    if result.left_out:
        relation = "related" if result.left_out_by_target else "not related"
        yield Rule.check(
            "rows left out",
            f"not related to {target}",
            f"{result.left_out:,} rows, {relation} to {target}",
            not result.left_out_by_target,
            f"Which rows were left out depends on {target}, so it may act through the gaps in "
            f"{', '.join(result.left_out_for)}.",
            asks=f"Are the rows that had to be left out unrelated to {target}?",
            remedy="Let the model take rows with missing values, as it must in use.",
        )
    needs = "no gap beyond chance, the graph and the tolerance"
    asks = f"Do real {result.noun}s get the same scores, whatever their {target}?"
    if real:
        measured = f"{real.gap:.3f}, by chance {real.chance:.3f}"
        reason = (
            f"The scores of real {result.noun}s differ by {real.gap:.3f} across {target}, where chance gives "
            f"{real.chance:.3f}."
        )
        explanation, remedy = _unexplained(result, real.carriers)
        yield Rule.check(
            "real rows",
            needs,
            measured,
            not real.unexplained,
            f"{reason} {explanation}".strip(),
            asks=asks,
            remedy=remedy,
        )
    elif overall(result.causal) != LEAK and result.has_graph:
        reason, remedy = forecasts.more_queries(result)
        yield Rule("real rows", needs, "not compared", UNDECIDED, reason, asks=asks, remedy=remedy)
    if real and real.explained and result.guessed_causes:
        edges = ", ".join(f"{cause} -> {target}" for cause in result.guessed_causes)
        yield Rule(
            "direction of edges",
            "a direction that you gave",
            "guessed by LiNGAM",
            FAILED,
            f"Scores differ by {real.explained:.3f} across {target}. That is harmless only if the direction "
            f"of {edges} is right, and LiNGAM guessed it.",
            asks="Is it known which way the edges run that explain the gap in scores?",
            remedy="Say which way those edges run, with `required`, `forbidden` or a graph of your own.",
        )


def _unexplained(result: FuzzResult, carriers: list[str]) -> tuple[str, str]:
    """What may be behind a gap between real rows, and what to do about it."""
    target, graph = result.target, result.graph
    unjoined = [name for name in carriers if not graph.has_edge(target, name)][:_CARRIERS_LISTED]
    undecided = [effect for effect in result.standard if effect.verdict == INCONCLUSIVE]
    if undecided and not unjoined:  # one of those paths may explain it
        return forecasts.for_effect(result, undecided[0])
    questions = [_missing_edge(graph, target, name) for name in unjoined]
    if result.label and result.label not in graph and result.label not in unjoined:
        questions.append(f"add {result.label} -> {target} if the outcome decides {target}")
    choice = f"{'; '.join(questions)}. Which is true? The table cannot tell."
    if result.inputs:
        explanation = f"A trace of {target} remains which no edit moves, or the graph lacks an edge"
        return f"{explanation}: {choice}" if questions else f"{explanation}.", change_every_trace(result)
    if unjoined:
        return (
            f"The graph does not explain that. It is carried by {', '.join(unjoined)}: {choice}",
            "Ask someone who knows the data which edge is true, add it to the graph, and audit again.",
        )
    if carriers:
        return (
            f"It is carried by {forecasts.some(carriers, _CARRIERS_LISTED)}, whose fitted mechanism misses "
            "it.",
            "Declare the `types` or the `equations` of those columns.",
        )
    return (
        "The graph does not explain that, and no single column carries it.",
        f"Look for a cause of {target} that the graph lacks, or for columns that reveal it only together.",
    )


def _missing_edge(graph: nx.DiGraph, target: str, name: str) -> str:
    cause, effect = (name, target) if name in nx.ancestors(graph, target) else (target, name)
    causal = f"add {cause} -> {effect} to the graph if {cause} causes {effect}"
    if name in nx.descendants(graph, target):
        return causal
    return f"{causal}, or {target} <-> {name} if they only go together"
