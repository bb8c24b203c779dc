"""The course of an audit: tune, then train and judge stage by stage until every verdict is clear."""

import time
from collections.abc import Iterable, Sequence

import numpy as np

from ulib.fleet import Compute, Method
from ulib.membership.attacks.games import Attack
from ulib.membership.attacks.pooled import pools
from ulib.membership.design.design import Design
from ulib.membership.design.tuning import Score, Tuning, search
from ulib.membership.evidence import MANY_SHADOWS
from ulib.membership.evidence.building import count_diverged
from ulib.membership.method.observations import Observations
from ulib.membership.rules.decide import judge
from ulib.membership.rules.diverged import Diverged
from ulib.membership.rules.findings import Findings
from ulib.membership.rules.limits import Limits
from ulib.membership.rules.many_shadows import retrain_control
from ulib.report import progress
from ulib.report.planning import spoken
from ulib.report.progress import announce
from ulib.report.verdict import INCONCLUSIVE


def judge_methods(
    observed: Observations,
    methods: Sequence[Method],
    limits: Limits,
    attacks: Sequence[Attack],
    tuning_trainings: int,
) -> dict[str, Findings | Diverged]:
    """Each method's findings, at the first stage that settles its verdict or else at the last."""
    design = observed.design
    checks = design.task.start_rules(design.split.test, observed.fleet.compute.local_device)
    if design.name == MANY_SHADOWS:
        _try_one_model(observed, methods[0])
    findings: dict[str, Findings | Diverged] = {}
    unsettled = list(methods)
    for stage in progress(design.stages, "Auditing"):
        observed.advance(stage, unsettled)
        if design.name == MANY_SHADOWS:
            checks = [*checks, *retrain_control(observed.evidence("retrain"), limits)]
        for method in unsettled:
            if broken := count_diverged(observed.readings(method.name)):
                findings[method.name] = Diverged(broken, stage.shadows)
            else:
                evidence = observed.evidence(method.name, checks)
                findings[method.name] = judge(evidence, limits, attacks, tuning_trainings=tuning_trainings)
        unsettled = [method for method in unsettled if _is_open(findings[method.name])]
        if not unsettled:
            break
    return findings


def tune_methods(practice: Design, methods: list[Method], trials: int, compute: Compute, seed: int) -> Tuning:
    """Search for each method's settings of least leak, on a design whose targets the audit does not score."""
    observed = Observations(practice, compute, thorough=False)
    observed.advance(practice.stages[-1], [])

    def score_of(method: str) -> Score:
        if count_diverged(observed.readings(method)):
            return Score()
        evidence = observed.evidence(method)
        assert evidence.accuracy is not None and evidence.original_accuracy is not None
        gap = np.mean([pool.worst_run[0].value - 0.5 for pool in pools(evidence).values()])
        return Score.of(float(gap), evidence.accuracy.mean(), evidence.original_accuracy.mean())

    def score(candidates: list[Method]) -> Iterable[Score]:
        observed.apply_again(candidates)
        return [score_of(candidate.name) for candidate in candidates]

    return search(methods, score, trials=trials, seed=seed)


def _is_open(found: Findings | Diverged) -> bool:
    return isinstance(found, Findings) and found.verdict == INCONCLUSIVE


def _try_one_model(observed: Observations, method: Method) -> None:
    """Before dozens are trained, so that a mistake in the user's code shows at once."""
    design, fleet = observed.design, observed.fleet
    shadows = design.schedule.shadows()
    trainings = 3 * len(shadows)
    announce(f"The full audit trains {trainings} models. Without `shadows` it would train at most 8.")
    started = time.perf_counter()
    fleet.read(shadows[:1], [method], design.split.test[:2])
    seconds = (time.perf_counter() - started) * trainings / fleet.compute.workers
    announce(f"Going by the first, that takes up to {spoken(seconds)}.")
