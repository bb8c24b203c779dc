"""How far a verdict can be trusted: its grade, its limits, and what would decide an open one."""

import math

from ulib.causal.model.discovery import difference
from ulib.causal.model.encoding import MAX_FITTING_ROWS
from ulib.causal.model.mechanisms import GIVEN
from ulib.causal.model.routes import SINGLE, count_paths
from ulib.causal.result import ALL, Result, overall
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS


def assurance(result: Result) -> tuple[str, str]:
    """A grade from A to D, and why."""
    if not result.has_graph:
        return "D", "there is no graph"
    ours, verdicts = overall(result.standard), [overall(effects) for _, effects in result.rivals]
    for (graph, _), verdict in zip(result.rivals, verdicts, strict=True):
        if {verdict, ours} == {PASS, LEAK}:
            other = difference(result.graph, graph)
            return "D", f"the graphs disagree, since the graph {other} gives {verdict}"
    if result.falsification == "falsified":
        return "C", "the data falsify the graph, which fits them no better than shuffled ones. Revise it"
    if misfits := [node for node, fit in result.mechanisms.items() if not fit.good]:
        return "C", f"the mechanism of {', '.join(misfits)} fits held-out rows poorly"
    if {fit.model for fit in result.mechanisms.values()} == {GIVEN}:
        return "A", "the causal model is given, not fitted"
    if not verdicts:
        return "C", "only one graph was tested"
    if set(verdicts) != {ours} or ours == INCONCLUSIVE:
        return "C", "the verdict is undecided under some of the graphs"
    if result.falsification != "not falsified":
        return "C", f"all {len(verdicts) + 1} graphs agree, but falsification was {result.falsification}"
    return "B", f"all {len(verdicts) + 1} graphs agree, and the diagnostics pass"


def what_would_decide(result: Result) -> list[str]:
    return [_more_rows(result), _more_queries(result)]


def about_scores(result: Result) -> list[str]:
    """What a reader must know of the scores to weigh the verdict."""
    lines = []
    if tuple(result.parameters["bounds"]) != (0, 1):
        lines.append(_tolerance(result))
    if result.ignores_first:
        lines.append(
            "The model gives two scores that do not sum to 1. Only the second was tested: see `output`."
        )
    if result.labels_only:
        lines.append(
            "Every score was 0 or 1. If the model has probabilities, they show leaks that labels hide."
        )
        if "://" in result.parameters["model"]:
            lines[-1] += " With MLflow, save it with pyfunc_predict_fn='predict_proba'."
    return lines


def _tolerance(result: Result) -> str:
    share = ""
    if result.spread > result.tolerance:
        share = f", so it is {100 * result.tolerance / result.spread:.2g}% of their spread"
    return (
        f"The tolerance of {result.tolerance:g} is in the units of the score. Real rows' scores have a "
        f"standard deviation of {result.spread:.4g}{share}."
    )


def _more_rows(result: Result) -> str:
    effects = [effect for effect in result.ranked if effect.wants_rows]
    if not effects:
        return ""
    worst = max(effects, key=lambda effect: (effect.subgroup == ALL, effect.floor))
    titles = _some([effect.title for effect in effects], 3, "; ")
    line = f"More rows would help, and more queries hardly would: {titles}."
    if worst.floor > 0:
        line += (
            f" The effect of {worst.title} is {worst.size.value:.3f}, beside a placebo floor of "
            f"{worst.floor:.3f}."
        )
    if unshown := [" -> ".join(edge) for effect in effects for edge in effect.unshown]:
        line += (
            f" The table does not show {_some(unshown, 4, ', ')}: remove an edge that you know to be absent."
        )
    # With no effect the estimate is about the floor, so PASS needs a floor of a third of the tolerance.
    rows = 2 * result.fitted_rows * (3 * worst.floor / result.tolerance) ** 2
    if rows > 2 * MAX_FITTING_ROWS:
        return (
            f"{line} To rule out an effect of {result.tolerance:g} takes more rows than a fit uses, or "
            "`equations`."
        )
    if rows > 2 * result.fitted_rows:
        return f"{line} To rule out an effect of {result.tolerance:g} takes roughly {_roughly(rows):,} rows."
    return line


