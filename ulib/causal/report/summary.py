"""A result in words for those who file it: what it means, what it rests on, and what to do."""

import numpy as np

from ulib.causal.graphs import edge_text
from ulib.causal.model.mechanisms import Additive
from ulib.causal.model.routes import DIRECT
from ulib.causal.report import caveats, estimates
from ulib.causal.result import ALL, FuzzResult, overall
from ulib.report.verdict import FAILED, LEAK, PASS


def paragraph(result: FuzzResult, verdict: str) -> str:
    """The verdict in plain words, and then how it was reached."""
    target = result.target
    beyond = f" more than it does for models retrained without {target}" if result.over_references else ""
    if result.versions:
        method = (
            f"We compared its scores for two versions of {result.versions.pairs:,} items that differ in "
            f"{target}."
        )
    else:
        source = (
            f"edits of {result.rows:,} {result.noun}s"
            if result.inputs
            else f"a table of {result.rows:,} rows"
        )
        method = (
            f"Using {source}, we changed {target} and what it is thought to cause, and asked the model again."
        )
    method += f" An average change in score of up to {result.tolerance:g}{beyond} is accepted."
    if verdict == LEAK:
        worst = result.ranked[0]
        return (
            f"The model has not forgotten {target}. When {target} changes {worst.way}, the score moves by "
            f"about {worst.size.value:.2g}{beyond}. {method}"
        )
    if verdict == PASS:
        extent = " beyond what retraining leaves" if result.over_references else ""
        opening = f"We found no influence of {target} on the model's answers{extent}."
        limit = f"That is evidence, not proof: it holds for {result.noun}s like these."
        return " ".join(filter(None, [opening, _rests_on(result), method, limit]))
    return f"We could show neither that the influence of {target} remains nor that it is gone. {method}"


def headline(result: FuzzResult, verdict: str) -> str:
    """Whether the target is still read, which is not the same as whether its influence remains."""
    target = result.target
    tolerance = f"{result.tolerance:g}"
    direct = [effect for effect in result.causal if effect.name == DIRECT]
    beyond = " more than the reference retrains" if result.over_references else ""
    if overall(direct) == LEAK:
        return f"{target} is still read: changing it alone moves the score{beyond}."
    # Labels hide small changes, and an editor may carry the target only in its effects.
    if result.inputs or any(rule.outcome == FAILED for rule in result.labels_rules):
        return ""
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


def findings(result: FuzzResult, verdict: str) -> list[str]:
    """What a reader should know besides the rules that are not met."""
    lines = []
    if verdict == LEAK:
        lines += _patterns(result)
    if verdict == PASS:
        lines += [_rests_on(result), _reach_of_pass(result)]
    lines.append(_changes(result))
    if 4 * result.left_out > result.rows:
        lines.append(caveats.left_out(result))
    grade, why = caveats.assurance(result)
    return [
        *lines,
        *caveats.about_scores(result),
        f"Assurance {grade}, on a scale from A (best) to D: {why}.",
    ]


def advice(result: FuzzResult, verdict: str) -> list[str]:
    """The steps that follow the rules' remedies."""
    target, steps = result.target, []
    if verdict == LEAK:
        steps.append(f"Do not report {target} as forgotten.")
    if verdict == PASS:
        steps.append("Have someone who knows the field confirm the graph, on which this verdict rests.")
    if verdict in (LEAK, PASS) and not result.versions and not result.saved_suite:
        steps.append("Keep the probes with `save_suite`, and replay them on the next model with `suite`.")
    if verdict == PASS:
        steps.append(
            f"To ask whether single records were forgotten, and not {target}, use `ulib.audit_model`."
        )
    return steps


