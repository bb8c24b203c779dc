"""The bookkeeping of "The RULI games": its cost, the poster's claims and figures, and its results."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ulib import membership
from ulib.fleet import Method
from ulib.membership import Decisions, Evidence, Experiment, Games, Limits, Outcome
from ulib.membership.rules.decide import judge
from ulib.report import Claim, Claims, Estimate, Rule, Work, label, least, mean_interval, verdict_of
from ulib.studies.ledgers.phrases import bare, joined

PRIVACY = "ruli_privacy"
FEWEST_SHADOWS = 24  # for a claim to be judged

_QUESTIONS = {  # the number under which the chapter lists each rule
    PRIVACY: 1,
    "other_classes": 2,
    "one_example": 3,
    "one_model": 3,
    "one_class": 3,
    "retrain_gap": 4,
    "lira_transfer": 5,
    "accuracy": 6,
    "original_control": 7,
    "models": 7,
}
_TITLES = {
    "random_fewer_shadows": "random",
    "one_class": "one class",
    "canary": "diluted",
    "rare_canary": "highly diluted",
}
_POSTER_METRICS = {"auc": "AUC", "accuracy": "accuracy", "tpr@1%": "TPR at 1% FPR", "tpr@5%": "TPR at 5% FPR"}
_POSTER = {  # those metrics in percent, for the population attack and for RULI
    ("l1_sparse", "vulnerable"): [(54.4, 55.1, 2.3, 5.2), (59.6, 56.0, 2.4, 12.4)],
    ("l1_sparse", "diluted"): [(55.3, 54.7, 0.8, 5.6), (62.6, 57.0, 6.3, 16.6)],
    ("l1_sparse", "random"): [(53.2, 52.8, 0.0, 2.4), (56.0, 54.4, 0.8, 6.4)],
    ("scrub", "vulnerable"): [(52.5, 52.4, 2.0, 5.4), (65.3, 61.5, 11.7, 23.9)],
    ("scrub", "diluted"): [(56.0, 56.2, 1.0, 6.3), (69.5, 63.6, 10.9, 27.1)],
    ("scrub", "random"): [(49.6, 49.8, 1.0, 2.8), (59.7, 57.0, 6.0, 14.0)],
}


def title(setting: str) -> str:
    """What the chapter calls a choice of targets."""
    return _TITLES.get(setting, setting)


def rules_of(evidence: Evidence, played: Mapping[str, Decisions] | None = None) -> list[Rule]:
    """The full audit's rules, numbered as in the chapter. Attacks that were `played` are not played again."""
    rules = judge(evidence, Limits(), played=played).rules
    return [
        rule._replace(asks=f"({_QUESTIONS[rule.rule]}) {rule.asks}") if rule.rule in _QUESTIONS else rule
        for rule in rules
    ]


def check_settings(
    sketch: Experiment, settings: Sequence[str], *, candidates: int, count: int, shadows: int
) -> None:
    """Refuse choices of targets that the data cannot supply, before anything is trained."""
    rows = np.union1d(sketch.schedule.targets, sketch.schedule.background)
    unscored = pd.Series(0.0, rows).sample(frac=1, random_state=0).iloc[:candidates]
    membership.target_settings(sketch, unscored, count=count, shadows=shadows, names=settings)


def work(
    sketch: Experiment,
    methods: Sequence[Method],
    *,
    epochs: int,
    trials: int,
    tuning: int,
    candidates: int,
    settings: Sequence[str],
    setting_methods: Sequence[str],
    setting_shadows: int,
    batches: int,
    batch_method: str,
    faults: int,
) -> list[Work]:
    shadows, targets = sketch.schedule.role.shape
    background = sketch.schedule.background.shape[1]
    originals, references, *runs = sketch.work(methods)
    training = originals.seconds_each
    seconds = {method.name: run.seconds_each for method, run in zip(methods, runs, strict=True)}

    tunable = sum(seconds[method.name] for method in methods if method.search)
    tuning_size = min(1, tuning / (len(sketch.fleet.validation) + targets + background))
    training_steps = epochs * (background + 2 * targets / 3)
    queries = candidates / 3 / training_steps  # a query costs a third of a training step
    jobs = [
        originals,
        references,
        *runs,
        Work("Tuning runs", 3 * trials, tunable * tuning_size),
        Work("Measuring vulnerability", shadows, training * queries),
        Work("A run watched epoch by epoch", 1, 1.5 * training),
    ]
    if settings:
        unlearning = sum(seconds[name] for name in setting_methods)
        jobs.append(Work("Originals for chosen targets", setting_shadows, training))
        jobs.append(Work("Unlearning of chosen targets", setting_shadows * len(settings), unlearning))
    if batches > 1 and "mixed" in settings:
        jobs.append(Work("Unlearning in batches", setting_shadows * 3 * batches, seconds[batch_method]))
    attacked = len(methods) + faults + len(settings) + 3  # the three experiments on digits
    return [*jobs, Work("Attacks", attacked, 1e-5 * shadows * targets, parallel=False)]