def _more_queries(result: Result) -> str:
    costs = {effect: effect.queries_needed or 0.0 for effect in result.waiting}
    titles = [effect.title for effect in costs]
    if result.real_rows_cost:
        titles.append("the comparison of real rows")
    if not titles:
        return ""
    start = f"Undecided after {result.queries:,} queries: {_some(titles, 4, '; ')}."
    if result.varies and any(effect.size.low > result.tolerance for effect in costs):
        return f"{start} The scorer's own noise is above the tolerance. Seed it, or average it, to decide."
    if close := [effect for effect, cost in costs.items() if math.isinf(cost)]:
        return (
            f"{start} The effect of {close[0].title}, {close[0].size:.4f}, is so near the tolerance that "
            "deciding would take over a million more queries. Repair it, or reconsider the tolerance."
        )
    more = _roughly(sum(costs.values()) + result.real_rows_cost)
    if result.parameters["each_row_once"] and any(effect.exhausted for effect in costs):
        return (
            f"{start} The rows are used up. Deciding would take roughly {more:,} more queries, on new rows."
        )
    reach = max([result.queries + more, *(effect.probes + cost for effect, cost in costs.items())])
    advice = "" if result.failure else f": try a budget of {_roughly(1.5 * reach):,}"
    return f"{start} Deciding would take roughly {more:,} more queries{advice}."


def left_out(result: Result) -> str:
    where = f" (most in {', '.join(result.left_out_for)})" if result.left_out else ""
    total = result.fitted_rows + result.probed_rows + result.left_out
    return (
        f"{result.left_out:,} of {total:,} rows were left out{where}, for a value that is infinite, or "
        "missing where one is needed."
    )


def notes(result: Result) -> list[str]:
    settings, probed = result.parameters, result.probed_rows
    scope = (
        "Each was probed at most once a test, so the intervals describe their population"
        if settings["each_row_once"]
        else f"The intervals describe those rows; a group rarer than 1 in {probed // 3:,} may be absent"
    )
    lines = [
        f"{result.fitted_rows:,} rows fitted the mechanisms and {probed:,} others were probed. {scope}.",
        *([left_out(result)] if result.left_out else []),
        f"{result.queries:,} of {settings['budget']:,} queries were spent. The intervals on effects hold "
        f"together at {1 - settings['alpha']:.0%}, whenever testing stopped, given the graph and mechanisms.",
        "PASS means that these probes found no effect above the tolerance, not that there is none. Grades "
        "are not probabilities.",
        *([_tolerance(result)] if tuple(settings["bounds"]) == (0, 1) else []),
        *_untested(result),
    ]
    for effect in result.paths:
        if effect.route and (witness := effect.route.witness(result.graph)):
            lines.append(
                f"{effect.name} has the recanting witness {witness}: no experiment could confirm its effect."
            )
    if result.gaps_sent:
        lines.append(
            f"Missing values in {_some(result.gaps_sent, 10, ', ')} were sent to the model as they are."
        )
    for name, dummies in result.dummies.items():
        lines.append(f"The dummies {_some(dummies, 4, ', ')} moved together, as the one-hot category {name}.")
    if result.classes > 1:
        lines.append(f"Effects are total variation distances between answers over {result.classes} classes.")
    if result.clipped is not None:
        lines.append(f"{result.clipped:.1%} of changed values with limits were clipped to them.")
    if result.varies:
        lines.append("The scorer gave the same row different scores, so only signed effects can show a leak.")
    if result.replays:
        lines.append(
            "The verdict rests on fresh probes, since those that guided a repair cannot certify it. "
            f"{sum(one.purged for one in result.replays):,} saved probes were not replayed, as their rows "
            "have left the table."
        )
    return lines


def _untested(result: Result) -> list[str]:
    lines, routes = [], [effect.route for effect in result.paths if effect.route]
    if untested := count_paths(result.graph, result.target) - 1 - sum(r.kind == SINGLE for r in routes):
        lines.append(
            f"Not tested one by one: {untested:,} indirect paths. They were tested in bundles by first hop, "
            "within which they can cancel. Ask for the paths 'all' or 'entries' to look inside."
        )
    if result.waiting:
        lines.append(f"Not decided: {_some([effect.title for effect in result.waiting], 10, '; ')}.")
    if not result.searched:
        lines.append("Not tested: subgroups other than those named.")
    edited = {result.target, *result.mechanisms}.union(*(p.columns for p, e in result.proxies.items() if e))
    if weak := _some([name for name in result.received if name not in edited], 10, ", "):
        lines.append(f"Not tested: {weak}, which no intervention moves and which say little of the target.")
    return lines


def _some(names: list[str], most: int, separator: str) -> str:
    names = list(dict.fromkeys(names))
    return separator.join(names[:most] + [f"and {len(names) - most} more"] * (len(names) > most))


def _roughly(count: float) -> int:
    return int(float(f"{count:.2g}"))