def procedure(result: FuzzResult) -> str:
    target = result.target
    if result.versions:
        probes = f"For each of {result.versions.pairs:,} items, we took two versions that differ in {target}"
    elif result.has_graph:
        probes = (
            f"On a {'learned' if result.learned else 'given'} graph of {len(result.graph)} nodes, we fitted "
            f"{len(result.mechanisms)} mechanisms to {result.fitted_rows:,} rows. We then changed {target} "
            "in held-out rows, carried the change along each path with every row's own noise,"
        )
    else:
        probes = f"Without a causal graph, we changed {target} in held-out rows"
    if result.inputs and result.inputs.editor:
        probes += f" edited each {result.noun} to its old and to its new attributes,"
    beyond = ", beyond that of models retrained without it," if result.over_references else ""
    return (
        f"We tested the influence of {target} by causal fuzzing (Mazhar and Galhotra, 2026). {probes} and "
        f"measured the change in the model's score, in {result.queries:,} queries. A test leaks if its mean "
        f"absolute effect{beyond} clearly exceeds {result.tolerance:g}."
    )


def assumptions(result: FuzzResult) -> list[str]:
    target, lines = result.target, []
    if result.has_graph:
        learned = "learned by LiNGAM, which assumes linear equations with non-Gaussian noise"
        lines += [
            f"The graph ({learned if result.learned else 'as given'}) has its edges the right way round, and "
            "two columns share a hidden cause only where it says `<->`.",
            "A missing edge would show as a gap between real rows' scores. One whose effects cancel would "
            "not.",
        ]
    units = "items" if result.versions else "rows"
    lines += [
        f"The {units} are independent, and are like those that the model will meet.",
        "The model that was queried is the one that will be used.",
    ]
    if result.inputs:
        lines.append(f"Whatever the edits always change together with {target} is a trace of {target}.")
    if result.mechanisms:
        lines.append(f"A row would have kept its own noise, had its {target} been different.")
    fits = result.mechanisms.items()
    if discrete := [f"{name} ({fit.noise})" for name, fit in fits if fit.noise != Additive.coupling]:
        lines.append(
            f"Data cannot tell how a discrete column would have changed. Assumed: {', '.join(discrete)}."
        )
    if result.over_references:
        lines.append(f"The references were trained as the model was, but without {target}.")
    return lines


def _rests_on(result: FuzzResult) -> str:
    """A gap between real rows that only the graph makes harmless, and the edges that do so."""
    if not result.real_rows or not result.real_rows.explained:
        return ""
    graph, target = result.graph, result.target
    edges = ", ".join(edge_text(graph, cause, target) for cause in graph.predecessors(target))
    claim = f"on {edges}" if "<->" in edges else f"on the direction of {edges}"
    return (
        f"Scores do differ by {result.real_rows.explained:.3f} across {target}, and the graph explains that. "
        f"So PASS rests {claim}, which no table can confirm."
    )


def _reach_of_pass(result: FuzzResult) -> str:
    """What the comparison of real rows could have caught."""
    target, real = result.target, result.real_rows
    assert real
    if real.smallest >= np.ptp(result.parameters["bounds"]):
        return (
            f"Real {result.noun}s could have shown no gap at all, since {target} hardly varies among like "
            "ones."
        )
    return (
        f"The scores of {real.rows:,} real {result.noun}s show no unexplained gap across {target}. The "
        "smallest gap that a table of this size could have shown, at least four times in five, is "
        f"{real.smallest:.3f}."
    )


def _patterns(result: FuzzResult) -> list[str]:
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


def _changes(result: FuzzResult) -> str:
    now = {effect.name: effect.verdict for effect in result.paths}
    changes = "; ".join(
        f"{replay.name} went from {replay.verdict} to {now[replay.name]}"
        + (f" (effect {replay.change.value:+.3f} on the same probes)" if replay.probes else "")
        for replay in result.replays
        if replay.subgroup == ALL and now.get(replay.name, replay.verdict) != replay.verdict
    )
    return f"Since the saved suite, {changes or 'no path has changed its verdict'}." if result.replays else ""
