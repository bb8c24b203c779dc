"""The bookkeeping of the chapter that ranks unlearning methods."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ulib.fleet import Fleet, Method, Shadow
from ulib.report import Claim, Claims, Estimate, Report, Work, label, least, plan

Estimates = Mapping[str, Estimate]  # by method
ATTACKS = {"canaries": "pooled_canaries", "real images": "pooled"}
_SOURCE = "This book's benchmarks,"
_CLEAR_LEAK = 0.55  # an AUC, or an attack's accuracy


def plan_work(
    fleet: Fleet, methods: Sequence[Method], forget_share: float, *, shadows: int, trials: int, rounds: int
) -> None:
    forgotten = max(2, round(forget_share * len(fleet.data)))
    typical = Shadow(0, np.arange(forgotten, round(0.85 * len(fleet.data))), (np.arange(forgotten),))
    training = fleet.estimate_seconds(typical)
    runs = shadows + 1  # with the small request
    work = [Work("Originals and references", shadows + 4, training), Work("Retrain", runs, training)]
    for method in methods:
        seconds = fleet.estimate_seconds(typical, method)
        tuning_runs = trials if method.search else 0
        work.append(Work(label(method.name), runs + tuning_runs, seconds))
        if method.name == "finetune":
            work.append(Work("Finetune in rounds", min(shadows, 3) * rounds, seconds))
    work.append(Work("Reading the views", runs * (len(methods) + 2) + 2, training / 10))
    plan(work, workers=fleet.compute.workers)


def by_method(audit: Report, metric: str, attack: str = "") -> dict[str, Estimate]:
    """One column of the audit's results. A method that diverged has no value."""
    table = audit.table
    rows = table[(table["metric"] == metric) & (table["attack"].fillna("") == attack)]
    found = {row.method: Estimate(row.value, row.low, row.high, row.status) for row in rows.itertuples()}
    return {name: found.get(name, Estimate(status="undefined")) for name in audit.verdicts}


def time_shares(audit: Report) -> dict[str, Estimate]:
    """Each method's seconds as a share of Retrain's."""
    seconds = by_method(audit, "seconds")
    whole = seconds["retrain"].value
    return {
        name: Estimate(one.value / whole, one.low / whole, one.high / whole, one.status)
        for name, one in seconds.items()
    }


def difference(first: Estimate, second: Estimate) -> Estimate:
    """With the interval of independent estimates, which is too wide for two that share their targets."""
    value = first.value - second.value
    below = np.hypot(first.value - first.low, second.high - second.value)
    above = np.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, value - below, value + above)


def fooling_claim(claims: Claims, usual: Mapping[str, Estimates], ours: Mapping[str, Estimates]) -> Claim:
    """`usual` has the logistic attack's accuracy and `ours` the audit's AUC, by kind of target and method."""

    def excess(found: Estimate) -> Estimate:
        return Estimate(found.value - _CLEAR_LEAK, found.low - _CLEAR_LEAK, found.high - _CLEAR_LEAK)

    def shortfall(found: Estimate) -> Estimate:
        return Estimate(_CLEAR_LEAK - found.value, _CLEAR_LEAK - found.high, _CLEAR_LEAK - found.low)

    margins = {
        (kind, name): least(excess(found["identity"]), shortfall(found[name]), excess(ours[kind][name]))
        for kind, found in usual.items()
        for name in found
        if name != "identity"
    }
    kind, name = max(margins, key=lambda pair: margins[pair].low)
    return claims.add(
        "tuning_fools",
        "on small models",
        "Tuning can hide a leak from the usual attack, on an accurate model too.",
        "For some method, on canaries or on real images: the usual attack is right more than 55% of the time "
        "before unlearning and less than 55% after it, while the audit's AUC is above 0.55.",
        {" ".join(pair): margin for pair, margin in margins.items()},
        need="any",
        ours=f"The nearest case is {label(name)} on {kind}. The usual attack is right "
        f"{usual[kind]['identity']:.0%} of the time before unlearning and {usual[kind][name]:.0%} after it, "
        f"and the audit's AUC is {ours[kind][name]:.2f}",
        figure="fooled",
        fairness="One method on one kind of target would have been enough. The methods had few tuning "
        "trials, and a longer search might find such a setting.",
    )


def rounds_claim(claims: Claims, at_once: Estimate, in_rounds: Estimate, rounds: int) -> Claim:
    """Both estimates are of the trace that Finetune leaves on canaries."""
    rise = difference(in_rounds, at_once)
    in_points = Estimate(100 * rise.value, 100 * rise.low, 100 * rise.high)
    return claims.add(
        "rounds_wear",
        "on small models",
        "Finetune forgets less when the deletions come one after another, on an accurate model too.",
        "The trace remaining on canaries is more than 10 points higher after many requests than after one.",
        {"finetune": rise},
        above=0.1,
        ours=f"{at_once:.0%} of the trace remains if the targets go in one request, and {in_rounds:.0%} if "
        f"they are split over {rounds}. The difference is {in_points:+.0f} points",
        figure="rounds",
        fairness="The same models forgot the same examples both times, so only the number of requests "
        "differed. Each request is smaller than in the benchmarks.",
    )


def new_claims() -> Claims:
    return Claims("ranking", _SOURCE)


def results(audit: Report, claims: Claims, summary: str) -> Report:
    shares = [share.row("time_share", method=name) for name, share in time_shares(audit).items()]
    return Report(
        title="Which method forgets?",
        summary=summary,
        procedure=audit.procedure,
        table=pd.concat([audit.table, pd.DataFrame(shares)]),
        claims=claims,
        provenance={
            "data": audit.provenance["data"],
            "device": audit.provenance["device"],
            "verdicts": audit.verdicts,
            "settings": audit.parameters["settings"],
        },
    )
