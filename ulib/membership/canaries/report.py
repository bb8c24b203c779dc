"""The report of `ulib.verify`: its opening paragraph, its tables and its figure."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ulib.membership.attacks.decoys import mean_shift
from ulib.membership.canaries.rules import Standing
from ulib.membership.canaries.shifts import ALPHA
from ulib.report import Picture, Report, color
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS, Rule, deciding_rule, verdict_of

POWER = "What this check could have caught"
_SKIPPED = (1, 2, 3, 5, 10, 20, 50)
_GOOD_POWER = 0.8
_MOST_NAMED = 10  # in a sentence
_SCOPE = "This tests the deletion pipeline, and not any real person's record."
_ADVICE = {
    LEAK: ["Until then, assume that real requests which took the same way were missed too."],
    PASS: [
        "File this report with the release. Check the next release too, with every canary deleted so far."
    ],
}
_ASSUMPTIONS = [
    "The canaries' requests took the same way through the pipeline as real requests.",
    "All the canaries were in the training data at first, and no model was ever trained on the decoys.",
    "Nobody treated the canaries specially. The check finds an honest team's mistakes, and whoever can tell "
    "canaries from real people can beat it.",
]
_NOTES = [
    f"A pipeline that deletes exactly gets LEAK in at most {2 * ALPHA:.0%} of checks. That is the rate for "
    "each check, so over many releases an occasional false alarm is to be expected.",
    "Only the model's answers were examined. Its weights, and any copies of the data, may hold more.",
]


def report_on(found: Standing, rules: Sequence[Rule], people: np.ndarray) -> Report:
    """`people` has the name of each canary."""
    table = pd.DataFrame(
        {
            "person": people[found.is_deleted],
            "still_known": found.still_known,
            "shift": found.deleted,
            "p": found.p_each,
        }
    ).sort_values(["still_known", "shift"], ascending=False, ignore_index=True)
    details = {"People": table}
    if verdict_of(rules) != LEAK and found.trace.status == "ok":
        details[POWER] = _power_table(found)
    return Report.from_rules(
        rules,
        title="Check of a deletion pipeline",
        subject="",
        summary=" ".join([*_summary(found, rules, details), _SCOPE]),
        table=_estimates(found),
        advice=_ADVICE,
        details=details,
        pictures=[
            Picture(
                "Each dot is a made-up person. It lies further right the surer the model is of that person, "
                "allowing for how easy the person is anyway. Canaries that were really deleted lie among the "
                "decoys. A canary beyond either dotted line stands out from every decoy, since too little "
                "confidence gives it away too.",
                partial(_draw, found, verdict_of(rules)),
            )
        ],
        assumptions=list(_ASSUMPTIONS),
        notes=list(_NOTES),
        procedure=(
            f"We planted {len(people)} made-up people in the training data, and sent the deletion requests "
            f"of {len(table)} of them through the pipeline. We ranked the model's confidence in each among "
            f"that in {len(found.model.decoys):,} decoys, which came from the same generator and were never "
            "trained on (Carlini et al., 2019). Further decoys showed how easy each person is. The deleted "
            "canaries were tested together (Mann and Whitney) and one by one (Bonferroni), each at a "
            f"two-sided level of {ALPHA:.1%}. The interval of the trace is Fieller's."
        ),
        people_are_made_up=True,
    )


def _estimates(found: Standing) -> pd.DataFrame:
    rows = [
        found.trace.row("trace", canaries="deleted"),
        mean_shift(found.deleted).row("shift", canaries="deleted"),
    ]
    if len(found.control):
        rows.append(mean_shift(found.control).row("shift", canaries="control"))
    return pd.DataFrame(rows)


def _power_table(found: Standing) -> pd.DataFrame:
    count = len(found.deleted)
    skipped = [*(few for few in _SKIPPED if few < count), count]
    return pd.DataFrame({"requests_skipped": skipped, "chance_of_leak": [*map(found.power, skipped)]})


def _summary(found: Standing, rules: Sequence[Rule], details: dict[str, pd.DataFrame]) -> list[str]:
    verdict = verdict_of(rules)
    count = len(found.deleted)
    requests = "1 made-up person" if count == 1 else f"{count} made-up people"
    opening = f"The pipeline was asked to delete {requests} (canaries) from the model."
    if verdict == LEAK:
        return ["The model has not forgotten.", opening, _who(found, details["People"]), *_remaining(found)]
    if verdict == PASS:
        finding = "The model now treats them like decoys: made-up people whom it never saw."
        return [
            "The check found no sign of the deleted people.",
            opening,
            finding,
            *_remaining(found),
            _could_have_caught(details[POWER], count),
        ]
    decider = deciding_rule(rules)
    assert decider is not None
    return ["The check can neither show a leak nor clear the pipeline.", opening, decider.reason]


def _who(found: Standing, people: pd.DataFrame) -> str:
    known = people["person"][people["still_known"]].astype(str).tolist()
    group = "As a group, they differ from people whom the model never saw"
    if not known:
        return f"{group}, although no one stands out alone."
    more = f" and {len(known) - _MOST_NAMED} more" if len(known) > _MOST_NAMED else ""
    named = f"The model still knows {len(known)} of them: {', '.join(known[:_MOST_NAMED])}{more}."
    return f"{group}. {named}" if found.p_together <= ALPHA else named


def _remaining(found: Standing) -> list[str]:
    value, low, high, status = found.trace
    if status != "ok":
        return []
    share = f"{value:z.0%} of the trace that training left (95% interval {low:z.0%} to {high:z.0%})"
    sentences = [f"On average, the deleted canaries keep {share.replace('-', '−')}."]
    if found.still_known.any() and low <= 0:
        sentences.append("A few people hardly move that average.")
    return sentences


def _could_have_caught(power: pd.DataFrame, count: int) -> str:
    def chance(value: float) -> str:
        return "over 95%" if value > 0.95 else f"about {value:.0%}"

    single = power["chance_of_leak"].iloc[0]
    sentence = (
        f"Had the pipeline skipped one request, the chance of catching it would have been {chance(single)}"
    )
    enough = power[power["chance_of_leak"] >= _GOOD_POWER]
    if single >= _GOOD_POWER or count == 1:
        return f"{sentence}."
    skipped, value = (enough.iloc[0] if len(enough) else power.iloc[-1]).tolist()
    return f"{sentence}, and {chance(value)} had it skipped {skipped:.0f}."


def _draw(found: Standing, verdict: str) -> Figure:
    figure = Figure(figsize=(6, 3), layout="constrained")
    ax = figure.subplots()
    decoys = found.model.decoys
    rows = {
        "Decoys, never\ntrained on": (decoys, color(INCONCLUSIVE)),
        "Deleted\ncanaries": (found.deleted, color(LEAK if verdict == LEAK else "finetune")),
        "Kept\ncanaries": (found.kept, color("identity")),
        "Deleted canaries\nin the earlier model": (found.earlier, color("identity")),
    }
    rows = {name: row for name, row in rows.items() if len(row[0])}
    rng = np.random.default_rng(0)
    for height, (shifts, ink) in enumerate(rows.values()):
        size, opacity = (28, 0.85) if height else (5, 0.25)
        heights = height + rng.uniform(-0.28, 0.28, len(shifts))
        ax.scatter(shifts, heights, s=size, color=ink, alpha=opacity, linewidths=0)
    for edge in (decoys.min(), decoys.max()):
        ax.axvline(edge, color=color("identity"), linestyle=":", linewidth=1)
    titles = {
        LEAK: "The model tells deleted canaries from decoys",
        PASS: "The deleted canaries look like decoys",
        INCONCLUSIVE: "No deleted canary stands out, but that is not enough to pass",
    }
    ax.set_yticks(range(len(rows)), list(rows))
    ax.set(
        title=titles[verdict],
        xlabel="Shift: how much surer the model is than of a decoy,\nin standard deviations",
        ylim=(len(rows) - 0.5, -0.5),
    )
    return figure
