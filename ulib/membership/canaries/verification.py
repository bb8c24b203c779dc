"""`ulib.verify`: whether a deployed model has forgotten the canaries that were deleted."""

import os
import time
from collections.abc import Sequence
from typing import Any

from ulib.black_box import labels_only_rules
from ulib.data.dataset import content_hash
from ulib.errors import UlibError
from ulib.fleet import Compute
from ulib.membership.canaries.deletions import deleted_among
from ulib.membership.canaries.planted import Canaries
from ulib.membership.canaries.reading import ask
from ulib.membership.canaries.report import report_on
from ulib.membership.canaries.rules import MAX_TRACE, Standing, rules_for
from ulib.membership.canaries.shifts import people_to_ask, shifts_of
from ulib.report import Report, subject_of
from ulib.tasks import Task


def verify(
    model: Any,
    canaries: Canaries | str | os.PathLike[str],
    *,
    deleted: Any,
    before: Any = None,
    max_trace: float = MAX_TRACE,
    classes: Sequence[Any] | None = None,
    labels_only: bool = False,
    tokenizer: Any = None,
    template: str | None = None,
    system: str | None = None,
    batch_size: int | None = None,
    task: type[Task] | None = None,
    device: str | None = None,
) -> Report:
    """Ask whether a deployed model has forgotten the canaries that were deleted. Nothing is trained.

    The model is asked about each canary, and about thousands of decoys: people who were made up in the same
    way, and never trained on. A canary that was truly deleted is just one more decoy. This tests your
    deletion pipeline, and not any real person's record. The other arguments are as for `ulib.audit_model`.

    Args:
        model: Anything that `ulib.audit_model` takes: a network, a fitted estimator, a function, a URL, or
            the folder or hub name of a language model. It is not changed.
        canaries: What `ulib.plant` returned, or the folder in which it was saved.
        deleted: Every canary that has been deleted so far, as values of `canaries.person`. Or the path of
            a file with one on each line, or with a column `person`.
        before: A model from before any of these deletions. It is needed only if hardly any canary is left.
        max_trace: For PASS, the most of the deleted canaries' trace that may remain, as a share.

    Returns:
        A report whose `details["People"]` says for each deleted `person` whether they are `still_known`.

    Example:
        >>> import numpy as np, ulib
        >>> from sklearn.datasets import make_classification
        >>> from sklearn.ensemble import ExtraTreesClassifier
        >>> x, y = make_classification(3000, random_state=0)
        >>> canaries = ulib.plant((x, y), key="a secret")
        >>> model = ExtraTreesClassifier(30, random_state=0).fit(np.r_[x, canaries.x], np.r_[y, canaries.y])
        >>> ulib.verify(model, canaries, deleted=canaries.people[:5]).verdict  # nobody was really deleted
        'LEAK'
    """
    started = time.perf_counter()
    if not 0 < max_trace < 1:
        raise UlibError(f"max_trace is a share between 0 and 1, such as 0.25, not {max_trace!r}.")
    if isinstance(canaries, str | os.PathLike):
        canaries = Canaries.load(canaries)
    if not isinstance(canaries, Canaries):
        raise UlibError(
            "Give the model first, and then what ulib.plant returned or the folder that holds it."
        )
    is_deleted = deleted_among(canaries, deleted)
    asked = people_to_ask(canaries.planted, canaries.decoys, int(is_deleted.sum()))
    keywords = {
        "classes": classes,
        "tokenizer": tokenizer,
        "template": template,
        "system": system,
        "text_columns": canaries.layout.text_columns,
        "batch_size": batch_size,
    }
    device = Compute.choose(device, workers=1, scheduler=None).local_device
    models = {"model": model} if before is None else {"model": model, "before": before}
    replies = {role: ask(one, asked, task, keywords, device) for role, one in models.items()}
    shifts = {role: shifts_of(one.signal, asked, len(is_deleted)) for role, one in replies.items()}

    found = Standing(shifts["model"], is_deleted, shifts.get("before"))
    rules = rules_for(found, max_trace)
    rules += labels_only_rules(model, replies["model"].probs, declared=labels_only)
    hashes = {role: content_hash(one.signal) for role, one in replies.items()}
    report = report_on(found, rules, canaries.people)
    report.subject = (
        f"The model {subject_of(model)}, on {report.provenance['date']}. The SHA-256 hash of its answers "
        f"begins {hashes['model'][:16]}."
    )
    report.notes += replies["model"].notes
    report.parameters = {
        "canaries": len(is_deleted),
        "deleted": int(is_deleted.sum()),
        "queries": len(asked.codes),
        "max_trace": max_trace,
    }
    report.provenance |= {
        "models": {role: subject_of(one) for role, one in models.items()},
        "answers_sha256": hashes,
        "canaries": {"planted": canaries.date, "sha256": canaries.fingerprint},
        "seconds": round(time.perf_counter() - started, 2),
    }
    return report
