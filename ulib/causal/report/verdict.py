"""From a result to a verdict and its reasons."""

from collections.abc import Iterator

from ulib.causal.model.discovery import difference
from ulib.causal.model.routes import DIRECT
from ulib.causal.report import caveats, estimates, figures
from ulib.causal.result import ALL, Effect, Result, overall
from ulib.report import Report
from ulib.report.verdict import FAILED, INCONCLUSIVE, LEAK, MET, PASS, RULES, UNDECIDED, Rule, fold

_LEAKS_LISTED = 5
_OUTCOMES = {PASS: MET, LEAK: FAILED, INCONCLUSIVE: UNDECIDED}


def leakage_report(result: Result) -> Report:
    doubts = [*_graph_rules(result), *_column_rules(result)]
    unmet = [rule.reason for rule in doubts if rule.outcome != MET]
    ruling = fold([*_path_rules(result), *doubts], if_leak=[*_patterns(result), *unmet])
    grade, why = caveats.assurance(result)
    reasons = [
        result.failure,
        _headline(result, ruling.verdict),
        *ruling.reasons,
        _changes(result),
        caveats.left_out(result) if 4 * result.left_out > result.fitted_rows + result.probed_rows else "",
        caveats.cost_of_deciding(result) if ruling.verdict == INCONCLUSIVE else "",
        f"Assurance {grade}: {why}.",
    ]
    found = {"queries": result.queries, "assurance": grade, "falsification": result.falsification}
    return Report(
        title=f"Causal fuzzing of {result.target}",
        table=estimates.estimates(result),
        verdict=ruling.verdict,
        reasons=[reason for reason in reasons if reason],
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
        yield Rule(effect.title, needs, f"{effect.size:.3f}", outcome, reasons.get(effect, ""), accuses=True)


def _leak(result: Result, effect: Effect, whole: Effect) -> str:
    beyond = " more than for the references" * result.over_references
    line = f"{effect.title}: the score moves by {effect.size:.3f}{beyond} on average"
    if effect.subgroup != ALL and whole.verdict == PASS:
        line += f", which the mean over all rows ({whole.size.value:.3f}) masks"
    if beyond and effect.seed_floor > result.tolerance / 2:
        line += f", though one reference exceeds the others by {effect.seed_floor:.3f}"
    return line + "."


def _graph_rules(result: Result) -> Iterator[Rule]:
    reason = "Without a graph, only the direct path and proxies are tested. Give one to test the other paths."
    yield Rule.check("graph", "given", "given" if result.has_graph else "none", result.has_graph, reason)
    for graph, effects in result.rivals if overall(result.causal) != LEAK else []:
        other, verdict = f"the graph {difference(result.graph, graph)}", overall(effects)
        reason = f"The model leaks under {other}. Settle those edges." * (verdict == LEAK)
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
