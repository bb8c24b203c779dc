"""A result in words for those who file it: what it means, what it rests on, and what to do."""

from ulib.causal.model.mechanisms import Additive
from ulib.causal.model.routes import DIRECT, FIRST_HOP
from ulib.causal.report.caveats import what_would_decide
from ulib.causal.result import Result
from ulib.report.verdict import LEAK, PASS


def paragraph(result: Result, verdict: str) -> str:
    target, rows = result.target, result.fitted_rows + result.probed_rows
    beyond = f" more than it does for models retrained without {target}" * result.over_references
    opening = (
        f"We tested whether {target} still affects the model's answers. In a table of {rows:,} records we "
        f"changed {target}, along with what it is thought to cause, and asked the model again. An average "
        f"change in score of up to {result.tolerance:g}{beyond} is accepted."
    )
    if verdict == LEAK:
        worst = result.ranked[0]
        way = f" through {worst.route.nodes[1]}" if worst.route and worst.route.kind == FIRST_HOP else ""
        among = f" where {worst.subgroup}" * (worst.title != worst.name)
        return (
            f"{opening} The score moved by about {worst.size.value:.2g}{beyond and ' more'}{way}{among}, so "
            f"the influence of {target} remains. The model should not be said to have forgotten it."
        )
    if verdict == PASS:
        return (
            f"{opening} No change above that was found, and real records that differ in {target} got no "
            "scores that this account of causes cannot explain. That is evidence, not proof: it holds for "
            "records like these, and under the assumptions listed in this report."
        )
    return (
        f"{opening} The evidence shows neither that the influence of {target} remains nor that it is gone. "
        "This is no clearance. The reasons below say what would settle it."
    )


def next_steps(result: Result, verdict: str) -> list[str]:
    target = result.target
    if verdict == LEAK:
        leaks = [effect for effect in result.ranked if effect.verdict == LEAK]
        hops = [one.route.nodes[1] for one in leaks if one.route and one.route.kind == FIRST_HOP]
        repairs = [f"Retrain without {target}: the model still reads it."] * any(
            effect.name == DIRECT for effect in leaks
        )
        if through := ", ".join(list(dict.fromkeys(hops))[:5]):
            repairs.append(
                f"Decide whether {target} may act through {through}. If not, retrain without the columns "
                f"that carry it, or with {target}'s part in them removed."
            )
        return [
            f"Do not report {target} as forgotten.",
            *(
                repairs
                or [f"Start with the largest leak, {leaks[0].title}, and retrain without its columns."]
            ),
            "Keep the probes with `save_suite`, and replay them on the repaired model with `suite`.",
        ]
    if verdict == PASS:
        return [
            "Have someone who knows the field confirm the graph, on which this verdict rests.",
            "Keep the probes with `save_suite`, and replay them on each new version with `suite`.",
            f"To ask whether single records were forgotten, and not {target}, use ulib.audit_model.",
        ]
    steps = [
        "Make the model answer every query, and audit again." * bool(result.failure),
        "Give a causal graph: without one there is no PASS." * (not result.has_graph),
        "Revise the graph, which the table contradicts." * (result.falsification == "falsified"),
        *what_would_decide(result),
    ]
    return [
        "Do not count this as a pass: at a release gate, INCONCLUSIVE fails.",
        *([step for step in steps if step] or ["Mend each rule that is not met, as its reason says."]),
    ]


def procedure(result: Result) -> str:
    target, opening = result.target, "Without a causal graph, we"
    if result.has_graph:
        opening = (
            f"On a {'learned' if result.learned else 'given'} graph of {len(result.graph)} nodes, we fitted "
            f"{len(result.mechanisms)} mechanisms to {result.fitted_rows:,} rows. We then"
        )
    paths = ", carried the change along each path with every row's own noise," * result.has_graph
    beyond = ", beyond that of models retrained without it," * result.over_references
    return (
        f"We tested the influence of {target} by causal fuzzing (Mazhar and Galhotra, 2026). {opening} "
        f"changed {target} in held-out rows{paths} and measured the change in the model's score, in "
        f"{result.queries:,} queries. A test leaks if its mean absolute effect{beyond} clearly exceeds "
        f"{result.tolerance:g}."
    )


def assumptions(result: Result) -> list[str]:
    learned = "learned by LiNGAM, which assumes linear equations with non-Gaussian noise"
    origin = learned if result.learned else "as given"
    lines = [
        f"The graph ({origin}) has its edges the right way round, and no two columns share a hidden cause.",
        "A missing edge would show as a gap between real rows' scores. One whose effects cancel would not.",
    ] * result.has_graph
    lines += [
        "The table's rows are independent, and are like those that the model will meet.",
        "The model that was queried is the one that will be used.",
    ]
    if result.mechanisms:
        lines.append(f"A row would have kept its own noise, had its {result.target} been different.")
    fits = result.mechanisms.items()
    if discrete := [f"{name} ({fit.noise})" for name, fit in fits if fit.noise != Additive.coupling]:
        lines.append(
            f"Data cannot tell how a discrete column would have changed. Assumed: {', '.join(discrete)}."
        )
    if result.over_references:
        lines.append(f"The references were trained as the model was, but without {result.target}.")
    return lines