def no_claims() -> Claims:
    return Claims("ruli", "Naderloui et al. (2025), RULI poster,")


def efficacy_excess(games: Games, methods: Sequence[str]) -> dict[str, Estimate]:
    """For each method, how far the lower of the efficacy game and the retrain gap exceeds the privacy AUC."""
    excess = {}
    for name in methods:
        played = games[name]
        gaps = [played[game].difference(played[PRIVACY]) for game in ("ruli_efficacy", "retrain_gap")]
        excess[name] = least(*gaps)
    return excess


def claim_resilience(claims: Claims, excess: Mapping[str, Estimate]) -> Claim:
    witnesses = [name for name, gap in excess.items() if gap.low > 0]
    ours = f"Both are clearly higher for {len(witnesses) or 'none'} of {len(excess)} methods"
    if witnesses:
        widest = max(witnesses, key=lambda name: excess[name].value)
        ours += f". For {label(widest)}, even the nearer of the two is {higher_or_lower(excess[widest])}"
    return claims.add(
        "resilience",
        "PIII and Experiments a",
        "The privacy attack can understate how far a method is from retraining.",
        "For some method, both the efficacy game and the retrain gap have a higher AUC than the privacy "
        "game.",
        excess,
        need="witness",
        ours=ours,
        marks=["exploratory"],
        figure="games",
    )


def claim_per_sample(
    claims: Claims, leads: Mapping[str, Estimate], on_identity: Estimate, shadows: Sequence[int]
) -> Claim:
    """`leads` are RULI's over the population attack, by row, and `shadows` the numbers that the rows had."""
    ahead = sum(lead.low > 0 for lead in leads.values())
    behind = sum(lead.high < 0 for lead in leads.values())
    worst = min(leads, key=lambda row: leads[row].high)
    return claims.add(
        "per_sample",
        "PI and Experiments a",
        "An attack that learns each example finds more than one that treats all examples alike.",
        "RULI's privacy AUC is higher than the population attack's in every row of the poster's table that "
        "we ran.",
        leads,
        ours=f"RULI is clearly ahead in {ahead} of {len(leads)} rows, and clearly behind in "
        f"{behind or 'none'}. In its worst row ({worst}) its AUC is {higher_or_lower(leads[worst])}",
        published="higher by 0.028 to 0.135",
        untestable=too_few(min(shadows)),
        figure="lead",
        fairness="Any lead in every row would have counted. RULI could show one, since its AUC against a "
        f"method that does nothing is {higher_or_lower(bare(on_identity))}. But it had "
        f"{' or '.join(map(str, sorted(set(shadows))))} shadow models, where its authors have 90.",
    )


def claim_diluted(claims: Claims, gains: Mapping[str, Estimate], shadows: int) -> Claim:
    """`gains` are each method's privacy AUC on diluted targets, less that on random ones."""
    found = [f"{higher_or_lower(gain)} for {label(name)}" for name, gain in gains.items()]
    return claims.add(
        "canaries",
        "PII and Experiments a",
        "Vulnerable examples leak more than random ones, even when random ones dilute the request.",
        "For each method, the privacy AUC is higher on the diluted vulnerable targets than on random "
        "targets.",
        gains,
        ours=f"On the vulnerable targets the AUC is {joined(found)}",
        published="higher by 0.066 for ℓ1-sparse, and by 0.098 for SCRUB",
        untestable=too_few(shadows),
        figure="diluted",
        fairness="Any higher AUC would have counted. Both kinds of target were attacked with as many shadow "
        "models, after unlearning with the same settings.",
    )


def claim_highly_diluted(claims: Claims, rates: Mapping[str, Estimate], shadows: int) -> Claim:
    """`rates` are each method's TPR at 1% FPR."""
    found = [f"{rate:.1%} after {label(name)}" for name, rate in rates.items()]
    return claims.add(
        "rare_canaries",
        "Experiments a",
        "RULI still finds a leak when only 5% of the request is vulnerable.",
        "For some method, the TPR at 1% FPR on the vulnerable targets is above the 1% of guessing.",
        rates,
        above=0.01,
        need="any",
        ours=f"Of those targets RULI catches {joined(found)}",
        published="8.7% on CIFAR-10",
        untestable=too_few(shadows),
        figure="highly_diluted",
        fairness="Any rate above chance would have counted, and there were enough unseen targets to measure "
        "1% of false alarms.",
    )


