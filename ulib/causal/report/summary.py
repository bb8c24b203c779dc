"""A result in words for those who file it: what it means, and what it rests on."""

from ulib.causal.model.mechanisms import Additive
from ulib.causal.model.routes import FIRST_HOP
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
