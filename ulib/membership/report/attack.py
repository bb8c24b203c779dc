"""`ulib.attack`: every attack that the evidence allows, the verdict, and the examples most at risk."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from ulib.data.dataset import content_hash
from ulib.errors import UlibError
from ulib.kernels.device import kernel_device
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.epsilon import per_example_epsilon
from ulib.membership.attacks.games import ATTACKS, Attack, play, play_own
from ulib.membership.attacks.holdout import MissingInput, group_codes
from ulib.membership.attacks.update_leak import update_leakage
from ulib.membership.evidence import Evidence
from ulib.membership.report.advice import about_method
from ulib.membership.report.figures import draw_intervals, draw_rocs, plot_epsilon
from ulib.membership.report.pooled import report_pooled
from ulib.membership.rules.few_trainings import Findings
from ulib.membership.rules.limits import Limits, game_rule
from ulib.membership.rules.many_shadows import decide
from ulib.report import Picture, Report
from ulib.report.verdict import RULES, Rule

Result = TypeVar("Result")

_EPSILON_CELLS = 250_000  # the sweep's cost grows faster than the number of models


def attack(
    evidence: Evidence | str | os.PathLike[str],
    *,
    auc_margin: float = Limits.auc_margin,
    max_tpr: float = Limits.max_tpr,
    min_models: int = Limits.min_models,
    accuracy_margin: float = Limits.accuracy_margin,
    method: str = "unlearned",
    attacks: Sequence[Attack] = (),
    seed: int = 0,
) -> Report:
    """Attack the signals of unlearned models, and say whether they forgot. Nothing is trained.

    The verdict is LEAK if the privacy game lies clearly outside the limits, or one example, model or class
    does; PASS if it and the retrain gap lie clearly inside and every control holds; and otherwise
    INCONCLUSIVE. Evidence with `reference` signals is judged as `ulib.audit` judges it with `trainings`.
    An attack that lacks its input is named in the report's `notes`, with the reason.

    Args:
        evidence: An `Evidence`, or the path of an `.npz` file or a table.
        auc_margin: The AUC must lie within 0.5 ± this.
        max_tpr: The TPR at 1% FPR must lie under this.
        min_models: PASS needs this many models.
        accuracy_margin: PASS needs a test accuracy within this of Retrain's, where both are known.
        method: The name of the unlearning method in the report's table.
        attacks: Your own attacks, each a function as for `ulib.membership.play`. They are held to the same
            limits.
        seed: For `logistic`, `rmia` and `update_leak`. The verdict does not depend on it.

    Example:
        >>> import numpy as np, ulib
        >>> rng = np.random.default_rng(0)
        >>> role = rng.choice([0, 2], size=(24, 200))  # never trained on, or forgotten
        >>> original = rng.normal(size=role.shape) + 2 * (role == 2)
        >>> ulib.attack(ulib.Evidence(original, unlearned=original, role=role)).verdict
        'LEAK'
    """
    limits = Limits(
        auc_margin=auc_margin, max_tpr=max_tpr, min_models=min_models, accuracy_margin=accuracy_margin
    )
    # Saving this report where an audit saved its own must not remove the evidence.
    rewritten = isinstance(evidence, str | os.PathLike) and Path(evidence).name == "evidence.npz"
    if isinstance(evidence, str | os.PathLike):
        evidence = Evidence.load(evidence)
    if not isinstance(evidence, Evidence):
        raise UlibError(f"attack takes an Evidence or the path of a file, not a {type(evidence).__name__}.")
    if evidence.reference is None:
        report = judge(evidence, limits, method, attacks, seed)
        return replace(report, evidence=evidence if rewritten else None)
    report = report_pooled(Findings(evidence, limits, attacks), method)
    report.parameters |= {**asdict(limits), "signal": evidence.signal}
    report.provenance |= {"data": {"evidence": _summary(evidence, None)}}
    return report


def judge(
    evidence: Evidence,
    limits: Limits,
    method: str,
    attacks: Sequence[Attack],
    seed: int,
    rules: Sequence[Rule] = (),
) -> Report:
    started = time.perf_counter()
    notes: list[str] = []

    def attempt(run: Callable[[], Result]) -> Result | None:
        try:
            return run()
        except MissingInput as error:
            notes.append(str(error))
            return None

    options = {"logistic": {"seed": seed}, "rmia": {"seed": seed}}
    played = {name: attempt(partial(play, evidence, name, **options.get(name, {}))) for name in ATTACKS}
    games = {name: decisions for name, decisions in played.items() if decisions}
    own = play_own(evidence, attacks)
    rules = [*rules, *(game_rule(name, decisions, limits) for name, decisions in own.items())]
    verdict = decide(evidence, limits=limits, games=games, rules=rules)
    games |= verdict.games | own
    rows = [row for name, decisions in games.items() for row in decisions.rows(method=method, attack=name)]
    if leak := attempt(partial(update_leakage, evidence, seed=seed)):
        rows += leak.rows(method=method, attack="update_leak")
        games["update_leak"] = leak.attack
    pictures = _pictures(games, limits)

    stride = min(-(-evidence.role.size // _EPSILON_CELLS), evidence.examples)
    # One example a person, since ε's interval takes its examples to be independent.
    firsts = np.unique(group_codes(evidence.person, evidence.examples), return_index=True)[1]
    sample = evidence.subset(examples=firsts[::stride])
    if epsilon := attempt(partial(per_example_epsilon, sample)):
        rows += epsilon.rows(method=method, attack="epsilon")
        if floor := attempt(partial(per_example_epsilon, sample, floor=True)):
            rows += floor.rows(method=method, attack="epsilon_floor")
            caption = (
                "The share of examples whose estimated ε exceeds each value. The estimate is above zero even "
                "for exact retraining, so only a curve to the right of the floor shows a leak."
            )
            pictures.append(Picture(caption, partial(plot_epsilon, {method: epsilon}, floor)))
        if stride > 1:
            notes.append(f"epsilon was estimated on one example in {stride}.")

    details = {RULES: verdict.rules}
    if privacy := games.get("ruli_privacy"):
        details["Examples most at risk"] = _most_at_risk(privacy, evidence)
        notes += _limits_of(privacy, evidence)
    return Report(
        title="Membership attacks",
        table=pd.DataFrame(rows, columns=["method", "attack", "metric", "value", "low", "high", "status"]),
        verdict=verdict.verdict,
        reasons=verdict.reasons,
        notes=notes,
        next_steps=about_method(verdict.verdict, verdict.rules),
        procedure=(
            f"We attacked {evidence.models} unlearned shadow models on {evidence.examples:,} examples, "
            "asking of each whether it had been forgotten or never trained on. Each attack was fitted on "
            "other models than the one it scored. The verdict compares 95% intervals with fixed limits "
            f"({limits}), and PASS also needs the attack to succeed before unlearning."
        ),
        details=details,
        pictures=pictures,
        parameters={**asdict(limits), "seed": seed, "signal": evidence.signal},
        provenance={
            "data": {"evidence": _summary(evidence, privacy)},
            "device": str(kernel_device()),
            "seconds": round(time.perf_counter() - started, 2),
        },
    )


def _pictures(games: dict[str, Decisions], limits: Limits) -> list[Picture]:
    intervals = (
        "Each attack with its 95% interval. The shaded bands are the limits: for PASS the two games must lie "
        "inside both, and the control, which attacks the models before unlearning, outside one."
    )
    curves = (
        "How many forgotten examples each attack catches, against how many unseen ones it accuses. The "
        "dotted line is chance, and the bars at 1% are 95% intervals."
    )
    drawn = [
        Picture(intervals, partial(draw_intervals, games, limits)),
        Picture(curves, partial(draw_rocs, games)),
    ]
    return drawn if games else []


def _most_at_risk(privacy: Decisions, evidence: Evidence) -> pd.DataFrame:
    risk = privacy.risk()
    if evidence.person is not None:
        risk.insert(1, "person", evidence.person)
    if evidence.label is not None:
        risk.insert(1, "label", evidence.label)
    return risk.dropna(subset="risk").sort_values("risk", ascending=False, kind="stable", ignore_index=True)


def _limits_of(privacy: Decisions, evidence: Evidence) -> list[str]:
    notes = [
        "In the table of examples, risk is an example's part in the privacy game's AUC (0.5 is chance), and "
        "exposed is the share of the models that forgot it in which it is caught at 1% FPR. Some examples "
        "come out on top by chance, even where nothing leaks."
    ]
    if privacy.left_out:
        notes.append(
            f"{privacy.left_out:,} of {evidence.examples:,} examples have too few observations as forgotten "
            "or as never trained on, and were left out. The verdict says nothing about them."
        )
    if evidence.accuracy is None or evidence.retrained_accuracy is None:
        notes.append("Test accuracy was not checked: the evidence lacks `accuracy` or `retrained_accuracy`.")
    return notes


def _summary(evidence: Evidence, privacy: Decisions | None) -> dict[str, object]:
    arrays = (evidence.role, evidence.original, evidence.unlearned, evidence.retrained)
    unplayed = evidence.examples if evidence.reference is None else 0
    return {
        "sha256": content_hash(*(array for array in arrays if array is not None)),
        "rows": int(np.sum(evidence.role >= 0)),
        "models": evidence.models,
        "examples": evidence.examples,
        "examples_left_out": privacy.left_out if privacy else unplayed,
    }
