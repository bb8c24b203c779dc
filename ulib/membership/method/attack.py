"""`ulib.attack`: the verdict on evidence that exists already."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ulib.data.dataset import content_hash
from ulib.errors import UlibError
from ulib.kernels.device import kernel_device
from ulib.membership.attacks.games import Attack
from ulib.membership.evidence import MANY_SHADOWS, Evidence
from ulib.membership.report.builder import report_on_methods
from ulib.membership.rules.decide import judge, limits_in_use, refuse_unused
from ulib.membership.rules.limits import Limits
from ulib.report import Report, subject_of


def attack(
    evidence: Evidence | str | os.PathLike[str],
    *,
    auc_margin: float = Limits.auc_margin,
    max_tpr: float | None = None,
    min_models: int | None = None,
    accuracy_margin: float = Limits.accuracy_margin,
    method: str = "unlearned",
    attacks: Sequence[Attack] = (),
    seed: int = 0,
) -> Report:
    """Attack the signals of unlearned models, and say whether they forgot. Nothing is trained.

    The evidence is judged as `ulib.audit` would judge it, by the rules of its `design`. An attack that
    lacks its input is named in the report's `notes`, with the reason.

    Args:
        evidence: An `Evidence`, or the path of an `.npz` file or a table.
        auc_margin: The AUC must lie within 0.5 ± this.
        max_tpr: For evidence of many shadows, the TPR at 1% FPR must lie under this; by default 3%.
        min_models: For evidence of many shadows, PASS needs this many models; by default 24.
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
    started = time.perf_counter()
    limits = Limits.given(
        auc_margin=auc_margin, max_tpr=max_tpr, min_models=min_models, accuracy_margin=accuracy_margin
    )
    file = Path(evidence) if isinstance(evidence, str | os.PathLike) else None
    if file:
        evidence = Evidence.load(file)
    if not isinstance(evidence, Evidence):
        raise UlibError(f"attack takes an Evidence or the path of a file, not a {type(evidence).__name__}.")
    refuse_unused(evidence.design, max_tpr=max_tpr, min_models=min_models)
    subject = f"The evidence in {subject_of(file)}" if file else "Evidence in memory"
    report = report_on_methods({method: judge(evidence, limits, attacks)}, subject=subject, seed=seed)
    if evidence.design == MANY_SHADOWS:
        report.parameters["seed"] = seed
        # It can be large. But saving this report where an audit saved its own must not remove it.
        report.evidence = evidence if file and file.name == "evidence.npz" else None
    report.parameters |= {**limits_in_use(evidence.design, limits), "signal": evidence.signal}
    report.provenance |= {
        "data": {"evidence": _provenance(evidence)},
        "device": str(kernel_device()),
        "seconds": round(time.perf_counter() - started, 2),
    }
    return report


def _provenance(evidence: Evidence) -> dict[str, object]:
    arrays = (evidence.role, evidence.original, evidence.unlearned, evidence.retrained)
    return {
        "sha256": content_hash(*(array for array in arrays if array is not None)),
        "rows": int(np.sum(evidence.role >= 0)),
        "models": evidence.models,
        "examples": evidence.examples,
    }
