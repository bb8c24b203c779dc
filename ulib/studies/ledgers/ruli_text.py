"""The bookkeeping of the chapter that plays RULI's games on text."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ulib.fleet import Method
from ulib.membership import Decisions, Evidence, Experiment, Games, Limits, Outcome
from ulib.membership.rules.decide import judge
from ulib.report import Claims, Estimate, Report, Rule, Work, label
from ulib.studies.ledgers.ruli_games import higher_or_lower, too_few

CONTAMINATED_SHADOWS = 12
_TUNING_SHADOWS = 3


def work(audit: Experiment, methods: Sequence[Method], *, epochs: int, trials: int) -> list[Work]:
    """The audit's own jobs, and the reading, tuning and second experiment around them."""
    jobs = audit.work(methods)
    originals, _, *unlearning = jobs
    shadows = audit.schedule.shadows()
    targets = len(audit.schedule.targets)
    a_passage = originals.seconds_each / epochs / len(shadows[0].remaining(0))
    query = a_passage * (targets + len(audit.test)) / 2  # asking costs about half as much as training
    tuned = [
        job.seconds_each + query for method, job in zip(methods, unlearning, strict=True) if method.search
    ]
    return [
        *jobs,
        Work("Queries", len(shadows) * len(jobs), query),
        Work("Tuning runs", _TUNING_SHADOWS * trials, sum(tuned) + originals.seconds_each / max(trials, 1)),
        Work("Models whose start knew some passages", CONTAMINATED_SHADOWS, a_passage * targets * 4 / 3),
    ]


def rules_of(evidence: Evidence, played: Mapping[str, Decisions]) -> Sequence[Rule]:
    """The rules of one method's verdict, under the default limits."""
    return judge(evidence, Limits(), played=played).rules


def in_words(differences: Mapping[str, Estimate]) -> str:
    """Differences in AUC by method, as in "higher by 0.12 [0.10, 0.14] for NPO"."""
    parts = [f"{higher_or_lower(gap)} for {label(name)}" for name, gap in differences.items()]
    return "; ".join(parts) or "not measured"


def claims(
    leads: Mapping[str, Estimate], excess: Mapping[str, Estimate], games: Games, shadows: int
) -> Claims:
    """Judge the poster's two claims.

    Args:
        leads: For each method, RULI's privacy AUC minus the population attack's.
        excess: For each method, the lower AUC of the efficacy game and the retrain gap, minus privacy's.
    """
    judged = Claims("ruli_text", "Naderloui et al., RULI poster,")
    on_identity = games["identity"]["ruli_privacy"].difference(games["identity"]["population"])
    judged.add(
        "per_sample",
        "PI and Experiments (b)",
        "On text, an attack that learns each passage finds more than one that treats all passages alike.",
        "For every unlearning method, RULI's privacy AUC is higher than the population attack's.",
        leads,
        ours=f"Against the population attack, RULI's AUC is {in_words(leads)}",
        untestable=too_few(shadows),
        figure="lead",
        fairness="Any clear lead for every method would have counted, and both attacks read the same "
        f"answers. With these {shadows} shadows, RULI's AUC is {in_words({'identity': on_identity})}.",
    )
    judged.add(
        "efficacy",
        "PIII and Experiments (b)",
        "On text, the privacy attack can understate how far a method is from retraining.",
        "For some method, both the efficacy game and the retrain gap have a higher AUC than the privacy "
        "game.",
        excess,
        need="witness",
        ours=f"Compared with the privacy game, the weaker of those two has an AUC that is {in_words(excess)}",
        marks=["exploratory"],
        figure="games",
    )
    return judged


def chapter_report(
    summary: str,
    judged: Claims,
    games: Games,
    outcomes: Mapping[str, Outcome],
    rows: Sequence[Mapping[str, Any]],
    **provenance: Any,
) -> Report:
    """`rows` are the chapter's estimates besides those of the games and the outcomes."""
    measures = [row for outcome in outcomes.values() for row in outcome.rows()]
    table = pd.concat([games.table(), pd.DataFrame([*rows, *measures])])
    provenance["settings"] = {name: dict(outcome.method.settings) for name, outcome in outcomes.items()}
    return Report(title="RULI on text", summary=summary, table=table, claims=judged, provenance=provenance)