def claim_batches(
    claims: Claims,
    by_vulnerability: Mapping[str, Decisions],
    unsorted: Sequence[Decisions],
    *,
    method: str,
    batches: int,
    shadows: int,
) -> Claim:
    """Whether the privacy game does worse after batches `by_vulnerability` than after the `unsorted` ways."""
    drops = {
        way: least(*(other.difference(game) for other in unsorted)) for way, game in by_vulnerability.items()
    }
    best = min(game.auc().value for game in unsorted)
    found = [
        f"{bare(game.auc()):.2f} with the {way.replace(' ', ' batch ')} "
        f"({higher_or_lower(_negated(drops[way]))})"
        for way, game in by_vulnerability.items()
    ]
    untestable = too_few(shadows)
    if not untestable and best < 0.55:
        untestable = "there is too little leak to reduce"
    return claims.add(
        "batches",
        "Experiments a, Mitigation",
        "Deleting examples in batches of similar vulnerability reduces the leak.",
        "In one of the two orders, the privacy AUC is over 0.01 lower than with one batch and with random "
        "batches.",
        drops,
        above=0.01,
        need="any",
        ours=f"Without sorting, {label(method)}'s lowest AUC is {best:.2f}. It is {joined(found)}",
        marks=["exploratory"],
        untestable=untestable,
        figure="batches",
        fairness=f"A drop of 0.01 in either order would have counted, and an AUC of {best:.2f} left room for "
        f"it. But we tried only {label(method)}, in {batches} batches, without tuning it for them.",
    )


def poster_table(by_targets: Mapping[str, Games], methods: Sequence[str]) -> pd.DataFrame:
    """Our figures beside the poster's, for each method and each choice of targets."""
    lines = []
    for name, setting in product(methods, by_targets):
        poster = _POSTER.get((name, title(setting)))
        for column, (metric, words) in enumerate(_POSTER_METRICS.items()):
            line = {"Method, targets": "" if column else f"{label(name)}, {title(setting)}", "Measure": words}
            for side, (attack, heading) in enumerate([("population", "Population"), (PRIVACY, "RULI")]):
                line[f"{heading}, ours"] = f"{by_targets[setting][name][attack].metric(metric):.1%}"
                line[f"{heading}, poster"] = f"{poster[side][column]:.1f}%" if poster else "–"
            lines.append(line)
    return pd.DataFrame(lines)


def results(
    games: Games,
    rules: Mapping[str, Sequence[Rule]],
    *,
    by_targets: Mapping[str, Games],
    outcomes: Mapping[str, Mapping[str, Outcome]],
    forget_shares: Mapping[str, float],
    batched: Mapping[str, Outcome],
    batch_games: Games,
    faults: Mapping[str, Evidence],
    on_digits: Mapping[float, Games],
) -> pd.DataFrame:
    """Every attack's metrics, the test accuracies and the shares forgotten, labelled by the `targets`.

    Args:
        games: On random targets, for the methods and the `faults`. `rules` gives their verdicts.
        by_targets: The games on each choice of targets, as `outcomes` has the methods' runs on each.
        batched: The runs in batches, by the same names as `batch_games`.
        on_digits: The games against exact retraining, by the share forgotten.
    """
    judged = games.table(targets="random")
    judged["verdict"] = [verdict_of(rules[name]) if name in rules else None for name in judged["method"]]
    tables = [judged, *(played.table(targets=setting) for setting, played in by_targets.items())]
    tables += [played.table(targets=f"digits_forget_{share:.0%}") for share, played in on_digits.items()]
    if batched:
        names = {way: outcome.method.name for way, outcome in batched.items()}
        tables.append(batch_games.table(targets="mixed").replace({"method": names}))

    rows: list[dict[str, Any]] = []
    for setting, ran in [*outcomes.items(), ("mixed", batched)]:
        for outcome in ran.values():
            accuracy = outcome.estimate("test_accuracy")
            rows.append(accuracy.row("test_accuracy", method=outcome.method.name, targets=setting))
    for name, found in faults.items():
        accuracy = mean_interval(np.asarray(found.accuracy))
        rows.append(accuracy.row("test_accuracy", method=name, targets="random"))
    rows += [Estimate(share).row("forget_share", targets=setting) for setting, share in forget_shares.items()]
    return pd.concat([*tables, pd.DataFrame(rows)]).drop_duplicates(["targets", "method", "attack", "metric"])


def too_few(shadows: int) -> str:
    return f"RULI needs {FEWEST_SHADOWS} shadow models" if shadows < FEWEST_SHADOWS else ""


def _negated(estimate: Estimate) -> Estimate:
    return Estimate(-estimate.value, -estimate.high, -estimate.low, estimate.status)


def higher_or_lower(difference: Estimate) -> str:
    """A difference in words, so that no reader has to work out its sign."""
    if difference.status != "ok":
        return f"unknown ({difference.status})"
    if difference.value < 0:
        return f"lower by {_negated(difference):.3f}"
    return f"higher by {difference:.3f}"
