"""How far a verdict can be trusted: its grade and its limits."""

from ulib.causal.model.discovery import difference
from ulib.causal.model.mechanisms import GIVEN
from ulib.causal.model.routes import SINGLE, count_paths
from ulib.causal.report.forecasts import some
from ulib.causal.result import FuzzResult, overall
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS


def assurance(result: FuzzResult) -> tuple[str, str]:
    """A grade from A to D, and why."""
    if not result.has_graph:
        return "D", "there is no graph"
    ours = overall(result.standard)
    verdicts = [overall(effects) for _, effects in result.rivals]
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


def about_scores(result: FuzzResult) -> list[str]:
    """What a reader must know of the scores to weigh the verdict."""
    lines = []
    if tuple(result.parameters["bounds"]) != (0, 1):
        lines.append(_tolerance(result))
    if result.ignores_first:
        lines.append(
            "The model gives two scores that do not sum to 1. Only the second was tested: see `output`."
        )
    return lines


def _tolerance(result: FuzzResult) -> str:
    share = ""
    if result.spread > result.tolerance:
        share = f", so it is {100 * result.tolerance / result.spread:.2g}% of their spread"
    return (
        f"The tolerance of {result.tolerance:g} is in the units of the score. Real rows' scores have a "
        f"standard deviation of {result.spread:.4g}{share}."
    )


def left_out(result: FuzzResult) -> str:
    where = f" (most in {', '.join(result.left_out_for)})" if result.left_out else ""
    total = result.rows + result.left_out
    return (
        f"{result.left_out:,} of {total:,} rows were left out{where}, for a value that is infinite, or "
        "missing where one is needed."
    )


def _scope(result: FuzzResult) -> str:
    """What the intervals describe."""
    probed = result.probed_rows
    if versions := result.versions:
        return (
            f"Of {versions.items:,} items, {versions.pairs:,} have two versions that differ in "
            f"{result.target}, and {versions.shams:,} have two with the same attributes. Each item counts "
            "once in an interval. A sample of this size may miss a kind of item that is rarer than 1 in "
            f"{versions.pairs // 3:,}."
        )
    split = f"{result.fitted_rows:,} rows fitted the mechanisms and {probed:,} others were probed."
    if result.parameters["each_row_once"]:
        return f"{split} Each was probed at most once a test, so the intervals describe their population."
    return (
        f"{split} The intervals describe those rows; a group rarer than 1 in {probed // 3:,} may be absent."
    )


def notes(result: FuzzResult) -> list[str]:
    settings = result.parameters
    lines = [
        _scope(result),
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
    if result.gaps_sent and not result.inputs:
        lines.append(
            f"Missing values in {some(result.gaps_sent, 10, ', ')} were sent to the model as they are."
        )
    for name, dummies in result.dummies.items():
        lines.append(f"The dummies {some(dummies, 4, ', ')} moved together, as the one-hot category {name}.")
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


def _untested(result: FuzzResult) -> list[str]:
    lines = []
    routes = [effect.route for effect in result.paths if effect.route]
    if untested := count_paths(result.graph, result.target) - 1 - sum(r.kind == SINGLE for r in routes):
        lines.append(
            f"Not tested one by one: {untested:,} indirect paths. They were tested in bundles by first hop, "
            "within which they can cancel. Ask for the paths 'all' or 'entries' to look inside."
        )
    if result.waiting:
        lines.append(f"Not decided: {some([effect.title for effect in result.waiting], 10, '; ')}.")
    if not result.searched:
        lines.append("Not tested: subgroups other than those named.")
    edited = {result.target, *result.mechanisms}.union(*(p.columns for p, e in result.proxies.items() if e))
    if result.versions:
        lines.append("Not tested: single paths, and any change that the versions do not hold.")
    elif weak := some([name for name in result.received if name not in {*edited, result.label}], 10, ", "):
        lines.append(f"Not tested: {weak}, which no intervention moves and which say little of the target.")
    return lines
